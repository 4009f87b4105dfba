//! The hooks of `check`. `hooks/check/` defines what is called.
//!
//! A group of accesses is compared with its object's extent once, in line. Only if that fails, or if shadow memory
//! must be kept, is the library called, and it answers which accesses to skip.

mod screen;

use super::super::access::{Access, Address, ArgumentAccess, Effect, Operation};
use super::super::copies::Copy;
use super::super::origins::{self, Extent, Finder};
use super::super::plan::Plan;
use super::super::pointer::{self, GENERIC, Target};
use super::super::synchronisation::{self, Strength};
use super::super::{sites, variables, widths};
use super::{Emitter, MOST_INLINED_HOOKS, calls_out};
use crate::abi::checks::{CheckedSite, DECLARED_ARRAYS, FOR_CALLEES, LARGEST_GROUP, OF_TOOLKIT};
use crate::llvm::{Builder, Comparison, Location, Opcode, Type, Value};
use citrace::model::{Check, Checks, KNOWN_ORIGIN, LOCAL_ARRAY, Layout, Op, SiteKind, Space};
use rustc_hash::FxHashMap;
use screen::{Group, Span};

const SITE_WORDS: usize = CheckedSite::WORDS;

/// The state of instrumenting one function.
struct Checked<'a, 'c> {
    token: Value<'c>,
    /// Whether the token names a state of the block's own.
    has_state: bool,
    /// How strongly each instruction reads.
    reads: FxHashMap<Value<'c>, Strength>,
    operations: &'a [Operation<'c>],
    plan: &'a Plan<'c>,
    sites: Vec<u64>,
    origins: Finder<'a, 'c>,
    /// By the call, and by the instruction that may be skipped: the condition under which it runs.
    conditions: FxHashMap<Value<'c>, Value<'c>>,
    /// The start and size of each object in global memory that the kernel may write, if they are all known.
    written: Option<Vec<[Value<'c>; 2]>>,
    /// The shadow of shared memory, if it is kept in line.
    shared_cells: Option<Value<'c>>,
}

impl<'c> Checked<'_, 'c> {
    /// Whether anything but a block barrier orders accesses here.
    fn signals(&self, instructions: &[Value<'c>]) -> bool {
        instructions.iter().any(|instruction| {
            let meaning = synchronisation::meaning(*instruction, self.reads.get(instruction).copied());
            !meaning.before.is_empty() || !meaning.after.is_empty()
        })
    }
}

impl<'c> origins::Source<'c> for Emitter<'_, 'c> {
    fn look_up(&mut self, builder: &Builder<'_, 'c>, pointer: Value<'c>) -> [Value<'c>; 2] {
        self.extent_at(builder, pointer, self.options.checks.has(Check::Init))
    }

    fn name(&mut self, object: Value<'c>) -> u64 {
        let is_named = object.is_variable() || object.by_value_type().is_some();
        KNOWN_ORIGIN | if is_named { self.add_variable(object) } else { LOCAL_ARRAY }
    }
}

/// The operations that one call checks. Shadow memory must see a store in its turn, so then only loads join.
fn groups(operations: &[Operation], plan: &Plan, keeps_shadow: bool) -> Vec<Vec<usize>> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for stretch in &plan.stretches {
        let mut open = FxHashMap::default();
        for (index, access) in stretch.clone().filter_map(|index| Some((index, operations[index].access()?)))
        {
            let stands_alone = keeps_shadow && access.op != Op::Load;
            let is_near = |group: &Vec<usize>| {
                group.len() < LARGEST_GROUP
                    && i32::try_from(plan.steps[index].offset().wrapping_sub(plan.steps[group[0]].offset()))
                        .is_ok()
            };
            match open
                .get(&plan.steps[index].leader)
                .copied()
                .filter(|&group: &usize| !stands_alone && is_near(&groups[group]))
            {
                Some(group) => groups[group].push(index),
                None => {
                    open.insert(plan.steps[index].leader, groups.len());
                    groups.push(vec![index]);
                }
            }
            if stands_alone {
                open.clear();
            }
        }
    }
    groups
}

fn pointer_of<'c>(access: &Access<'c>) -> Option<Value<'c>> {
    match &access.address {
        Address::Pointer { pointer, .. } => Some(*pointer),
        Address::Computed(term) => term.pointer(),
        Address::Unknown => None,
    }
}

fn alignment_of(instruction: Value, access: &Access) -> u64 {
    if let Some(copy) = Copy::of(instruction) {
        return copy.width();
    }
    // Assembly may move more than one instruction could, such as the row of a matrix.
    let widest =
        if instruction.callee().is_some() { widths::WIDEST_VECTOR } else { widths::WIDEST_GLOBAL_VECTOR };
    1 << (u64::from(access.size) | widest).trailing_zeros()
}

impl<'m, 'c> Emitter<'m, 'c> {
    pub(super) fn check_function(
        &mut self,
        function: Value<'c>,
        operations: &[Operation<'c>],
        plan: &Plan<'c>,
    ) {
        let checks = self.options.checks;
        let instructions = Vec::from_iter(function.instructions());
        let groups = groups(operations, plan, checks.has(Check::Init) || checks.has(Check::Race));
        self.inlining = groups.len() <= 4 * MOST_INLINED_HOOKS;
        let sites = operations
            .iter()
            .zip(&plan.steps)
            .map(|(operation, step)| self.add_site(operation, step))
            .collect();
        // Extents go before this mark, and so before all that uses them, even a hook at the very start.
        let builder = Builder::before(self.module, self.first_after_slots(function), function.declared_at());
        let mark = builder.stack_slot(self.module.int(8));
        let reads: FxHashMap<_, _> = operations
            .iter()
            .filter_map(|operation| {
                let op = operation.access().map(|access| access.op).filter(|&op| op != Op::Store)?;
                Some((
                    operation.instruction,
                    synchronisation::strength(operation.instruction, op, self.options.optimised),
                ))
            })
            .collect();
        let mut state = Checked {
            reads,
            has_state: false,
            token: self.long(0),
            operations,
            plan,
            sites,
            origins: Finder::new(self.module, mark),
            conditions: FxHashMap::default(),
            written: None,
            shared_cells: None,
        };
        self.enter_checked(&builder, &mut state, function, &instructions);
        let is_self_contained = self.options.optimised && function.is_kernel() && !calls_out(&instructions);
        if is_self_contained && checks.has(Check::Race) {
            state.written = self.written_objects(&builder, operations);
        }
        let cell_bytes = match checks.has(Check::Race) {
            true => (is_self_contained && self.inlining && !state.signals(&instructions)).then_some(16),
            false => (self.options.optimised && checks.has(Check::Init)).then_some(1),
        };
        let cells = |bytes| {
            self.call(&builder, "shared_cells", self.module.int(64), &[state.token, self.word(bytes)])
        };
        state.shared_cells = cell_bytes.filter(|_| state.has_state).map(cells);

        groups.iter().for_each(|group| self.check_group(&mut state, group));
        for (operation, &site) in operations.iter().zip(&state.sites.clone()) {
            if let Effect::InArgument(access) = &operation.effect {
                self.check_in_argument(&mut state, operation.instruction, site, access);
                continue;
            }
            let is_hidden = operation
                .access()
                .is_none_or(|access| access.size == 0 || matches!(access.address, Address::Unknown));
            let may_write_shared = match &operation.effect {
                Effect::Access(access) => {
                    access.op != Op::Load && access.target != Target::Known(Space::Texture)
                }
                effect => matches!(effect, Effect::Unknown { .. }),
            };
            if is_hidden {
                let described = self.describe_sites(&[self.site_words(site, operation.instruction, [0; 6])]);
                self.call(
                    &self.at(operation.instruction),
                    "not_checked",
                    self.module.void(),
                    &[state.token, described, self.word(may_write_shared.into())],
                );
            }
        }
        for &instruction in &instructions {
            if state.has_state {
                self.follow_synchronisation(state.token, instruction, state.reads.get(&instruction).copied());
            }
            self.follow_allocation(&mut state, instruction);
        }
        if function.is_kernel() && state.has_state {
            self.leave_checked(&state, &instructions);
        }
        mark.erase();
        for instruction in Vec::from_iter(function.instructions()) {
            if let Some(&condition) = state.conditions.get(&instruction) {
                self.module.guard(instruction, condition);
            }
        }
    }

    fn at(&self, instruction: Value<'c>) -> Builder<'m, 'c> {
        Builder::before(self.module, instruction, sites::locate(instruction).0)
    }

    fn is_toolkits(&self, location: Option<Location<'c>>) -> bool {
        location.is_some_and(|location| !self.options.is_users(&location.frame().path))
    }

    fn enter_checked(
        &mut self,
        builder: &Builder<'_, 'c>,
        state: &mut Checked<'_, 'c>,
        function: Value<'c>,
        instructions: &[Value<'c>],
    ) {
        let (module, checks) = (self.module, self.options.checks);
        let has_barrier = instructions
            .iter()
            .any(|&instruction| synchronisation::meaning(instruction, None).block_barrier.is_some());
        let synchronises = has_barrier || state.signals(instructions);
        if !function.is_kernel() {
            if synchronises || !state.operations.is_empty() {
                (state.token, state.has_state) =
                    (self.call(builder, "find_block", module.int(64), &[]), true);
            }
            return;
        }
        let kernel = self.add_kernel(function);
        self.call(builder, "enter_checked_kernel", module.void(), &[self.long(kernel)]);
        let mut arrays = variables::reached_by(function);
        arrays.retain(|&variable| pointer::space_of(variable) == Some(Space::Shared));
        let needed = [(Check::Race, true), (Check::Sync, has_barrier), (Check::Init, !arrays.is_empty())];
        let needs = Checks::from_iter(
            needed
                .into_iter()
                .filter(|&(check, is_needed)| is_needed && checks.has(check))
                .map(|(check, _)| check),
        )
        .0;
        let has_callees = calls_out(instructions);
        if needs == 0 && !has_callees {
            return;
        }
        if !has_callees && !synchronises && arrays.is_empty() {
            return state.token = self.call(builder, "open_warp", module.int(64), &[]);
        }
        state.has_state = true;
        let needs = needs
            | (FOR_CALLEES * u32::from(has_callees))
            | (OF_TOOLKIT * u32::from(self.is_toolkits(function.declared_at())));
        state.token = self.call(builder, "open_block", module.int(64), &[self.word(needs)]);
        let first_block =
            instructions.iter().take_while(|instruction| instruction.opcode() == Some(Opcode::LLVMAlloca));
        let (plain_arrays, structs): (Vec<Value>, Vec<Value>) = first_block
            .filter(|slot| slot.allocated_type().holds_array())
            .partition(|slot| slot.allocated_type().is_array());
        arrays.extend(plain_arrays);
        // The optimiser has copied to the stack each argument whose address is passed on.
        if !self.options.optimised {
            arrays.extend(
                function
                    .parameters()
                    .filter(|parameter| parameter.by_value_type().is_some_and(Type::holds_array)),
            );
        }
        arrays.extend(structs);
        for (index, &array) in (0..).zip(&arrays).take(if has_callees { DECLARED_ARRAYS } else { 0 }) {
            let Extent { start, size, origin } = state.origins.extent_of(array, self);
            self.call(
                builder,
                "declare_array",
                module.void(),
                &[state.token, self.word(index), start, size, origin],
            );
        }
    }

    fn leave_checked(&mut self, state: &Checked<'_, 'c>, instructions: &[Value<'c>]) {
        let (word, function) = (self.module.int(32), state.token.function());
        let entry = Builder::before(self.module, function.instructions().next().unwrap_or(state.token), None);
        let last_access = entry.stack_slot(word);
        self.at(state.token).store(self.word(0), last_access);
        // The optimiser may have made several copies of an access, so each is numbered by its place in the source.
        let mut numbers = FxHashMap::default();
        for operation in
            state.operations.iter().filter(|operation| operation.sure_space() != Some(Space::Local))
        {
            let next = numbers.len() as u32 + 1;
            let number = *numbers
                .entry(
                    operation
                        .instruction
                        .location()
                        .filter(|location| location.line() != 0)
                        .ok_or(operation.instruction),
                )
                .or_insert(next);
            self.at(operation.instruction).store(self.word(number), last_access);
        }
        for &exit in instructions.iter().filter(|instruction| instruction.opcode() == Some(Opcode::LLVMRet)) {
            let builder = self.at(exit);
            let outcome =
                self.call(&builder, "close_block", word, &[state.token, builder.load(word, last_access, 4)]);
            self.stop_if_asked(exit, outcome);
        }
    }

    /// `CheckedSite` in `hooks/check/checks.h`. The fields are its offset, size, op, strength, alignment and has_value.
    fn site_words(
        &self,
        site: u64,
        instruction: Value<'c>,
        [offset, size, op, strength, alignment, has_value]: [u64; 6],
    ) -> [u64; SITE_WORDS] {
        [
            u64::from(offset as u32) | size << 32,
            op | strength << 8 | alignment << 16 | has_value << 24,
            site,
            self.users_place(instruction).1,
        ]
    }

    fn describe_sites(&self, sites: &[[u64; SITE_WORDS]]) -> Value<'c> {
        self.module.add_table("__cudainstr_sites", sites.as_flattened())
    }

    /// For a barrier or an allocation, which findings must be able to name.
    fn add_landmark(&mut self, instruction: Value<'c>) -> Value<'c> {
        let site = self.table.add(
            SiteKind::Landmark,
            instruction.function(),
            sites::locate(instruction),
            Layout::default(),
        );
        self.describe_sites(&[self.site_words(site, instruction, [0; 6])])
    }

    fn stop_if_asked(&self, instruction: Value<'c>, outcome: Value<'c>) {
        self.stop_if_asked_at(instruction, instruction, outcome)
    }

    /// Before `position`, on the line of `instruction`.
    fn stop_if_asked_at(&self, position: Value<'c>, instruction: Value<'c>, outcome: Value<'c>) {
        if !self.options.optimised {
            let builder = Builder::before(self.module, position, self.users_place(instruction).0);
            self.stop_if(
                &builder,
                builder.arithmetic(Opcode::LLVMLShr, [outcome, self.word(LARGEST_GROUP as u32)]),
            );
        }
    }

    fn skip_if(&self, state: &mut Checked<'_, 'c>, instruction: Value<'c>, outcome: Value<'c>, bit: usize) {
        let builder = self.at(instruction);
        let runs = builder.compare(
            Comparison::LLVMIntEQ,
            [builder.arithmetic(Opcode::LLVMAnd, [outcome, self.word(1 << bit)]), self.word(0)],
        );
        let so_far = state.conditions.get(&instruction).copied();
        state.conditions.insert(
            instruction,
            so_far.map_or(runs, |so_far| builder.arithmetic(Opcode::LLVMAnd, [so_far, runs])),
        );
    }

    fn check_group(&mut self, state: &mut Checked<'_, 'c>, group: &[usize]) {
        let (module, operations, plan) = (self.module, state.operations, state.plan);
        let members =
            Vec::from_iter(group.iter().filter_map(|&index| {
                Some((index, operations[index].instruction, operations[index].access()?))
            }));
        let (leader, instruction, access) = members[0];
        if access.size == 0 || matches!(access.address, Address::Unknown) {
            return;
        }
        let nothing = Extent { start: self.long(0), size: self.long(0), origin: self.long(0) };
        let extent = pointer_of(access).map_or(nothing, |pointer| state.origins.extent_of(pointer, self));
        let builder = self.at(instruction);
        let address = builder.to_integer(self.describe(&builder, access)[1], 64);
        let is_whole = |instruction: Value<'c>, access: &Access| match instruction.opcode() {
            Some(Opcode::LLVMStore) => module.size_of(instruction.operand(0).ty()) == u64::from(access.size),
            Some(Opcode::LLVMLoad) => module.size_of(instruction.ty()) == u64::from(access.size),
            _ => false,
        };
        let stored =
            (access.op == Op::Store && self.options.checks.has(Check::Race) && is_whole(instruction, access))
                .then(|| builder.to_bits(instruction.operand(0)))
                .flatten();
        let offset_of = |index: usize| plan.steps[index].offset().wrapping_sub(plan.steps[leader].offset());
        let words = members.iter().map(|&(index, instruction, access)| {
            let is_assembly = instruction.callee().is_some_and(|callee| callee.as_assembly().is_some());
            let strength = match synchronisation::strength(instruction, access.op, self.options.optimised) {
                // CUB moves any type, padding and all, as words.
                Strength::Plain if is_assembly && self.is_toolkits(instruction.location()) => {
                    Strength::Copied
                }
                strength => strength,
            };
            let has_value = match access.op {
                Op::Load => is_whole(instruction, access),
                Op::Store => stored.is_some() && strength != Strength::Async,
                _ => synchronisation::draws_ticket(instruction),
            };
            let is_blind =
                synchronisation::is_exchange(instruction) && !synchronisation::is_used(instruction);
            let size =
                if access.length.is_some() || access.bytes_read.is_some() { 0 } else { access.size.into() };
            let fields = [
                offset_of(index) as u64,
                size,
                if is_blind { Op::Store } else { access.op } as u64,
                strength as u64,
                alignment_of(instruction, access),
                has_value.into(),
            ];
            self.site_words(state.sites[index], instruction, fields)
        });
        let described = self.describe_sites(&Vec::from_iter(words));

        let spans = Vec::from_iter(members.iter().map(|&(index, instruction, access)| Span {
            offset: offset_of(index),
            alignment: alignment_of(instruction, access),
            is_plain: synchronisation::strength(instruction, access.op, self.options.optimised)
                <= Strength::Copied,
            access,
        }));
        let group = Group { spans, described, address, extent };
        let is_made =
            access.only_if.as_ref().map(|holds| builder.to_integer(holds.build(module, &builder), 1));
        let conditions = self.needs_closer_look(&builder, state, &group).into_iter().chain(is_made);
        let only_if = conditions.reduce(|first, second| builder.arithmetic(Opcode::LLVMAnd, [first, second]));
        let bytes_read = access.bytes_read.as_ref().map(|bytes| bytes.build(module, &builder));
        let operand = access
            .length
            .or(bytes_read)
            .or(stored)
            .map_or(self.long(0), |operand| builder.to_integer(operand, 64));
        let arguments = [
            state.token,
            described,
            self.word(members.len() as u32),
            address,
            extent.start,
            extent.size,
            extent.origin,
            operand,
        ];
        let outcome = self.call(&builder, "check", module.int(32), &arguments);
        state.conditions.extend(only_if.map(|condition| (outcome, condition)));
        self.stop_if_asked(instruction, outcome);
        for (bit, &(_, instruction, _)) in members
            .iter()
            .enumerate()
            .filter(|(_, (_, instruction, _))| !synchronisation::is_collective(*instruction))
        {
            self.skip_if(state, instruction, outcome, bit);
        }
    }

    fn check_in_argument(
        &mut self,
        state: &mut Checked<'_, 'c>,
        instruction: Value<'c>,
        site: u64,
        access: &ArgumentAccess<'c>,
    ) {
        let size = access.parameter.by_value_type().map_or(0, |ty| self.module.size_of(ty));
        let origin = origins::Source::name(self, access.parameter);
        let space = if instruction.function().is_kernel() { Space::Constant } else { Space::Local };
        let fields = [0, access.size.into(), access.op as u64, 0, 1, 0];
        let described = self.describe_sites(&[self.site_words(site, instruction, fields)]);

        let builder = self.at(instruction);
        let offset = access.offset.build(self.module, &builder);
        let first_bad_offset = (size + 1).saturating_sub(access.size.into());
        let strays = builder.compare(Comparison::LLVMIntUGE, [offset, self.long(first_bad_offset)]);
        let arguments = [described, self.word(space as u32), offset, self.long(size), self.long(origin)];
        let outcome = self.call(&builder, "stray_in_argument", self.module.int(32), &arguments);
        state.conditions.insert(outcome, strays);
        self.stop_if_asked(instruction, outcome);
        self.skip_if(state, instruction, outcome, 0);
    }

    fn follow_synchronisation(&mut self, token: Value<'c>, instruction: Value<'c>, reads: Option<Strength>) {
        let (meaning, void, checks) =
            (synchronisation::meaning(instruction, reads), self.module.void(), self.options.checks);
        let Some(next) = instruction.next() else { return };
        let after = || Builder::before(self.module, next, sites::locate(instruction).0);
        if checks.has(Check::Race) {
            meaning.before.iter().for_each(|&step| {
                _ = self.call(&self.at(instruction), "synchronise", void, &[token, self.word(step as u32)])
            });
            meaning.after.iter().for_each(|&step| {
                _ = self.call(&after(), "synchronise", void, &[token, self.word(step as u32)])
            });
        }
        if meaning.block_barrier.is_some() && (checks.has(Check::Race) || checks.has(Check::Sync)) {
            let mut site = self.long(0);
            if meaning.block_barrier == Some(true) && checks.has(Check::Sync) {
                site = self.add_landmark(instruction);
                self.call(&self.at(instruction), "before_barrier", void, &[token, site]);
            }
            let outcome = self.call(&after(), "after_barrier", self.module.int(32), &[token, site]);
            self.stop_if_asked_at(next, instruction, outcome);
        }
    }

    fn follow_allocation(&mut self, state: &mut Checked<'_, 'c>, call: Value<'c>) {
        let (Some(callee), Some(next)) =
            (call.callee().filter(|callee| callee.is_function() && callee.is_declaration()), call.next())
        else {
            return;
        };
        let (name, module) = (callee.name(), self.module);
        let long = |builder: &Builder<'_, 'c>, value: Value<'c>| builder.to_integer(value, 64);
        match (name.as_str(), &call.arguments()[..]) {
            ("malloc", &[size]) | ("__cudainstr_pool_allocated", &[_, size]) => {
                let (site, builder) =
                    (self.add_landmark(call), Builder::before(module, next, sites::locate(call).0));
                let start = if name == "malloc" { call } else { call.operand(0) };
                self.call(
                    &builder,
                    "allocated",
                    module.void(),
                    &[site, long(&builder, start), long(&builder, size)],
                );
            }
            ("free" | "__cudainstr_pool_freed", &[start]) => {
                let (site, builder) = (self.add_landmark(call), self.at(call));
                let start = long(&builder, builder.to_pointer(start, module.pointer(GENERIC)));
                let outcome = self.call(
                    &builder,
                    "freeing",
                    module.int(32),
                    &[site, start, self.word((name != "free").into())],
                );
                self.stop_if_asked(call, outcome);
                if name == "free" {
                    self.skip_if(state, call, outcome, 0);
                }
            }
            _ => return,
        }
        if name.starts_with("__cudainstr_pool") {
            call.erase();
        }
    }
}
