//! Turns the cells that `profile` counted in into each site's totals.
//!
//! Sites that always run together share a cell for their executions, and those that must cost the same share one for
//! their cost. Shared cells hold only the difference from whole warps that waste nothing, which is added back here.

use crate::abi::counters::*;
use crate::abi::framing::list_in;
use crate::abi::message::Counts;
use citrace::analysis::costs;
use citrace::model::{
    Cells, Footprint, FunctionCounts, Route, Sample, SiteCounts, SiteKind, Space, Totals, Unit, lanes,
};
use std::sync::atomic::{AtomicU64, Ordering};
use zerocopy::FromBytes;

const WARP_LANES: u64 = 32;

/// `text` is that of the message. `spaces` has a bit for each to keep. None if they do not fit the unit.
pub fn decode(unit: &Unit, counts: Counts, text: &[u8], spaces: u32) -> Option<FunctionCounts> {
    let (cells, samples) = text.split_at_checked((counts.cells as usize).checked_mul(size_of::<Cell>())?)?;
    let (head, _) = CopyHead::read_from_prefix(cells).ok()?;
    let counted = Counted { cells: list_in(cells).ok()?, samples: list_in(samples).ok()? };
    let is_kept = |space: Space| spaces & space.bit() != 0;

    let mut sites = Vec::new();
    for &(site, place) in unit.counters.get(counts.function.checked_sub(unit.id)? as usize)? {
        let described = unit.sites.get(site.checked_sub(unit.id)? as usize)?;
        let size = if let SiteKind::Access { size, .. } = described.kind { Some(size) } else { None };
        let cost_size = described.layout.merged_size.or(size);
        match place {
            Cells::Deviating { space, executions, own } => {
                let cell = counted.cell(own)?;
                let requests = counted.cell(executions)?.requests.wrapping_add(cell.requests);
                let accesses = requests.wrapping_mul(WARP_LANES).wrapping_add(cell.lanes);
                let mut totals = Totals { requests, accesses, ..Totals::default() };
                add_cost(&mut totals, cell, space, cost_size?);
                if is_kept(space) {
                    sites.push(SiteCounts { site, space, totals, sample: counted.sample(own) });
                }
            }
            Cells::Own(first) => {
                for (cell, space) in (first..).zip(Space::ALL) {
                    let totals = counted.own_totals(cell)?;
                    if is_kept(space) {
                        sites.push(SiteCounts { site, space, totals, sample: counted.sample(cell) });
                    }
                }
            }
            Cells::Shared { space, executions, cost } => {
                let mut totals = counted.executions(executions)?;
                if let Some(cost) = cost {
                    add_cost(&mut totals, counted.cell(cost)?, space, cost_size?);
                }
                // What is no access has no space to be selected by.
                if is_kept(space) || size.is_none() {
                    let sample = cost.and_then(|cell| counted.sample(cell));
                    sites.push(SiteCounts { site, space, totals, sample });
                }
            }
        }
    }
    sites.retain(|site| site.totals.requests > 0);
    // The callbacks for machine code take no part in surveys.
    let is_known = head.footprint & FOOTPRINT_IS_KNOWN != 0 && unit.route != Route::MachineCode;
    let footprint = is_known.then_some(Footprint {
        sectors: head.footprint >> FOOTPRINT_SHIFT,
        is_estimate: head.footprint & FOOTPRINT_IS_ESTIMATE != 0,
    });
    Some(FunctionCounts { kernel: counts.kernel, launches: head.launches, footprint, sites })
}

/// The messages that the shim would have sent after the last launch that finished. None if it sent the final ones.
pub fn kept_in(kept: &Kept) -> Vec<(Counts, Vec<u8>)> {
    if kept.is_superseded.load(Ordering::Acquire) != 0 {
        return Vec::new();
    }
    kept.blocks.iter().filter_map(|block| read_kept(kept, block)).collect()
}

/// A killed program's kernels may run on for a moment, so a set of cells counts only if no newer one came meanwhile.
fn read_kept(kept: &Kept, block: &KeptBlock) -> Option<(Counts, Vec<u8>)> {
    let read = |word: &AtomicU64| word.load(Ordering::Acquire);
    loop {
        let generation = Some(read(&block.generation)).filter(|&generation| generation > 0)?;
        let counts = Counts {
            kernel: read(&block.kernel),
            function: read(&block.function),
            cells: read(&block.cells),
        };
        let words_of = |bytes: usize| (counts.cells as usize).saturating_mul(bytes) / size_of::<u64>();
        let words = kept.words.get(read(&block.first_word) as usize..)?;
        let (even, words) = words.split_at_checked(words_of(size_of::<Cell>()))?;
        let (odd, words) = words.split_at_checked(even.len())?;
        let cells = if generation % 2 == 0 { even } else { odd };
        let samples = words.get(..words_of(size_of::<CellSample>()))?;
        let text = cells.iter().chain(samples).flat_map(|word| read(word).to_le_bytes()).collect();
        if read(&block.generation) == generation {
            return Some((counts, text));
        }
    }
}

fn add_cost(totals: &mut Totals, cell: &Cell, space: Space, size: u32) {
    let least = costs::packed(space, size, WARP_LANES as _);
    totals.ideal = totals.requests.wrapping_mul(least).wrapping_add(cell.ideal);
    totals.actual = totals.ideal.wrapping_add(cell.excess);
}

struct Counted {
    cells: Vec<Cell>,
    samples: Vec<CellSample>,
}

impl Counted {
    fn cell(&self, index: u32) -> Option<&Cell> {
        self.cells.get(index as usize)
    }

    fn own_totals(&self, index: u32) -> Option<Totals> {
        let &Cell { requests, lanes, excess, ideal } = self.cell(index)?;
        Some(Totals { requests, accesses: lanes, actual: ideal.wrapping_add(excess), ideal })
    }

    fn executions(&self, index: u32) -> Option<Totals> {
        let &Cell { requests, lanes, .. } = self.cell(index)?;
        let accesses = requests.wrapping_mul(WARP_LANES).wrapping_add(lanes);
        Some(Totals { requests, accesses, ..Totals::default() })
    }

    fn sample(&self, index: u32) -> Option<Sample> {
        let sample = self.samples.get(index as usize).filter(|sample| sample.mask != 0)?;
        let addresses = lanes(sample.mask).map(|lane| sample.addresses[lane]).collect();
        Some(Sample { mask: sample.mask, addresses })
    }
}
