//! What the pass tells the hooks of `check`, and what they send back. `hooks/check/checks.h` has their own state.

use super::header::shared;
use citrace::model::{self, Awaited, Verdict};
use zerocopy::{FromBytes, Immutable, IntoBytes};

shared! {
    /// The bit of each check that has hooks.
    pub enum Check: u32 {
        Bounds = 1 << model::Check::Bounds as u32,
        Init = 1 << model::Check::Init as u32,
        Race = 1 << model::Check::Race as u32,
        Sync = 1 << model::Check::Sync as u32,
        Streams = 1 << model::Check::Streams as u32,
    }

    mirror Verdict = model::VERDICTS;
    mirror Awaited = model::AWAITED;

    /// What an access promises about other threads, weakest first.
    pub enum Strength: u8 {
        Plain,
        /// Untyped bytes, which may be padding.
        Copied,
        Async,
        Volatile,
        /// A volatile load that decides a branch.
        Polled,
        AtomicInBlock,
        AtomicEverywhere,
        AtomicInCluster,
    }

    pub enum Synchronisation: u32 {
        WarpBarrier,
        CopiesWaitedFor,
        ReleaseInBlock,
        Release,
        AcquireInBlock,
        Acquire,
        /// A relaxed read, which acquires only at the next fence.
        Lock,
        ReleaseInCluster,
        AcquireInCluster,
    }

    /// A synchronisation that has operands: a place, a count and a number of bytes.
    pub enum Step: u32 {
        /// Of the `mbarrier` at the place. The count is of the arrivals that each phase expects.
        Initialise,
        /// The bytes are expected, or have come if they are negative.
        Arrive,
        ArriveAndDrop,
        /// The count is the phase's parity, or `ANY_PHASE`. The bytes are zero if the wait has timed out.
        EndWait,
        /// The place is the number of one of the block's barriers, or `CLUSTER_BARRIER`. The count is of threads, or zero
        /// for all.
        JoinBarrier,
        LeaveBarrier,
        /// The place is an `Asynchrony`.
        Commit,
        /// The count is of the groups that may still be pending.
        AwaitGroups,
        ProxyFence,
        /// The bytes at the count, an address of the cluster's shared memory, are stored only when the `mbarrier`'s phase is complete.
        DeferStore,
    }
    pub const ANY_PHASE: u32 = 2;
    pub const CLUSTER_BARRIER: u32 = model::CLUSTER_BARRIER;

    /// What completes an asynchronous access: a group of one of the first three kinds, or an `mbarrier`'s phase.
    pub enum Asynchrony: u32 {
        CopyGroup,
        BulkGroup,
        ProductGroup,
        BarrierPhase,
    }

    /// The `detail` of a finding that has a cause to name.
    pub const STILL_IN_FLIGHT: u64 = model::STILL_IN_FLIGHT;
    pub const WITHOUT_PROXY_FENCE: u64 = model::WITHOUT_PROXY_FENCE;
    pub const OF_EXITED_BLOCK: u64 = model::OF_EXITED_BLOCK;
    pub const OF_TENSOR_MAP: u64 = model::OF_TENSOR_MAP;

    /// A hook returns a bit for each access of its group that is to be skipped.
    pub const LARGEST_GROUP: usize = 31;

    /// What the hook that takes a group through every step is to do. These stand above the count of its accesses.
    pub const NEEDS_LOOK: u32 = 1 << 8;
    pub const IS_SUSPECT: u32 = 1 << 9;
    pub const TRIES_GLOBAL_HOOK: u32 = 1 << 10;
    pub const TRIES_SHARED_HOOK: u32 = 1 << 11;
    pub const IS_FOLLOWED: u32 = 1 << 12;
    pub const HAS_LENGTH: u32 = 1 << 13;
    pub const TRIES_QUICK_SHARED_HOOK: u32 = 1 << 14;
    /// This one is for the routine hooks of global loads: the kernel writes nothing in the group's object.
    pub const IS_ONLY_READ: u32 = 1 << 15;
    /// The bit above those: a debugger wants to stop here.
    pub const STOP_HERE: u32 = 1 << LARGEST_GROUP;
    /// Among the checks that a kernel needs a block's state for: it calls functions, which will look for that state.
    pub const FOR_CALLEES: u32 = 16;
    /// Also among them: the kernel is the toolkit's. CUB reads spare slots of its own shared memory, and discards them.
    pub const OF_TOOLKIT: u32 = 32;
    /// Also among them: the kernel's shared memory is not checked, and needs no cells.
    pub const WITHOUT_SHARED: u32 = 64;
    /// Also among them: it has asynchronous accesses that groups complete.
    pub const WITH_GROUPS: u32 = 128;
    /// Also among them: some of its warps meet without the others, or it meets other blocks of its cluster.
    pub const WITH_CLOCKS: u32 = 256;
    /// Also among them: it has `mbarrier` objects.
    pub const WITH_GATES: u32 = 512;
    /// Also among them: some of its reads of shared memory go by poison, in place of the cells.
    pub const WITH_POISON: u32 = 1024;
    /// How many arrays a kernel can declare to its block's state.
    pub const DECLARED_ARRAYS: usize = 12;

    /// A store of more than eight bytes is known by a digest. `digest_of` in `hooks/check/conflicts.h` defines it.
    pub const DIGEST_FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;

    /// A site's trait: the hook is given a store's value, a load's may be replaced, and an atomic's is a ticket.
    pub const HAS_VALUE: u8 = 1;
    /// Another: the lanes of a warp act as one thread, and do not race with each other.
    pub const IN_LOCKSTEP: u8 = 2;
    /// Another: it is in GCC's OpenMP runtime, whose teams all write its settings, with the same values.
    pub const OF_RUNTIME: u8 = 4;
    /// Another: its block is one program of the source, whose threads do not race with each other.
    pub const OF_PROGRAM: u8 = 8;
    /// Another: its pointer comes from a tensor that was passed in, so it is held to that even if it is a view.
    pub const OF_TENSOR: u8 = 16;
    /// Another: it is part of a bulk operation.
    pub const IN_BULK: u8 = 32;
    /// Another: it loads a tile for a matrix product. The rows past a problem's edge are multiplied and then discarded.
    pub const OF_MATRIX_TILE: u8 = 64;

    /// The pass writes one for each site.
    #[derive(Clone, Copy, Debug, Default, PartialEq, IntoBytes, Immutable)]
    #[repr(align(16))]
    pub struct CheckedSite {
        /// From the first access of its group.
        pub offset: i32,
        /// Zero if the hook is given a length in place of a value.
        pub size: u32,
        /// An `Op`.
        pub op: u8,
        /// A `Strength`.
        pub strength: u8,
        pub alignment: u8,
        pub traits: u8,
        /// Its short name in shadow memory, once it has run. The pass writes zero.
        pub number: u32,
        pub site: u64,
        pub place: u64,
    }

    /// What the hooks take for an origin when the pass knows the object: this, plus the variable's id.
    pub const KNOWN_ORIGIN: u64 = model::KNOWN_ORIGIN;
    pub const LOCAL_ARRAY: u64 = model::LOCAL_ARRAY;
    /// Where an object was made or freed: a site's id, or this plus the number of a note by the shim.
    pub const HOST_NOTE: u64 = model::HOST_NOTE;

    /// Its words travel as the addresses of a request by the site, so they are part of the recording's format.
    #[derive(IntoBytes, Immutable)]
    pub struct Finding {
        pub verdict: u64,
        pub index: u64,
        pub thread: u64,
        pub address: u64,
        pub size: u64,
        pub object_start: u64,
        pub object_size: u64,
        pub made: u64,
        pub freed: u64,
        pub other_site: u64,
        pub other_block: u64,
        pub other_thread: u64,
        /// The alignment that was needed, or the first byte that was never written.
        pub detail: u64,
    }

    pub const UNKNOWN: u64 = u64::MAX;

    /// Its words travel likewise, as a request by `TRANSITION_SITE`. `model::Transition` explains them.
    #[derive(FromBytes)]
    pub struct SentTransition {
        pub previous: u64,
        pub next: u64,
        pub site: u64,
        pub actor: u64,
        pub op: u64,
        pub address: u64,
        pub flags: u64,
        pub thread: u64,
    }
    pub const TRANSITION_SITE: u64 = (1 << model::ID_BITS) - 1;
    pub const BYTES_OF_WORD: u32 = model::BYTES_OF_WORD;
    pub const OVERWRITES: u32 = model::OVERWRITES;
    pub const HAS_ACQUIRED: u32 = model::HAS_ACQUIRED;
    pub const FORGETS: u32 = model::FORGETS;
}

impl CheckedSite {
    pub const WORDS: usize = size_of::<CheckedSite>() / size_of::<u64>();

    /// As it lies in device memory.
    pub fn words(self) -> [u64; CheckedSite::WORDS] {
        zerocopy::transmute!(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_has_the_words_that_built_programs_hold() {
        let site = CheckedSite {
            offset: -4,
            size: 8,
            op: 1,
            strength: 3,
            alignment: 16,
            traits: HAS_VALUE,
            number: 0,
            site: 7,
            place: 9,
        };
        assert_eq!(site.words(), [0x8_ffff_fffc, 0x0110_0301, 7, 9]);
    }

    #[test]
    fn the_reader_finds_each_field_of_a_finding() {
        let finding = Finding {
            verdict: Verdict::Race as u64,
            index: 11,
            thread: 12,
            address: 13,
            size: 14,
            object_start: 15,
            object_size: 16,
            made: 17,
            freed: 18,
            other_site: 19,
            other_block: 20,
            other_thread: 21,
            detail: 22,
        };
        let words: [u64; 13] = zerocopy::transmute!(finding);
        let (first, rest) = model::evidence_in(&words).unwrap();
        assert_eq!((first.verdict, rest.index, rest.thread), (Verdict::Race, 11, 12));
        assert_eq!([first.address, first.size, first.object_start, first.object_size], [13, 14, 15, 16]);
        assert_eq!([first.made, first.freed, rest.other_site, rest.detail], [17, 18, 19, 22]);
        assert_eq!(rest.other, Some([20, 21]));
    }
}
