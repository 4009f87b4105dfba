//! What the hooks need for the closer look at a few launches that `hooks/profile/survey.h` describes.
//!
//! One hook surveys a whole group. It finds the group's bytes in a table, and its record stands for the other sites too.

use super::{Counting, Plan};
use crate::abi::counters::SURVEY_WORD_SHIFT;
use crate::instrument::emitter::Emitter;
use crate::instrument::hooks::Hook;
use crate::instrument::operation::{Function, Handle, Operation};
use crate::instrument::term::Term::{self, Number, Value};
use crate::instrument::writer::{Arithmetic, Comparison, Type, Writer};
use citrace::analysis::costs::SECTOR_BYTES;
use citrace::model::{MOST_FOLLOWERS, Space};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The bit of the word that is set in the blocks of a specimen.
const WANTS_SPECIMEN: u64 = 2;

pub struct Survey<V> {
    /// Zero unless the launch is surveyed.
    pub word: V,
    table: Option<V>,
    /// By the operation whose hook surveys a group: where in the table its plan starts.
    offsets: FxHashMap<usize, u64>,
}

impl<V: Handle> Survey<V> {
    /// `first` is what the function's first hook returned, and `sites` has each operation's. Returns the token too.
    pub fn begin<W: Writer<Value = V>>(
        emitter: &mut Emitter<W>,
        function: &Function<V>,
        plan: &Plan,
        sites: &[u64],
        first: V,
    ) -> (V, Survey<V>) {
        let token = Value(first).with(Arithmetic::And, Number((1 << SURVEY_WORD_SHIFT) - 1));
        let token = token.write(&mut emitter.code, Type::Long);
        let word = Value(first).with(Arithmetic::ShiftRight, SURVEY_WORD_SHIFT.into());
        let word = word.write(&mut emitter.code, Type::Word);
        announce_variables(emitter, function, word);

        let mut words = Vec::new();
        let mut offsets = FxHashMap::default();
        for (leader, members) in groups(plan) {
            offsets.insert(leader, (words.len() * size_of::<u64>()) as u64);
            let ranges = global_ranges(&function.operations, leader, &members);
            words.extend([sites[leader], ranges.len() as u64]);
            words.extend(
                ranges.iter().flat_map(|range| [range.start as u64, (range.end - range.start) as u64]),
            );
            for member in members {
                let back = sites[member] - sites[leader];
                let distance =
                    function.operations[member].offset().wrapping_sub(function.operations[leader].offset());
                let unit = &mut emitter.tables.sites.unit;
                if (1..=MOST_FOLLOWERS.into()).contains(&back) {
                    unit.sites[(sites[member] - unit.id) as usize].layout.follows =
                        Some((back as u32, distance));
                }
            }
        }
        let table = (!words.is_empty()).then(|| emitter.code.add_table("__cudainstr_plans", &words));
        (token, Survey { word, table, offsets })
    }

    /// The word and the plan for the hook of an operation.
    pub fn arguments(&self, operation: usize) -> [Term<V>; 2] {
        let [word, table, offset] = self.parts(operation);
        [word, table.with(Arithmetic::Add, offset)]
    }

    /// The same, with the plan as the table and a distance into it.
    pub fn parts(&self, operation: usize) -> [Term<V>; 3] {
        match self.table.zip(self.offsets.get(&operation)) {
            Some((table, &offset)) => [Value(self.word), Value(table), Number(offset)],
            None => [Number(0), Number(0), Number(0)],
        }
    }
}

/// Each operation whose hook surveys, with all that it stands for.
fn groups(plan: &Plan) -> Vec<(usize, Vec<usize>)> {
    let mut members = FxHashMap::<usize, Vec<usize>>::default();
    for (operation, &surveyor) in plan.surveyors.iter().enumerate() {
        members.entry(surveyor).or_default().push(operation);
    }
    let has_address = |counting| !matches!(counting, Counting::Executions | Counting::Bulk);
    let hooks = plan.counters.iter().filter(|counter| has_address(counter.counting));
    hooks.filter_map(|counter| members.remove_entry(&counter.operation)).collect()
}

/// From the leader's address. Ranges are joined where no whole sector can lie between them.
fn global_ranges<V>(operations: &[Operation<V>], leader: usize, members: &[usize]) -> Vec<Range<i64>> {
    let mut ranges = Vec::new();
    for &member in members {
        if let Some(access) = operations[member].access().filter(|access| access.target.may_be(Space::Global))
        {
            let start = operations[member].offset().wrapping_sub(operations[leader].offset());
            ranges.push(start..start.saturating_add(access.size.into()));
        }
    }
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let is_near = next.start.saturating_sub(kept.end) < SECTOR_BYTES as i64;
        if is_near {
            kept.end = kept.end.max(next.end);
        }
        is_near
    });
    ranges
}

/// Cures are tried on whole arrays, so a specimen must say where each lies.
fn announce_variables<W: Writer>(emitter: &mut Emitter<W>, function: &Function<W::Value>, word: W::Value) {
    for variable in function.variables.iter().filter(|variable| variable.space == Space::Shared) {
        let id = emitter.tables.variable_id(variable);
        let is_wanted =
            Value(word).with(Arithmetic::And, Number(WANTS_SPECIMEN)).is(Comparison::Different, Number(0));
        let is_wanted = is_wanted.write(&mut emitter.code, Type::Flag);
        let address = emitter.code.address_in(variable.address, Space::Shared);
        emitter.call_if(Some(is_wanted), Hook::SurveyVariable, &[Value(word), Number(id), Value(address)]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::instrument::testing::{A, global, kernel};
    use citrace::model::Op::Load;

    #[test]
    fn a_groups_bytes_are_joined_unless_a_sector_fits_between() {
        let function = kernel([100, 96, 135, 171, 0].map(|offset| global(Load, A, offset)).into());
        assert_eq!(global_ranges(&function.operations, 0, &[0, 1, 2, 3, 4]), [-100..-96, -4..39, 71..75]);
    }
}
