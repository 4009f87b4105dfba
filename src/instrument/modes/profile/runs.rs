//! The plan for Triton's kernels, nearly all of whose accesses are masked.
//!
//! A run of code without a branch counts its executions once. Each access in it is taken to be made by a whole warp at
//! the least cost. A short test confirms that, and only where it fails does the access count how it deviates.
//! The tests have no branch, and several share the one that follows them.

use super::{Counter, Counting, Plan, Writing, cost_class};
use crate::instrument::grouping::Grouping;
use crate::instrument::hooks::Hook;
use crate::instrument::operation::{Access, Function, Handle, Operation};
use crate::instrument::term::Term::{self, Number, Value};
use crate::instrument::writer::{Arithmetic, Comparison, Type, Writer};
use citrace::model::{Cells, Space};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Each access of a batch keeps its address in registers.
const LARGEST_BATCH: usize = 9;
/// Its place among the `cost_arguments`.
const ADDRESS_ARGUMENT: usize = 7;

/// The space, if a short test exists for the operation.
pub(super) fn tested_space<V>(operation: &Operation<V>) -> Option<Space> {
    let access = operation.access().filter(|access| access.length.is_none())?;
    access.target.known_space().filter(|space| matches!(space, Space::Global | Space::Shared))
}

impl Plan {
    pub(super) fn add_runs<V: Handle>(&mut self, function: &Function<V>, grouping: &Grouping) {
        let operations = &function.operations;
        let goes_on = |index: usize| {
            tested_space(&operations[index]).is_some() && function.run_starts.binary_search(&index).is_err()
        };
        let mut start = 0;
        while start < operations.len() {
            let mut end = start + 1;
            if tested_space(&operations[start]).is_some() {
                end += (end..operations.len()).take_while(|&index| goes_on(index)).count();
                self.add_run(operations, grouping, start..end);
            } else {
                self.add_operations(operations, grouping, start..end);
            }
            start = end;
        }
    }

    fn add_run<V: Handle>(&mut self, operations: &[Operation<V>], grouping: &Grouping, run: Range<usize>) {
        let first_counter = self.counters.len();
        let executions = self.new_cell();
        self.add_counter(Counting::Executions, executions, run.start);
        let mut classes = FxHashMap::default();
        for index in run.clone() {
            let operation = &operations[index];
            let space = tested_space(operation).expect("a run has only such operations");
            let is_masked = operation.sure_space().is_none();
            let class = cost_class(operation, space, grouping, index);
            if class.is_none() && !is_masked {
                self.cells.push(Cells::Shared { space, executions, cost: None });
                continue;
            }
            let size = class.as_ref().map_or(0, |class| class.size);
            // Masks differ, but accesses without one deviate alike if they are of one base and class.
            let key = class.zip(operation.linear()).filter(|_| !is_masked);
            let key = key.map(|(class, linear)| (&linear.base, class.op, class.size, class.phase, space));
            let (own, surveyor) = match key.and_then(|key| classes.get(&key)) {
                Some(&known) => known,
                None => {
                    let cell = self.new_cell();
                    self.add_counter(Counting::Deviation { space, size }, cell, index);
                    (cell, index)
                }
            };
            if let Some(key) = key {
                classes.insert(key, (own, surveyor));
            }
            self.surveyors[index] = surveyor;
            self.cells.push(Cells::Deviating { space, executions, own });
        }
        self.batch_tests(operations, grouping, first_counter, run.end);
    }

    /// Moves a run's hooks behind the last access of their batch, so that those accesses are in flight meanwhile.
    fn batch_tests<V>(
        &mut self,
        operations: &[Operation<V>],
        grouping: &Grouping,
        first_counter: usize,
        end: usize,
    ) {
        // A copy is a load and a store of two spaces, and copies come in rows.
        let belong_together = |first: &Operation<V>, second: &Operation<V>| {
            first.op() == second.op() || tested_space(first) != tested_space(second)
        };
        // A hook between two parts of a merged access, or of a matrix product, would keep them apart.
        let joins_previous = |&index: &usize| {
            let is_product =
                operations[index].access().is_some_and(|access| access.size == 0 && access.only_if.is_none());
            is_product || grouping.merged_sizes[index] == Some(0)
        };
        let alike = self.counters[first_counter..].chunk_by_mut(|first, second| {
            belong_together(&operations[first.operation], &operations[second.operation])
        });
        for batch in alike.flat_map(|counters| counters.chunks_mut(LARGEST_BATCH)) {
            let last = batch[batch.len() - 1].operation;
            let position = (last + 1..end).take_while(joins_previous).last().unwrap_or(last);
            batch.iter_mut().for_each(|counter| counter.position = position);
        }
    }

    pub(super) fn new_cell(&mut self) -> u32 {
        self.cell_count += 1;
        self.cell_count - 1
    }
}

/// An access whose hooks wait for the end of its batch.
pub(super) struct Waiting<V> {
    test_arguments: Vec<Term<V>>,
    count_arguments: Vec<Term<V>>,
}

impl<W: Writer> Writing<'_, '_, W> {
    pub(super) fn add_to_batch(
        &mut self,
        counter: &Counter,
        access: &Access<W::Value>,
        space: Space,
        size: u32,
    ) {
        let is_made = access.only_if.clone().unwrap_or(Number(1));
        let mut count_arguments = self.cost_arguments(counter, access, space, size);
        let address = count_arguments[ADDRESS_ARGUMENT].clone();
        count_arguments.push(is_made.clone());
        let test_arguments = vec![
            Value(self.token),
            counter.cell.into(),
            Number(space as u64),
            Number(access.op as u64),
            size.into(),
            address,
            is_made,
            access.only_if.is_some().into(),
            Number(1 << self.batch.len()),
        ];
        self.batch.push(Waiting { test_arguments, count_arguments });
    }

    pub(super) fn end_batch(&mut self) {
        if self.batch.is_empty() {
            return;
        }
        let deviating = self.test_batch();
        let has = |bits: u64| {
            Value(deviating).with(Arithmetic::And, Number(bits)).is(Comparison::Different, Number(0))
        };
        let has_any = has(u32::MAX.into()).write(&mut self.emitter.code, Type::Flag);
        self.emitter.code.begin_if(has_any);
        for (bit, waiting) in std::mem::take(&mut self.batch).iter().enumerate() {
            let may_deviate = has(1 << bit).write(&mut self.emitter.code, Type::Flag);
            self.emitter.call_if(Some(may_deviate), Hook::CountDeviation, &waiting.count_arguments);
        }
        self.emitter.code.end_if();
    }

    /// Returns a bit for each access that may deviate. The tests take a whole warp: with a mask that is not constant,
    /// ptxas would check it before each shuffle. A survey wants to see every access.
    fn test_batch(&mut self) -> W::Value {
        let code = &mut self.emitter.code;
        let deviating = code.new_variable(Type::Word);
        let [mut in_this_lane, all] = [0, u32::MAX.into()].map(|number| code.constant(Type::Word, number));
        code.set(deviating, all);
        let is_whole = Value(self.lanes).is(Comparison::Equal, Value(all));
        let is_usual =
            is_whole.with(Arithmetic::And, Value(self.survey.word).is(Comparison::Equal, Number(0)));
        let is_usual = is_usual.is(Comparison::Different, Number(0)).write(code, Type::Flag);
        code.begin_if(is_usual);
        for waiting in &self.batch {
            let answer = self.emitter.call(Hook::MayDeviate, &waiting.test_arguments);
            in_this_lane = self.emitter.code.arithmetic(Arithmetic::Or, in_this_lane, answer);
        }
        let answer = self.emitter.call(Hook::InAnyLane, &[Value(in_this_lane)]);
        self.emitter.code.set(deviating, answer);
        self.emitter.code.end_if();
        self.emitter.code.get(deviating, Type::Word)
    }
}
