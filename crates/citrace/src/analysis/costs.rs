//! The sectors or wavefronts of one request, as Nsight Compute counts them.
//!
//! Global memory costs the distinct sectors that the lanes touch. Shared memory serves lanes in groups, and a group
//! costs the most words that it wants from one bank. The model knows nothing of caches or of time.
//!
//! In cudainstr, `hooks/profile/costs.h` computes the same on the GPU, `docs/profiling.md` states the rules, and the
//! tests of `report::tally` hold this file to Nsight Compute's measurements.

use crate::model::{Op, Space, lanes};

pub const SECTOR_BYTES: u64 = 32;
pub const WAVEFRONT_BYTES: u64 = 128;
/// The width of a bank.
pub(super) const WORD_BYTES: u32 = 4;
/// The bytes that one lane can take from shared memory at once.
const WIDEST: u32 = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    pub actual: u64,
    pub ideal: u64,
}

/// The bytes that one unit of cost stands for. None where there is no model.
pub fn unit_bytes(space: Space) -> Option<u64> {
    match space {
        Space::Global | Space::Local => Some(SECTOR_BYTES),
        Space::Shared => Some(WAVEFRONT_BYTES),
        _ => None,
    }
}

/// What a request would cost if the bytes of so many lanes were packed together.
pub fn packed(space: Space, size: u32, lanes: u32) -> u64 {
    unit_bytes(space).map_or(0, |unit| (u64::from(size) * u64::from(lanes)).div_ceil(unit))
}

/// `addresses` has the active lanes only.
pub fn of(space: Space, op: Op, size: u32, mask: u32, addresses: &[u64]) -> Cost {
    let by_lane = || lanes(mask).zip(addresses.iter().copied());
    let actual = match space {
        _ if size == 0 => 0,
        Space::Global if size <= WIDEST => distinct(addresses.iter().map(|address| address / SECTOR_BYTES)),
        // The rows of a matrix or a bulk copy.
        Space::Global => {
            let starts =
                addresses.iter().enumerate().filter(|&(rank, start)| !addresses[..rank].contains(start));
            starts.map(|(_, start)| (start % SECTOR_BYTES + u64::from(size)).div_ceil(SECTOR_BYTES)).sum()
        }
        // Each word of local memory is interleaved by lane, so eight lanes share a sector.
        Space::Local => {
            let sectors = by_lane().map(|(lane, address)| address / 4 * 4 + lane as u64 / 8);
            u64::from(size.div_ceil(WORD_BYTES)) * distinct(sectors)
        }
        Space::Shared => {
            u64::from(size.div_ceil(WIDEST)) * Banks::new(size, mask, by_lane()).wavefronts(op, size)
        }
        _ => 0,
    };
    Cost { actual, ideal: actual.min(packed(space, size, mask.count_ones())) }
}

/// Calls `visit` with each sector of global memory that a lane touches, but for repeats of the one before.
#[inline(always)]
pub fn for_each_sector(size: u32, addresses: &[u64], mut visit: impl FnMut(u64)) {
    // No instruction moves more, so a larger size is damage.
    const LONGEST_ACCESS: u32 = 1 << 10;
    let Some(last_byte) = size.min(LONGEST_ACCESS).checked_sub(1) else { return };
    let mut previous = None;
    for address in addresses {
        for sector in address / SECTOR_BYTES..=address.saturating_add(last_byte.into()) / SECTOR_BYTES {
            if previous.replace(sector) != Some(sector) {
                visit(sector);
            }
        }
    }
}

/// Counts up to 32 keys. They mostly rise, and a new highest needs no search.
fn distinct(keys: impl Iterator<Item = u64>) -> u64 {
    let mut seen = [0; 32];
    let mut count = 0;
    let mut highest = 0;
    for key in keys {
        if count == 0 || key > highest || !seen[..count].contains(&key) {
            seen[count] = key;
            highest = highest.max(key);
            count += 1;
        }
    }
    count as u64
}

/// Shared memory as rows of 128 bytes, cut into slots as wide as the access, or a word.
struct Banks {
    mask: u32,
    slots: [u64; 32],
    /// The slots in a row, which is also how many lanes are served together.
    group: usize,
}

impl Banks {
    fn new(size: u32, mask: u32, addresses: impl Iterator<Item = (usize, u64)>) -> Banks {
        let width = size.clamp(WORD_BYTES, WIDEST).next_power_of_two();
        let mut slots = [0; 32];
        for (lane, address) in addresses {
            slots[lane] = address >> width.ilog2();
        }
        Banks { mask, slots, group: (WAVEFRONT_BYTES as u32 / width) as usize }
    }

    fn active(&self, first: usize, count: usize) -> impl Iterator<Item = usize> + use<> {
        lanes(self.mask & (u32::MAX >> (32 - count)) << first)
    }

    /// The most slots that these lanes need from one bank. Lanes share a slot unless they are atomic.
    fn degree(&self, first: usize, count: usize, op: Op) -> u64 {
        let mut wanted = [[0; 32]; 32];
        let mut counts = [0; 32];
        for slot in self.active(first, count).map(|lane| self.slots[lane] as u32) {
            let bank = slot as usize & (self.group - 1);
            if op == Op::Atomic || !wanted[bank][..counts[bank]].contains(&slot) {
                wanted[bank][counts[bank]] = slot;
                counts[bank] += 1;
            }
        }
        counts.into_iter().max().unwrap_or(0) as u64
    }

    /// Whether every lane shares its slot with lane^1, or every lane with lane^2.
    fn is_paired(&self, first: usize, count: usize, partner_may_rest: bool) -> bool {
        let agrees = |lane: usize, partner: usize| {
            if self.mask >> partner & 1 == 0 {
                partner_may_rest
            } else {
                self.slots[lane] == self.slots[partner]
            }
        };
        [1, 2].into_iter().any(|step| self.active(first, count).all(|lane| agrees(lane, lane ^ step)))
    }

    fn wavefronts(&self, op: Op, size: u32) -> u64 {
        let group = self.group;
        let is_last_lane_active = self.mask >> 31 != 0;
        let apart = |first: usize, count: usize| {
            (first..first + count).step_by(group).map(|start| self.degree(start, group, op)).sum()
        };
        if op != Op::Load || group == 32 || size > WIDEST {
            return apart(0, 32);
        }
        // How 16-byte loads depend on the last lane looks like an accident of Nsight Compute. It is matched as measured.
        if group == 8
            && !is_last_lane_active
            && distinct(self.active(0, 32).map(|lane| self.slots[lane])) == 1
        {
            return 1;
        }
        // Two groups of a wide load are served as one, if they are paired and have no conflict.
        let double = |first| {
            let is_paired = match (group, first) {
                (8, 0) => !is_last_lane_active || self.is_paired(0, 16, false),
                _ => self.is_paired(first, 2 * group, true),
            };
            if is_paired && self.degree(first, 2 * group, op) == 1 { 1 } else { apart(first, 2 * group) }
        };
        (0..32).step_by(2 * group).map(double).sum()
    }
}
