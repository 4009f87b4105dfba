//! The tests that are made in line, and spare most accesses the call of the library.

use super::{Checked, Emitter, pointer_of};
use crate::instrument::access::{Access, Address, Operation};
use crate::instrument::origins::{self, Extent};
use crate::instrument::pointer::{GENERIC, Target};
use crate::llvm::{Builder, Comparison::*, Opcode::*, Value};
use crate::model::{Check, Op, Space};

/// Each costs every load a comparison.
const MOST_WRITTEN_OBJECTS: usize = 6;

/// One access of a group.
pub struct Span<'a, 'c> {
    /// From the group's first.
    pub offset: i64,
    pub alignment: u64,
    pub access: &'a Access<'c>,
}

fn may_be_in(access: &Access, space: Space) -> bool {
    access.target.spaces() & space.bit() != 0
}

impl<'c> Emitter<'_, 'c> {
    /// The start and size of the object at an address. The size is zero if the object cannot vouch for accesses.
    pub(super) fn extent_at(
        &self,
        builder: &Builder<'_, 'c>,
        address: Value<'c>,
        if_initialised: bool,
    ) -> [Value<'c>; 2] {
        let pair = self.module.vector(self.module.int(64), 2);
        let extent = self.call(builder, "extent", pair, &[address, self.word(if_initialised.into())]);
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
        let address = |root| builder.to_integer(builder.to_pointer(root, self.module.pointer(GENERIC)), 64);
        Some(roots.into_iter().map(|root| self.extent_at(builder, address(root), false)).collect())
    }

    /// None if it always does. An extent vouches for global memory only once all of that is initialised.
    pub(super) fn needs_closer_look(
        &self,
        builder: &Builder<'_, 'c>,
        state: &Checked<'_, 'c>,
        address: Value<'c>,
        extent: Extent<'c>,
        spans: &[Span<'_, 'c>],
    ) -> Option<Value<'c>> {
        let (access, checks) = (spans[0].access, self.options.checks);
        let is_suspect = || self.is_suspect(builder, address, extent, spans);
        let either = |first, second| builder.arithmetic(LLVMOr, [first, second]);
        if access.length.is_some() {
            None
        } else if (checks.has(Check::Race) || checks.has(Check::Init)) && may_be_in(access, Space::Shared) {
            let is_of_words =
                |span: &Span| [4, 8, 16].contains(&span.access.size) && span.access.op != Op::Atomic;
            let cells = state.shared_cells.filter(|_| {
                access.target == Target::Known(Space::Shared)
                    && access.only_if.is_none()
                    && spans.iter().all(is_of_words)
            })?;
            let cells = builder.select(is_suspect(), [self.long(0), cells]);
            let is_unwell = |&Span { access, offset, .. }: &Span<'_, 'c>| {
                let first =
                    self.address_in(builder, self.build_address(builder, spans[0].access), Space::Shared);
                let own =
                    builder.arithmetic(LLVMAdd, [builder.to_integer(first, 32), self.word(offset as u32)]);
                let arguments = [cells, own, self.word(access.size), self.word(access.op as u32)];
                builder.compare(
                    LLVMIntEQ,
                    [self.call(builder, "note_shared", self.module.int(32), &arguments), self.word(0)],
                )
            };
            spans.iter().map(is_unwell).reduce(either)
        } else if checks.has(Check::Race) && may_be_in(access, Space::Global) {
            let written =
                state.written.as_ref().filter(|_| spans.iter().all(|span| span.access.op == Op::Load))?;
            let starts_within = |start, [other, size]: [Value<'c>; 2]| {
                builder.compare(LLVMIntULT, [builder.arithmetic(LLVMSub, [start, other]), size])
            };
            let overlaps = |&object: &[Value<'c>; 2]| {
                either(
                    starts_within(extent.start, object),
                    starts_within(object[0], [extent.start, extent.size]),
                )
            };
            Some(written.iter().map(overlaps).fold(is_suspect(), either))
        } else {
            Some(is_suspect())
        }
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
        let [address, start] = own_space.unwrap_or([address, extent.start]);
        let offset = moved(builder.arithmetic(LLVMSub, [address, start]), low);
        let either = |first, second| builder.arithmetic(LLVMOr, [first, second]);
        let leaves = match extent.size.as_integer().and_then(|size| size.checked_sub(span)) {
            Some(room) => builder.compare(LLVMIntUGT, [offset, self.long(room)]),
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
