//! Tries a register tile: one thread does the work of several, and loads what they have in common from shared memory once.

use super::reuse::words_of;
use super::{Change, Kernel, Measure, Outcome, Outcomes, Prediction};
use crate::model::{Op, Space, lanes};
use crate::trace::{SiteInfo, Taken};
use rustc_hash::{FxHashMap, FxHashSet};

/// Each is the threads across and down whose work one takes. A larger one must gain much more to be chosen.
const TILES: [(u32, u32); 4] = [(1, 4), (4, 1), (2, 2), (4, 4)];
const GAIN_FOR_A_LARGER: f64 = 1.5;
const LEAST_GAIN: f64 = 1.9;
/// A thread keeps each of its results in a register. With more, what it saves may be lost in occupancy.
const MOST_RESULTS: f64 = 32.0;
/// Shared loads matter only where they are so many times the bytes of global memory.
const LEAST_SHARE: f64 = 4.0;
/// A block of one dimension mostly stands for rows of one of these lengths.
const LIKELY_WIDTHS: [u32; 2] = [32, 16];

/// A word, and how often its thread has loaded it before. Between those times it has likely changed.
type Loaded = (u64, u32);

struct Load {
    thread: u32,
    site: usize,
    word: Loaded,
    bytes: u64,
}

/// Returns the site that it helps most, too.
pub(super) fn best<'r>(kernel: &Kernel<'_, 'r>) -> Option<(Prediction, &'r SiteInfo)> {
    let specimen = kernel.largest();
    let is_shared_load = |site: &SiteInfo, space| {
        space == Space::Shared && site.op == Some(Op::Load) && !site.layout.is_machinery
    };
    let bytes_where = |is_wanted: &dyn Fn(&SiteInfo, Space) -> bool| {
        let wanted = kernel.totals.iter().filter(|(site, space, _)| is_wanted(site, *space));
        wanted.map(|(site, _, totals)| totals.accesses as f64 * f64::from(site.size)).sum::<f64>()
    };
    if bytes_where(&is_shared_load) < LEAST_SHARE * bytes_where(&|_, space| space == Space::Global) {
        return None;
    }
    let requests = specimen.of_block(specimen.usual_block());
    let results = results_per_thread(requests.clone());
    let requests = Vec::from_iter(requests.filter(|request| is_shared_load(request.site, request.space)));
    let loads = loads_in(&requests);
    let [width, height, _] = specimen.launch.block;
    let widths = if height > 1 { &[width.max(1)][..] } else { &LIKELY_WIDTHS };

    let mut best: Option<(_, _, Outcomes)> = None;
    for tile @ (across, down) in
        TILES.into_iter().filter(|&(across, down)| f64::from(across * down) * results <= MOST_RESULTS)
    {
        for &width in widths {
            let mut outcomes = with_tile(&loads, width, tile);
            for request in &requests {
                outcomes.add(request, 0, 0);
            }
            let scaled = kernel.scale(&outcomes, |site, space, totals| {
                is_shared_load(site, space).then(|| totals.accesses.saturating_mul(site.size.into()))
            });
            let to_beat = best.as_ref().map_or(
                LEAST_GAIN,
                |(best, (own_across, own_down), _): &(super::Scaled, _, _)| {
                    best.ratio() * if across * down > own_across * own_down { GAIN_FOR_A_LARGER } else { 1.0 }
                },
            );
            if scaled.ratio() > to_beat {
                best = Some((scaled, tile, outcomes));
            }
        }
    }
    let (scaled, (across, down), outcomes) = best?;
    let site = super::reuse::most_helped(kernel, &outcomes)?;
    Some((scaled.into_prediction(Change::RegisterTile { across, down }, Measure::SharedBytes), site))
}

/// In words, and at least one.
fn results_per_thread<'s>(requests: impl Iterator<Item = &'s Taken<'s>>) -> f64 {
    let mut by_thread = FxHashMap::<_, u64>::default();
    for store in
        requests.filter(|request| request.space == Space::Global && request.site.op != Some(Op::Load))
    {
        for lane in lanes(store.mask) {
            *by_thread.entry((store.warp, lane)).or_default() += u64::from(store.site.size.div_ceil(4));
        }
    }
    by_thread.into_values().max().unwrap_or(1) as f64
}

fn loads_in(requests: &[&Taken]) -> Vec<Load> {
    let mut times = FxHashMap::<_, u32>::default();
    let mut loads = Vec::new();
    for request in requests {
        for (lane, &address) in lanes(request.mask).zip(&request.addresses) {
            let thread = request.warp * 32 + lane as u32;
            for (word, bytes) in words_of(address, request.site.size) {
                let before = times.entry((thread, word)).or_default();
                loads.push(Load { thread, site: request.site.id, word: (word, *before), bytes });
                *before += 1;
            }
        }
    }
    loads
}

fn with_tile(loads: &[Load], width: u32, (across, down): (u32, u32)) -> Outcomes {
    let mut outcomes = Outcomes::default();
    let mut held = FxHashSet::default();
    for run in loads.chunk_by(|first, second| first.site == second.site) {
        let mut outcome = Outcome::default();
        for load in run {
            let new_thread = (load.thread % width / across, load.thread / width / down);
            outcome.now += load.bytes;
            if held.insert((new_thread, load.word)) {
                outcome.after += load.bytes;
            }
        }
        outcomes.add_to((run[0].site, Space::Shared), outcome);
    }
    outcomes
}
