//! The memory that the device hooks, the shim and the collector share: a control block, and then the rings.
//!
//! A ring is an array of 32-byte slots, and a record is one header slot and its payload. Stores from the GPU
//! arrive in any order and a fence per record would be slow, so no word of a record is ever zero: the
//! collector takes a record once all its words are set, and zeroes them before it frees the slots.
//!
//! ```text
//! word 0   id:44  space:3  form:3  lane stride of Rows:13  header mark:1
//! word 1   mask:32  block:32
//! word 2   base:54  warp:5  width - 1:4  1:1
//! word 3   grid:32  stride:32
//! ```
//!
//! A payload word never has the header mark, so the records behind a hole left by a fault can be found.

use super::debugger::Stops;
use super::header::shared;
use citrace::model::{self, Op, Space};
use std::sync::atomic::AtomicU32;

pub const SLOT_BYTES: usize = size_of::<Slot>();

shared! {
    mirror Space = &[
        (Space::Global, "kGlobal"),
        (Space::Shared, "kShared"),
        (Space::Local, "kLocal"),
        (Space::Constant, "kConstant"),
        (Space::Texture, "kTexture"),
    ];
    mirror Op = &[(Op::Load, "kLoad"), (Op::Store, "kStore"), (Op::Atomic, "kAtomic")];

    /// What a record says. Zero marks a slot that is not written yet.
    pub enum Form: u32 {
        /// Lane addresses are base + lane * stride.
        Stride = 1,
        /// The same within rows of `width` lanes, which lie a second stride apart.
        Rows,
        /// Followed by one biased 32-bit offset from the base per active lane.
        Offsets,
        /// Followed by one 64-bit word per active lane.
        Addresses,
        /// A kernel began to run.
        GridStart,
        /// Where a variable lies in this grid.
        Variable,
        /// Written by the collector over a record that it took out of turn.
        Taken,
    }

    pub const SLOT_WORDS: usize = 4;

    #[repr(align(32))]
    pub struct Slot {
        pub words: [u64; SLOT_WORDS],
    }

    pub const ID_BITS: u32 = model::ID_BITS;
    pub const SPACE_SHIFT: u32 = ID_BITS;
    pub const FORM_SHIFT: u32 = 47;
    pub const LANE_STRIDE_SHIFT: u32 = 50;
    pub const LANE_STRIDE_BITS: u32 = 13;
    pub const BASE_BITS: u32 = 54;
    pub const WARP_SHIFT: u32 = BASE_BITS;
    pub const WIDTH_SHIFT: u32 = 59;
    pub const MARK: u64 = 1 << 63;
    pub const OFFSET_BIAS: u32 = 1 << 30;
    /// A word of `Addresses` holds the low 62 bits and this bit; the header holds each lane's top two.
    pub const ADDRESS_PRESENT: u64 = 1 << 62;
    /// In `GridStart`, the base holds the grid's height and depth, and the stride the block's three lengths.
    pub const GRID_LENGTH_BITS: u32 = 16;
    pub const BLOCK_LENGTH_BITS: u32 = 11;

    pub const MAX_RINGS: usize = 256;

    /// What the collector tells the warps that write to one ring.
    #[repr(align(64))]
    pub struct RingTail {
        pub slots_freed: AtomicU32,
        /// In which the collector looked at the ring and found nothing.
        pub idle_seconds: AtomicU32,
    }

    /// The start of the host-mapped memory of one CUDA context.
    pub struct Control {
        /// Nobody drains any more.
        pub stopped: AtomicU32,
        pub tails: [RingTail; MAX_RINGS],
        pub stops: Stops,
    }

    pub const RINGS_OFFSET: usize = 32768;

    /// Where the hooks' `Module` points to their `Recorder`, and that to the rings. The simulator follows both.
    pub const RECORDER_IN_MODULE: u64 = 0;
    pub const RINGS_IN_RECORDER: u64 = 0;
}

const _: () = assert!(size_of::<Control>() <= RINGS_OFFSET, "the rings overlap the control block");

impl Form {
    #[inline(always)]
    pub fn from_number(number: u64) -> Option<Form> {
        use Form::*;
        const IN_ORDER: [Form; 7] = [Stride, Rows, Offsets, Addresses, GridStart, Variable, Taken];
        IN_ORDER.get(number.wrapping_sub(Stride as u64) as usize).copied()
    }
}

/// Built programs hold these figures in their code, so they must stay whatever is added.
#[test]
fn the_layout_is_that_of_built_programs() {
    use super::debugger::{Hit, Stop};
    use std::mem::offset_of;
    assert_eq!(
        [offset_of!(Control, tails), size_of::<RingTail>(), offset_of!(Control, stops)],
        [64, 64, 16448]
    );
    assert_eq!([offset_of!(Stops, slots), size_of::<Stop>(), size_of::<Hit>()], [24, 96, 64]);
    let forms: Vec<_> =
        (0..9).map(|number| Form::from_number(number).map_or(0, |form| form as u64)).collect();
    assert_eq!(forms, [0, 1, 2, 3, 4, 5, 6, 7, 0]);
}
