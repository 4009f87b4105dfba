//! Interleaves warps at random, hooks included, so that a run meets some of the orders that a GPU can give.

/// Blocks start this many at a time.
pub const SHUFFLED_BLOCKS: usize = 16;
/// A warp makes up to two to the power of this many accesses in one go.
const LONGEST_BURST_BITS: u32 = 7;

pub struct Shuffle(fastrand::Rng);

impl Shuffle {
    pub fn new(seed: u64) -> Shuffle {
        Shuffle(fastrand::Rng::with_seed(seed))
    }

    /// How many accesses the next warp may make. Short bursts are as likely as long ones, at every scale.
    pub fn burst(&mut self) -> u64 {
        let bits = self.0.u32(..=LONGEST_BURST_BITS);
        self.0.u64(1..=1 << bits)
    }
}
