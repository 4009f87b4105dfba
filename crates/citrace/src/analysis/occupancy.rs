//! How full a kernel's blocks can make a multiprocessor, as `cudaOccupancyMaxActiveBlocksPerMultiprocessor` has it.

use crate::model::{Hardware, Resources};
use serde::Serialize;

const WARP_THREADS: u64 = 32;
/// A warp gets registers in multiples of this, from one of the multiprocessor's quarters.
const REGISTER_GRANULE: u64 = 256;
const QUARTERS: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    Registers,
    SharedMemory,
    Barriers,
    /// The blocks are too small for their greatest number, or their warps do not divide the multiprocessor's.
    BlockSize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Occupancy {
    /// On one multiprocessor at once.
    pub blocks: u64,
    /// Of the warps that it can hold.
    pub share: f64,
    /// None if it is full.
    pub limit: Option<Limit>,
}

impl Limit {
    pub fn words(self) -> &'static str {
        match self {
            Limit::Registers => "registers",
            Limit::SharedMemory => "shared memory",
            Limit::Barriers => "barriers",
            Limit::BlockSize => "block size",
        }
    }
}

/// None if there is no such block, or no such device.
pub fn of(
    hardware: &Hardware,
    kernel: &Resources,
    block: [u32; 3],
    dynamic_shared: u64,
) -> Option<Occupancy> {
    let threads = block.into_iter().map(u64::from).fold(1, u64::saturating_mul);
    let warps = threads.div_ceil(WARP_THREADS);
    let most_warps = Some(u64::from(hardware.threads) / WARP_THREADS).filter(|&most| most > 0)?;
    let by_size = most_warps.checked_div(warps)?.min(hardware.blocks.into());

    let warp_registers =
        (u64::from(kernel.registers.max(1)) * WARP_THREADS).next_multiple_of(REGISTER_GRANULE);
    let by_registers = u64::from(hardware.registers) / QUARTERS / warp_registers * QUARTERS / warps;

    let shared_granule = if hardware.architecture < 80 { 256 } else { 128 };
    let shared = dynamic_shared
        .saturating_add(u64::from(kernel.shared_bytes) + u64::from(hardware.reserved_shared_bytes));
    let by_shared =
        (u64::from(hardware.shared_bytes) / shared_granule).checked_div(shared.div_ceil(shared_granule));

    let barriers_per_block = match hardware.architecture {
        ..90 => None,
        101 | 110 | 120.. => Some(1),
        _ => Some(2),
    };
    let by_barriers = barriers_per_block
        .and_then(|each| (each * u64::from(hardware.blocks)).checked_div(kernel.barriers.into()));

    let limits = [
        (Some(by_size), Limit::BlockSize),
        (Some(by_registers), Limit::Registers),
        (by_shared, Limit::SharedMemory),
        (by_barriers, Limit::Barriers),
    ];
    let (blocks, limit) = limits
        .into_iter()
        .filter_map(|(blocks, limit)| Some((blocks?, limit)))
        .min_by_key(|&(blocks, _)| blocks)?;
    let share = (blocks * warps) as f64 / most_warps as f64;
    Some(Occupancy { blocks, share, limit: (share < 1.0).then_some(limit) })
}
