//! The hooks of `profile`. `hooks/profile/fast.cu` defines what is called.
//!
//! A stretch counts its executions once. Accesses that must cost the same share one computation of that cost.

use super::super::access::{Address, Operation};
use super::super::plan::Plan;
use super::super::pointer::GENERIC;
use super::super::sites;
use super::{Emitter, MOST_INLINED_HOOKS};
use crate::llvm::{Builder, Value};
use citrace::analysis::costs;
use citrace::model::{Cells, Op, Space};
use rustc_hash::FxHashMap;

/// The first cell counts launches.
const FIRST_CELL: u32 = 1;
/// Each waiting hook keeps an address in registers.
const MOST_WAITING: usize = 6;

enum Hook {
    Executions {
        cell: u32,
    },
    Cost {
        cell: u32,
        space: Space,
        size: u32,
    },
    /// For what a stretch cannot hold.
    Each {
        cell: u32,
    },
}

/// Gives each operation its cells. Returns the hooks too, each with its operation, and the count of cells.
fn assign_cells(operations: &[Operation], plan: &Plan) -> (Vec<Cells>, Vec<(usize, Hook)>, u32) {
    let (mut assigned, mut hooks, mut next) = (Vec::new(), Vec::new(), FIRST_CELL);
    for stretch in &plan.stretches {
        let (executions, mut classes) = (next, FxHashMap::default());
        for index in stretch.clone() {
            let (operation, step) = (&operations[index], &plan.steps[index]);
            let Some(space) =
                operation.sure_space().or(operation.access().is_none().then_some(Space::Global))
            else {
                assigned.push(Cells::Own(next));
                hooks.push((index, Hook::Each { cell: next }));
                next += Space::ALL.len() as u32;
                continue;
            };
            hooks.extend((index == stretch.start).then_some((index, Hook::Executions { cell: executions })));
            let costed = operation.access().filter(|access| {
                !matches!(access.address, Address::Unknown) && costs::unit_bytes(space).is_some()
            });
            let cost = costed
                .map(|access| (access.op, step.layout.merged_size.unwrap_or(access.size)))
                .filter(|&(_, size)| size != 0)
                .map(|(op, size)| {
                    // Moving every lane by a whole sector, or by a whole slot of a bank, changes no cost.
                    let period = if space == Space::Global { 32 } else { size.max(4) };
                    let class = (
                        step.leader,
                        if space == Space::Shared && (size > 4 || op == Op::Atomic) { op } else { Op::Load },
                        size,
                        step.offset().rem_euclid(period.into()),
                    );
                    let cell = executions + classes.len() as u32;
                    *classes.entry(class).or_insert_with(|| {
                        hooks.push((index, Hook::Cost { cell, space, size }));
                        cell
                    })
                });
            assigned.push(Cells::Shared { space, executions, cost });
            next = executions + (classes.len() as u32).max(1);
        }
    }
    (assigned, hooks, next)
}

/// The operation after which each hook goes. That is the end of its run of loads or stores, which are then in
/// flight while the hook computes, and which no branch of a hook keeps ptxas from merging.
fn positions(operations: &[Operation], plan: &Plan, hooks: &[(usize, Hook)]) -> Vec<usize> {
    let op = |index: usize| operations[index].access().map(|access| access.op);
    let position = |(number, &(index, _)): (usize, &(usize, Hook))| {
        let stretch = &plan.stretches[plan.stretches.partition_point(|stretch| stretch.end <= index)];
        let end = hooks.get(number + MOST_WAITING).map_or(stretch.end, |&(later, _)| later.min(stretch.end));
        (index..end).take_while(|&later| op(later) == op(index)).last().unwrap_or(index)
    };
    hooks.iter().enumerate().map(position).collect()
}

impl<'c> Emitter<'_, 'c> {
    pub(super) fn profile_function(
        &mut self,
        builder: &Builder<'_, 'c>,
        function: Value<'c>,
        operations: &[Operation<'c>],
        plan: &Plan<'c>,
    ) {
        let (assigned, hooks, cells) = assign_cells(operations, plan);
        self.inlining = hooks.len() <= MOST_INLINED_HOOKS;
        let token = self.find_counters(builder, function, cells);
        let sites =
            operations.iter().zip(&plan.steps).map(|(operation, step)| self.add_site(operation, step));
        let sites = sites.zip(assigned).collect();
        self.table.unit.counters.push(sites);

        let after: Vec<_> = operations
            .iter()
            .map(|operation| {
                operation
                    .instruction
                    .next()
                    .filter(|_| operation.access().is_some())
                    .unwrap_or(operation.instruction)
            })
            .collect();
        let (void, mut lanes) = (self.module.void(), self.word(0));
        for ((index, hook), position) in hooks.iter().zip(positions(operations, plan, &hooks)) {
            let operation = &operations[*index];
            let builder =
                Builder::before(self.module, after[position], sites::locate(operation.instruction).0);
            let numbers = |numbers: &[u32]| {
                [token].into_iter().chain(numbers.iter().map(|&number| self.word(number))).collect::<Vec<_>>()
            };
            match (hook, operation.access()) {
                (&Hook::Cost { cell, space, size }, Some(access)) => {
                    let address = self.address_in(&builder, self.build_address(&builder, access), space);
                    let arguments =
                        [numbers(&[cell, cells, space as u32, access.op as u32, size]), vec![lanes, address]]
                            .concat();
                    if space == Space::Shared && size > 4 && self.options.optimised {
                        let (long, entry) = (
                            self.module.int(64),
                            Builder::before(self.module, self.first_after_slots(function), None),
                        );
                        let slot = entry.stack_slot(long);
                        entry.store(self.long(0), slot);
                        let arguments = [arguments, vec![builder.load(long, slot, 8)]].concat();
                        builder.store(self.call(&builder, "count_wide_cost", long, &arguments), slot);
                    } else {
                        self.call(&builder, "count_cost", void, &arguments);
                    }
                }
                (&Hook::Each { cell }, Some(access)) => {
                    let arguments = [
                        numbers(&[cell, cells, access.op as u32, access.size]),
                        self.describe(&builder, access).into(),
                    ]
                    .concat();
                    self.call(&builder, "count_each", void, &arguments);
                }
                (&Hook::Executions { cell } | &Hook::Cost { cell, .. } | &Hook::Each { cell }, _) => {
                    lanes = self.call(&builder, "count_execution", self.module.int(32), &numbers(&[cell]))
                }
            }
        }
    }

    fn find_counters(&mut self, builder: &Builder<'_, 'c>, function: Value<'c>, cells: u32) -> Value<'c> {
        let (module, unit) = (self.module, &self.table.unit);
        let (owner, cells) = (self.long(unit.id + unit.counters.len() as u64), self.word(cells));
        if !function.is_kernel() {
            return self.call(builder, "function_counters", module.int(64), &[owner, cells]);
        }
        let kernel = self.add_kernel(function);
        if super::calls_out(&Vec::from_iter(function.instructions())) {
            self.call(builder, "name_grid", module.void(), &[self.long(kernel)]);
        }
        let remembered = module.add_global(&format!("__cudainstr_counters_{kernel:x}"), self.long(0));
        remembered.make_internal();
        let remembered = builder.to_pointer(remembered, module.pointer(GENERIC));
        self.call(builder, "kernel_counters", module.int(64), &[self.long(kernel), owner, cells, remembered])
    }
}
