//! What a frame of requests holds, so that a filter can pass over it unread.

use crate::model::Space;
use serde::{Deserialize, Serialize};

/// Each pair is a least and a greatest value.
#[derive(Debug, Serialize, Deserialize)]
pub struct FrameIndex {
    pub context: u32,
    pub keys: [u32; 2],
    pub blocks: [u32; 2],
    /// With bounds on their addresses.
    pub sites: Vec<(u64, Space, [u64; 2])>,
}

/// Stretches `bounds` to take in `low` and `high`.
#[inline(always)]
pub fn widen<T: Ord + Copy>(bounds: &mut [T; 2], low: T, high: T) {
    *bounds = [bounds[0].min(low), bounds[1].max(high)];
}
