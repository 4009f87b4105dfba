//! Finds the allocation that held an address during a launch.
//!
//! Programs free and reuse the same addresses, so the search is over time too. Each lifetime is cut into
//! aligned power-of-two spans of launches, as in a segment tree. Allocations in one span were all live
//! together, so they do not overlap and a binary search finds the one.

use rustc_hash::FxHashMap;
use std::ops::Range;

/// Addresses and the index of their allocation, sorted.
type Span = Vec<(Range<u64>, usize)>;

#[derive(Default)]
pub struct Lifetimes {
    /// By level and position in it.
    spans: FxHashMap<(u32, u64), Span>,
    levels: u32,
    /// From each of these addresses to the next: the allocation that held it, if only one ever did.
    sole_owners: Vec<(u64, Option<usize>)>,
}

impl Lifetimes {
    /// Takes each allocation's addresses and the launches that it was live for.
    pub fn new(allocations: impl Iterator<Item = (Range<u64>, Range<u64>)>) -> Self {
        let mut index = Lifetimes::default();
        let mut edges = Vec::new();
        for (number, (addresses, launches)) in allocations.enumerate() {
            if !addresses.is_empty() {
                edges.extend([(addresses.start, 1, number), (addresses.end, -1, number)]);
                index.add_to_spans(number, addresses, launches);
            }
        }
        for span in index.spans.values_mut() {
            span.sort_by_key(|(addresses, _)| addresses.start);
        }
        edges.sort_unstable();
        let mut owners = 0;
        // Each number goes in at its start and cancels at its end, so a sole owner's is what is left.
        let mut combined = 0;
        for (address, step, number) in edges {
            owners += step;
            combined ^= number;
            index.sole_owners.push((address, (owners == 1).then_some(combined)));
        }
        index
    }

    fn add_to_spans(&mut self, number: usize, addresses: Range<u64>, mut launches: Range<u64>) {
        while !launches.is_empty() {
            let level = launches.start.trailing_zeros().min((launches.end - launches.start).ilog2());
            let span = self.spans.entry((level, launches.start >> level)).or_default();
            span.push((addresses.clone(), number));
            self.levels = self.levels.max(level + 1);
            launches.start += 1 << level;
        }
    }

    pub fn sole_owner(&self, address: u64) -> Option<usize> {
        self.sole_owners[..self.sole_owners.partition_point(|&(start, _)| start <= address)].last()?.1
    }

    pub fn find(&self, address: u64, launch: u64) -> Option<usize> {
        (0..self.levels).find_map(|level| {
            let span = self.spans.get(&(level, launch >> level))?;
            let (addresses, number) =
                span[..span.partition_point(|(addresses, _)| addresses.start <= address)].last()?;
            addresses.contains(&address).then_some(*number)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reused_address_belongs_to_its_owner_at_the_time() {
        let index = Lifetimes::new(
            [(100..200, 0..3), (150..300, 5..11), (300..310, 1..11), (100..200, 3..3)].into_iter(),
        );
        let owners = |address| {
            (0..12).map(|launch| index.find(address, launch).map_or(-1, |n| n as i32)).collect::<Vec<_>>()
        };
        assert_eq!(owners(160), [0, 0, 0, -1, -1, 1, 1, 1, 1, 1, 1, -1]);
        assert_eq!(owners(300), [-1, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, -1]);
        assert_eq!(owners(99), [-1; 12]);
        assert_eq!(
            [99, 160, 200, 300, 310].map(|address| index.sole_owner(address)),
            [None, None, Some(1), Some(2), None]
        );
    }
}
