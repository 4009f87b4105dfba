//! Tries the two cures for a strided access: another order of the block's threads, and a tile in shared memory.

use super::{Change, Kernel, Measure, Outcome, Outcomes, Prediction, Scaled, cost_at, cost_of};
use crate::analysis::costs::{self, Cost, SECTOR_BYTES, WAVEFRONT_BYTES};
use crate::model::{Space, lanes};
use crate::trace::{SiteInfo, Specimen, Taken};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// A change is offered only if it divides the traffic by at least this.
const LEAST_GAIN: f64 = 1.25;

pub(super) struct Swap {
    pub prediction: Prediction,
    /// It brings waste to a site that had none, as in a transpose.
    pub moves_waste: bool,
}

/// A request in the one order of threads or the other.
struct Costed {
    site: (usize, Space),
    outcome: Outcome,
    is_wasteful: bool,
}

pub(super) fn try_swap(kernel: &Kernel) -> Option<Swap> {
    let [mut global, mut shared] = [Outcomes::default(), Outcomes::default()];
    let [mut wasteful_now, mut wasteful_after] = [FxHashSet::default(), FxHashSet::default()];
    for specimen in &kernel.specimens {
        for Costed { site, outcome, is_wasteful } in with_swapped_threads(specimen)? {
            let outcomes = if site.1 == Space::Global { &mut global } else { &mut shared };
            outcomes.add_to(site, outcome);
            if is_wasteful {
                if outcome.requests > 0 { &mut wasteful_now } else { &mut wasteful_after }.insert(site);
            }
        }
    }
    let [global, shared] =
        [kernel.scale_costs(&global, Space::Global), kernel.scale_costs(&shared, Space::Shared)];
    let bytes = |part: fn(&Scaled) -> f64| {
        part(&global) * SECTOR_BYTES as f64 + part(&shared) * WAVEFRONT_BYTES as f64
    };
    let pays = bytes(|scaled| scaled.now) >= LEAST_GAIN * bytes(|scaled| scaled.after);
    (pays && global.ratio() >= LEAST_GAIN).then(|| Swap {
        prediction: global.into_prediction(Change::Swap, Measure::GlobalSectors),
        moves_waste: !wasteful_after.is_subset(&wasteful_now),
    })
}

/// Each thread's n-th access at a site goes into the n-th request of its new warp. None unless the block has rows.
fn with_swapped_threads(specimen: &Specimen) -> Option<Vec<Costed>> {
    let [width, height, _] = specimen.launch.block.map(u64::from);
    if width < 2 || height < 2 {
        return None;
    }
    let mut outcomes = Vec::new();
    // By block, site, turn and new warp: a request of that site, and each lane's address.
    let mut regrouped = BTreeMap::<_, (&Taken, BTreeMap<u64, u64>)>::new();
    for request in &specimen.requests {
        let site = (request.site.id, request.space);
        let Cost { actual, ideal } = cost_at(request, request.mask, &request.addresses);
        let outcome = Outcome { requests: 1, now: actual, after: 0 };
        outcomes.push(Costed { site, outcome, is_wasteful: actual > ideal });
        for (lane, &address) in lanes(request.mask).zip(&request.addresses) {
            let thread = u64::from(request.warp) * 32 + lane as u64;
            let (x, y, z) = (thread % width, thread / width % height, thread / (width * height));
            let swapped = (z * width + x) * height + y;
            let key = (request.block, site, request.turn, swapped / 32);
            regrouped.entry(key).or_insert((request, BTreeMap::new())).1.insert(swapped % 32, address);
        }
    }
    for ((_, site, ..), (request, by_lane)) in regrouped {
        let mask = by_lane.keys().map(|lane| 1 << lane).sum();
        let Cost { actual, ideal } = cost_at(request, mask, &Vec::from_iter(by_lane.into_values()));
        let outcome = Outcome { after: actual, ..Outcome::default() };
        outcomes.push(Costed { site, outcome, is_wasteful: actual > ideal });
    }
    Some(outcomes)
}

/// Through a tile, a block would move each sector of this line once.
pub(super) fn try_staging(kernel: &Kernel, site: &SiteInfo) -> Option<Prediction> {
    let is_staged = |request: &Taken| {
        let (own, wanted) = (&request.site.location, &site.location);
        (own.line, &own.file, request.site.op) == (wanted.line, &wanted.file, site.op)
    };
    let scaled = kernel.scale_costs(&with_sectors_moved_once(kernel.largest(), is_staged), Space::Global);
    (scaled.ratio() >= LEAST_GAIN).then(|| scaled.into_prediction(Change::SharedTile, Measure::GlobalSectors))
}

/// What one block's global requests would cost if those that are staged paid only for sectors that are new to it.
pub(super) fn with_sectors_moved_once(specimen: &Specimen, is_staged: impl Fn(&Taken) -> bool) -> Outcomes {
    let mut outcomes = Outcomes::default();
    let mut seen = FxHashSet::default();
    for request in specimen.of_block(specimen.usual_block()).filter(|request| request.space == Space::Global)
    {
        let now = cost_of(request);
        let new_sectors =
            || sectors_of(request).filter(|&sector| seen.insert((request.site.op, sector))).count() as u64;
        let after = is_staged(request).then(new_sectors).unwrap_or(now);
        outcomes.add(request, now, after);
    }
    outcomes
}

/// Some may come twice.
pub(super) fn sectors_of(request: &Taken) -> impl Iterator<Item = u64> + use<> {
    let mut sectors = Vec::new();
    costs::for_each_sector(request.site.size, &request.addresses, |sector| sectors.push(sector));
    sectors.into_iter()
}
