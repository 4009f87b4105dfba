//! Sums requests by kernel, site and space, whether a recording holds the requests or their sums.
//!
//! Threads take frames, sum each on its own, and merge at the end. The cost model is slow beside decoding, so the cost
//! of a regular request is remembered for the next one like it.

use super::footprints::{Footprints, FrameSectors};
use citrace::analysis::costs::{self, Cost, SECTOR_BYTES};
use citrace::model::{Addresses, Sample, Shape, Space, Totals};
use citrace::trace::{Access, Launch, Recording};
use rustc_hash::FxHashMap;
use std::hash::Hash;

#[derive(Clone, Default)]
pub struct Entry {
    pub totals: Totals,
    /// The most wasteful request.
    pub sample: Option<Sample>,
    sample_excess: u64,
}

/// By a group of launches, site and space.
pub type Tally<Group> = FxHashMap<(Group, usize, Space), Entry>;

impl Entry {
    fn merge(&mut self, other: Entry) {
        self.totals += other.totals;
        // Ties are broken by content, so that the choice does not depend on how threads shared the frames.
        let rank = |entry: &Entry| {
            entry.sample.as_ref().map(|sample| {
                (entry.sample_excess, sample.mask, std::cmp::Reverse(sample.addresses.first().copied()))
            })
        };
        if rank(&other) > rank(self) {
            self.sample = other.sample;
            self.sample_excess = other.sample_excess;
        }
    }
}

/// By kernel. The same pass over a trace finds its footprints.
pub fn of<'r>(recording: &'r Recording, footprints: &Footprints) -> Tally<&'r str> {
    let mut tally = of_requests(recording, |launch| Some(&*launch.kernel), Some(footprints));
    for (kernel, site, counts) in recording.counts() {
        let entry = Entry { totals: counts.totals, sample: counts.sample.clone(), sample_excess: 0 };
        tally.entry((kernel, site.id, counts.space)).or_default().merge(entry);
    }
    excuse_machinery(recording, tally)
}

/// Of the requests alone. Launches that are in no group are left out.
pub fn by<'r, Group: Copy + Eq + Hash + Send>(
    recording: &'r Recording,
    group_of: impl Fn(&'r Launch) -> Option<Group> + Sync,
) -> Tally<Group> {
    excuse_machinery(recording, of_requests(recording, group_of, None))
}

/// A program has no say in how a barrier object or a tensor map is laid out, so their cost is their ideal.
fn excuse_machinery<Group>(recording: &Recording, mut tally: Tally<Group>) -> Tally<Group> {
    for (&(_, site, _), entry) in &mut tally {
        if recording.sites()[site].layout.is_machinery {
            entry.totals.ideal = entry.totals.actual;
        }
    }
    tally
}

fn of_requests<'r, Group: Copy + Eq + Hash + Send>(
    recording: &'r Recording,
    group_of: impl Fn(&'r Launch) -> Option<Group> + Sync,
    footprints: Option<&Footprints>,
) -> Tally<Group> {
    let parts: Vec<Tally<Group>> = citrace::parallel::fold(recording.access_frames(), |tally, frame| {
        add_frame(recording, frame, &group_of, footprints, tally)
    });
    let mut tally = Tally::default();
    for (key, entry) in parts.into_iter().flatten() {
        tally.entry(key).or_default().merge(entry);
    }
    tally
}

/// The sums of one origin in one frame.
#[derive(Default)]
struct Meter {
    entry: Entry,
    /// The cost of a regular request follows from its mask, its shape and where in a sector it starts.
    known: [Option<((u32, Shape), Cost)>; SECTOR_BYTES as usize],
}

impl Meter {
    #[inline(always)]
    fn add(&mut self, access: &Access) {
        let cost = match access.request.addresses {
            Addresses::Regular { base, shape } => {
                let start = (base % SECTOR_BYTES) as usize;
                let pattern = (access.mask(), shape);
                match self.known[start] {
                    Some((known, cost)) if known == pattern => cost,
                    _ => {
                        let cost = self.measure(access);
                        self.known[start] = Some((pattern, cost));
                        cost
                    }
                }
            }
            Addresses::Listed(_) => self.measure(access),
        };
        let totals = &mut self.entry.totals;
        totals.requests += 1;
        totals.accesses += u64::from(access.mask().count_ones());
        totals.actual += cost.actual;
        totals.ideal += cost.ideal;
    }

    fn measure(&mut self, access: &Access) -> Cost {
        let Some(op) = access.site.op.filter(|_| access.site.has_address) else { return Cost::default() };
        let mut buffer = [0; 32];
        let addresses = access.addresses(&mut buffer);
        let cost = costs::of(access.space(), op, access.site.cost_size(), access.mask(), addresses);
        let excess = cost.actual - cost.ideal;
        if self.entry.sample.is_none() || excess > self.entry.sample_excess {
            self.entry.sample = Some(Sample { mask: access.mask(), addresses: addresses.into() });
            self.entry.sample_excess = excess;
        }
        cost
    }
}

fn add_frame<'r, Group: Eq + Hash>(
    recording: &'r Recording,
    frame: usize,
    group_of: impl Fn(&'r Launch) -> Option<Group>,
    footprints: Option<&Footprints>,
    tally: &mut Tally<Group>,
) {
    let mut sectors = FrameSectors::default();
    // Counting by the frame's own numbers keeps hashing out of the loop, but for each origin's first request.
    let mut meter_of_origin = Vec::new();
    let mut numbers = FxHashMap::default();
    let mut meters = Vec::new();
    recording.visit_frame(frame, |access| {
        if meter_of_origin.len() <= access.origin_number {
            meter_of_origin.resize(access.origin_number + 1, None);
        }
        let number = *meter_of_origin[access.origin_number].get_or_insert_with(|| {
            let key = (group_of(access.launch)?, access.site.id, access.space());
            let number = *numbers.entry(key).or_insert(meters.len());
            if number == meters.len() {
                meters.push(Meter::default());
            }
            Some(number)
        });
        if let Some(number) = number {
            meters[number].add(&access)
        }
        if footprints.is_some() {
            sectors.add(&access);
        }
    });
    if let Some(footprints) = footprints {
        footprints.add(frame, sectors);
    }
    for (key, number) in numbers {
        tally.entry(key).or_default().merge(std::mem::take(&mut meters[number].entry));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::measured::Measured;

    #[test]
    fn every_measured_pattern_is_reproduced() {
        let all = Measured::all();
        assert_eq!(all.len(), 1204);
        for measured in &all {
            let Measured { space, op, size, actual, ideal, .. } = *measured;
            let sample = measured.sample();
            assert_eq!(
                costs::of(space, op, size, sample.mask, &sample.addresses),
                Cost { actual, ideal },
                "{measured:?}"
            );
        }
    }
}
