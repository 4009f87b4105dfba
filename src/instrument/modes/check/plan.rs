//! What `check` will do in a function, as plain data.
//!
//! The aim is to do as little as is sound. A kernel that cannot synchronise needs no state of its own. Memory that a
//! kernel provably only reads keeps no race shadow. An aligned, plain access has leaner hooks than the general one.

use super::{deferred, ordering, waits};
use crate::abi::bulk::TO_GLOBAL;
use crate::abi::checks::{
    FOR_CALLEES, LARGEST_GROUP, OF_TOOLKIT, Strength, Synchronisation, WITH_CLOCKS, WITH_GATES, WITH_GROUPS,
    WITHOUT_SHARED,
};
use crate::instrument::Options;
use crate::instrument::emitter::MOST_INLINED_HOOKS;
use crate::instrument::grouping::Grouping;
use crate::instrument::operation::{Access, Event, EventKind, Function, Handle, Operation};
use crate::ptx::Order;
use citrace::model::{Check, Checks, Language, Op, Space};
use rustc_hash::FxHashMap;

/// A screen is short, so more of them are inlined than of other modes' hooks.
const MOST_INLINED_GROUPS: usize = 4 * MOST_INLINED_HOOKS;
/// With more, ptxas takes too long unless each has a single call.
const MOST_GROUPS_WITH_SEVERAL_CALLS: usize = 512;
/// Each costs every load a comparison.
const MOST_WRITTEN_OBJECTS: usize = 6;
/// Shadow memory has a cell for each word.
const WORD_BYTES: u32 = 4;
const WIDEST_ROUTINE_ACCESS: u32 = 16;
/// `cell_bytes` in `hooks/check/checks.h`.
const RACE_CELL_BYTES: u32 = 16;
const INIT_CELL_BYTES: u32 = 1;

pub struct Plan<V> {
    pub inlines: bool,
    pub has_one_call_each: bool,
    pub state: State,
    /// The lean hooks know nothing of clocks.
    needs_general_hook: bool,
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
}

/// What keeps the shadow of routine accesses, and calls for the general hook only on doubt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeanHook {
    SharedInLine,
    Shared,
    /// If `tries_sole_user`, an even leaner hook comes first, for a word that no other thread has touched.
    Global {
        tries_sole_user: bool,
    },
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
        let acquiring = acquiring(&function.operations);
        let orders = orders_in(function);
        let has_barrier = orders.iter().any(|order| matches!(order, Order::BlockBarrier { .. }));
        let has_steps =
            |event: &Event<V>| matches!(event.kind, EventKind::Steps { is_of_block_barrier: false, .. });
        let signals = !acquiring.is_empty()
            || orders.iter().any(|order| !matches!(order, Order::BlockBarrier { .. }))
            || function.events.iter().any(has_steps)
            || function.machinery.groups && function.is_kernel;

        let mut plan = Plan {
            inlines: groups.len() <= MOST_INLINED_GROUPS,
            has_one_call_each: groups.len() > MOST_GROUPS_WITH_SEVERAL_CALLS
                && (race || init)
                && options.optimised,
            state: state(function, options.checks, has_barrier, signals),
            needs_general_hook: race && function.machinery.clocks,
            written_roots: None,
            shared_cell_bytes: None,
            groups: Vec::new(),
            deferred,
            acquiring,
        };
        let is_self_contained = options.optimised && function.is_kernel && !function.calls_out;
        if race && is_self_contained {
            plan.written_roots = written_roots(&function.operations);
        }
        if plan.state.has_block() {
            // The race check in line knows of nothing but block barriers.
            if race && is_self_contained && plan.inlines && !signals {
                plan.shared_cell_bytes = Some(RACE_CELL_BYTES);
            } else if !race && init && options.optimised {
                plan.shared_cell_bytes = Some(INIT_CELL_BYTES);
            }
        }
        for members in groups {
            let accesses: Vec<_> =
                members.iter().filter_map(|&index| function.operations[index].access()).collect();
            if accesses[0].is_fully_known() {
                let (gate, lean_hook) = plan.screen(&accesses, options);
                plan.groups.push(Group { members, gate, lean_hook });
            }
        }
        plan
    }

    fn screen(&self, accesses: &[&Access<V>], options: &Options) -> (Gate, Option<LeanHook>) {
        let (race, init) = (options.checks.has(Check::Race), options.checks.has(Check::Init));
        let first = accesses[0];
        let is_shared = first.target.known_space() == Some(Space::Shared);
        let has_shadow = (race || init) && (is_shared || first.target.may_be(Space::Global));
        if first.length.is_some() {
            return (Gate::Always, None);
        }
        if !has_shadow {
            return (Gate::IfSuspect, None);
        }

        let gate = if first.target.may_be(Space::Shared) {
            Gate::Always
        } else if !race {
            Gate::IfSuspect
        } else if first.op == Op::Load && self.written_roots.is_some() {
            Gate::IfSuspectOrWritten
        } else {
            Gate::Always
        };
        let are_routine = accesses.iter().all(|access| access.op == first.op && is_routine(access));
        if !options.optimised || !are_routine || self.needs_general_hook {
            return (gate, None);
        }

        let are_whole_words = accesses.iter().all(|access| access.size >= WORD_BYTES);
        let lean_hook = if !is_shared {
            LeanHook::Global { tries_sole_user: race && accesses.len() == 1 && first.size == WORD_BYTES }
        } else if are_whole_words && self.shared_cell_bytes.is_some() {
            LeanHook::SharedInLine
        } else {
            LeanHook::Shared
        };
        (gate, Some(lean_hook))
    }
}

fn is_routine<V>(access: &Access<V>) -> bool {
    let is_one_aligned_vector =
        u64::from(access.size) == access.alignment && access.size <= WIDEST_ROUTINE_ACCESS;
    // Only the hooks for global memory can be left out in some lanes.
    let has_lean_hook = access.only_if.is_none() || access.target.known_space() == Some(Space::Global);
    ordering::strength(access) <= Strength::Copied && has_lean_hook && is_one_aligned_vector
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

fn orders_in<V>(function: &Function<V>) -> Vec<Order> {
    let order_of = |kind: &EventKind<V>| match kind {
        EventKind::Ordering(semantics) => Some(semantics.order),
        _ => None,
    };
    function.events.iter().filter_map(|event| order_of(&event.kind)).collect()
}

fn acquiring<V: Handle>(operations: &[Operation<V>]) -> Vec<(V, Synchronisation)> {
    let step_after = |operation: &Operation<V>| {
        Some((operation.instruction, ordering::step_after_read(operation.access()?)?))
    };
    let mut steps: Vec<_> = operations.iter().filter_map(step_after).collect();
    steps.dedup();
    steps
}

/// The function `signals` if anything but a block barrier orders its accesses.
fn state<V>(function: &Function<V>, checks: Checks, has_barrier: bool, signals: bool) -> State {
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
    let polls = function.operations.iter().any(|operation| waits::awaited_by(operation).is_some());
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
    if operations.iter().filter_map(Operation::bulk).any(|bulk| bulk.form & TO_GLOBAL != 0) {
        return None;
    }
    let mut roots = Vec::new();
    for access in operations.iter().filter_map(Operation::access) {
        if access.op == Op::Load || !access.target.may_be(Space::Global) {
            continue;
        }
        let root = access.origin?.fixed_root?;
        if !roots.contains(&root) {
            roots.push(root);
        }
        if roots.len() > MOST_WRITTEN_OBJECTS {
            return None;
        }
    }
    Some(roots)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::instrument::testing::{A, B, Name, global, kernel, options, ordering, shared};
    use crate::ptx::{Consistency, Scope};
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

    #[test]
    fn shared_shadow_leaves_the_line_once_a_kernel_signals() {
        let mut function = kernel(vec![shared(Store, A, 0)]);
        assert_eq!(plan(&function, ALL).groups[0].lean_hook, Some(LeanHook::SharedInLine));
        function.events.push(ordering(1, Order::WarpBarrier, Scope::Block));
        assert_eq!(plan(&function, ALL).groups[0].lean_hook, Some(LeanHook::Shared));
    }

    #[test]
    fn a_volatile_access_takes_the_general_hook() {
        let mut store = global(Store, A, 0);
        store.semantics.consistency = Consistency::Volatile;
        let groups = plan(&kernel(vec![store, global(Store, A, 0)]), ALL).groups;
        assert_eq!(
            [groups[0].lean_hook, groups[1].lean_hook],
            [None, Some(LeanHook::Global { tries_sole_user: true })]
        );
    }
}
