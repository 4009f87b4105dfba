//! The tests that are made in line, and spare most accesses the call of the library.

use super::{Checked, Emitter, pointer_of};
use crate::instrument::access::{Access, Address, Operation};
use crate::instrument::origins::{self, Extent};
use crate::instrument::pointer::{GENERIC, Target};
use crate::instrument::widths::WIDEST_VECTOR;
use crate::llvm::{Builder, Comparison::*, Opcode::*, Value};
use citrace::model::{Check, Op, Space};

/// Each costs every load a comparison.
const MOST_WRITTEN_OBJECTS: usize = 6;

/// One access of a group.
pub struct Span<'a, 'c> {
    /// From the group's first.
    pub offset: i64,
    pub alignment: u64,
    /// Neither volatile, atomic nor asynchronous.
    pub is_plain: bool,
    pub access: &'a Access<'c>,
}

pub struct Group<'a, 'c> {
    pub spans: Vec<Span<'a, 'c>>,
    /// The table of its sites.
    pub described: Value<'c>,
    /// The first access's, generic.
    pub address: Value<'c>,
    pub extent: Extent<'c>,
}

fn may_be_in(access: &Access, space: Space) -> bool {
    access.target.spaces() & space.bit() != 0
}

impl<'c> Emitter<'_, 'c> {
    /// The start and size of the object at an address. The size is zero if the object cannot vouch for accesses.
    pub(super) fn extent_at(
        &self,
        builder: &Builder<'_, 'c>,
        pointer: Value<'c>,
        if_initialised: bool,
    ) -> [Value<'c>; 2] {
        let (module, if_initialised) = (self.module, self.word(if_initialised.into()));
        let address = |builder: &Builder<'_, 'c>| {
            builder.to_integer(builder.to_pointer(pointer, module.pointer(GENERIC)), 64)
        };
        // The parameters' loads all come before any branch, and so take the time of one.
        let early = pointer.as_parameter().filter(|_| self.options.optimised).and_then(|(function, _)| {
            let first = function.instructions().find(|first| first.opcode() != Some(LLVMAlloca))?;
            Some(Builder::before(module, first, function.declared_at()))
        });
        let early = early.as_ref().unwrap_or(builder);
        let shortcut =
            self.call(early, "shortcut", module.vector(module.int(64), 2), &[address(early), if_initialised]);
        let extent = self.call(
            builder,
            "extent",
            module.vector(module.int(64), 2),
            &[address(builder), shortcut, if_initialised],
        );
        [0, 1].map(|index| builder.element(extent, index))
    }

    /// Of a kernel that calls nothing. What it does not write cannot race within it.
    pub(super) fn written_objects(
        &self,
        builder: &Builder<'_, 'c>,
        operations: &[Operation<'c>],
    ) -> Option<Vec<[Value<'c>; 2]>> {
        let mut roots = Vec::new();
        for access in operations.iter().filter_map(Operation::access) {
            if access.op != Op::Load && may_be_in(access, Space::Global) {
                let root = origins::fixed_source(pointer_of(access)?)?;
                roots.extend((!roots.contains(&root)).then_some(root));
            }
            if roots.len() > MOST_WRITTEN_OBJECTS {
                return None;
            }
        }
        Some(roots.into_iter().map(|root| self.extent_at(builder, root, false)).collect())
    }

    /// None if it always does. An extent vouches for global memory only once all of that is initialised.
    pub(super) fn needs_closer_look(
        &self,
        builder: &Builder<'_, 'c>,
        state: &mut Checked<'_, 'c>,
        group: &Group<'_, 'c>,
    ) -> Option<Value<'c>> {
        let Group { ref spans, described, address, extent } = *group;
        let (access, [race, init]) =
            (spans[0].access, [Check::Race, Check::Init].map(|check| self.options.checks.has(check)));
        let is_suspect = || self.is_suspect(builder, address, extent, spans);
        let is_shared = access.target == Target::Known(Space::Shared);
        let has_shadow = (race || init) && (is_shared || may_be_in(access, Space::Global));
        if access.length.is_some() || !has_shadow {
            return access.length.is_none().then(is_suspect);
        }
        let is_routine = |span: &Span| {
            let size = u64::from(span.access.size);
            span.is_plain && span.access.op == access.op && size == span.alignment && size <= WIDEST_VECTOR
        };
        let mut only_if = match &state.written {
            _ if may_be_in(access, Space::Shared) => None,
            _ if !race => Some(is_suspect()),
            Some(written) if access.op == Op::Load => {
                Some(self.overlaps_any(builder, extent, written, is_suspect()))
            }
            _ => None,
        };
        if !self.options.optimised || access.only_if.is_some() || !spans.iter().all(is_routine) {
            return only_if;
        }
        let offset = || {
            builder
                .to_integer(self.address_in(builder, self.build_address(builder, access), Space::Shared), 32)
        };
        let (word, is_set) = (self.module.int(32), |word| builder.compare(LLVMIntNE, [word, self.word(0)]));
        if let Some(cells) =
            state.shared_cells.filter(|_| is_shared && spans.iter().all(|span| span.access.size >= 4))
        {
            let (cells, first) = (builder.select(is_suspect(), [self.long(0), cells]), offset());
            let moment =
                race.then(|| self.call(builder, "shared_moment", self.module.int(64), &[state.token]));
            let doubts = |(index, span): (usize, &Span)| {
                let own = builder.arithmetic(LLVMAdd, [first, self.word(span.offset as u32)]);
                let site = builder
                    .arithmetic(LLVMAdd, [described, self.long((index * super::SITE_WORDS * 8) as u64)]);
                let mut arguments =
                    vec![cells, own, self.word(span.access.size), self.word(access.op as u32)];
                arguments.extend(moment.into_iter().flat_map(|moment| [moment, site]));
                self.call(builder, if race { "race_shared" } else { "note_shared" }, word, &arguments)
            };
            return spans
                .iter()
                .enumerate()
                .map(doubts)
                .reduce(|first, second| builder.arithmetic(LLVMOr, [first, second]))
                .map(is_set);
        }
        if race && !is_shared && spans.len() == 1 && access.size == 4 {
            let doubts = self.call(
                builder,
                &format!("sole_{}", access.op.name()),
                word,
                &[state.token, described, address, extent.start],
            );
            state.conditions.extend(only_if.replace(is_set(doubts)).map(|condition| (doubts, condition)));
        }
        let (space, place) = if is_shared {
            ("shared", [offset(), builder.to_integer(is_suspect(), 32)])
        } else {
            ("global", [address, extent.start])
        };
        let arguments = [state.token, described, self.word(spans.len() as u32), place[0], place[1]];
        let doubts = self.call(builder, &format!("{space}_{}", access.op.name()), word, &arguments);
        state.conditions.extend(only_if.map(|condition| (doubts, condition)));
        Some(is_set(doubts))
    }

    fn overlaps_any(
        &self,
        builder: &Builder<'_, 'c>,
        extent: Extent<'c>,
        objects: &[[Value<'c>; 2]],
        or: Value<'c>,
    ) -> Value<'c> {
        let starts_within = |start, [other, size]: [Value<'c>; 2]| {
            builder.compare(LLVMIntULT, [builder.arithmetic(LLVMSub, [start, other]), size])
        };
        let tests = objects.iter().flat_map(|&object| {
            [starts_within(extent.start, object), starts_within(object[0], [extent.start, extent.size])]
        });
        tests.fold(or, |first, second| builder.arithmetic(LLVMOr, [first, second]))
    }

    /// Whether any of the accesses may leave the extent or be misaligned.
    fn is_suspect(
        &self,
        builder: &Builder<'_, 'c>,
        address: Value<'c>,
        extent: Extent<'c>,
        spans: &[Span<'_, 'c>],
    ) -> Value<'c> {
        let low = spans.iter().map(|span| span.offset).min().unwrap_or(0);
        let span = spans
            .iter()
            .map(|span| span.offset.abs_diff(low) + u64::from(span.access.size))
            .max()
            .unwrap_or(0);
        let (anchor, alignment) = spans
            .iter()
            .max_by_key(|span| span.alignment)
            .map_or((0, 1), |span| (span.offset, span.alignment));
        let moved = |value, bytes: i64| builder.arithmetic(LLVMAdd, [value, self.long(bytes as u64)]);
        // Within its own space, an address less its variable's is just the index, which the back end can see.
        let own_space = match spans[0].access.address {
            Address::Pointer { pointer, offset }
                if origins::root_of(pointer).is_variable()
                    && origins::root_of(pointer).ty() == pointer.ty() =>
            {
                Some(
                    [builder.offset(pointer, offset), origins::root_of(pointer)]
                        .map(|pointer| builder.to_integer(pointer, 64)),
                )
            }
            _ => None,
        };
        let [mut address, start] = own_space.unwrap_or([address, extent.start]);
        let offset = moved(builder.arithmetic(LLVMSub, [address, start]), low);
        let either = |first, second| builder.arithmetic(LLVMOr, [first, second]);
        let leaves = match extent.size.as_integer().and_then(|size| size.checked_sub(span)) {
            Some(room) => builder.compare(LLVMIntUGT, [offset, self.long(room)]),
            // An aligned offset that is below the size, rounded down, leaves room for the whole access.
            None if spans.len() == 1 && span == alignment => {
                let room = builder.arithmetic(LLVMAnd, [extent.size, self.long(span.wrapping_neg())]);
                address = either(address, offset);
                builder.compare(LLVMIntUGE, [offset, room])
            }
            None => either(
                builder.compare(LLVMIntUGE, [offset, extent.size]),
                builder.compare(LLVMIntUGT, [moved(offset, span as i64), extent.size]),
            ),
        };
        let are_in_step = spans.iter().all(|span| span.offset.abs_diff(anchor) % span.alignment == 0);
        let remainder = builder.arithmetic(
            LLVMAnd,
            [moved(address, anchor), self.long(if are_in_step { alignment - 1 } else { u64::MAX })],
        );
        either(leaves, builder.compare(LLVMIntNE, [remainder, self.long(0)]))
    }
}
