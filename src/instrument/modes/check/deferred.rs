//! Bounds in Triton's kernels, with no call before the kernel's end.
//!
//! A call in a loop costs a kernel its registers, and makes ptxas serialise its matrix products. It is not needed where
//! a pointer comes from a tensor, whose extent settles the matter. A bad access is then skipped, and the thread keeps its
//! address and a mark. It reports those as it ends, so each site counts once for a thread, with its latest address.

use super::extents;
use super::ordering;
use super::write::Checking;
use crate::abi::checks::{CheckedSite, Strength};
use crate::instrument::Options;
use crate::instrument::hooks::Hook;
use crate::instrument::operation::{Access, Effect, Function, Operation};
use crate::instrument::term::Term::{Number, Value};
use crate::instrument::writer::Arithmetic::{Add, And, Or, Subtract};
use crate::instrument::writer::Comparison::{AtLeast, Below, Different, Equal};
use crate::instrument::writer::{Extent, Type, Writer};
use citrace::model::{Check, Language, Op, Space};
use std::collections::BTreeMap;

const MARKS_PER_WORD: usize = 32;

/// Shadow memory must see each access in its turn.
pub fn suits<V>(function: &Function<V>, options: &Options) -> bool {
    let has_shadow =
        [Check::Init, Check::Race, Check::Streams].into_iter().any(|check| options.checks.has(check));
    let is_self_contained = function.is_kernel && !function.calls_out && options.optimised;
    function.language == Language::Triton
        && options.checks.has(Check::Bounds)
        && !has_shadow
        && is_self_contained
}

pub fn can_defer<V>(operation: &Operation<V>) -> bool {
    match &operation.effect {
        // A loop may wait for what a skipped signal would have read, and never come to the end.
        Effect::Access(access) if access.is_fully_known() => {
            let may_be_awaited = ordering::strength(access) >= Strength::Volatile
                && access.op != Op::Store
                && access.uses.is_used;
            access.parameter.is_some()
                && access.length.is_none()
                && !may_be_awaited
                && !access.semantics.is_collective
        }
        // What cannot be checked is only marked as having run.
        Effect::Access(_) | Effect::Unknown { .. } => true,
        Effect::Bulk(_) | Effect::InArgument(_) | Effect::Call { .. } => false,
    }
}

impl<W: Writer> Checking<'_, '_, W> {
    /// `deferred` has the indices of the operations.
    pub(super) fn check_at_end(&mut self, deferred: &[usize], slots: W::Value) {
        for (word, indices) in deferred.chunks(MARKS_PER_WORD).enumerate() {
            self.check_word(indices, slots, word * MARKS_PER_WORD);
        }
    }

    fn check_word(&mut self, indices: &[usize], slots: W::Value, first_slot: usize) {
        let marks = self.emitter.code.new_variable(Type::Word);
        let mut sites = Vec::new();
        // By the kernel's parameter: its value, and the bits of its sites.
        let mut tensors = BTreeMap::new();
        for (bit, &index) in indices.iter().enumerate() {
            let operation = &self.function.operations[index];
            let [mut origin, zero, mut mark] = [(Type::Long, 0), (Type::Word, 0), (Type::Word, 1 << bit)]
                .map(|(ty, number)| self.emitter.code.constant(ty, number));
            let checked = operation.access().filter(|access| access.is_fully_known());
            if let Some(access) = checked {
                let pointer = access.origin.expect("it comes from a parameter").pointer;
                let extent = extents::of_pointer(self.emitter, pointer);
                self.emitter.move_before(operation.instruction);
                let is_bad =
                    self.skip_if_bad(operation.instruction, access, extent, (slots, first_slot + bit));
                mark = self.emitter.code.select(is_bad, mark, zero);
                origin = extent.origin;
                // Triton's asynchronous copies read all of their size or nothing.
                sites.push(CheckedSite { size: access.size, ..self.describe_site(index, access, 0) });
            } else {
                self.emitter.move_before(operation.instruction);
                sites.push(self.bare_site(self.sites[index], &operation.source));
            }
            let code = &mut self.emitter.code;
            let before = code.get(marks, Type::Word);
            let after = code.arithmetic(Or, before, mark);
            code.set(marks, after);
            tensors.entry(checked.and_then(|access| access.parameter)).or_insert((origin, 0)).1 |= 1 << bit;
        }

        let table = self.add_table(&sites);
        for &exit in &self.function.exits {
            self.emitter.move_before(exit);
            for &(origin, bits) in tensors.values() {
                let code = &mut self.emitter.code;
                let own = Value(code.get(marks, Type::Word)).with(And, Number(bits));
                let has_any = own.clone().is(Different, Number(0)).write(code, Type::Flag);
                let first = Value(code.generic_address(slots, Some(Space::Local)))
                    .with(Add, Number(8 * first_slot as u64));
                self.emitter.call_if(
                    Some(has_any),
                    Hook::ReportDeferred,
                    &[Value(table), first, own, Value(origin)],
                );
            }
        }
    }

    /// Returns the flag for that. Unlike a screen, this test is exact.
    fn skip_if_bad(
        &mut self,
        instruction: W::Value,
        access: &Access<W::Value>,
        extent: Extent<W::Value>,
        (slots, slot): (W::Value, usize),
    ) -> W::Value {
        let pointer = self.emitter.generic_address(access);
        let code = &mut self.emitter.code;
        let address = code.convert(pointer, Type::Long);
        let slack = Number(u64::from(access.size) - 1);
        let is_too_small = Value(extent.size).is(Below, slack.clone()).write(code, Type::Flag);
        let [none, usual] =
            [Number(0), Value(extent.size).with(Subtract, slack)].map(|term| term.write(code, Type::Long));
        let good_offsets = code.select(is_too_small, none, usual);
        let offset = code.arithmetic(Subtract, address, extent.start);
        let leaves = code.compare(AtLeast, offset, good_offsets);

        let [low_bits, zero] = [access.alignment - 1, 0].map(|number| code.constant(Type::Word, number));
        let low_word = code.convert(address, Type::Word);
        let remainder = code.arithmetic(And, low_word, low_bits);
        let is_misaligned = code.compare(Different, remainder, zero);
        let mut is_bad = code.arithmetic(Or, leaves, is_misaligned);
        if let Some(is_made) = &access.only_if {
            let is_made = is_made.write(code, Type::Flag);
            is_bad = code.arithmetic(And, is_bad, is_made);
        }
        code.fill_slot_if(is_bad, slots, slot, address);
        let as_word = code.convert(is_bad, Type::Word);
        let is_good = code.compare(Equal, as_word, zero);
        code.skip_unless(instruction, is_good);
        is_bad
    }
}
