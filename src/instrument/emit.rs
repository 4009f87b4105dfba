//! Inserts the hook calls. `hooks/device/fast.cu` and `library.cu` define what they call.

use super::access::{Access, Address, Effect, Operation};
use super::pointer::{self, GENERIC, Target};
use super::sites::{self, SiteTable};
use super::{MAX_REGISTERS, Options, variables};
use crate::llvm::{Builder, Location, Module, Opcode, Type, Value};
use crate::model::{SiteKind, Space, Unit, place_key};
use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

/// Past this many sites in a function, hooks are called rather than inlined: ptxas's time grows faster than
/// the code, and such a kernel waits for the ring, not for the calls.
const MOST_INLINED_SITES: usize = 48;

/// Tells the inlinable copy of a hook from the library's, which has the plain name.
const INLINE_SUFFIX: &str = "_inline";

pub struct Emitter<'m, 'c> {
    module: &'m Module<'c>,
    options: &'m Options<'m>,
    table: SiteTable<'m>,
    /// Each variable's id, and the word that remembers which grid announced it last.
    variables: FxHashMap<Value<'c>, (u64, Value<'c>)>,
    inlining: bool,
    /// For the user's hook, by index in the unit.
    file_names: FxHashMap<u32, Value<'c>>,
}

impl<'m, 'c> Emitter<'m, 'c> {
    pub fn new(
        module: &'m Module<'c>,
        id: u64,
        fast_hooks: Option<Module<'c>>,
        options: &'m Options,
    ) -> Result<Self> {
        if let Some(hooks) = fast_hooks {
            let names: Vec<_> = hooks
                .defined_functions()
                .into_iter()
                .map(|hook| (hook, hook.name() + INLINE_SUFFIX))
                .collect();
            names.iter().for_each(|(hook, name)| hook.set_name(name));
            module.link_in(hooks).context("cannot link the hooks' bitcode")?;
            for hook in names.iter().filter_map(|(_, name)| module.function(name)) {
                hook.make_internal();
                hook.add_attribute("alwaysinline");
            }
        }
        Ok(Emitter {
            module,
            options,
            table: SiteTable::new(id, options),
            variables: FxHashMap::default(),
            inlining: false,
            file_names: FxHashMap::default(),
        })
    }

    pub fn finish(self) -> Result<Unit> {
        if self.options.optimised {
            self.module.run_passes("always-inline")?;
        }
        Ok(self.table.unit)
    }

    pub fn hook_function(&mut self, function: Value<'c>, operations: &[Operation<'c>]) {
        withdraw_promises(function);
        self.table.unit.definitions.extend((!function.is_kernel()).then(|| function.name()));
        let variables = variables::reached_by(function);
        if operations.is_empty() && variables.is_empty() && !function.is_kernel() {
            return;
        }
        self.inlining = operations.len() <= MOST_INLINED_SITES;
        // Stack slots stay first, so that they remain static once an inlined hook has split the block.
        let Some(start) = function.instructions().find(|first| first.opcode() != Some(Opcode::LLVMAlloca))
        else {
            return;
        };
        let builder = Builder::before(self.module, start, function.declared_at());
        let token = self.enter(&builder, function);
        for variable in variables {
            self.announce(&builder, token, variable);
        }
        for operation in operations {
            self.hook_operation(token, operation);
        }
    }

    fn enter(&mut self, builder: &Builder<'_, 'c>, function: Value<'c>) -> Value<'c> {
        let token_type = self.module.int(64);
        if !function.is_kernel() {
            return self.call(builder, "enter_function", token_type, &[]);
        }
        let bounded = ["nvvm.maxntid", "nvvm.reqntid", "nvvm.maxnreg"]
            .iter()
            .any(|name| function.string_attribute(name).is_some());
        if self.options.limit_registers && !bounded {
            function.set_string_attribute("nvvm.maxnreg", &MAX_REGISTERS.to_string());
        }
        let unit = &mut self.table.unit;
        let id = unit.id + unit.kernels.len() as u64;
        unit.kernels.push(function.name());
        self.call(builder, "enter_kernel", token_type, &[self.long(id)])
    }

    fn announce(&mut self, builder: &Builder<'_, 'c>, token: Value<'c>, variable: Value<'c>) {
        let (module, unit) = (self.module, &mut self.table.unit);
        let (id, announced) = *self.variables.entry(variable).or_insert_with(|| {
            let id = unit.id + unit.variables.len() as u64;
            unit.variables.push(variables::describe(module, variable));
            let announced =
                module.add_global(&format!("__cudainstr_announced_{id:x}"), module.int(32).constant(0));
            announced.make_internal();
            (id, announced)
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

    fn hook_operation(&mut self, token: Value<'c>, operation: &Operation<'c>) {
        let place = sites::locate(operation.instruction);
        let builder = Builder::before(self.module, operation.instruction, place.0);
        let kind = match &operation.effect {
            Effect::Access(access) => SiteKind::Access {
                op: access.op,
                size: access.size,
                no_address: matches!(access.address, Address::Unknown),
            },
            Effect::Call { symbol } => SiteKind::Call { symbol: symbol.clone() },
            Effect::Unknown { reason } => SiteKind::Uninstrumented { reason: reason.clone() },
        };
        let site = self.table.add(kind, operation.instruction.function(), place);
        match &operation.effect {
            Effect::Access(access) => {
                if !self.options.optimised {
                    self.offer_stop(operation.instruction, place.0, access);
                }
                self.call_users_hook(&builder, access);
                self.hook_access(&builder, token, self.long(site), access);
                if self.options.values {
                    self.hook_value(token, operation.instruction, site, access);
                }
            }
            Effect::Unknown { .. } | Effect::Call { .. } => {
                _ = self.call(&builder, "unknown", self.module.void(), &[token, self.long(site)])
            }
        }
    }

    /// Records what a store wrote, or what a load or an atomic read. Copies and assembly have no such value at hand.
    fn hook_value(
        &mut self,
        token: Value<'c>,
        instruction: Value<'c>,
        site: u64,
        access: &Access<'c>,
    ) -> Option<()> {
        let (Address::Pointer { offset, .. }, 1..=16) = (&access.address, access.size) else { return None };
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
            );
            self.call(&builder, "value", self.module.void(), &[token, self.long(carrier), value]);
        }
        Some(())
    }

    /// For the site that was added last. `hooks/include/cudainstr.h` defines what is called.
    fn call_users_hook(&mut self, builder: &Builder<'_, 'c>, access: &Access<'c>) {
        let (module, unit) = (self.module, &self.table.unit);
        let Some(frame) =
            unit.sites.last().filter(|_| self.options.user_hook).map(|site| unit.reported_frame(site))
        else {
            return;
        };
        let path = crate::model::shown_path(&unit.files[frame.file as usize].path, self.options.directory);
        let file = *self.file_names.entry(frame.file).or_insert_with(|| module.add_string(path));
        let ([spaces, address, size], file) =
            (self.describe(builder, access), builder.to_pointer(file, module.pointer(GENERIC)));
        let arguments = [spaces, address, size, self.word(access.op as u32), file, self.word(frame.line)];
        self.call(builder, "user_v1", module.void(), &arguments);
    }

    /// The trap stands in the user's own frame, so that a debugger shows no hook and no library function there.
    fn offer_stop(&self, instruction: Value<'c>, location: Option<Location<'c>>, access: &Access<'c>) {
        let own = location
            .and_then(|location| location.chain().find(|step| self.options.is_users(&step.frame().path)))
            .or(location);
        let place =
            own.map(Location::frame).map_or(0, |frame| place_key(&frame.path.to_string_lossy(), frame.line));
        let builder = Builder::before(self.module, instruction, own);
        let [spaces, address, size] = self.describe(&builder, access);
        let stops = self.call(
            &builder,
            "should_stop",
            self.module.int(32),
            &[self.long(place), self.word(access.op as u32), spaces, address, size],
        );
        builder.assembly("{ .reg .pred p; setp.ne.u32 p, $0, 0; @p brkpt; }", "r", self.module.void(), stops);
    }

    /// The spaces that the access may be in, which are none in a lane that skips it; its generic address; its bytes.
    fn describe(&self, builder: &Builder<'_, 'c>, access: &Access<'c>) -> [Value<'c>; 3] {
        let (module, mut address) = (self.module, self.build_address(builder, access));
        if let (Target::Known(space), Address::Computed(_)) = (access.target, &access.address) {
            address = builder.to_pointer(address, module.pointer(pointer::address_space(space)));
        }
        let enable = |spaces, holds: &super::term::Term<'c>| {
            builder
                .arithmetic(Opcode::LLVMMul, [spaces, builder.to_integer(holds.build(module, builder), 32)])
        };
        [
            access.only_if.iter().fold(self.word(access.target.spaces()), enable),
            builder.to_pointer(address, module.pointer(GENERIC)),
            access.length.map_or(self.long(access.size.into()), |length| builder.to_integer(length, 64)),
        ]
    }

    /// A pointer, or an integer that counts from the start of the access's space.
    fn build_address(&self, builder: &Builder<'_, 'c>, access: &Access<'c>) -> Value<'c> {
        match &access.address {
            Address::Pointer { pointer, offset } => builder.offset(*pointer, *offset),
            Address::Computed(address) => address.build(self.module, builder),
            Address::Unknown => self.long(0),
        }
    }

    fn hook_access(&self, builder: &Builder<'_, 'c>, token: Value<'c>, site: Value<'c>, access: &Access<'c>) {
        let void = self.module.void();
        let build = |term: &super::term::Term<'c>| term.build(self.module, builder);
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

    fn address_in(&self, builder: &Builder<'_, 'c>, pointer: Value<'c>, space: Space) -> Value<'c> {
        // Generic and global addresses are the same numbers.
        if space == Space::Global {
            return builder.to_integer(pointer, 64);
        }
        // The other spaces are 32 bits wide, and assembly may hold their addresses in registers of either width.
        let ty = self.module.pointer(pointer::address_space(space));
        builder.to_integer(builder.to_integer(builder.to_pointer(pointer, ty), 32), 64)
    }

    fn call(
        &self,
        builder: &Builder<'_, 'c>,
        hook: &str,
        result: Type<'c>,
        arguments: &[Value<'c>],
    ) -> Value<'c> {
        let name = format!("__cudainstr_{hook}");
        let inlinable = self.module.function(&format!("{name}{INLINE_SUFFIX}")).filter(|_| self.inlining);
        let function = inlinable.unwrap_or_else(|| {
            let parameters: Vec<_> = arguments.iter().map(|argument| argument.ty()).collect();
            let declared = self.module.declare(&name, result, &parameters);
            declared.add_attribute("convergent");
            declared.add_attribute("nounwind");
            declared
        });
        builder.call(function, arguments)
    }

    fn word(&self, value: u32) -> Value<'c> {
        self.module.int(32).constant(value.into())
    }

    fn long(&self, value: u64) -> Value<'c> {
        self.module.int(64).constant(value)
    }
}

/// With hooks inside, a function is no longer free of side effects, and calls to it may not be merged or moved.
fn withdraw_promises(function: Value) {
    for holder in function.users().filter(|user| user.callee() == Some(function)).chain([function]) {
        for promise in ["memory", "nosync", "speculatable"] {
            holder.remove_attribute(promise);
        }
        holder.add_attribute("convergent");
    }
}
