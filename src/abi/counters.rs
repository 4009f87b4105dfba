//! The cells in which `profile` counts. `hooks/profile/counters.h` says where they lie on the device.

use super::header::shared;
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
