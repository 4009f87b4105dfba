//! Turns the cells that `profile` counted in into each site's totals. `hooks/profile/counters.h` has their layout.

use citrace::analysis::costs;
use citrace::model::{Cells, FunctionCounts, Sample, SiteCounts, SiteKind, Space, Totals, Unit, lanes};

crate::abi::sources::shared_constants! {
    "hooks/profile/counters.h";
    CELL_WORDS: usize = 4, "sizeof(Cell) / 8";
    SAMPLE_WORDS: usize = 33, "sizeof(CellSample) / 8";
}

/// `words` holds `count` cells, and then their samples. `spaces` has a bit for each to keep.
pub fn decode(
    unit: &Unit,
    kernel: u64,
    owner: u64,
    count: usize,
    words: &[u64],
    spaces: u32,
) -> Option<FunctionCounts> {
    let (cells, samples) = words.split_at_checked(count.checked_mul(CELL_WORDS)?)?;
    let (cells, samples) = (cells.as_chunks::<CELL_WORDS>().0, samples.as_chunks::<SAMPLE_WORDS>().0);
    let sample = |cell: u32| {
        let [head, addresses @ ..] = samples.get(cell as usize)?;
        let mask = Some((head >> 32) as u32).filter(|&mask| mask != 0)?;
        Some(Sample { mask, addresses: lanes(mask).map(|lane| addresses[lane]).collect() })
    };
    let mut sites = Vec::new();
    for &(site, place) in unit.counters.get(owner.checked_sub(unit.id)? as usize)? {
        let described = unit.sites.get(site.checked_sub(unit.id)? as usize)?;
        let size = if let SiteKind::Access { size, .. } = described.kind { Some(size) } else { None };
        match place {
            Cells::Own(first) => {
                for (cell, space) in (first..).zip(Space::ALL) {
                    let &[requests, accesses, excess, ideal] = cells.get(cell as usize)?;
                    let actual = ideal.wrapping_add(excess);
                    sites.extend((spaces & space.bit() != 0).then(|| SiteCounts {
                        site,
                        space,
                        totals: Totals { requests, accesses, actual, ideal },
                        sample: sample(cell),
                    }));
                }
            }
            Cells::Shared { space, executions, cost } => {
                let &[requests, lanes, ..] = cells.get(executions as usize)?;
                let mut totals = Totals {
                    requests,
                    accesses: requests.wrapping_mul(32).wrapping_add(lanes),
                    ..Totals::default()
                };
                if let Some(cost) = cost {
                    let usual = requests.wrapping_mul(costs::packed(
                        space,
                        described.layout.merged_size.or(size)?,
                        32,
                    ));
                    let &[.., excess, ideal] = cells.get(cost as usize)?;
                    totals.ideal = usual.wrapping_add(ideal);
                    totals.actual = totals.ideal.wrapping_add(excess);
                }
                sites.extend((spaces & space.bit() != 0 || size.is_none()).then(|| SiteCounts {
                    site,
                    space,
                    totals,
                    sample: cost.and_then(sample),
                }));
            }
        }
    }
    sites.retain(|site| site.totals.requests > 0);
    Some(FunctionCounts { kernel, launches: cells.first()?[0], sites })
}
