//! Finds the bytes that are fetched many times, says by whom, and names what would keep them.
//!
//! Lanes of one request that share an address are one fetch. Atomics, polled flags and barrier objects are repeated on
//! purpose, and are left out. A specimen is cut short, so repeats that lie far apart in a long loop are missed.

use super::threads::{sectors_of, with_sectors_moved_once};
use super::{Change, Kernel, Measure, Outcomes, Prediction, cost_of, register_tiles};
use crate::analysis::costs::SECTOR_BYTES;
use crate::model::{Language, Op, Space, lanes};
use crate::trace::{SiteInfo, Specimen, Taken};
use crate::words::printable;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

/// Fewer repeats than these are not worth a word.
const THREAD_TIMES: f64 = 4.0;
const BLOCK_TIMES: f64 = 2.0;
const GRID_TIMES: f64 = 4.0;
/// Below this, the L1 cache serves a block's repeats about as fast as a shared tile would.
const TIMES_FOR_A_TILE: f64 = 8.0;
/// What keeping a thread's repeats must divide the kernel's traffic by.
const THREAD_GAIN: f64 = 1.25;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum By {
    Thread,
    Block,
    Grid,
    /// This launch and the one before it.
    Launches,
}

#[derive(Clone, Serialize)]
pub struct Reuse<'r> {
    pub by: By,
    pub space: Space,
    /// The one that repeats most.
    #[serde(skip)]
    pub site: &'r SiteInfo,
    pub times: f64,
    pub pattern: String,
    pub cure: String,
    /// None where the cure is not tried, or is unlikely to pay.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub predicted: Option<Prediction>,
}

/// The sectors that a launch's first and middle blocks load or store.
#[derive(Default)]
pub struct Touched(FxHashSet<u64>);

/// The start and the length of each word of an access, or of the access itself if it is shorter.
pub(super) fn words_of(address: u64, size: u32) -> impl Iterator<Item = (u64, u64)> {
    const MOST_WORDS: u32 = 64;
    (0..size.div_ceil(4).min(MOST_WORDS))
        .map(move |word| (address.wrapping_add(4 * u64::from(word)), size.min(4).into()))
}

fn is_plain(request: &Taken) -> bool {
    let layout = &request.site.layout;
    request.space == Space::Global
        && request.site.op != Some(Op::Atomic)
        && !layout.sharing.is_strong
        && !layout.is_machinery
}

fn is_plain_load(request: &Taken) -> bool {
    is_plain(request) && request.site.op == Some(Op::Load)
}

pub(super) fn most_helped<'r>(kernel: &Kernel<'_, 'r>, outcomes: &Outcomes) -> Option<&'r SiteInfo> {
    let saving = |&(site, space, totals): &(&'r SiteInfo, Space, crate::model::Totals)| {
        let outcome = outcomes.0.get(&(site.id, space)).filter(|outcome| outcome.after < outcome.now)?;
        Some((
            site,
            (outcome.now - outcome.after) as f64 * totals.requests as f64 / outcome.requests.max(1) as f64,
        ))
    };
    let savings = kernel.totals.iter().filter_map(saving);
    savings.reduce(|best, next| if next.1 > best.1 { next } else { best }).map(|(site, _)| site)
}

fn line_and_op(site: &SiteInfo) -> (u32, Option<Op>) {
    (site.location.line, site.op)
}

/// `16.5`, or `128`.
fn shown(times: f64) -> String {
    if times >= 100.0 || times.fract() == 0.0 { format!("{times:.0}") } else { format!("{times:.1}") }
}

impl<'r> Kernel<'_, 'r> {
    /// `distinct_bytes` is the sum of its launches' footprints, or more.
    pub fn reuse(&self, distinct_bytes: Option<u64>) -> Vec<Reuse<'r>> {
        // Triton decides itself what a thread and a block keep.
        if self.language() == Language::Triton {
            return Vec::from_iter(distinct_bytes.and_then(|bytes| self.by_grid(bytes)));
        }
        let mut found =
            Vec::from_iter(self.by_thread().into_iter().chain(self.by_block()).chain(self.in_shared()));
        if found.is_empty() {
            found.extend(distinct_bytes.and_then(|bytes| self.by_grid(bytes)));
        }
        found
    }

    /// Only a request whose lanes all repeat themselves counts, since one new address costs as much as before.
    fn by_thread(&self) -> Option<Reuse<'r>> {
        let specimen = self.largest();
        let mut outcomes = Outcomes::default();
        let mut times = FxHashMap::<_, u32>::default();
        // The most times that a warp repeated itself. Unrolling spreads one access over several sites, so it is by line.
        let mut most_times = FxHashMap::<_, u32>::default();
        for request in
            specimen.of_block(specimen.usual_block()).filter(|request| request.space == Space::Global)
        {
            let mut least = u32::MAX;
            for (lane, &address) in lanes(request.mask).zip(&request.addresses) {
                let count = times.entry((request.warp, lane, request.site.op, address)).or_default();
                *count += 1;
                least = least.min(*count);
            }
            let most = most_times.entry(line_and_op(request.site)).or_default();
            *most = least.max(*most);
            let cost = cost_of(request);
            outcomes.add(request, cost, if least > 1 && is_plain(request) { 0 } else { cost });
        }
        let mut scaled = self.scale_costs(&outcomes, Space::Global);
        scaled.exact &= !specimen.is_cut;
        let site = most_helped(self, &outcomes).filter(|_| scaled.ratio() >= THREAD_GAIN)?;
        let times = Some(f64::from(most_times[&line_and_op(site)])).filter(|&times| times >= THREAD_TIMES)?;
        let (verb, cure) = match site.op {
            Some(Op::Load) => ("loads", "load them once, before the loop"),
            _ => ("stores", "store them once, after the loop"),
        };
        let or_more = if specimen.is_cut { " or more" } else { "" };
        Some(Reuse {
            by: By::Thread,
            space: Space::Global,
            site,
            times,
            pattern: format!(
                "a thread {verb} the same bytes of global memory {} times{or_more}",
                shown(times)
            ),
            cure: format!(
                "keep them in registers: {cure}; the compiler cannot, unless the pointers are __restrict__"
            ),
            predicted: Some(scaled.into_prediction(Change::Registers, Measure::GlobalSectors)),
        })
    }

    fn by_block(&self) -> Option<Reuse<'r>> {
        let specimen = self.largest();
        let mut bytes = Outcomes::default();
        // By word: the request that loaded it last. A thread's own repeats are another matter.
        let mut loaders = FxHashMap::default();
        let mut own = FxHashSet::default();
        for (number, request) in
            specimen.of_block(specimen.usual_block()).filter(|request| is_plain_load(request)).enumerate()
        {
            let (mut fetched, mut new) = (0, 0);
            for (lane, &address) in lanes(request.mask).zip(&request.addresses) {
                let is_own_repeat = !own.insert((request.warp, lane, address));
                for (word, length) in words_of(address, request.site.size) {
                    match loaders.insert(word, number) {
                        Some(last) if last == number || is_own_repeat => {}
                        Some(_) => fetched += length,
                        None => (fetched, new) = (fetched + length, new + length),
                    }
                }
            }
            bytes.add(request, fetched, new);
        }
        let times = self.ratio_in(&bytes).filter(|&times| times >= BLOCK_TIMES)?;
        let tiled = self.scale_costs(&with_sectors_moved_once(specimen, is_plain_load), Space::Global);
        let pays = times >= TIMES_FOR_A_TILE;
        Some(Reuse {
            by: By::Block,
            space: Space::Global,
            site: most_helped(self, &bytes)?,
            times,
            pattern: format!("a block loads the same bytes of global memory {} times", shown(times)),
            cure: if pays {
                "keep them in a shared tile: let the block load each byte once into shared memory, and its threads read it there".into()
            } else {
                "a shared tile would keep them, but the L1 cache serves so few repeats about as fast".into()
            },
            predicted: pays.then(|| tiled.into_prediction(Change::SharedTile, Measure::GlobalSectors)),
        })
    }

    /// Of what is fetched to what is new, with each site weighed by its real requests.
    fn ratio_in(&self, outcomes: &Outcomes) -> Option<f64> {
        let (mut now, mut after) = (0.0, 0.0);
        for (site, space, totals) in self.totals {
            if let Some(outcome) = outcomes.0.get(&(site.id, *space)) {
                let weight = totals.requests as f64 / outcome.requests as f64;
                now += weight * outcome.now as f64;
                after += weight * outcome.after as f64;
            }
        }
        (after > 0.0).then(|| now / after)
    }

    fn in_shared(&self) -> Option<Reuse<'r>> {
        let (prediction, site) = register_tiles::best(self)?;
        let Change::RegisterTile { across, down } = prediction.change else { return None };
        let times = prediction.now as f64 / prediction.after.max(1) as f64;
        Some(Reuse {
            by: By::Block,
            space: Space::Shared,
            site,
            times,
            pattern: format!(
                "{} neighbouring threads load the same bytes of shared memory {} times",
                across * down,
                shown(times)
            ),
            cure: format!(
                "keep them in a register tile: let one thread do the work of {across} across by {down} down, and load what those share once"
            ),
            predicted: Some(prediction),
        })
    }

    fn by_grid(&self, distinct_bytes: u64) -> Option<Reuse<'r>> {
        let specimen = self.largest();
        let once_a_block =
            self.scale_costs(&with_sectors_moved_once(specimen, |_| true), Space::Global).after;
        let times = once_a_block * SECTOR_BYTES as f64 / distinct_bytes.max(1) as f64;
        let usual = specimen.usual_block();
        let by_others =
            specimen.requests.iter().filter(|request| request.block != usual && is_plain_load(request));
        let by_others = Touched(by_others.flat_map(sectors_of).collect());
        let site = self.most_in(specimen.of_block(usual), &by_others).filter(|_| times >= GRID_TIMES)?;
        let block = if self.language() == Language::Triton { "program" } else { "block" };
        Some(Reuse {
            by: By::Grid,
            space: Space::Global,
            site,
            times,
            pattern: format!(
                "the grid's {block}s move the same bytes of global memory {} times",
                shown(times)
            ),
            cure: format!(
                "a larger tile for each {block} would move fewer; the L2 cache keeps them while they fit in it"
            ),
            predicted: None,
        })
    }

    /// The site that loads most of these sectors, if they are a good part of all that the requests load.
    fn most_in<'s>(
        &self,
        requests: impl Iterator<Item = &'s Taken<'r>>,
        touched: &Touched,
    ) -> Option<&'r SiteInfo>
    where
        'r: 's,
    {
        let mut outcomes = Outcomes::default();
        for load in requests.filter(|request| is_plain_load(request)) {
            let others = sectors_of(load).filter(|sector| !touched.0.contains(sector)).count();
            outcomes.add(load, sectors_of(load).count() as u64, others as u64);
        }
        let (all, others) = outcomes
            .0
            .values()
            .fold((0, 0), |(all, others), outcome| (all + outcome.now, others + outcome.after));
        most_helped(self, &outcomes).filter(|_| 4 * (all - others) >= all)
    }

    /// `earlier` is what another kernel touched just before `specimen`, which is one of this kernel's.
    pub fn reuse_after(
        &self,
        specimen: &Specimen<'r>,
        earlier: &Touched,
        earlier_name: &str,
    ) -> Option<Reuse<'r>> {
        let [middle, ..] = specimen.launch.specimen_blocks();
        // Blocks that match in both places likely match throughout, which is what makes two kernels easy to fuse.
        self.most_in(specimen.of_block(0), earlier)?;
        Some(Reuse {
            by: By::Launches,
            space: Space::Global,
            site: self.most_in(specimen.of_block(middle), earlier)?,
            times: 2.0,
            pattern: format!(
                "its blocks load bytes that those of {} have just moved",
                printable(earlier_name, 60)
            ),
            cure: "a fused kernel would keep them in registers or shared memory".into(),
            predicted: None,
        })
    }
}

impl Touched {
    /// Empty for a kernel that only fills memory, which is mostly a program's setting up.
    pub fn by(specimen: &Specimen) -> Touched {
        let [middle, ..] = specimen.launch.specimen_blocks();
        let requests = specimen
            .requests
            .iter()
            .filter(|request| is_plain(request) && [0, middle].contains(&request.block));
        let has_loads = requests.clone().any(is_plain_load);
        Touched(requests.filter(|_| has_loads).flat_map(sectors_of).collect())
    }
}
