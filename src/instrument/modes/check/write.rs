//! Writes a function's plan.

use super::lean::{self, LeanHook};
use super::plan::{Group, Plan, State, global_roots};
use super::screen::Screened;
use super::{extents, one_call, ordering};
use crate::abi::checks::{
    CheckedSite, DECLARED_ARRAYS, DIGEST_FACTOR, HAS_VALUE, IN_BULK, IN_LOCKSTEP, LARGEST_GROUP,
    OF_MATRIX_TILE, OF_PROGRAM, OF_RUNTIME, OF_TENSOR, Strength,
};
use crate::instrument::emitter::Emitter;
use crate::instrument::grouping::Grouping;
use crate::instrument::hooks::Hook;
use crate::instrument::operation::{
    Access, ArgumentAccess, Bulk, Effect, Event, EventKind, Function, Operation,
};
use crate::instrument::sites::Source;
use crate::instrument::term::Term::{self, Number, Value};
use crate::instrument::writer::{Arithmetic, Comparison, Extent, Line, Type, Writer};
use citrace::model::{Check, KNOWN_ORIGIN, Language, Layout, Op, SiteKind, Space};
use rustc_hash::FxHashMap;

/// The state of instrumenting one function.
pub struct Checking<'a, 'o, W: Writer> {
    pub(super) emitter: &'a mut Emitter<'o, W>,
    pub(super) function: &'a Function<W::Value>,
    pub(super) plan: &'a Plan<W::Value>,
    /// Each operation's.
    pub(super) sites: Vec<u64>,
    pub(super) token: W::Value,
    /// The objects of the plan's written roots.
    pub(super) written: Vec<Extent<W::Value>>,
    /// It is computed when an access first needs it.
    all_shared_memory: Option<Extent<W::Value>>,
    /// Where the cell of shared address zero would lie, if the plan keeps those in line.
    pub(super) shared_cells: W::Value,
    /// The flag under which global accesses go into the histories of their words, if streams are checked.
    pub(super) is_following: Option<W::Value>,
    /// The variable that counts the block's barriers, if the plan has one.
    pub(super) epoch: Option<W::Value>,
    /// The variable that holds the block's latest vote, if the plan has reading barriers.
    pub(super) epoch_only_reads: Option<W::Value>,
}

pub fn hook<W: Writer>(emitter: &mut Emitter<W>, function: &Function<W::Value>, grouping: &Grouping) {
    let plan = Plan::of(function, grouping, emitter.options);
    emitter.inlines = plan.inlines;
    let operations = function.operations.iter().zip(&grouping.merged_sizes);
    let sites =
        operations.map(|(operation, &merged_size)| emitter.add_site(operation, merged_size)).collect();
    let zero = emitter.code.constant(Type::Long, 0);
    let epoch = plan.counts_epochs.then(|| emitter.code.new_variable(Type::Word));
    let epoch_only_reads = (!plan.reading_barriers.is_empty()).then(|| emitter.code.new_variable(Type::Word));
    let mut checking = Checking {
        emitter,
        function,
        plan: &plan,
        epoch,
        epoch_only_reads,
        sites,
        token: zero,
        written: Vec::new(),
        all_shared_memory: None,
        shared_cells: zero,
        is_following: None,
    };

    checking.enter();
    for group in &plan.groups {
        checking.check_group(group);
    }
    for index in (0..function.operations.len()).filter(|index| plan.deferred.binary_search(index).is_err()) {
        checking.handle_if_in_no_group(index);
    }
    if !plan.deferred.is_empty() {
        let slots = checking.emitter.code.add_slots(plan.deferred.len());
        checking.check_at_end(&plan.deferred, slots);
    }
    for event in &function.events {
        match event.kind {
            EventKind::Ordering(semantics) if plan.state.has_block() => {
                checking.follow_ordering(event, semantics)
            }
            EventKind::Steps { ref before, ref after, is_of_block_barrier } if plan.state.has_block() => {
                checking.take_steps(event, [before, after], is_of_block_barrier)
            }
            EventKind::Ordering(_) | EventKind::Steps { .. } => {}
            EventKind::Mask(ref mask) => checking.check_mask(event, mask, plan.state),
            EventKind::Allocation { ref start, size, is_of_pool } => {
                checking.follow_allocation(event, start.clone(), size, is_of_pool)
            }
            EventKind::Free { start, is_of_pool } => checking.follow_free(event, start, is_of_pool),
        }
    }
    if plan.state.has_block() {
        for &(instruction, step) in &plan.acquiring {
            checking.emitter.move_after(instruction);
            checking.synchronise(&[step]);
        }
        checking.follow_polls();
        if function.is_kernel {
            checking.leave();
        }
    }
}

impl<W: Writer> Checking<'_, '_, W> {
    pub(super) fn has(&self, check: Check) -> bool {
        self.emitter.options.checks.has(check)
    }

    fn enter(&mut self) {
        let (function, plan) = (self.function, self.plan);
        self.emitter.move_to_start(function);
        if function.is_kernel {
            let kernel = self.emitter.tables.add_kernel(function);
            self.emitter.call(Hook::EnterCheckedKernel, &[Number(kernel)]);
            if plan.has_plain_path {
                let may_meet_unwritten = self.may_meet_unwritten();
                let needs_hooks = self.emitter.call_in_line(Hook::NeedsHooks, &[may_meet_unwritten]);
                self.emitter.offer_plain_path(function, needs_hooks);
            }
        }
        match plan.state {
            State::Nothing => {}
            State::OfCaller => self.token = self.emitter.call(Hook::FindBlock, &[]),
            State::OfWarp => self.token = self.emitter.call(Hook::OpenWarp, &[]),
            State::OfBlock { needs } => self.token = self.emitter.call(Hook::OpenBlock, &[needs.into()]),
        }
        let mut accesses = function.operations.iter().filter_map(Operation::access);
        if self.has(Check::Streams) && accesses.any(|access| access.target.may_be(Space::Global)) {
            let is_following = Value(self.emitter.call(Hook::IsFollowing, &[]));
            self.is_following = Some(
                is_following.is(Comparison::Different, Number(0)).write(&mut self.emitter.code, Type::Flag),
            );
        }
        if function.is_kernel && (function.calls_out || function.machinery.gates && plan.state.has_block()) {
            self.declare_arrays();
        }
        for &root in plan.written_roots.iter().flatten() {
            let is_parameter = function.variables.iter().all(|variable| variable.address != root);
            self.written.push(extents::of_written_object(self.emitter, root, is_parameter, function.start));
        }
        if let Some(bytes) = plan.shared_cell_bytes {
            self.emitter.move_to_start(function);
            self.shared_cells = self.emitter.call(Hook::SharedCells, &[Value(self.token), bytes.into()]);
        }
    }

    /// Whether some object in global memory that the kernel may touch has a byte that was never written.
    fn may_meet_unwritten(&mut self) -> Term<W::Value> {
        if !self.has(Check::Init) {
            return Number(0);
        }
        let Some(roots) = global_roots(&self.function.operations) else { return Number(1) };
        let objects = Vec::from_iter(roots.into_iter().map(|root| extents::of_pointer(self.emitter, root)));
        self.emitter.move_to_start(self.function);
        let code = &mut self.emitter.code;
        let mut doubt = code.constant(Type::Word, 0);
        for Extent { size, origin, .. } in objects {
            // An optional argument that is null stands for no object.
            let is_given = Value(origin).is(Comparison::Different, Number(0));
            let is_doubtful = Value(size).is(Comparison::Equal, Number(0)).with(Arithmetic::And, is_given);
            doubt = is_doubtful.with(Arithmetic::Or, Value(doubt)).write(code, Type::Word);
        }
        Value(doubt)
    }

    /// Lets callees find the bounds of the arrays that they may be handed, and findings name an `mbarrier` by its address.
    fn declare_arrays(&mut self) {
        let function = self.function;
        let shared = function.variables.iter().filter(|variable| variable.space == Space::Shared);
        let arrays = shared.map(|variable| variable.address).chain(function.local_arrays.iter().copied());
        for (index, array) in arrays.take(DECLARED_ARRAYS).enumerate() {
            let Extent { start, size, origin } = extents::of_pointer(self.emitter, array);
            self.emitter.move_to_start(function);
            let arguments =
                [Value(self.token), Number(index as u64), Value(start), Value(size), Value(origin)];
            self.emitter.call(Hook::DeclareArray, &arguments);
        }
    }

    /// Each thread tells which access was its last, so that the hook can tell an early return from a missed barrier.
    fn leave(&mut self) {
        let last_access = self.emitter.code.new_variable(Type::Word);
        // The optimiser may have made several copies of an access, so each is numbered by its place in the source.
        let mut numbers = FxHashMap::default();
        for operation in &self.function.operations {
            if operation.sure_space() == Some(Space::Local) {
                continue;
            }
            let instruction_without_line =
                Some(operation.instruction).filter(|_| operation.source.approximate);
            let next = numbers.len() as u64 + 1;
            let number = *numbers.entry((&operation.source, instruction_without_line)).or_insert(next);
            self.emitter.move_before(operation.instruction);
            let number = self.emitter.code.constant(Type::Word, number);
            self.emitter.code.set(last_access, number);
        }
        for &exit in &self.function.exits {
            self.emitter.move_before(exit);
            if !self.plan.polls {
                self.show_epoch();
            }
            let last = self.emitter.code.get(last_access, Type::Word);
            let outcome = self.emitter.call(Hook::CloseBlock, &[Value(self.token), Value(last)]);
            self.stop_if_asked(exit, outcome);
        }
    }

    /// A site of which the hooks need only the name.
    pub(super) fn bare_site(&self, site: u64, source: &Source) -> CheckedSite {
        CheckedSite { site, place: source.place_key(self.emitter.options), ..CheckedSite::default() }
    }

    pub(super) fn add_table(&mut self, sites: &[CheckedSite]) -> W::Value {
        let words: Vec<u64> = sites.iter().flat_map(|site| site.words()).collect();
        self.emitter.code.add_table("__cudainstr_sites", &words)
    }

    /// For a barrier or an allocation, which findings must be able to name.
    pub(super) fn add_landmark(&mut self, event: &Event<W::Value>) -> W::Value {
        let site = self.emitter.tables.sites.add(SiteKind::Landmark, &event.source, Layout::default());
        self.add_table(&[self.bare_site(site, &event.source)])
    }

    /// Follows a hook that may have found something. A debugger wants to stop if the highest bit of `outcome` is set.
    pub(super) fn stop_if_asked(&mut self, instruction: W::Value, outcome: W::Value) {
        if self.emitter.options.optimised {
            return;
        }
        let code = &mut self.emitter.code;
        code.set_line(Line::UsersOf(instruction));
        let shift = code.constant(Type::Word, LARGEST_GROUP as u64);
        let wanted = code.arithmetic(Arithmetic::ShiftRight, outcome, shift);
        code.break_if(wanted);
    }

    fn skip_if_asked(&mut self, instruction: W::Value, outcome: W::Value, bit: usize) {
        self.emitter.move_before(instruction);
        let code = &mut self.emitter.code;
        let [mask, zero] = [1 << bit, 0].map(|number| code.constant(Type::Word, number));
        let asked = code.arithmetic(Arithmetic::And, outcome, mask);
        let runs = code.compare(Comparison::Equal, asked, zero);
        code.skip_unless(instruction, runs);
    }

    /// Whether the hook is given the value of a store, to tell a race from two stores of one value.
    fn passes_stored_value(&self, access: &Access<W::Value>) -> bool {
        access.op == Op::Store && access.is_whole && access.has_value && self.has(Check::Race)
    }

    pub(super) fn describe_site(
        &self,
        index: usize,
        access: &Access<W::Value>,
        distance: i64,
    ) -> CheckedSite {
        let strength = ordering::strength(access);
        let has_value = match access.op {
            Op::Load => access.is_whole,
            Op::Store => self.passes_stored_value(access) && strength != Strength::Async,
            _ => access.uses.is_compared,
        };
        // An exchange whose result is dropped reads nothing.
        let is_blind = access.semantics.is_exchange && !access.uses.is_used;
        let has_run_time_size = access.length.is_some() || access.bytes_read.is_some();
        let mut traits = self.traits_in_function(access);
        if has_value {
            traits |= HAS_VALUE;
        }
        if lean::loads_matrix_tile(access) {
            traits |= OF_MATRIX_TILE;
        }
        CheckedSite {
            offset: distance as i32,
            size: if has_run_time_size { 0 } else { access.size },
            op: if is_blind { Op::Store } else { access.op } as u8,
            strength: strength as u8,
            alignment: access.alignment as u8,
            traits,
            ..self.bare_site(self.sites[index], &self.function.operations[index].source)
        }
    }

    fn traits_in_function(&self, access: &Access<W::Value>) -> u8 {
        if self.function.language == Language::Triton {
            return if access.parameter.is_some() { OF_PROGRAM | OF_TENSOR } else { OF_PROGRAM };
        }
        match (self.function.runs_in_lockstep, self.function.is_toolkits) {
            (true, true) => IN_LOCKSTEP | OF_RUNTIME,
            (true, false) => IN_LOCKSTEP,
            (false, _) => 0,
        }
    }

    fn check_group(&mut self, group: &Group) {
        let operations = &self.function.operations;
        let members: Vec<&Operation<_>> = group.members.iter().map(|&index| &operations[index]).collect();
        let distance_of = |member: &Operation<_>| member.offset().wrapping_sub(members[0].offset());
        let accesses: Vec<_> =
            members.iter().filter_map(|member| Some((member.access()?, distance_of(member)))).collect();
        let (instruction, first) = (members[0].instruction, accesses[0].0);

        let extent = self.extent_for(first);
        self.emitter.move_before(instruction);
        let pointer = self.emitter.generic_address(first);
        let address = self.emitter.code.convert(pointer, Type::Long);
        let described: Vec<_> = (group.members.iter().zip(&accesses))
            .map(|(&index, &(access, distance))| self.describe_site(index, access, distance))
            .collect();
        let narrow = self.narrow(&accesses);
        let screened = Screened { sites: self.add_table(&described), accesses, address, extent, narrow };

        let outcome = if self.plan.has_one_call_each {
            let gate = self.gate_of(group, &screened);
            self.check_in_one_call(group.lean_hook, gate, &screened, instruction)
        } else if self.is_following_for(first).is_some() && self.emitter.options.optimised {
            // Both calls that are left are rare, so one will do.
            let needs_look = self.needs_closer_look(group, &screened);
            self.check_in_one_call(None, needs_look, &screened, instruction)
        } else {
            let outcome = self.call_general_hook(group, &screened, instruction);
            self.follow(&screened, outcome);
            outcome
        };
        self.stop_if_asked(instruction, outcome);
        for (bit, (member, (access, _))) in members.iter().zip(&screened.accesses).enumerate() {
            if !access.semantics.is_collective {
                self.skip_if_asked(member.instruction, outcome, bit);
            }
        }
    }

    pub(super) fn is_following_for(&self, access: &Access<W::Value>) -> Option<W::Value> {
        self.is_following.filter(|_| access.target.may_be(Space::Global))
    }

    /// `skipped` has a bit for each access that is not made.
    fn follow(&mut self, group: &Screened<W::Value>, skipped: W::Value) {
        let first = group.accesses[0].0;
        let Some(mut is_wanted) = self.is_following_for(first) else {
            return;
        };
        if let Some(is_made) = &first.only_if {
            let is_made = is_made.write(&mut self.emitter.code, Type::Flag);
            is_wanted = self.emitter.code.arithmetic(Arithmetic::And, is_wanted, is_made);
        }
        let length = first.length.map(Value).or(first.bytes_read.clone()).unwrap_or(Number(0));
        let count = Number(group.accesses.len() as u64);
        let arguments =
            [Value(self.token), Value(group.sites), count, Value(group.address), length, Value(skipped)];
        self.emitter.call_if(Some(is_wanted), Hook::Follow, &arguments);
    }

    pub(super) fn extent_for(&mut self, access: &Access<W::Value>) -> Extent<W::Value> {
        let extent = match access.origin {
            Some(origin) => extents::of_pointer(self.emitter, origin.pointer),
            None => {
                let zero = self.emitter.code.constant(Type::Long, 0);
                Extent { start: zero, size: zero, origin: zero }
            }
        };
        let has_no_origin = self.emitter.code.as_number(extent.origin) == Some(0);
        if has_no_origin
            && access.target.known_space() == Some(Space::Shared)
            && self.emitter.options.optimised
        {
            let (emitter, function) = (&mut *self.emitter, self.function);
            return *self
                .all_shared_memory
                .get_or_insert_with(|| extents::of_shared_memory(emitter, function));
        }
        extent
    }

    /// What the general hook takes last: a length, or the digest of the value stored.
    pub(super) fn operand_of(&mut self, access: &Access<W::Value>, instruction: W::Value) -> Term<W::Value> {
        if let Some(length) = access.length {
            Value(length)
        } else if let Some(bytes_read) = &access.bytes_read {
            bytes_read.clone()
        } else if self.passes_stored_value(access) {
            Value(self.digest_of_stored(instruction, access.size))
        } else {
            Number(0)
        }
    }

    fn digest_of_stored(&mut self, store: W::Value, size: u32) -> W::Value {
        let code = &mut self.emitter.code;
        let mut digest = code.moved_value(store, 0, size.min(8));
        for offset in (8..size).step_by(8) {
            let piece = code.moved_value(store, offset.into(), (size - offset).min(8));
            let high_half = Value(digest).with(Arithmetic::ShiftRight, Number(32));
            let folded = Value(digest).with(Arithmetic::Add, high_half);
            let stirred = folded.with(Arithmetic::Multiply, Number(DIGEST_FACTOR));
            digest = stirred.with(Arithmetic::Add, Value(piece)).write(code, Type::Long);
        }
        digest
    }

    /// Unless the screen finds no need. The outcome has a bit for each access to skip.
    fn call_general_hook(
        &mut self,
        plan: &Group,
        group: &Screened<W::Value>,
        instruction: W::Value,
    ) -> W::Value {
        let first = group.accesses[0].0;
        let needs_look = self.needs_closer_look(plan, group);
        let operand = self.operand_of(first, instruction);
        let (hook, narrow_hook, count_or_orders) = match plan.lean_hook {
            Some(LeanHook::RacesInLine | LeanHook::QuickShared(_)) => {
                let orders = one_call::orders_after_quick_hook(&mut self.emitter.code, group);
                (Hook::CheckInOne, Hook::CheckSharedInOne, Value(orders))
            }
            _ => (Hook::Check, Hook::CheckShared, Number(group.accesses.len() as u64)),
        };
        let Extent { start, size, origin } = group.extent;
        let (hook, address, start) =
            match group.narrow.filter(|_| first.target.known_space() == Some(Space::Shared)) {
                Some(narrow) => (narrow_hook, narrow.address, narrow.start),
                None => (hook, group.address, start),
            };
        let [token, sites, address, start, size, origin] =
            [self.token, group.sites, address, start, size, origin].map(Value);
        self.emitter.call_if(
            needs_look,
            hook,
            &[token, sites, count_or_orders, address, start, size, origin, operand],
        )
    }

    fn handle_if_in_no_group(&mut self, index: usize) {
        let operation = &self.function.operations[index];
        let site = self.bare_site(self.sites[index], &operation.source);
        let may_write_shared = match &operation.effect {
            Effect::Access(access) if access.is_fully_known() => return,
            Effect::Bulk(bulk) => return self.check_bulk(operation, site, bulk),
            Effect::InArgument(access) => return self.check_in_argument(operation.instruction, site, access),
            Effect::Access(access) => {
                access.op != Op::Load && access.target.known_space() != Some(Space::Texture)
            }
            Effect::Unknown { .. } => true,
            Effect::Call { .. } => false,
        };
        let table = self.add_table(&[site]);
        self.emitter.move_before(operation.instruction);
        self.emitter.call(Hook::NotChecked, &[Value(self.token), Value(table), may_write_shared.into()]);
    }

    fn check_bulk(&mut self, operation: &Operation<W::Value>, first: CheckedSite, bulk: &Bulk<W::Value>) {
        let traits =
            IN_BULK | if self.function.language == Language::Triton { OF_PROGRAM | OF_TENSOR } else { 0 };
        let mut sites = Vec::new();
        for (site, kind) in (first.site..).zip(bulk.site_kinds()) {
            let SiteKind::Access { op, size, .. } = kind else {
                sites.push(CheckedSite { site, ..first });
                continue;
            };
            let strength = if op == Op::Atomic { Strength::AtomicEverywhere } else { Strength::Copied } as u8;
            sites.push(CheckedSite { site, size, op: op as u8, strength, alignment: 1, traits, ..first });
        }
        let own = [Value(self.token), Value(self.add_table(&sites))];
        self.emitter.move_before(operation.instruction);
        // Only the check of races follows the reads of a matrix that is in bounds. ptxas saves all the product's results for
        // this call, but it cannot come later: a matrix that strays makes the GPU fault.
        let needs_look = (bulk.write.is_none() && !self.has(Check::Race)).then(|| {
            let arguments = [bulk.form.into(), bulk.from.clone(), bulk.extent.clone()];
            let may_stray = Value(self.emitter.call_in_line(Hook::MatrixMayStray, &arguments));
            may_stray.is(Comparison::Different, Number(0)).write(&mut self.emitter.code, Type::Flag)
        });
        let outcome =
            self.emitter.call_if(needs_look, Hook::CheckBulk, &[&own, &bulk.arguments()[..]].concat());
        self.stop_if_asked(operation.instruction, outcome);
    }

    fn check_in_argument(
        &mut self,
        instruction: W::Value,
        site: CheckedSite,
        access: &ArgumentAccess<W::Value>,
    ) {
        let size = access.argument.description.size.unwrap_or(0);
        let origin = KNOWN_ORIGIN | self.emitter.tables.variable_id(&access.argument);
        let table =
            self.add_table(&[CheckedSite { size: access.size, op: access.op as u8, alignment: 1, ..site }]);

        self.emitter.move_before(instruction);
        let offset = Value(access.offset.write(&mut self.emitter.code, Type::Long));
        let first_bad_offset = (size + 1).saturating_sub(access.size.into());
        let strays = offset
            .clone()
            .is(Comparison::AtLeast, Number(first_bad_offset))
            .write(&mut self.emitter.code, Type::Flag);
        let arguments =
            [Value(table), Number(access.argument.space as u64), offset, Number(size), Number(origin)];
        let outcome = self.emitter.call_if(Some(strays), Hook::StrayInArgument, &arguments);
        self.stop_if_asked(instruction, outcome);
        self.skip_if_asked(instruction, outcome, 0);
    }

    fn follow_allocation(
        &mut self,
        event: &Event<W::Value>,
        start: Term<W::Value>,
        size: W::Value,
        is_of_pool: bool,
    ) {
        let site = self.add_landmark(event);
        self.emitter.move_after(event.instruction);
        self.emitter.call(Hook::Allocated, &[Value(site), start, Value(size), is_of_pool.into()]);
    }

    fn follow_free(&mut self, event: &Event<W::Value>, start: W::Value, is_of_pool: bool) {
        let site = self.add_landmark(event);
        self.emitter.move_before(event.instruction);
        let start = self.emitter.code.generic_address(start, None);
        let outcome = self.emitter.call(Hook::Freeing, &[Value(site), Value(start), is_of_pool.into()]);
        self.stop_if_asked(event.instruction, outcome);
        if !is_of_pool {
            self.skip_if_asked(event.instruction, outcome, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::instrument::Options;
    use crate::instrument::testing::{A, global, hooks_written, kernel, options, ordering};
    use crate::ptx::{Order, Scope};
    use citrace::model::{Checks, Mode};

    #[test]
    fn bounds_alone_follow_no_synchronisation() {
        let mut function = kernel(vec![global(Op::Load, A, 0), global(Op::Store, A, 4)]);
        function.events.push(ordering(2, Order::BlockBarrier { is_aligned: true }, Scope::Block));
        let bounds = Options { checks: Checks::from_iter([Check::Bounds]), ..options(Mode::Check) };
        assert_eq!(
            hooks_written(&function, &bounds).0,
            [Hook::EnterCheckedKernel, Hook::Shortcut, Hook::Extent, Hook::Check]
        );

        let (all, _) = hooks_written(&function, &options(Mode::Check));
        assert_eq!(all[..2], [Hook::EnterCheckedKernel, Hook::OpenBlock]);
        assert!(
            all.ends_with(&[Hook::ReachBarrier, Hook::PassBarrier, Hook::ShowEpoch, Hook::CloseBlock]),
            "{all:?}"
        );
    }
}
