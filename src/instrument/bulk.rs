//! Bulk operations: reading one from its instruction, its sites, and the arguments that every mode's hook takes.

use super::emitter::Emitter;
use super::hooks::Hook;
use super::instruction::Reader;
use super::operation::Bulk;
use super::operation::Operation;
use super::term::Term::{self, Number};
use super::writer::{Arithmetic, Writer};
use super::writer::{Line, Spot, Type};
use crate::abi::bulk::{
    BulkSite, FROM_GLOBAL, IS_TRANSPOSED, OF_BOX, OF_MATRIX, PIECE_BYTES, REDUCES, TO_GLOBAL,
};
use crate::ptx::Operand;
use citrace::model::{Layout, Op, Sharing, SiteKind, Space};

/// The reason of a site that every copy has, just in case.
pub const UNFOLLOWED: &str = "a bulk copy that cudainstr cannot follow, such as one of an interleaved tensor";

const MOST_DIMENSIONS: usize = 5;
const ROWS_OF_A: u64 = 64;
/// Copies with these modifiers do not move a plain box, or tell another block's barrier.
const UNKNOWN_FORMS: &[&str] = &["im2col", "im2col_no_offs", "gather4", "scatter4", "cp_mask", "cta_group"];

impl<V: Copy> Reader<'_, V> {
    pub fn bulk_copy(&self) -> Option<Bulk<V>> {
        let instruction = self.instruction;
        // LLVM's intrinsics order their operands differently, and name no spaces.
        let spaces = [self.space(0)?, self.space(1)?];
        if instruction.says_any(UNKNOWN_FORMS) {
            return None;
        }
        let mut form = if instruction.has("reduce") { REDUCES } else { 0 };
        let mut corner = Vec::new();
        let mut sides = Vec::new();
        for ((address, space), bit) in instruction.addresses().zip(spaces).zip([TO_GLOBAL, FROM_GLOBAL]) {
            form |= if space == Space::Global { bit } else { 0 };
            let Operand::Address(parts) = address else { return None };
            sides.push(self.term(parts.first()?)?);
            for coordinate in parts.iter().skip(1).flat_map(Operand::items) {
                corner.push(self.term(coordinate)?);
                form |= OF_BOX;
            }
        }
        let [to, from] = sides.try_into().ok()?;
        let barrier = instruction.addresses().nth(2);
        let after_addresses =
            instruction.operands.iter().rposition(|last| matches!(last, Operand::Address(_)))? + 1;
        Some(Bulk {
            form,
            write: Some(if form & REDUCES != 0 { Op::Atomic } else { Op::Store }),
            to,
            from,
            extent: if form & OF_BOX == 0 { self.operand(2)? } else { Number(0) },
            multicast: if instruction.says("multicast") { self.operand(after_addresses)? } else { Number(0) },
            barrier: barrier.map_or(Some(Number(0)), |barrier| self.term(barrier))?,
            commit: None,
            corner,
        })
    }

    /// Of `wgmma`: its first factor unless that is in registers, and its second.
    pub fn matrices(&self) -> Option<Vec<Bulk<V>>> {
        let instruction = self.instruction;
        let [_, columns, _] = self.shape().filter(|_| !instruction.has("sp"))?;
        let has_shared_a = !matches!(instruction.operands.get(1)?, Operand::List(_));
        // The two scales are followed by a flag for each factor in shared memory, if its type can be transposed.
        let mut flags = (6..instruction.operands.len()).map(|index| self.operand(index)?.as_number());
        let mut matrices = Vec::new();
        for (index, rows) in [(1, ROWS_OF_A), (2, columns)].into_iter().skip(usize::from(!has_shared_a)) {
            let is_transposed = flags.next().unwrap_or(Some(0))? != 0;
            matrices.push(Bulk {
                form: OF_MATRIX | if is_transposed { IS_TRANSPOSED } else { 0 },
                write: None,
                to: Number(0),
                from: self.operand(index)?,
                extent: Number(rows),
                multicast: Number(0),
                barrier: Number(0),
                commit: None,
                corner: Vec::new(),
            });
        }
        Some(matrices)
    }
}

impl<V: Copy> Bulk<V> {
    /// In the order of `BulkSite`.
    pub fn site_kinds(&self) -> Vec<SiteKind> {
        const { assert!(BulkSite::PiecesWritten as u32 == 1 && BulkSite::OddBytes as u32 == 2) };
        let access = |op, size| SiteKind::Access { op, size, no_address: false };
        let mut kinds = vec![access(Op::Load, PIECE_BYTES)];
        if let Some(write) = self.write {
            let in_global = if self.form & TO_GLOBAL != 0 { write } else { Op::Load };
            kinds.extend([access(write, PIECE_BYTES), access(in_global, 1)]);
            kinds.push(SiteKind::Uninstrumented { reason: UNFOLLOWED.into() });
        }
        kinds
    }

    /// `BULK_PARAMETERS` in `hooks/common/bulk.h`.
    pub fn arguments(&self) -> [Term<V>; 9] {
        let low_half = |term: &Term<V>| term.clone().with(Arithmetic::And, Number(u32::MAX.into()));
        let corner: [_; MOST_DIMENSIONS] =
            std::array::from_fn(|index| self.corner.get(index).map_or(Number(0), low_half));
        let pair = |first: usize| {
            let high = corner[first + 1].clone().with(Arithmetic::Multiply, Number(1 << 32));
            corner[first].clone().with(Arithmetic::Or, high)
        };
        let Bulk { to, from, extent, multicast, barrier, .. } = self;
        let [to, from, extent, multicast, barrier] = [to, from, extent, multicast, barrier].map(Term::clone);
        [self.form.into(), to, from, extent, multicast, barrier, pair(0), pair(2), corner[4].clone()]
    }
}

impl<W: Writer> Emitter<'_, W> {
    /// Calls a hook that takes `own` and then the operation's arguments. A call among the `wgmma` of one group makes
    /// ptxas serialise them all, so that of a matrix comes after the group.
    pub fn call_for_bulk(
        &mut self,
        hook: Hook,
        own: &[Term<W::Value>],
        instruction: W::Value,
        bulk: &Bulk<W::Value>,
    ) {
        self.move_before(instruction);
        let mut arguments = bulk.arguments();
        if let Some(commit) = bulk.commit {
            let [_, _, descriptor, ..] = &mut arguments;
            let kept = self.code.new_variable(Type::Long);
            let value = descriptor.write(&mut self.code, Type::Long);
            self.code.set(kept, value);
            self.code.move_to(Spot::After(commit), Line::Of(instruction));
            *descriptor = Term::Value(self.code.get(kept, Type::Long));
        }
        self.call(hook, &[own, &arguments].concat());
    }

    /// Returns the first one's id.
    pub fn add_bulk_sites(&mut self, bulk: &Bulk<W::Value>, operation: &Operation<W::Value>) -> u64 {
        let is_strong = bulk.write == Some(Op::Atomic);
        let sharing = Sharing { is_strong, ..self.surroundings.plain(operation.instruction) };
        let layout = Layout { language: self.language, sharing, ..Layout::default() };
        let add = |kind| self.tables.sites.add(kind, &operation.source, layout.clone());
        Vec::from_iter(bulk.site_kinds().into_iter().map(add))[0]
    }
}
