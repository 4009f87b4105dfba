//! The hooks of `run` and `debug`. `hooks/trace/fast.cu` and `library.cu` define what is called.

use super::super::access::{Access, Address, Operation};
use super::super::plan::Plan;
use super::super::pointer::{self, GENERIC, Target};
use super::super::{sites, variables};
use super::{Emitter, MOST_INLINED_HOOKS};
use crate::llvm::{Builder, Opcode, Value};
use citrace::model::{Layout, Op, SiteKind, Space};
use rustc_hash::FxHashMap;

/// For each operation, the earlier one whose record stands for it too. A reader puts it right after that one, so
/// only loads may lie between the two, and only if it is a load itself.
fn leaders(operations: &[Operation], plan: &Plan) -> Vec<Option<usize>> {
    let (mut leaders, is_load) =
        (Vec::new(), |index: usize| operations[index].access().is_some_and(|access| access.op == Op::Load));
    for stretch in &plan.stretches {
        let mut open = FxHashMap::default();
        for index in stretch.clone() {
            let group = plan.steps[index].leader;
            if !is_load(index) || index > stretch.start && !is_load(index - 1) {
                let continues =
                    index > stretch.start && plan.steps[index - 1].leader == group && open.len() == 1;
                open.retain(|_, _| continues);
            }
            leaders.push(Some(*open.entry(group).or_insert(index)).filter(|&leader| leader != index));
        }
    }
    leaders
}

impl<'c> Emitter<'_, 'c> {
    pub(super) fn trace_function(
        &mut self,
        builder: &Builder<'_, 'c>,
        function: Value<'c>,
        operations: &[Operation<'c>],
        plan: &Plan<'c>,
    ) {
        let variables = variables::reached_by(function);
        if operations.is_empty() && variables.is_empty() && !function.is_kernel() {
            return;
        }
        let leaders =
            if self.options.values { vec![None; operations.len()] } else { leaders(operations, plan) };
        self.inlining = leaders.iter().filter(|leader| leader.is_none()).count() <= MOST_INLINED_HOOKS;
        let token = if function.is_kernel() {
            let kernel = self.add_kernel(function);
            self.call(builder, "enter_kernel", self.module.int(64), &[self.long(kernel)])
        } else {
            self.call(builder, "enter_function", self.module.int(64), &[])
        };
        for variable in variables {
            self.announce(builder, token, variable);
        }
        for (index, (operation, step)) in operations.iter().zip(&plan.steps).enumerate() {
            let site = self.add_site(operation, step);
            if let Some((leader, added)) = leaders[index].zip(self.table.unit.sites.last_mut()) {
                added.layout.follows =
                    Some(((index - leader) as u32, step.offset().wrapping_sub(plan.steps[leader].offset())));
                continue;
            }
            let builder =
                Builder::before(self.module, operation.instruction, sites::locate(operation.instruction).0);
            let Some(access) = operation.access() else {
                self.call(&builder, "unknown", self.module.void(), &[token, self.long(site)]);
                continue;
            };
            self.hook_access(&builder, token, self.long(site), access);
            if self.options.values {
                self.hook_value(token, operation.instruction, site, access);
            }
        }
    }

    fn announce(&mut self, builder: &Builder<'_, 'c>, token: Value<'c>, variable: Value<'c>) {
        let (module, id) = (self.module, self.add_variable(variable));
        let announced = *self.announced.entry(id).or_insert_with(|| {
            let announced =
                module.add_global(&format!("__cudainstr_announced_{id:x}"), module.int(32).constant(0));
            announced.make_internal();
            announced
        });
        let space = pointer::space_of(variable).unwrap_or(Space::Global);
        let address = self.address_in(builder, variable, space);
        let announced = builder.to_pointer(announced, module.pointer(GENERIC));
        self.call(
            builder,
            "variable",
            module.void(),
            &[token, self.long(id), self.word(space as u32), address, announced],
        );
    }

    fn hook_access(&self, builder: &Builder<'_, 'c>, token: Value<'c>, site: Value<'c>, access: &Access<'c>) {
        let void = self.module.void();
        let build = |term: &super::super::term::Term<'c>| term.build(self.module, builder);
        // A token of zero records nothing.
        let token = access
            .only_if
            .iter()
            .fold(token, |token, holds| builder.arithmetic(Opcode::LLVMMul, [token, build(holds)]));
        let pointer = self.build_address(builder, access);
        if let (Target::Known(space), None) = (access.target, access.length) {
            let address = self.address_in(builder, pointer, space);
            self.call(builder, "access", void, &[token, site, self.word(space as u32), address]);
            return;
        }
        let common = [
            token,
            site,
            self.word(access.target.spaces()),
            builder.to_pointer(pointer, self.module.pointer(GENERIC)),
        ];
        match access.length {
            None => self.call(builder, "generic", void, &common),
            Some(length) => {
                let extent = [builder.to_integer(length, 64), self.word(access.size)];
                self.call(builder, "range", void, &[&common[..], &extent].concat())
            }
        };
    }

    /// Records what a store wrote, or what a load or an atomic read. Copies and assembly have no such value at hand.
    fn hook_value(
        &mut self,
        token: Value<'c>,
        instruction: Value<'c>,
        site: u64,
        access: &Access<'c>,
    ) -> Option<()> {
        let (Address::Pointer { offset, .. }, 1..=32) = (&access.address, access.size) else { return None };
        let place = sites::locate(instruction);
        let builder = Builder::before(self.module, instruction.next()?, place.0);
        let bits = builder.to_bits(match instruction.opcode()? {
            Opcode::LLVMStore => instruction.operand(0),
            Opcode::LLVMLoad | Opcode::LLVMAtomicRMW => instruction,
            Opcode::LLVMAtomicCmpXchg => builder.first_member(instruction),
            _ => return None,
        })?;
        for word in 0..access.size.div_ceil(8) {
            let shifted = builder.arithmetic(
                Opcode::LLVMLShr,
                [bits, bits.ty().constant(*offset as u64 * 8 + u64::from(word) * 64)],
            );
            let value = builder.to_integer(builder.to_integer(shifted, access.size.min(8) * 8), 64);
            let carrier = self.table.add(
                SiteKind::Value { of: (site - self.table.unit.id) as u32, word },
                instruction.function(),
                place,
                Layout::default(),
            );
            self.call(&builder, "value", self.module.void(), &[token, self.long(carrier), value]);
        }
        Some(())
    }
}
