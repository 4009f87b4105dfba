//! Which work comes before which, as vector clocks. It knows nothing of CUDA.
//!
//! Work lies on chains, each piece after the one before it. A piece's clock has the latest piece of every other chain that
//! it comes after. What the host has waited for comes before all later work, and so drops out of the clocks.

use std::rc::Rc;

/// Counts from 0, in the order of the host's calls.
pub type WorkId = u32;

/// With more chains than this under way, the oldest count as waited for. That can hide a race, and never invents one.
pub const MOST_CHAINS: usize = 256;
const NEVER: WorkId = WorkId::MAX;

struct Placed {
    chain: u32,
    previous_in_chain: Option<WorkId>,
    /// The first work to be issued after the host had waited for this.
    finished_before: WorkId,
    /// Sorted by chain. Most work shares its predecessor's.
    clock: Rc<[WorkId]>,
}

#[derive(Default)]
pub struct Order {
    works: Vec<Placed>,
    /// By chain.
    tails: Vec<WorkId>,
    /// `MOST_CHAINS` was passed.
    pub is_approximate: bool,
}

impl Order {
    fn at(&self, work: WorkId) -> &Placed {
        &self.works[work as usize]
    }

    fn is_tail(&self, work: WorkId) -> bool {
        self.tails[self.at(work).chain as usize] == work
    }

    /// Adds work that comes after these.
    pub fn add(&mut self, predecessors: &[WorkId]) -> WorkId {
        let id = self.works.len() as WorkId;
        let (previous_in_chain, clock) = match *predecessors {
            [only] if self.is_tail(only) => (Some(only), self.at(only).clock.clone()),
            _ => {
                let inherited = predecessors.iter().flat_map(|&work| self.at(work).clock.iter());
                let mut clock = Vec::from_iter(inherited.chain(predecessors).copied());
                self.reduce(&mut clock);
                // Taking over a chain keeps clocks short where streams come and go.
                let mut candidates = predecessors.iter().chain(&clock).copied();
                (candidates.find(|&work| self.is_tail(work)), clock.into())
            }
        };
        let chain = match previous_in_chain {
            Some(previous) => self.at(previous).chain,
            None => {
                self.tails.push(id);
                self.tails.len() as u32 - 1
            }
        };
        self.tails[chain as usize] = id;
        self.works.push(Placed { chain, previous_in_chain, finished_before: NEVER, clock });
        id
    }

    /// Keeps the latest unfinished work of each chain, sorted by chain.
    pub fn reduce(&mut self, works: &mut Vec<WorkId>) {
        works.retain(|&work| !self.is_finished(work));
        works.sort_unstable_by_key(|&work| (self.at(work).chain, std::cmp::Reverse(work)));
        works.dedup_by_key(|work| self.at(*work).chain);
        if works.len() > MOST_CHAINS {
            self.is_approximate = true;
            let mut oldest = works.clone();
            oldest.sort_unstable();
            oldest.truncate(works.len() - MOST_CHAINS / 2);
            self.finish(&oldest);
            works.retain(|&work| !self.is_finished(work));
        }
    }

    /// The host has waited for these, and so for all that they come after.
    pub fn finish(&mut self, works: &[WorkId]) {
        for &work in works {
            if self.is_finished(work) {
                continue;
            }
            for &latest in self.at(work).clock.clone().iter().chain([&work]) {
                self.finish_chain(latest);
            }
        }
    }

    fn finish_chain(&mut self, latest: WorkId) {
        let now = self.works.len() as WorkId;
        let mut next = Some(latest);
        while let Some(work) = next.filter(|&work| !self.is_finished(work)) {
            self.works[work as usize].finished_before = now;
            next = self.at(work).previous_in_chain;
        }
    }

    pub fn is_finished(&self, work: WorkId) -> bool {
        self.at(work).finished_before != NEVER
    }

    /// The first work that was issued after the host had waited for this.
    pub fn finished_before(&self, work: WorkId) -> WorkId {
        self.at(work).finished_before
    }

    /// Work also counts as before itself.
    pub fn is_before(&self, first: WorkId, second: WorkId) -> bool {
        let (earlier, later) = (self.at(first), self.at(second));
        if first > second {
            return false;
        }
        if earlier.chain == later.chain || earlier.finished_before <= second {
            return true;
        }
        let known = later.clock.binary_search_by_key(&earlier.chain, |&work| self.at(work).chain);
        known.is_ok_and(|index| later.clock[index] >= first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use std::collections::BTreeSet;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        /// Against the plain closure of the same edges and waits.
        #[test]
        fn clocks_agree_with_reachability(
            steps in prop::collection::vec((prop::collection::vec(any::<Index>(), 0..3), prop::bool::weighted(0.1)), 1..60)
        ) {
            let mut order = Order::default();
            let mut ancestors: Vec<BTreeSet<WorkId>> = Vec::new();
            let mut finished = BTreeSet::new();
            for (picks, is_wait) in steps {
                let known = picks.iter().filter(|_| !ancestors.is_empty());
                let chosen = Vec::from_iter(known.map(|pick| pick.index(ancestors.len()) as WorkId));
                let mut reached = finished.clone();
                reached.extend(chosen.iter().flat_map(|&work| &ancestors[work as usize]));
                if is_wait {
                    order.finish(&chosen);
                    finished = reached;
                } else {
                    reached.insert(order.add(&chosen));
                    ancestors.push(reached);
                }
            }
            for (second, reached) in (0..).zip(&ancestors) {
                for first in 0..ancestors.len() as WorkId {
                    prop_assert_eq!(order.is_before(first, second), reached.contains(&first));
                }
            }
        }
    }

    #[test]
    fn clocks_stay_short_however_many_streams_fork_and_join() {
        let mut order = Order::default();
        let mut main = order.add(&[]);
        for _ in 0..10_000 {
            let branches = [(); 3].map(|()| order.add(&[main]));
            main = order.add(&branches);
        }
        assert_eq!((order.tails.len(), order.is_approximate), (3, false));
    }

    #[test]
    fn too_many_chains_are_told_of() {
        let mut order = Order::default();
        let loose = Vec::from_iter((0..=MOST_CHAINS).map(|_| order.add(&[])));
        let join = order.add(&loose);
        assert!(order.is_approximate && loose.iter().all(|&work| order.is_before(work, join)));
    }
}
