//! Estimates what the L1 and L2 caches do with one launch's accesses to global memory.
//!
//! A trace has no times and does not say where a block ran. So blocks are dealt out to the multiprocessors in turn, and
//! start in the order of their numbers, as many at once as fit. All take equally long, and go evenly through their
//! accesses. Both caches start empty. L1 keeps what loads fetched until that much else has come. L2 forgets what was used
//! longest ago. A long launch is judged by a sample of its cache lines, against that share of L2.

use super::costs::SECTOR_BYTES;
use crate::model::{Hardware, Op};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

const LINE_SECTORS: u64 = 4;
/// Memory is read in pieces of two sectors.
const PIECE_SECTORS: u64 = 2;
const MOST_TOUCHES: usize = 1 << 21;
/// L1 and shared memory are one store, which is this much larger than shared memory can be.
const LEAST_L1_BYTES: u64 = 28 << 10;

/// Sums for one site. They count sectors, but for the bytes.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub loaded: f64,
    pub l1_hits: f64,
    pub l2_hits: f64,
    pub dram_bytes: f64,
}

/// What runs at once.
pub struct Residence {
    pub blocks_per_multiprocessor: u64,
    pub shared_bytes_per_block: u64,
}

struct Touch {
    sector: u64,
    block: u32,
    /// Among its block's requests.
    position: u32,
    site: u32,
    op: Op,
}

/// The accesses of one launch.
#[derive(Default)]
pub struct Touches {
    sampled: Vec<Touch>,
    /// One line in 2 to this power is sampled.
    level: u32,
    requests_by_block: FxHashMap<u32, u32>,
    sectors_by_site: FxHashMap<u32, u64>,
}

/// A piece in L2. The flags have a bit for each sector.
#[derive(Default)]
struct Piece {
    last_use: u64,
    known: u8,
    dirty: u8,
    is_fetched: bool,
}

struct L2 {
    pieces: FxHashMap<u64, Piece>,
    by_last_use: BTreeMap<u64, u64>,
    capacity: usize,
    uses: u64,
}

impl std::ops::AddAssign for Traffic {
    fn add_assign(&mut self, other: Traffic) {
        self.loaded += other.loaded;
        self.l1_hits += other.l1_hits;
        self.l2_hits += other.l2_hits;
        self.dram_bytes += other.dram_bytes;
    }
}

fn is_sampled(sector: u64, level: u32) -> bool {
    (sector / LINE_SECTORS).wrapping_mul(0x9e37_79b9_7f4a_7c15).leading_zeros() >= level
}

impl L2 {
    fn touch(&mut self, sector: u64, op: Op, traffic: &mut Traffic) {
        self.uses += 1;
        let piece = self.pieces.entry(sector / PIECE_SECTORS).or_default();
        self.by_last_use.remove(&std::mem::replace(&mut piece.last_use, self.uses));
        self.by_last_use.insert(self.uses, sector / PIECE_SECTORS);
        let bit = 1 << (sector % PIECE_SECTORS);
        let is_hit = piece.known & bit != 0;
        if op == Op::Load && is_hit {
            traffic.l2_hits += 1.0;
        }
        if op != Op::Store && !is_hit && !std::mem::replace(&mut piece.is_fetched, true) {
            traffic.dram_bytes += (PIECE_SECTORS * SECTOR_BYTES) as f64;
        }
        // What is written must reach memory some time, if only after the launch.
        if op != Op::Load && piece.dirty & bit == 0 {
            piece.dirty |= bit;
            traffic.dram_bytes += SECTOR_BYTES as f64;
        }
        piece.known |= bit;
        if self.pieces.len() > self.capacity
            && let Some((_, oldest)) = self.by_last_use.pop_first()
        {
            self.pieces.remove(&oldest);
        }
    }
}

impl Touches {
    /// One request, with the distinct sectors that it touches.
    pub fn add(&mut self, block: u32, site: u32, op: Op, sectors: &[u64]) {
        let position = self.requests_by_block.entry(block).or_default();
        *position = position.saturating_add(1);
        *self.sectors_by_site.entry(site).or_default() += sectors.len() as u64;
        for &sector in sectors.iter().filter(|&&sector| is_sampled(sector, self.level)) {
            self.sampled.push(Touch { sector, block, position: *position, site, op });
        }
        if self.sampled.len() > MOST_TOUCHES {
            self.level += 1;
            self.sampled.retain(|touch| is_sampled(touch.sector, self.level));
        }
    }

    /// By site. One of which nothing was sampled is left out.
    pub fn estimate(self, hardware: &Hardware, residence: &Residence) -> FxHashMap<u32, Traffic> {
        let processors = u64::from(hardware.multiprocessors.max(1));
        let blocks = self.requests_by_block.len() as u64;
        let neighbours = residence.blocks_per_multiprocessor.clamp(1, blocks.div_ceil(processors).max(1));
        // A block lasts for a time of one.
        let time_of = |touch: &Touch| {
            let wave = u64::from(touch.block) / (processors * neighbours);
            wave as f64 + f64::from(touch.position) / f64::from(self.requests_by_block[&touch.block])
        };
        let mut timed = Vec::from_iter(self.sampled.iter().map(|touch| (time_of(touch), touch)));
        timed.sort_by(|(first, _), (second, _)| first.total_cmp(second));

        let l1_bytes = (u64::from(hardware.shared_bytes)
            .saturating_sub(neighbours.saturating_mul(residence.shared_bytes_per_block)))
            + LEAST_L1_BYTES;
        let l1_lifetime = l1_bytes as f64 / (neighbours as f64 * self.bytes_per_block());
        let mut l1 = FxHashMap::default();
        // Each half of L2 keeps its own copy of what its multiprocessors use.
        let capacity = (hardware.l2_bytes / 2 / (PIECE_SECTORS * SECTOR_BYTES))
            .unbounded_shr(self.level)
            .max(1) as usize;
        let mut l2 = L2 { pieces: FxHashMap::default(), by_last_use: BTreeMap::new(), capacity, uses: 0 };

        let mut by_site = FxHashMap::<u32, (Traffic, u64)>::default();
        for (time, touch) in timed {
            let (traffic, touches) = by_site.entry(touch.site).or_default();
            *touches += 1;
            if touch.op == Op::Load {
                traffic.loaded += 1.0;
                let last_time = l1.insert((u64::from(touch.block) % processors, touch.sector), time);
                if last_time.is_some_and(|last_time| time - last_time < l1_lifetime) {
                    traffic.l1_hits += 1.0;
                    continue;
                }
            }
            l2.touch(touch.sector, touch.op, traffic);
        }
        let scale = |(site, (sampled, touches)): (u32, (Traffic, u64))| {
            let factor = self.sectors_by_site[&site] as f64 / touches as f64;
            let Traffic { loaded, l1_hits, l2_hits, dram_bytes } = sampled;
            (
                site,
                Traffic {
                    loaded: loaded * factor,
                    l1_hits: l1_hits * factor,
                    l2_hits: l2_hits * factor,
                    dram_bytes: dram_bytes * factor,
                },
            )
        };
        by_site.into_iter().map(scale).collect()
    }

    /// What a block's loads take up in L1, which sets a whole line aside for any sector.
    fn bytes_per_block(&self) -> f64 {
        let loads = self.sampled.iter().filter(|touch| touch.op == Op::Load);
        let lines = FxHashSet::from_iter(loads.map(|touch| (touch.block, touch.sector / LINE_SECTORS)));
        let bytes = (lines.len() as u64 * LINE_SECTORS * SECTOR_BYTES) as f64 * f64::from(self.level).exp2();
        bytes / self.requests_by_block.len().max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One block goes twice over so many lines.
    fn two_passes(lines: u64) -> Traffic {
        let hardware = Hardware {
            multiprocessors: 1,
            shared_bytes: 100 << 10,
            l2_bytes: 2 << 20,
            ..Hardware::default()
        };
        let mut touches = Touches::default();
        for line in (0..lines).chain(0..lines) {
            touches.add(0, 7, Op::Load, &[0, 1, 2, 3].map(|sector| 4 * line + sector));
        }
        touches.estimate(&hardware, &Residence { blocks_per_multiprocessor: 1, shared_bytes_per_block: 0 })
            [&7]
    }

    #[test]
    fn a_second_pass_hits_in_the_first_cache_that_holds_it_all() {
        let figures = |kib: u64| {
            let Traffic { loaded, l1_hits, l2_hits, dram_bytes } = two_passes(kib * 8);
            [l1_hits / loaded, l2_hits / loaded, dram_bytes / (kib << 10) as f64]
        };
        assert_eq!([64, 512, 4096].map(figures), [[0.5, 0.0, 1.0], [0.0, 0.5, 1.0], [0.0, 0.0, 2.0]]);
    }
}
