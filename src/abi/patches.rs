//! What the callbacks in machine code are told of their kernel. `hooks/patches/` has them.

use super::header::shared;
use zerocopy::{Immutable, IntoBytes};

shared! {
    /// These name Compute Sanitizer's library and the cubin of the callbacks, if machine code is to be patched.
    pub const SANITIZER_VARIABLE: &str = "CUDAINSTR_SANITIZER";
    pub const PATCHES_VARIABLE: &str = "CUDAINSTR_PATCHES";
    /// The mode's name, which is part of its callbacks' names. Modules are loaded before there is a recording to ask.
    pub const PATCH_MODE_VARIABLE: &str = "CUDAINSTR_PATCH_MODE";

    /// The index of the site for an access that no other describes.
    pub const UNDESCRIBED_SITE: u32 = 0;
    /// The index of the site that stands for the instructions which get no callback.
    pub const UNPATCHED_SITE: u32 = 1;
    /// An instruction has a site for each size that it may have, and at most this many.
    pub const MOST_SIZES: u32 = 3;

    /// Three lists follow it: a `CheckedSite` for each site, whose `offset` is that of its instruction; a zero of 128 bits
    /// for each instruction; and for each instruction the index of its first site, in 32 bits.
    #[derive(Default, IntoBytes, Immutable)]
    #[repr(align(16))]
    pub struct PatchedKernel {
        /// The shim fills in the addresses of the recorder and of the first instruction.
        pub recorder: u64,
        pub start: u64,
        pub id: u64,
        /// For `profile`, once they are known.
        pub counters: u64,
        pub site_count: u32,
        pub instruction_count: u32,
        pub is_selected: u32,
        pub has_unpatched: u32,
    }
}
