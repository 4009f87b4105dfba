//! What `warp.js` is given: one request, and what the cost model makes of it.
//!
//! The script has no rules of its own for which lanes are served together, so its picture cannot stray from the figures.

use citrace::analysis::costs::{self, WAVEFRONT_BYTES};
use citrace::model::{Op, Sample, Space, lanes};
use serde_json::{Value, json};
use std::ops::Range;

const WARP: Range<usize> = 0..32;
const NARROWEST_SLOT: u32 = 4;
const WIDEST_SLOT: u32 = 16;

/// Null where there is nothing to draw.
pub fn of(space: Space, op: Op, size: u32, sample: &Sample) -> Value {
    let cost = costs::of(space, op, size, sample.mask, &sample.addresses);
    if cost.actual == 0 || space == Space::Local {
        return Value::Null;
    }
    // Only the place within a row of banks matters, and small numbers are exact in a script.
    let lowest = sample.addresses.iter().copied().min().unwrap_or(0);
    let base = lowest - lowest % WAVEFRONT_BYTES;
    let offsets = Vec::from_iter(sample.addresses.iter().map(|address| address - base));
    let mut warp = json!({
        "mask": sample.mask,
        "size": size,
        "offsets": offsets,
        "cost": cost.actual,
        "ideal": cost.ideal,
    });
    if space == Space::Shared {
        let request = SharedRequest { op, size, sample };
        warp["slotBytes"] = json!(request.slot_bytes());
        warp["groups"] = request.groups().iter().map(|group| json!([group.start, group.end])).collect();
    }
    warp
}

struct SharedRequest<'s> {
    op: Op,
    size: u32,
    sample: &'s Sample,
}

impl SharedRequest<'_> {
    /// What a lane takes from the banks in one wavefront.
    fn slot_bytes(&self) -> u32 {
        self.size.clamp(NARROWEST_SLOT, WIDEST_SLOT).next_power_of_two()
    }

    /// The lanes that are served together, without the groups that are idle.
    fn groups(&self) -> Vec<Range<usize>> {
        let mut groups = Vec::new();
        self.divide(WARP, self.wavefronts_of(&WARP), &mut groups);
        groups
    }

    /// Halves these lanes down to a row of banks, unless the model serves them all at once.
    fn divide(&self, part: Range<usize>, wavefronts: u64, groups: &mut Vec<Range<usize>>) {
        if wavefronts == 0 {
            return;
        }
        let lanes_in_a_row = (WAVEFRONT_BYTES / u64::from(self.slot_bytes())) as usize;
        if wavefronts == 1 || part.len() == lanes_in_a_row {
            groups.push(part);
            return;
        }
        // The cost of the lower lanes depends on whether the last lane is active, so only the upper are asked alone.
        let middle = part.start + part.len() / 2;
        let of_upper = self.wavefronts_of(&(middle..part.end));
        self.divide(part.start..middle, wavefronts.saturating_sub(of_upper), groups);
        self.divide(middle..part.end, of_upper, groups);
    }

    /// The cost if only these lanes took part.
    fn wavefronts_of(&self, part: &Range<usize>) -> u64 {
        let mut mask = 0;
        let mut addresses = Vec::new();
        for (lane, &address) in lanes(self.sample.mask).zip(&self.sample.addresses) {
            if part.contains(&lane) {
                mask |= 1 << lane;
                addresses.push(address);
            }
        }
        costs::of(Space::Shared, self.op, self.size, mask, &addresses).actual
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::measured::Measured;
    use std::collections::{BTreeMap, BTreeSet};

    /// The picture stacks the words that a group wants from one bank, and the groups below each other.
    #[test]
    fn groups_stack_as_high_as_nsight_compute_measured() {
        let mut checked = 0;
        for measured in Measured::all().iter().filter(|measured| measured.space == Space::Shared) {
            let Measured { op, size, offsets, actual, .. } = *measured;
            let sample = measured.sample();
            let mut height = 0;
            for group in (SharedRequest { op, size, sample: &sample }).groups() {
                let mut stacks = BTreeMap::<_, BTreeSet<_>>::new();
                for lane in lanes(sample.mask).filter(|lane| group.contains(lane)) {
                    let word = offsets[lane] / 4;
                    stacks.entry(word % 32).or_default().insert((word, (op == Op::Atomic).then_some(lane)));
                }
                height += stacks.values().map(BTreeSet::len).max().unwrap();
            }
            assert_eq!(height as u64, actual, "{measured:?}");
            checked += 1;
        }
        assert!(checked > 500, "only {checked} patterns are of shared memory");
    }
}
