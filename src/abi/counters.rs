//! The cells in which `profile` counts. `hooks/profile/counters.h` says where they lie on the device.

use super::header::shared;
use std::sync::atomic::AtomicU64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

shared! {
    /// An execution by a whole warp that wastes nothing costs one atomic: the other fields hold only the difference
    /// from that, modulo 2^64. A site that has cells of its own adds to every field instead.
    #[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
    pub struct Cell {
        pub requests: u64,
        pub lanes: u64,
        pub excess: u64,
        pub ideal: u64,
    }

    /// Takes the place of a function's first cell.
    #[derive(FromBytes)]
    pub struct CopyHead {
        pub launches: u64,
        pub samples: u64,
        /// In the first copy: the most sectors of any surveyed launch, above the two flags below.
        pub footprint: u64,
        /// The address of the block's `Changes::last_grid`.
        pub stamp: u64,
    }

    pub const FOOTPRINT_IS_KNOWN: u64 = 1;
    pub const FOOTPRINT_IS_ESTIMATE: u64 = 2;
    pub const FOOTPRINT_SHIFT: u32 = 2;

    /// A function's first hook returns a token, and so far above it what a survey wants of the warp.
    pub const SURVEY_WORD_SHIFT: u32 = 48;

    /// A specimen has at most so many requests of each warp at each site.
    pub const SPECIMEN_TURNS: u32 = citrace::trace::SPECIMEN_TURNS;

    /// One function's sums as of a launch that finished. They lie in host memory, which a fault does not take away.
    pub struct KeptBlock {
        /// Rises after each writing. Its lowest bit says which of the two sets of cells is whole.
        pub generation: AtomicU64,
        pub kernel: AtomicU64,
        pub function: AtomicU64,
        pub cells: AtomicU64,
        /// Where in `Kept::words` the two sets start. The samples follow them.
        pub first_word: AtomicU64,
    }

    pub const MOST_KEPT_BLOCKS: usize = 4096;
    pub const KEPT_WORDS: usize = 1 << 19;

    /// Follows the rings of a profile.
    pub struct Kept {
        /// The shim has sent the final sums.
        pub is_superseded: AtomicU64,
        pub blocks: [KeptBlock; MOST_KEPT_BLOCKS],
        pub words: [AtomicU64; KEPT_WORDS],
    }

    /// The most wasteful request of a cell.
    #[derive(FromBytes)]
    pub struct CellSample {
        /// Twice its rank, plus one while it is being written.
        pub state: u32,
        pub mask: u32,
        pub addresses: [u64; 32],
    }
}
