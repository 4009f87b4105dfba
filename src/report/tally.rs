//! Sums requests by kernel, site and space, whether a recording holds the requests or their sums.

use citrace::analysis::costs::{self, Cost};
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
            (self.sample, self.sample_excess) = (other.sample, other.sample_excess);
        }
    }
}

/// By kernel.
pub fn of(recording: &Recording) -> Tally<&str> {
    let mut tally = by(recording, |launch| Some(&*launch.kernel));
    for (kernel, site, counts) in recording.counts() {
        let entry = Entry { totals: counts.totals, sample: counts.sample.clone(), sample_excess: 0 };
        tally.entry((kernel, site.id, counts.space)).or_default().merge(entry);
    }
    tally
}

/// Of the requests alone. Launches that are in no group are left out.
pub fn by<'r, Group: Copy + Eq + Hash + Send>(
    recording: &'r Recording,
    group_of: impl Fn(&'r Launch) -> Option<Group> + Sync,
) -> Tally<Group> {
    let parts: Vec<Tally<Group>> = citrace::parallel::fold(recording.access_frames(), |tally, frame| {
        add_frame(recording, frame, &group_of, tally)
    });
    let mut tally = Tally::default();
    parts.into_iter().flatten().for_each(|(key, entry)| tally.entry(key).or_default().merge(entry));
    tally
}

/// The sums of one origin in one frame.
#[derive(Default)]
struct Meter {
    entry: Entry,
    /// The cost of a regular request follows from its mask, its shape and where in a sector it starts.
    known: [Option<((u32, Shape), Cost)>; 32],
}

impl Meter {
    #[inline(always)]
    fn add(&mut self, access: &Access) {
        let cost = match access.request.addresses {
            Addresses::Regular { base, shape } => match self.known[base as usize % 32] {
                Some((pattern, cost)) if pattern == (access.mask(), shape) => cost,
                _ => {
                    let cost = self.measure(access);
                    self.known[base as usize % 32].insert(((access.mask(), shape), cost)).1
                }
            },
            Addresses::Listed(_) => self.measure(access),
        };
        let totals = &mut self.entry.totals;
        totals.requests += 1;
        totals.accesses += u64::from(access.mask().count_ones());
        totals.actual += cost.actual;
        totals.ideal += cost.ideal;
    }

    fn measure(&mut self, access: &Access) -> Cost {
        let (Some(op), mut buffer) = (access.site.op.filter(|_| access.site.has_address), [0; 32]) else {
            return Cost::default();
        };
        let addresses = access.addresses(&mut buffer);
        let cost = costs::of(access.space(), op, access.site.cost_size(), access.mask(), addresses);
        if self.entry.sample.is_none() || cost.actual - cost.ideal > self.entry.sample_excess {
            (self.entry.sample, self.entry.sample_excess) =
                (Some(Sample { mask: access.mask(), addresses: addresses.into() }), cost.actual - cost.ideal);
        }
        cost
    }
}

fn add_frame<'r, Group: Eq + Hash>(
    recording: &'r Recording,
    frame: usize,
    group_of: impl Fn(&'r Launch) -> Option<Group>,
    tally: &mut Tally<Group>,
) {
    // Counting by the frame's own numbers keeps hashing out of the loop, but for each origin's first request.
    let (mut meter_of_origin, mut numbers, mut meters) = (Vec::new(), FxHashMap::default(), Vec::new());
    recording.visit_frame(frame, |access| {
        if meter_of_origin.len() <= access.origin_number {
            meter_of_origin.resize(access.origin_number + 1, None);
        }
        let number = *meter_of_origin[access.origin_number].get_or_insert_with(|| {
            Some(*numbers.entry((group_of(access.launch)?, access.site.id, access.space())).or_insert_with(
                || {
                    meters.push(Meter::default());
                    meters.len() - 1
                },
            ))
        });
        if let Some(number) = number {
            meters[number].add(&access)
        }
    });
    numbers.into_iter().for_each(|(key, number)| {
        tally.entry(key).or_default().merge(std::mem::take(&mut meters[number].entry))
    });
}
