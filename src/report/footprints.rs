//! Counts the distinct sectors of each launch of a trace, and keeps each kernel's largest count.
//!
//! Threads read frames side by side, and launches mingle in them. So a launch's sectors are held until every frame up to
//! its last has been added.

use citrace::analysis::costs::{self, SECTOR_BYTES};
use citrace::model::{Addresses, Space};
use citrace::trace::{Access, Recording};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

const WORD_SECTORS: u64 = u64::BITS as u64;

/// A bit for each sector, in words by their numbers.
type Sectors = FxHashMap<u64, u64>;

pub struct Footprints<'r> {
    recording: &'r Recording,
    /// By launch.
    last_frames: FxHashMap<usize, usize>,
    state: Mutex<State<'r>>,
}

#[derive(Default)]
struct State<'r> {
    /// By launch.
    open: FxHashMap<usize, Sectors>,
    /// All frames before this one are added, and so are those of the set.
    next_frame: usize,
    later_frames: BTreeSet<usize>,
    largest: FxHashMap<&'r str, u64>,
}

/// What one frame adds.
#[derive(Default)]
pub struct FrameSectors {
    by_launch: FxHashMap<usize, Sectors>,
    /// Words that are still being added to, each with its launch and its number. Most requests find theirs here.
    recent: Vec<(usize, u64, u64)>,
}

impl FrameSectors {
    const RECENT_WORDS: usize = 1024;

    #[inline(always)]
    pub fn add(&mut self, access: &Access) {
        if access.space() != Space::Global || access.site.op.is_none() {
            return;
        }
        let (launch, size) = (access.launch.id, access.site.size);
        // Most requests are a whole warp side by side.
        if let Addresses::Regular { base, shape } = access.request.addresses
            && (access.mask(), shape.width, shape.stride as u32) == (u32::MAX, 32, size)
            && (1..=32).contains(&size)
        {
            let (first, last) =
                (base / SECTOR_BYTES, base.saturating_add(u64::from(32 * size - 1)) / SECTOR_BYTES);
            let bits = ((2u128 << (last - first)) - 1) << (first % WORD_SECTORS);
            self.add_bits(launch, first / WORD_SECTORS, bits as u64);
            if bits >> WORD_SECTORS != 0 {
                self.add_bits(launch, last / WORD_SECTORS, (bits >> WORD_SECTORS) as u64);
            }
            return;
        }
        costs::for_each_sector(size, access.addresses(&mut [0; 32]), |sector| {
            self.add_bits(launch, sector / WORD_SECTORS, 1 << (sector % WORD_SECTORS))
        });
    }

    #[inline(always)]
    fn add_bits(&mut self, launch: usize, word: u64, bits: u64) {
        if self.recent.is_empty() {
            self.recent.resize(Self::RECENT_WORDS, (0, 0, 0));
        }
        let slot =
            (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - Self::RECENT_WORDS.ilog2())) as usize;
        if (self.recent[slot].0, self.recent[slot].1) != (launch, word) {
            self.put_away(slot);
            self.recent[slot] = (launch, word, 0);
        }
        self.recent[slot].2 |= bits;
    }

    fn put_away(&mut self, slot: usize) {
        let (launch, word, bits) = self.recent[slot];
        if bits != 0 {
            *self.by_launch.entry(launch).or_default().entry(word).or_default() |= bits;
        }
    }
}

impl<'r> Footprints<'r> {
    pub fn new(recording: &'r Recording) -> Self {
        Footprints { recording, last_frames: recording.last_frames(), state: Mutex::default() }
    }

    pub fn add(&self, frame: usize, mut found: FrameSectors) {
        for slot in 0..found.recent.len() {
            found.put_away(slot);
        }
        let state = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        for (launch, sectors) in found.by_launch {
            let all = state.open.entry(launch).or_default();
            for (word, bits) in sectors {
                *all.entry(word).or_default() |= bits;
            }
        }
        state.later_frames.insert(frame);
        while state.later_frames.remove(&state.next_frame) {
            state.next_frame += 1;
        }
        let next_frame = state.next_frame;
        let is_whole = |launch: &usize, _: &mut Sectors| {
            self.last_frames.get(launch).is_none_or(|&last| last < next_frame)
        };
        for (id, sectors) in state.open.extract_if(is_whole) {
            let Some(launch) = self.recording.launch(id) else { continue };
            let largest = state.largest.entry(&launch.kernel).or_default();
            *largest = sectors.values().map(|bits| u64::from(bits.count_ones())).sum::<u64>().max(*largest);
        }
    }

    /// Sectors, by kernel. One that touches no global memory is left out.
    pub fn largest(self) -> FxHashMap<&'r str, u64> {
        self.state.into_inner().unwrap_or_else(PoisonError::into_inner).largest
    }
}
