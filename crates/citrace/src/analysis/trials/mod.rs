//! Tries cures before they are offered, and finds the bytes that are fetched more than once.
//!
//! A trial changes the addresses of a kernel's specimens as a cure would, and asks the cost model again. Each site's
//! result is then scaled to the requests that it really made. That is exact if the specimens' blocks are like the rest, and a
//! prediction says whether they at least cost what the rest do.

mod arrays;
mod register_tiles;
mod reuse;
mod threads;

pub use reuse::{By, Reuse, Touched};

use super::advice::Advice;
use super::costs;
use crate::model::{Language, Space, Totals};
use crate::trace::{SiteInfo, Specimen, Taken};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::BTreeMap;

/// What a kernel would cost after a change, over all its launches.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Prediction {
    pub change: Change,
    pub measure: Measure,
    pub now: u64,
    pub after: u64,
    /// Otherwise the blocks that it was tried on differ from the rest, and it is an estimate.
    pub exact: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Change {
    Padding {
        array: String,
        row_bytes: u64,
        bytes: u64,
    },
    /// An index `i`, which counts elements of `element_bytes`, becomes `i ^ (i >> shift & mask)`.
    Swizzle {
        array: String,
        element_bytes: u64,
        shift: u32,
        mask: u64,
    },
    /// Of `threadIdx.x` with `threadIdx.y`.
    Swap,
    SharedTile,
    /// One thread does the work of so many.
    RegisterTile {
        across: u32,
        down: u32,
    },
    Registers,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Measure {
    /// Of all the kernel's accesses to global memory.
    GlobalSectors,
    /// Of all its accesses to the array that the change names.
    ArrayWavefronts,
    /// What all its threads load from shared memory.
    SharedBytes,
}

/// One kernel, as a recording has it.
pub struct Kernel<'k, 'r> {
    /// Never empty.
    pub specimens: Vec<Specimen<'r>>,
    /// What each site did, in the launches and lanes that the reader's filter takes.
    pub totals: &'k [(&'r SiteInfo, Space, Totals)],
}

type SiteKey = (usize, Space);

/// What the requests of a trial cost before and after, by site.
#[derive(Default)]
struct Outcomes(BTreeMap<SiteKey, Outcome>);

#[derive(Clone, Copy, Default)]
struct Outcome {
    requests: u64,
    now: u64,
    after: u64,
}

impl Outcomes {
    fn add(&mut self, request: &Taken, now: u64, after: u64) {
        self.add_to((request.site.id, request.space), Outcome { requests: 1, now, after });
    }

    fn add_to(&mut self, site: SiteKey, more: Outcome) {
        let outcome = self.0.entry(site).or_default();
        outcome.requests += more.requests;
        outcome.now += more.now;
        outcome.after += more.after;
    }
}

/// Sums of outcomes, scaled to the whole kernel.
#[derive(Clone, Copy)]
struct Scaled {
    now: f64,
    after: f64,
    exact: bool,
}

impl Prediction {
    /// What it saves, as traffic.
    pub fn saved_bytes(&self) -> u64 {
        let unit = match self.measure {
            Measure::GlobalSectors => costs::SECTOR_BYTES,
            Measure::ArrayWavefronts => costs::WAVEFRONT_BYTES,
            Measure::SharedBytes => 1,
        };
        self.now.saturating_sub(self.after).saturating_mul(unit)
    }
}

impl std::fmt::Display for Prediction {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [now, after] = [self.now, self.after].map(crate::words::with_commas);
        let about = if self.exact { "" } else { "about " };
        match (&self.change, self.measure) {
            (Change::Padding { array, .. } | Change::Swizzle { array, .. }, _) => {
                write!(out, "all accesses to `{array}` then take {about}{after} wavefronts in place of {now}")
            }
            (_, Measure::SharedBytes) => {
                write!(
                    out,
                    "the kernel's threads then load {about}{after} bytes of shared memory in place of {now}"
                )
            }
            _ => write!(out, "the kernel then takes {about}{after} global sectors in place of {now}"),
        }
    }
}

impl Scaled {
    fn into_prediction(self, change: Change, measure: Measure) -> Prediction {
        Prediction {
            change,
            measure,
            now: self.now.round() as u64,
            after: self.after.round() as u64,
            exact: self.exact,
        }
    }

    fn ratio(self) -> f64 {
        if self.after > 0.0 { self.now / self.after } else { 1.0 }
    }
}

fn cost_of(request: &Taken) -> u64 {
    cost_at(request, request.mask, &request.addresses).actual
}

/// Of a request at the same site.
fn cost_at(request: &Taken, mask: u32, addresses: &[u64]) -> costs::Cost {
    let Some(op) = request.site.op else { return costs::Cost::default() };
    costs::of(request.space, op, request.site.cost_size(), mask, addresses)
}

impl<'r> Kernel<'_, 'r> {
    fn largest(&self) -> &Specimen<'r> {
        let largest = self.specimens.iter().rev().max_by_key(|specimen| specimen.launch.threads());
        largest.expect("a kernel has a specimen")
    }

    /// `measured` gives what a site really came to, if the prediction covers it. One that was not tried stays as it is.
    fn scale(
        &self,
        outcomes: &Outcomes,
        measured: impl Fn(&SiteInfo, Space, &Totals) -> Option<u64>,
    ) -> Scaled {
        let mut scaled = Scaled { now: 0.0, after: 0.0, exact: true };
        let mut unscaled = outcomes.0.clone();
        let (mut real_requests, mut tried_requests) = (0.0, 0.0);
        for (site, space, totals) in self.totals {
            let Some(real) = measured(site, *space, totals) else { continue };
            scaled.now += real as f64;
            let Some(tried) = unscaled.remove(&(site.id, *space)).filter(|tried| tried.requests > 0) else {
                scaled.after += real as f64;
                scaled.exact &= real == 0;
                continue;
            };
            scaled.after += real as f64 * tried.after as f64 / tried.now.max(1) as f64;
            scaled.exact &= u128::from(tried.now) * u128::from(totals.requests)
                == u128::from(real) * u128::from(tried.requests);
            real_requests += totals.requests as f64;
            tried_requests += tried.requests as f64;
        }
        // A filter hides these sites, and the change would reach them all the same.
        let weight = if tried_requests > 0.0 { real_requests / tried_requests } else { 1.0 };
        for hidden in unscaled.values() {
            scaled.now += weight * hidden.now as f64;
            scaled.after += weight * hidden.after as f64;
            scaled.exact = false;
        }
        scaled
    }

    fn scale_costs(&self, outcomes: &Outcomes, space: Space) -> Scaled {
        self.scale(outcomes, |_, own, totals| (own == space).then_some(totals.actual))
    }

    fn language(&self) -> Language {
        self.totals.first().map_or(Language::default(), |(site, ..)| site.layout.language)
    }
}

/// Improves the advice on one kernel's lines. Each trial is made when it is first needed.
pub struct Adviser<'k, 'r> {
    kernel: &'k Kernel<'k, 'r>,
    /// By an array's address.
    layouts: FxHashMap<u64, Option<arrays::Best>>,
    swap: Option<Option<threads::Swap>>,
    has_offered_swap: bool,
}

impl<'k, 'r> Adviser<'k, 'r> {
    pub fn new(kernel: &'k Kernel<'k, 'r>) -> Self {
        Adviser { kernel, layouts: FxHashMap::default(), swap: None, has_offered_swap: false }
    }

    /// `site` is the one that the advice is on.
    pub fn improve(&mut self, advice: &mut Advice, site: &SiteInfo) {
        // Triton's author has no say over threads or shared memory.
        if self.kernel.language() == Language::Triton {
            return;
        }
        match advice.kind {
            "bank-conflict" | "bank-stride" | "bank-scatter" => self.improve_layout(advice, site),
            "stride" | "short-rows" => self.improve_order(advice, site),
            _ => {}
        }
    }

    /// Whether some line was told to swap its threads, which changes all else.
    pub fn has_offered_swap(&self) -> bool {
        self.has_offered_swap
    }

    fn improve_layout(&mut self, advice: &mut Advice, site: &SiteInfo) {
        let Some(array) = arrays::Array::at(self.kernel, site) else { return };
        let best = self.layouts.entry(array.start()).or_insert_with(|| array.best_layout(self.kernel));
        match best.as_ref().filter(|best| best.helps(site)) {
            Some(best) => {
                if matches!(best.prediction.change, Change::Padding { .. }) {
                    advice.kind = "bank-conflict";
                }
                advice.cure = best.cure.clone();
                advice.predicted = Some(best.prediction.clone());
            }
            None => advice.cure += "; no padding or swizzle of the array helps this line",
        }
    }

    fn improve_order(&mut self, advice: &mut Advice, site: &SiteInfo) {
        let swap = self.swap.get_or_insert_with(|| threads::try_swap(self.kernel)).as_ref();
        let staging = threads::try_staging(self.kernel, site);
        if let Some(swap) = swap.filter(|swap| !swap.moves_waste || staging.is_none()) {
            self.has_offered_swap = true;
            advice.cure = "let neighbouring threads take neighbouring elements: swap threadIdx.x with threadIdx.y, and the block's width with its height".into();
            advice.predicted = Some(swap.prediction.clone());
        } else if let Some(staging) = staging {
            advice.cure = "pass the block's elements through a tile in shared memory, so that neighbouring threads take neighbouring elements here too".into();
            advice.predicted = Some(staging);
        }
    }
}
