//! What a kernel needs and how long it takes without hooks, and what the device has to give.

use serde::{Deserialize, Serialize};

/// Of a kernel without hooks, as `ptxas -v` gives them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resources {
    /// Per thread.
    pub registers: u32,
    /// What its spill instructions store and load, each counted once. Those of its callees are included.
    pub spill_store_bytes: u32,
    pub spill_load_bytes: u32,
    /// Static shared memory.
    pub shared_bytes: u32,
    pub barriers: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    /// A number such as 90.
    pub architecture: u32,
    pub multiprocessors: u32,
    /// These four are what one multiprocessor holds at once.
    pub threads: u32,
    pub blocks: u32,
    pub registers: u32,
    pub shared_bytes: u32,
    /// The shared memory that the system takes for each block.
    pub reserved_shared_bytes: u32,
    pub l2_bytes: u64,
    /// The peak of its memory. None for the CPU device.
    pub bytes_per_second: Option<u64>,
}

/// Of launches without hooks, in a run of their own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelTime {
    pub symbol: String,
    pub launches: u64,
    pub nanoseconds: u64,
}

/// The distinct sectors of global memory that one launch touches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Footprint {
    pub sectors: u64,
    pub is_estimate: bool,
}
