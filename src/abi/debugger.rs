//! The stops that a debugger asks for, and the hooks' log of reaching them. They lie in the control block.

use super::header::shared;
use std::sync::atomic::AtomicU64;

shared! {
    pub const MAX_STOPS: usize = 16;
    pub const MAX_HITS: usize = 128;
    /// Ops from this one on stand for findings, in the order of their verdicts.
    pub const FIRST_FINDING_OP: u32 = 3;
    /// In a field of a stop: it does not matter.
    pub const ANY: u64 = u64::MAX;

    /// An access stops if it meets every field.
    pub struct Stop {
        /// Zero if the slot is free.
        pub number: AtomicU64,
        pub start: AtomicU64,
        pub end: AtomicU64,
        /// A bit for each.
        pub spaces: AtomicU64,
        /// A bit for each.
        pub ops: AtomicU64,
        /// A hash of the file's name, and the line.
        pub place: AtomicU64,
        pub first_grid: AtomicU64,
        pub last_grid: AtomicU64,
        pub block: AtomicU64,
        pub thread: AtomicU64,
        /// Only this one of the accesses that meet the rest, counted from 1.
        pub occurrence: AtomicU64,
        /// The shim sets the grids when the host makes this launch.
        pub launch: AtomicU64,
    }

    pub struct Hit {
        /// Counts from 1, and is written last.
        pub serial: AtomicU64,
        pub number: AtomicU64,
        pub grid: AtomicU64,
        pub block: AtomicU64,
        pub thread: AtomicU64,
        pub address: AtomicU64,
        pub op: AtomicU64,
        pub size: AtomicU64,
    }

    pub struct Stops {
        pub slots_used: AtomicU64,
        /// The generic addresses at which those spaces start.
        pub shared_window: AtomicU64,
        pub local_window: AtomicU64,
        pub slots: [Stop; MAX_STOPS],
        pub hits: [Hit; MAX_HITS],
    }
}
