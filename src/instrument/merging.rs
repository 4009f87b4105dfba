//! Predicts which shared accesses ptxas merges into wider ones, which changes their wavefronts.
//!
//! ptxas knows where each `__shared__` array lies, which the compiler before it does not. Among the 4- and 8-byte
//! accesses to an aligned 16 bytes, with no access of the other kind between, it makes one load of those that read
//! 12 bytes or more, and one store of those that write all 16. Failing that, it merges the two words of an aligned
//! 8 bytes. Where ptxas can prove an alignment that the front end cannot, a merge is missed.

use super::operation::{Access, Operation};
use citrace::model::{Op, Space};
use std::collections::BTreeMap;
use std::ops::Range;

pub const WIDEST: u64 = 16;
const LEAST_OF_WIDEST_LOAD: u64 = 12;

/// An access, with the index of its operation.
type Numbered<'a, V> = (usize, &'a Access<V>);

/// For each operation that is merged: the merged width for the first of them, and zero for the others.
pub fn predict<V>(
    operations: &[Operation<V>],
    stretches: &[Range<usize>],
    leaders: &[usize],
) -> Vec<Option<u32>> {
    let mut merged_sizes = vec![None; operations.len()];
    for stretch in stretches {
        let shared: Vec<Numbered<V>> = stretch
            .clone()
            .filter(|&index| operations[index].sure_space() == Some(Space::Shared))
            .filter_map(|index| Some((index, operations[index].access()?)))
            .collect();
        for alike in shared.chunk_by(|(_, first), (_, second)| first.op == second.op) {
            merge(alike, WIDEST, leaders, &mut merged_sizes);
            merge(alike, WIDEST / 2, leaders, &mut merged_sizes);
        }
    }
    merged_sizes
}

/// Merges into accesses of `width` what it can of a run of loads or of stores.
fn merge<V>(alike: &[Numbered<V>], width: u64, leaders: &[usize], merged_sizes: &mut [Option<u32>]) {
    // By group, size and aligned chunk: each address, and the first operation that has it.
    let mut chunks: BTreeMap<_, BTreeMap<u64, usize>> = BTreeMap::new();
    for &(index, access) in alike {
        let is_candidate = (4..width).contains(&access.size.into()) && merged_sizes[index].is_none();
        if is_candidate && let Some(address) = low_address(access, width) {
            let members = chunks.entry((leaders[index], access.size, address / width)).or_default();
            members.entry(address).or_insert(index);
        }
    }
    let is_load = alike[0].1.op == Op::Load;
    let bytes_needed = if is_load && width == WIDEST { LEAST_OF_WIDEST_LOAD } else { width };
    for ((_, size, _), members) in chunks {
        if members.len() as u64 * u64::from(size) < bytes_needed {
            continue;
        }
        let first = members.values().min().copied();
        for index in members.into_values() {
            merged_sizes[index] = Some(if Some(index) == first { width as u32 } else { 0 });
        }
    }
}

/// The address with its run-time part left out, if that part is known to be a multiple of `width`.
fn low_address<V>(access: &Access<V>, width: u64) -> Option<u64> {
    let linear = access.linear.as_ref()?;
    let known = linear.known_bits.filter(|known| known.count >= width.ilog2())?;
    Some(known.value.wrapping_add_signed(linear.offset))
}

#[cfg(test)]
mod tests {
    use crate::instrument::grouping::Grouping;
    use crate::instrument::operation::KnownBits;
    use crate::instrument::testing::{A, kernel, shared};
    use citrace::model::Op::{self, Load, Store};

    fn merged_sizes(op: Op, offsets: &[i64], known_bits: u32) -> Vec<Option<u32>> {
        let mut accesses = Vec::from_iter(offsets.iter().map(|&offset| shared(op, A, offset)));
        for access in &mut accesses {
            access.linear.as_mut().unwrap().known_bits = Some(KnownBits { count: known_bits, value: 0 });
        }
        Grouping::of(&kernel(accesses).operations, true).merged_sizes
    }

    #[test]
    fn three_words_make_a_wide_load_and_no_wide_store() {
        assert_eq!(merged_sizes(Load, &[8, 0, 4], 4), [Some(16), Some(0), Some(0)]);
        assert_eq!(merged_sizes(Store, &[8, 0, 4], 4), [None, Some(8), Some(0)]);
    }

    #[test]
    fn nothing_merges_past_what_is_known_to_be_aligned() {
        assert_eq!(merged_sizes(Load, &[0, 4, 8, 12], 3), [Some(8), Some(0), Some(8), Some(0)]);
        assert_eq!(merged_sizes(Load, &[0, 4], 2), [None, None]);
    }
}
