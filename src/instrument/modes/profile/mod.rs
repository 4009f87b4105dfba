//! The hooks of `profile`, which `hooks/profile/` defines.
//!
//! A function has an array of counters, called cells. A stretch counts its executions once, in one cell. Its accesses
//! that must cost the same share one computation of that cost, and one cell. An access that some lanes skip stands
//! alone, and one whose space is not known has a cell for each space.

mod costing;
mod runs;
mod survey;

use crate::instrument::emitter::{Described, Emitter, MOST_INLINED_HOOKS, call};
use crate::instrument::grouping::Grouping;
use crate::instrument::hooks::Hook;
use crate::instrument::operation::{Access, Address, Bulk, Function, Handle, Operation};
use crate::instrument::term::Term::{Number, Value};
use crate::instrument::writer::{Line, Spot, Type, Writer};
use citrace::analysis::costs::{self, SECTOR_BYTES};
use citrace::model::{Cells, Language, Op, Space};
use rustc_hash::FxHashMap;
use std::ops::Range;
use survey::Survey;

/// The first cell counts launches.
const FIRST_CELL: u32 = 1;
/// Each waiting hook keeps an address in registers.
const MOST_WAITING: usize = 6;
/// The tests of `runs` and of `costing` are short.
const MOST_INLINED_TESTS: usize = 1024;
/// With more, the hooks of `costing` keep only their first test in line, which makes a third of the code.
const MOST_FULL_HOOKS: usize = 96;
const BANK_BYTES: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Counting {
    Executions,
    Cost {
        space: Space,
        size: u32,
    },
    /// Both of those, in the lanes that make the access.
    Masked {
        space: Space,
        size: u32,
    },
    /// See `runs`. The size is zero if there is no cost.
    Deviation {
        space: Space,
        size: u32,
    },
    /// For what a stretch cannot hold.
    Each,
    /// Each of its sites has a cell for each space.
    Bulk,
}

#[derive(Debug, PartialEq)]
struct Counter {
    counting: Counting,
    cell: u32,
    /// The operation that it counts.
    operation: usize,
    /// The operation after which its hook goes.
    position: usize,
}

struct Plan {
    /// For each operation.
    cells: Vec<Cells>,
    /// For each operation, the one whose hook surveys it.
    surveyors: Vec<usize>,
    counters: Vec<Counter>,
    cell_count: u32,
}

/// Accesses of one class cost the same.
#[derive(PartialEq, Eq, Hash)]
struct CostClass {
    group: usize,
    op: Op,
    size: u32,
    phase: i64,
}

impl Plan {
    fn of<V: Handle>(function: &Function<V>, grouping: &Grouping) -> Plan {
        let operations = &function.operations;
        let mut plan = Plan {
            cells: Vec::new(),
            surveyors: grouping.leaders.clone(),
            counters: Vec::new(),
            cell_count: FIRST_CELL,
        };
        if function.language == Language::Triton {
            plan.add_runs(function, grouping);
        } else {
            for stretch in &grouping.stretches {
                plan.add_operations(operations, grouping, stretch.clone());
            }
            plan.delay_hooks(operations, grouping);
        }
        plan
    }

    fn add_operations<V: Handle>(
        &mut self,
        operations: &[Operation<V>],
        grouping: &Grouping,
        stretch: Range<usize>,
    ) {
        let first = &operations[stretch.start];
        if let Some(bulk) = first.bulk() {
            self.add_lone_sites(Counting::Bulk, bulk.site_kinds().len(), stretch.start);
        } else if let Some((space, size)) = masked_cost(first, grouping, stretch.start) {
            let cell = self.new_cell();
            self.cells.push(Cells::Shared { space, executions: cell, cost: Some(cell) });
            self.add_counter(Counting::Masked { space, size }, cell, stretch.start);
        } else if first.access().is_some() && first.sure_space().is_none() {
            self.add_lone_sites(Counting::Each, 1, stretch.start);
        } else {
            self.add_stretch(operations, grouping, stretch);
        }
    }

    fn add_counter(&mut self, counting: Counting, cell: u32, operation: usize) {
        self.counters.push(Counter { counting, cell, operation, position: operation });
    }

    fn add_lone_sites(&mut self, counting: Counting, sites: usize, operation: usize) {
        self.cells.push(Cells::Own(self.cell_count));
        self.add_counter(counting, self.cell_count, operation);
        self.cell_count += (sites * Space::ALL.len()) as u32;
    }

    /// The first class of cost shares its cell with the count of executions.
    fn add_stretch<V>(&mut self, operations: &[Operation<V>], grouping: &Grouping, stretch: Range<usize>) {
        let executions = self.cell_count;
        self.add_counter(Counting::Executions, executions, stretch.start);
        let mut classes = FxHashMap::default();
        for index in stretch {
            let space = operations[index].sure_space().unwrap_or(Space::Global);
            let mut cost = None;
            if let Some(class) = cost_class(&operations[index], space, grouping, index) {
                let (size, new_cell) = (class.size, executions + classes.len() as u32);
                let cell = *classes.entry(class).or_insert(new_cell);
                if cell == new_cell {
                    self.add_counter(Counting::Cost { space, size }, cell, index);
                }
                cost = Some(cell);
            }
            self.cells.push(Cells::Shared { space, executions, cost });
        }
        self.cell_count += (classes.len() as u32).max(1);
    }

    /// Moves each hook to the end of its run of loads or stores. Those are then in flight while the hook computes,
    /// and no branch of a hook keeps ptxas from merging them.
    fn delay_hooks<V>(&mut self, operations: &[Operation<V>], grouping: &Grouping) {
        for number in 0..self.counters.len() {
            let own = self.counters[number].operation;
            let mut end = grouping.stretch_of(own).end;
            if let Some(later) = self.counters.get(number + MOST_WAITING) {
                end = end.min(later.operation);
            }
            let run = (own..end).take_while(|&index| operations[index].op() == operations[own].op());
            self.counters[number].position = run.last().unwrap_or(own);
        }
    }
}

/// The space and the size of an access that has a cost, and that only a mask keeps out of a stretch.
fn masked_cost<V>(operation: &Operation<V>, grouping: &Grouping, index: usize) -> Option<(Space, u32)> {
    let space = runs::tested_space(operation).filter(|_| operation.sure_space().is_none())?;
    Some((space, cost_class(operation, space, grouping, index)?.size))
}

/// None if it has no cost of its own.
fn cost_class<V>(
    operation: &Operation<V>,
    space: Space,
    grouping: &Grouping,
    index: usize,
) -> Option<CostClass> {
    let access = operation.access()?;
    let size = grouping.merged_sizes[index].unwrap_or(access.size);
    if size == 0 || matches!(access.address, Address::Unknown) || costs::unit_bytes(space).is_none() {
        return None;
    }
    // Moving every lane by a whole sector, or by a whole slot of a bank, changes no cost.
    let period = if space == Space::Global { SECTOR_BYTES as i64 } else { size.max(BANK_BYTES).into() };
    let does_op_matter = space == Space::Shared && (size > BANK_BYTES || access.op == Op::Atomic);
    Some(CostClass {
        group: grouping.leaders[index],
        op: if does_op_matter { access.op } else { Op::Load },
        size,
        phase: operation.offset().rem_euclid(period),
    })
}

pub fn hook<W: Writer>(emitter: &mut Emitter<W>, function: &Function<W::Value>, grouping: &Grouping) {
    let operations = &function.operations;
    if operations.is_empty() && !function.is_kernel {
        return;
    }
    let plan = Plan::of(function, grouping);
    emitter.inlines = plan.counters.len() <= MOST_INLINED_TESTS;
    // A debugger's stops and the user's hook are written as sites are added, and must come after this.
    let first = find_counters(emitter, function, plan.cell_count);
    emitter.offer_plain_path(function, first);

    let mut sites = Vec::new();
    let mut first_sites = Vec::new();
    for (index, operation) in operations.iter().enumerate() {
        let site = emitter.add_site(operation, grouping.merged_sizes[index]);
        sites.push((site, plan.cells[index]));
        first_sites.push(site);
        if let (Some(bulk), Cells::Own(first_cell)) = (operation.bulk(), plan.cells[index]) {
            let cells = (first_cell..).step_by(Space::ALL.len()).map(Cells::Own);
            sites.extend((site..).zip(cells).take(bulk.site_kinds().len()).skip(1));
        }
    }
    emitter.tables.sites.unit.counters.push(sites);

    emitter.move_to_start(function);
    let (token, survey) = Survey::begin(emitter, function, &plan, &first_sites, first);
    let lanes = emitter.code.constant(Type::Word, 0);
    let mut writing = Writing {
        emitter,
        token,
        survey,
        cell_count: plan.cell_count,
        inlines_long_hooks: plan.counters.len() <= MOST_INLINED_HOOKS,
        is_brief: plan.counters.len() > MOST_FULL_HOOKS && plan.counters.len() <= MOST_INLINED_TESTS,
        lanes,
        patterns: None,
        batch: Vec::new(),
    };
    let mut current_spot = None;
    for (number, counter) in plan.counters.iter().enumerate() {
        let (counted, last) = (&operations[counter.operation], &operations[counter.position]);
        // A call or an unknown operation may not come back.
        let spot = if last.access().is_some() {
            Spot::After(last.instruction)
        } else {
            Spot::Before(last.instruction)
        };
        if current_spot.replace(spot) == Some(spot) {
            writing.emitter.code.set_line(Line::Of(counted.instruction));
        } else {
            writing.emitter.code.move_to(spot, Line::Of(counted.instruction));
        }
        writing.count(counter, counted);
        if plan.counters.get(number + 1).is_none_or(|next| next.position != counter.position) {
            writing.end_batch();
        }
    }
}

/// Returns the token that the other hooks take, together with the word of a survey.
fn find_counters<W: Writer>(
    emitter: &mut Emitter<W>,
    function: &Function<W::Value>,
    cell_count: u32,
) -> W::Value {
    emitter.move_to_start(function);
    let unit = &emitter.tables.sites.unit;
    let owner = Number(unit.id + unit.counters.len() as u64);
    if !function.is_kernel {
        return emitter.call(Hook::FunctionCounters, &[owner, cell_count.into()]);
    }
    let kernel = emitter.tables.add_kernel(function);
    if function.calls_out {
        emitter.call(Hook::NameGrid, &[Number(kernel)]);
    }
    let remembered = emitter.code.add_global(&format!("__cudainstr_counters_{kernel:x}"), Type::Long);
    let remembered = emitter.code.generic_address(remembered, Some(Space::Global));
    emitter.call(Hook::KernelCounters, &[Number(kernel), owner, cell_count.into(), Value(remembered)])
}

struct Writing<'e, 'o, W: Writer> {
    emitter: &'e mut Emitter<'o, W>,
    token: W::Value,
    survey: Survey<W::Value>,
    cell_count: u32,
    inlines_long_hooks: bool,
    is_brief: bool,
    /// Those that execute the current stretch.
    lanes: W::Value,
    /// The variable in which the hooks remember costs in shared memory.
    patterns: Option<W::Value>,
    /// The accesses that share a branch.
    batch: Vec<runs::Waiting<W::Value>>,
}

impl<W: Writer> Writing<'_, '_, W> {
    fn count(&mut self, counter: &Counter, operation: &Operation<W::Value>) {
        if let Some(bulk) = operation.bulk() {
            return self.count_bulk(counter.cell, operation.instruction, bulk);
        }
        match (counter.counting, operation.access()) {
            (Counting::Cost { space, size }, Some(access)) => self.count_cost(counter, access, space, size),
            (Counting::Masked { space, size }, Some(access)) => {
                self.count_masked(counter, access, space, size)
            }
            (Counting::Deviation { space, size }, Some(access)) => {
                self.add_to_batch(counter, access, space, size)
            }
            (Counting::Each, Some(access)) => self.count_each(counter, access),
            _ => {
                self.lanes =
                    self.emitter.call(Hook::CountExecution, &[Value(self.token), counter.cell.into()])
            }
        }
    }

    fn count_bulk(&mut self, first_cell: u32, instruction: W::Value, bulk: &Bulk<W::Value>) {
        let token = Value(self.token);
        if bulk.write.is_none() {
            let arguments = [token, (first_cell + Space::Shared as u32).into(), bulk.extent.clone()];
            call(&mut self.emitter.code, Hook::CountMatrix, &arguments, true, None);
        } else {
            let own = [token, first_cell.into(), Value(self.survey.word)];
            self.emitter.call_for_bulk(Hook::CountBulk, &own, instruction, bulk);
        }
    }

    fn count_each(&mut self, counter: &Counter, access: &Access<W::Value>) {
        let Described { spaces, generic_address, bytes } = self.emitter.describe(access);
        let (token, cells, op) = (Value(self.token), self.cell_count.into(), Number(access.op as u64));
        let [word, plan] = self.survey.arguments(counter.operation);
        call(
            &mut self.emitter.code,
            Hook::CountEach,
            &[
                token,
                counter.cell.into(),
                cells,
                op,
                access.size.into(),
                spaces,
                generic_address,
                bytes,
                word,
                plan,
            ],
            self.inlines_long_hooks,
            None,
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::instrument::operation::Target;
    use crate::instrument::testing::{A, B, Name, global, hooks_written, kernel, options, shared};
    use citrace::model::Mode;
    use citrace::model::Op::{Atomic, Load, Store};

    fn plan(accesses: Vec<Access<Name>>) -> Plan {
        let function = kernel(accesses);
        Plan::of(&function, &Grouping::of(&function.operations, true))
    }

    fn cost_cells(accesses: Vec<Access<Name>>) -> Vec<u32> {
        let cell = |cells: Cells| match cells {
            Cells::Shared { cost, .. } => cost.unwrap(),
            Cells::Own(cell) | Cells::Deviating { own: cell, .. } => cell,
        };
        plan(accesses).cells.into_iter().map(cell).collect()
    }

    #[test]
    fn global_accesses_whole_sectors_apart_are_costed_once() {
        let accesses =
            vec![global(Load, A, 0), global(Store, A, -64), global(Load, A, 4), global(Load, B, 0)];
        assert_eq!(cost_cells(accesses), [1, 1, 2, 3]);
    }

    #[test]
    fn shared_words_cost_alike_at_any_distance_unless_they_are_atomic() {
        assert_eq!(
            cost_cells(vec![shared(Load, A, 0), shared(Store, A, 20), shared(Atomic, A, 0)]),
            [1, 1, 2]
        );
    }

    #[test]
    fn tritons_runs_count_once_and_share_only_what_has_no_mask() {
        let mut accesses = Vec::from_iter((0..5).map(|row| global(Load, A, 32 * row)));
        accesses[1].only_if = Some(Value(B));
        let function = Function { language: Language::Triton, run_starts: vec![4], ..kernel(accesses) };
        let plan = Plan::of(&function, &Grouping::of(&function.operations, true));
        let deviating = |(executions, own)| Cells::Deviating { space: Space::Global, executions, own };
        assert_eq!(plan.cells, [(1, 2), (1, 3), (1, 2), (1, 2), (4, 5)].map(deviating));
    }

    #[test]
    fn a_generic_access_has_a_cell_for_each_space() {
        let mut generic = global(Load, A, 0);
        generic.target = Target::Generic { record_local: true };
        assert_eq!(cost_cells(vec![generic, global(Load, A, 0)]), [1, 6]);
    }

    #[test]
    fn hooks_wait_for_the_end_of_their_run_of_loads() {
        let counters = plan(vec![global(Load, A, 0), global(Load, B, 0), global(Store, B, 4)]).counters;
        let places = Vec::from_iter(counters.iter().map(|counter| (counter.operation, counter.position)));
        assert_eq!(places, [(0, 1), (0, 1), (1, 1), (2, 2)]);
    }

    #[test]
    fn only_a_few_hooks_wait_at_once() {
        let counters = plan(Vec::from_iter((0..20).map(|root| global(Load, root, 0)))).counters;
        assert!(counters.iter().all(|counter| counter.position - counter.operation < MOST_WAITING));
        assert_eq!(counters[1].position, MOST_WAITING - 1);
    }

    #[test]
    fn shared_accesses_have_hooks_for_their_width() {
        let mut wide = shared(Load, B, 0);
        wide.size = 16;
        let (hooks, _) = hooks_written(&kernel(vec![shared(Load, A, 0), wide]), &options(Mode::Profile));
        assert!(
            hooks.ends_with(&[Hook::CountExecution, Hook::CountSharedWord, Hook::CountSharedWide]),
            "{hooks:?}"
        );
    }
}
