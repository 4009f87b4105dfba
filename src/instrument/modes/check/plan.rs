//! What `check` will do in a function, as plain data.
//!
//! The aim is to do as little as is sound. A kernel that cannot synchronise needs no state of its own. Memory that is
//! only read, by a kernel or within an epoch, keeps no race shadow. An aligned, plain access has leaner hooks than the general one.

use super::epochs::{self, Epochs};
use super::lean::{self, LeanHook, Shortcuts};
use super::{deferred, ordering, waits};
use crate::abi::bulk::TO_GLOBAL;
use crate::abi::checks::{
    FOR_CALLEES, LARGEST_GROUP, OF_TOOLKIT, Synchronisation, WITH_CLOCKS, WITH_GATES, WITH_GROUPS,
    WITH_POISON, WITHOUT_SHARED,
};
use crate::instrument::Options;
use crate::instrument::emitter::MOST_INLINED_HOOKS;
use crate::instrument::grouping::Grouping;
use crate::instrument::operation::{Access, Event, EventKind, Function, Handle, Operation};
use citrace::model::{Check, Checks, Language, Op, Space};
use rustc_hash::{FxHashMap, FxHashSet};

/// A screen is short, so more of them are inlined than of other modes' hooks.
const MOST_INLINED_GROUPS: usize = 4 * MOST_INLINED_HOOKS;
/// With more, ptxas takes too long unless each has a single call.
const MOST_GROUPS_WITH_SEVERAL_CALLS: usize = 512;
/// Each costs every load a comparison.
const MOST_WRITTEN_OBJECTS: usize = 6;
/// `cell_bytes` in `hooks/check/checks.h`.
const RACE_CELL_BYTES: u32 = 16;
const INIT_CELL_BYTES: u32 = 1;

pub struct Plan<V> {
    pub inlines: bool,
    pub has_one_call_each: bool,
    pub state: State,
    /// The blocks that a filter leaves out can go without any hook, if they have nothing to note.
    pub has_plain_path: bool,
    /// It is a kernel that calls nothing, and so can count its epochs in a register.
    pub counts_epochs: bool,
    /// More than a block's barriers orders its accesses.
    pub signals: bool,
    /// A thread may wait long, and then tell where the others stand.
    pub polls: bool,
    /// The barriers after which a thread only reads shared memory. It is empty unless some group is spared by that.
    pub reading_barriers: FxHashSet<V>,
    /// If spared groups look for poison: the fewest bytes of shared memory that an access may write.
    pub poison_grain: Option<u32>,
    /// The roots of all that the kernel may write in global memory, if they are known and few.
    pub written_roots: Option<Vec<V>>,
    /// The size of shared memory's cells, if they are kept in line.
    pub shared_cell_bytes: Option<u32>,
    pub groups: Vec<Group>,
    /// The indices of the operations that are in no group, since the kernel's end reports on them.
    pub deferred: Vec<usize>,
    /// The instructions that may read another thread's signal, each with the step after it.
    pub acquiring: Vec<(V, Synchronisation)>,
}

/// What a function's token stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Nothing,
    /// The kernel has no shared memory and never synchronises, so a warp's accesses are all of one moment.
    OfWarp,
    /// `needs` has the checks for which the kernel needs it, and flags.
    OfBlock {
        needs: u32,
    },
    /// A device function looks for the state that its kernel opened.
    OfCaller,
}

/// Accesses that one call checks.
#[derive(Debug, PartialEq)]
pub struct Group {
    /// Their operations' indices.
    pub members: Vec<usize>,
    pub gate: Gate,
    pub lean_hook: Option<LeanHook>,
}

/// When a group needs a hook at all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gate {
    Always,
    /// It may leave its extent, or be misaligned. An extent vouches for global memory only once that is initialised.
    IfSuspect,
    /// The same, or its object is one that the kernel writes.
    IfSuspectOrWritten,
    /// The same, or the block may write shared memory in this epoch, or it would read poison.
    IfSuspectOrEpochWrites,
}

impl State {
    pub fn has_block(self) -> bool {
        matches!(self, State::OfBlock { .. } | State::OfCaller)
    }
}

impl<V: Handle> Plan<V> {
    pub fn of(function: &Function<V>, grouping: &Grouping, options: &Options) -> Self {
        let (race, init) = (options.checks.has(Check::Race), options.checks.has(Check::Init));
        let mut groups = members_of_groups(&function.operations, grouping, race || init);
        let mut deferred = Vec::new();
        if deferred::suits(function, options) {
            let can_defer = |index: &usize| deferred::can_defer(&function.operations[*index]);
            deferred.extend((0..function.operations.len()).filter(can_defer));
            groups.iter_mut().for_each(|members| members.retain(|index| !can_defer(index)));
            groups.retain(|members| !members.is_empty());
        }
        let acquiring = acquiring(function);
        let signals = !acquiring.is_empty() || orders_without_barrier(function);
        let is_self_contained = options.optimised && function.is_kernel && !function.calls_out;
        let polls = waits::polls(function);
        let state = state(function, options.checks, signals, polls);
        let inlines = groups.len() <= MOST_INLINED_GROUPS;
        let shortcuts = Shortcuts::of(function, options, state.has_block(), inlines);
        let cell_bytes = if race { RACE_CELL_BYTES } else { INIT_CELL_BYTES };
        let mut plan = Plan {
            inlines,
            has_one_call_each: groups.len() > MOST_GROUPS_WITH_SEVERAL_CALLS
                && (race || init)
                && options.optimised,
            state,
            has_plain_path: options.wants_plain_path(function)
                && is_self_contained
                && !allocates_or_frees(function),
            counts_epochs: is_self_contained && state.has_block(),
            signals,
            polls,
            reading_barriers: FxHashSet::default(),
            poison_grain: None,
            written_roots: written_roots(&function.operations).filter(|_| race && is_self_contained),
            shared_cell_bytes: shortcuts.keeps_cells_in_line.then_some(cell_bytes),
            groups: Vec::new(),
            deferred,
            acquiring,
        };
        let has_plain_epochs = race && is_self_contained && !function.machinery.groups;
        let epochs = has_plain_epochs.then(|| Epochs::of(function)).flatten();
        for members in groups {
            plan.add_group(members, function, options, &shortcuts, epochs.as_ref());
        }
        let spares_any = plan.groups.iter().any(|group| group.gate == Gate::IfSuspectOrEpochWrites);
        if let Some(epochs) = epochs.filter(|_| spares_any) {
            plan.reading_barriers = epochs.reading_barriers;
            if init {
                plan.ask_for_poison(function);
            }
        }
        plan
    }

    fn add_group(
        &mut self,
        members: Vec<usize>,
        function: &Function<V>,
        options: &Options,
        shortcuts: &Shortcuts,
        epochs: Option<&Epochs<V>>,
    ) {
        let accesses =
            Vec::from_iter(members.iter().filter_map(|&index| function.operations[index].access()));
        if !accesses[0].is_fully_known() {
            return;
        }
        let instruction = function.operations[members[0]].instruction;
        let is_among_reads = epochs.is_some_and(|epochs| epochs.among_reads.contains(&instruction));
        let gate = self.gate_for(&accesses, options, is_among_reads);
        let lean_hook = shortcuts.for_group(&accesses, gate == Gate::IfSuspectOrEpochWrites);
        self.groups.push(Group { members, gate, lean_hook });
    }

    fn gate_for(&self, accesses: &[&Access<V>], options: &Options, is_among_reads: bool) -> Gate {
        let first = accesses[0];
        if first.length.is_some() {
            return Gate::Always;
        }
        if !lean::has_shadow(first, options.checks) {
            return Gate::IfSuspect;
        }
        if first.target.may_be(Space::Shared) {
            let can_be_spared = accesses.iter().all(|access| lean::is_plain_shared_load(access));
            return if is_among_reads && can_be_spared { Gate::IfSuspectOrEpochWrites } else { Gate::Always };
        }
        if !options.checks.has(Check::Race) {
            Gate::IfSuspect
        } else if first.op == Op::Load && self.written_roots.is_some() {
            Gate::IfSuspectOrWritten
        } else {
            Gate::Always
        }
    }

    /// The toolkit's shared memory counts as written anyway.
    fn ask_for_poison(&mut self, function: &Function<V>) {
        if let State::OfBlock { needs } = &mut self.state
            && *needs & OF_TOOLKIT == 0
        {
            *needs |= WITH_POISON;
            let writers = function.operations.iter().filter(|operation| epochs::may_write_shared(operation));
            self.poison_grain =
                Some(writers.filter_map(Operation::access).map(grain_of).fold(lean::WORD_BYTES, u32::min));
        }
    }
}

/// The largest aligned piece, up to a word, of which it writes all or nothing.
fn grain_of<V>(access: &Access<V>) -> u32 {
    let lengths = access.size | access.alignment as u32 | lean::WORD_BYTES;
    if access.length.is_some() { 1 } else { 1 << lengths.trailing_zeros() }
}

/// Shadow memory must see a store in its turn, so then only loads join, and none across a store.
fn members_of_groups<V>(
    operations: &[Operation<V>],
    grouping: &Grouping,
    keeps_shadow: bool,
) -> Vec<Vec<usize>> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for stretch in &grouping.stretches {
        // By leader: the group that may still grow.
        let mut open = FxHashMap::<usize, usize>::default();
        for index in stretch.clone() {
            let Some(op) = operations[index].op() else { continue };
            if keeps_shadow && op != Op::Load {
                groups.push(vec![index]);
                open.clear();
                continue;
            }
            let has_room = |members: &[usize]| {
                let distance = operations[index].offset().wrapping_sub(operations[members[0]].offset());
                members.len() < LARGEST_GROUP && i32::try_from(distance).is_ok()
            };
            match open.get(&grouping.leaders[index]) {
                Some(&group) if has_room(&groups[group]) => groups[group].push(index),
                _ => {
                    open.insert(grouping.leaders[index], groups.len());
                    groups.push(vec![index]);
                }
            }
        }
    }
    groups
}

/// The blocks that are checked must know of that, whichever block does it.
fn allocates_or_frees<V>(function: &Function<V>) -> bool {
    let changes_objects =
        |event: &Event<V>| matches!(event.kind, EventKind::Allocation { .. } | EventKind::Free { .. });
    function.events.iter().any(changes_objects)
}

/// Whether it has a fence, a warp's barrier, a wait or anything else that orders accesses and is not its block's barrier.
fn orders_without_barrier<V>(function: &Function<V>) -> bool {
    let orders = |event: &Event<V>| match event.kind {
        EventKind::Ordering(_) => !epochs::is_block_barrier(event),
        EventKind::Steps { is_of_block_barrier, .. } => !is_of_block_barrier,
        _ => false,
    };
    function.events.iter().any(orders) || (function.machinery.groups && function.is_kernel)
}

fn acquiring<V: Handle>(function: &Function<V>) -> Vec<(V, Synchronisation)> {
    let has_own_shared_memory = function.is_kernel && !function.calls_out && !function.machinery.clocks;
    let step_after = |operation: &Operation<V>| {
        let access = operation.access()?;
        let step = ordering::step_after_read(access)?;
        // Whatever scope it names, no other block can signal there.
        let is_within_block = has_own_shared_memory && access.target.known_space() == Some(Space::Shared);
        let is_narrowed = is_within_block && step == Synchronisation::Acquire;
        Some((operation.instruction, if is_narrowed { Synchronisation::AcquireInBlock } else { step }))
    };
    let mut steps: Vec<_> = function.operations.iter().filter_map(step_after).collect();
    steps.dedup();
    steps
}

/// The function `signals` if anything but a block barrier orders its accesses.
fn state<V>(function: &Function<V>, checks: Checks, signals: bool, polls: bool) -> State {
    let has_barrier = function.events.iter().any(epochs::is_block_barrier);
    let synchronises = has_barrier || signals;
    if !function.is_kernel {
        return if synchronises || !function.operations.is_empty() {
            State::OfCaller
        } else {
            State::Nothing
        };
    }
    let has_shared = function.variables.iter().any(|variable| variable.space == Space::Shared);
    let has_own_barrier = has_barrier && function.language == Language::Cuda;
    let wanted = [(Check::Race, true), (Check::Sync, has_own_barrier || polls), (Check::Init, has_shared)];
    let needed = wanted.into_iter().filter(|&(check, is_needed)| is_needed && checks.has(check));
    let Checks(mut needs) = needed.map(|(check, _)| check).collect();
    if function.calls_out {
        needs |= FOR_CALLEES;
    } else if needs == 0 {
        return State::Nothing;
    } else if !synchronises && !has_shared {
        return State::OfWarp;
    }
    let is_tritons = function.language == Language::Triton;
    let machinery = function.machinery;
    let flags = [
        (OF_TOOLKIT, function.is_toolkits || is_tritons),
        (WITHOUT_SHARED, is_tritons && !has_shared),
        (WITH_GROUPS, machinery.groups),
        (WITH_CLOCKS, machinery.clocks),
        (WITH_GATES, machinery.gates),
    ];
    needs |= flags.into_iter().filter(|&(_, holds)| holds).fold(0, |all, (flag, _)| all | flag);
    State::OfBlock { needs }
}

/// Of a kernel that calls nothing. What it does not write cannot race within it.
fn written_roots<V: Handle>(operations: &[Operation<V>]) -> Option<Vec<V>> {
    if writes_in_bulk(operations) {
        return None;
    }
    let writes = operations.iter().filter_map(Operation::access).filter(|access| access.op != Op::Load);
    roots_in_global_memory(writes).filter(|roots| roots.len() <= MOST_WRITTEN_OBJECTS)
}

/// The roots of all that a function may touch in global memory, if they are known. What it reads in bulk is left out.
pub fn global_roots<V: Handle>(operations: &[Operation<V>]) -> Option<Vec<V>> {
    if writes_in_bulk(operations) {
        return None;
    }
    roots_in_global_memory(operations.iter().filter_map(Operation::access))
}

fn writes_in_bulk<V>(operations: &[Operation<V>]) -> bool {
    operations.iter().filter_map(Operation::bulk).any(|bulk| bulk.form & TO_GLOBAL != 0)
}

fn roots_in_global_memory<'a, V: Handle + 'a>(
    accesses: impl Iterator<Item = &'a Access<V>>,
) -> Option<Vec<V>> {
    let mut roots = Vec::new();
    let mut seen = FxHashSet::default();
    for access in accesses.filter(|access| access.target.may_be(Space::Global)) {
        let root = access.origin?.fixed_root?;
        if seen.insert(root) {
            roots.push(root);
        }
    }
    Some(roots)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::instrument::testing::{A, B, Name, global, kernel, options, ordering};
    use crate::ptx::{Order, Scope};
    use citrace::model::Mode;
    use citrace::model::Op::{Load, Store};

    const ALL: &[Check] = &[Check::Bounds, Check::Init, Check::Race, Check::Sync];

    fn plan(function: &Function<Name>, checks: &[Check]) -> Plan<Name> {
        let options = Options { checks: checks.iter().copied().collect(), ..options(Mode::Check) };
        Plan::of(function, &Grouping::of(&function.operations, true), &options)
    }

    fn members(plan: Plan<Name>) -> Vec<Vec<usize>> {
        plan.groups.into_iter().map(|group| group.members).collect()
    }

    #[test]
    fn a_store_ends_all_groups_only_if_there_is_shadow() {
        let function =
            kernel(vec![global(Load, A, 0), global(Load, A, 4), global(Store, A, 8), global(Load, A, 12)]);
        assert_eq!(members(plan(&function, &[Check::Bounds])), [[0, 1, 2, 3]]);
        assert_eq!(members(plan(&function, ALL)), [vec![0, 1], vec![2], vec![3]]);
    }

    #[test]
    fn a_group_fits_the_hooks_answer_and_its_offsets() {
        let many = kernel(Vec::from_iter((0..33).map(|word| global(Load, A, 4 * word))));
        assert_eq!(Vec::from_iter(members(plan(&many, ALL)).iter().map(Vec::len)), [31, 2]);
        let far = kernel(vec![global(Load, A, 0), global(Load, A, 1 << 31)]);
        assert_eq!(members(plan(&far, ALL)), [[0], [1]]);
    }

    #[test]
    fn a_kernel_has_only_the_state_that_it_needs() {
        let mut function = kernel(vec![global(Store, A, 0)]);
        assert_eq!(plan(&function, &[Check::Bounds, Check::Init, Check::Sync]).state, State::Nothing);
        assert_eq!(plan(&function, ALL).state, State::OfWarp);
        function.events.push(ordering(1, Order::BlockBarrier { is_aligned: true }, Scope::Block));
        assert_eq!(
            plan(&function, ALL).state,
            State::OfBlock { needs: Checks::from_iter([Check::Race, Check::Sync]).0 }
        );
        function.calls_out = true;
        assert_eq!(plan(&function, &[Check::Bounds]).state, State::OfBlock { needs: FOR_CALLEES });
    }

    #[test]
    fn a_load_is_spared_only_if_all_written_objects_are_known() {
        let mut accesses = vec![global(Load, A, 0), global(Store, B, 0), global(Store, B, 4)];
        accesses[2].origin = None;
        let mut function = kernel(accesses);
        assert_eq!(plan(&function, ALL).groups[0].gate, Gate::Always);
        function.operations.pop();
        let known = plan(&function, ALL);
        assert_eq!(known.written_roots, Some(vec![B]));
        assert_eq!([known.groups[0].gate, known.groups[1].gate], [Gate::IfSuspectOrWritten, Gate::Always]);
    }
}
