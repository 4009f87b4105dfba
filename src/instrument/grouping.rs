//! Finds what accesses have in common, so that one hook can stand for several.
//!
//! A *stretch* is a run of operations that the same lanes execute together. Within it, a *group* is the accesses
//! that lie constant distances apart. Nothing here depends on what the hooks will do. Accesses whose distance is
//! constant for a reason that the front end did not see stay apart, which costs time and loses nothing.

use super::merging;
use super::operation::{Handle, Operation};
use std::ops::Range;

/// Bounds the work on a stretch, which is quadratic.
const LONGEST_STRETCH: usize = citrace::model::MOST_FOLLOWERS as usize;

/// Operations are known by their indices.
pub struct Grouping {
    /// They cover the operations, in order.
    pub stretches: Vec<Range<usize>>,
    /// For each operation, the first of its group.
    pub leaders: Vec<usize>,
    /// For each that ptxas merges with its neighbours: the merged width for the first of them, and zero for the others.
    pub merged_sizes: Vec<Option<u32>>,
}

impl Grouping {
    /// Unless the code is `optimised`, each operation stands alone, as a debugger needs.
    pub fn of<V: Handle>(operations: &[Operation<V>], optimised: bool) -> Grouping {
        let stretches = stretches(operations, optimised);
        let mut leaders = Vec::new();
        for stretch in &stretches {
            for index in stretch.clone() {
                let leader =
                    (stretch.start..index).find(|&other| are_akin(&operations[other], &operations[index]));
                leaders.push(leader.unwrap_or(index));
            }
        }
        let merged_sizes = merging::predict(operations, &stretches, &leaders);
        Grouping { stretches, leaders, merged_sizes }
    }

    pub fn stretch_of(&self, operation: usize) -> Range<usize> {
        self.stretches[self.stretches.partition_point(|stretch| stretch.end <= operation)].clone()
    }
}

fn stretches<V>(operations: &[Operation<V>], may_join: bool) -> Vec<Range<usize>> {
    let mut stretches: Vec<Range<usize>> = Vec::new();
    for (index, operation) in operations.iter().enumerate() {
        let follows_on = may_join
            && index > 0
            && operation.is_in_step
            && operation.sure_space().is_some()
            && operations[index - 1].sure_space().is_some();
        match stretches.last_mut() {
            Some(stretch) if follows_on && stretch.len() < LONGEST_STRETCH => stretch.end += 1,
            _ => stretches.push(index..index + 1),
        }
    }
    stretches
}

fn are_akin<V: Handle>(first: &Operation<V>, second: &Operation<V>) -> bool {
    let (Some(one), Some(other)) = (first.linear(), second.linear()) else { return false };
    one.base == other.base && first.sure_space() == second.sure_space()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::instrument::operation::Target;
    use crate::instrument::testing::{A, B, global, kernel};
    use citrace::model::Op::{Load, Store};

    #[test]
    fn accesses_from_one_base_form_a_group() {
        let function = kernel(vec![global(Load, A, 0), global(Load, B, 0), global(Store, A, 8)]);
        assert_eq!(Grouping::of(&function.operations, true).leaders, [0, 1, 0]);
        assert_eq!(Grouping::of(&function.operations, false).leaders, [0, 1, 2]);
    }

    #[test]
    fn a_stretch_ends_where_lanes_may_differ() {
        let mut accesses = Vec::from_iter((0..5).map(|word| global(Load, A, 4 * word)));
        accesses[3].target = Target::Generic { record_local: false };
        let mut function = kernel(accesses);
        function.operations[2].is_in_step = false;
        assert_eq!(Grouping::of(&function.operations, true).stretches, [0..2, 2..3, 3..4, 4..5]);
    }
}
