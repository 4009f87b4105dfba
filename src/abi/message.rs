//! What the shim and the collector say to each other. A flag is a number that is zero or one.
//!
//! A connection starts with `Hello`, `FindUnits`, `Load`, `Made` or `Debugger`, and only the first of those starts a recording.

use super::framing::Dimensions;
use super::header::{Number, shared};
use citrace::model::{AllocationKind, Direction, Mode, NodeKind, OrderingCall, Verdict};
use zerocopy::{FromBytes, Immutable, IntoBytes};

shared! {
    /// Names the collector's socket, in the abstract namespace.
    pub const SOCKET_VARIABLE: &str = "CUDAINSTR_COLLECTOR";
    /// Set for the run in which nothing is instrumented, and launches are timed.
    pub const TIMING_VARIABLE: &str = "CUDAINSTR_TIMING";
    /// The hints with which the shim asks to `Load` an empty module, for the sake of the hooks' kernels.
    pub const OWN_MODULE_HINT: &str = "<cudainstr>";
    pub const NO_RANK: u64 = u64::MAX;

    mirror Mode = &[(Mode::Trace, "kTrace"), (Mode::Profile, "kProfile"), (Mode::Check, "kCheck")];
    mirror AllocationKind = &[
        (AllocationKind::Device, "kDevice"),
        (AllocationKind::Managed, "kManaged"),
        (AllocationKind::Pinned, "kPinned"),
        (AllocationKind::Registered, "kRegistered"),
        (AllocationKind::Pitched, "kPitched"),
        (AllocationKind::StreamOrdered, "kStreamOrdered"),
        (AllocationKind::Variable, "kSymbol"),
    ];
    mirror Direction = &[
        (Direction::HostToHost, "kHostToHost"),
        (Direction::HostToDevice, "kHostToDevice"),
        (Direction::DeviceToHost, "kDeviceToHost"),
        (Direction::DeviceToDevice, "kDeviceToDevice"),
        (Direction::Inferred, "kInferred"),
        (Direction::Fill, "kFill"),
    ];

    mirror OrderingCall = &[
        (OrderingCall::BlockingStream, "kBlockingStream"),
        (OrderingCall::NonBlockingStream, "kNonBlockingStream"),
        (OrderingCall::RecordEvent, "kRecordEvent"),
        (OrderingCall::WaitEvent, "kWaitEvent"),
        (OrderingCall::SynchronizeEvent, "kSynchronizeEvent"),
        (OrderingCall::SynchronizeStream, "kSynchronizeStream"),
        (OrderingCall::SynchronizeDevice, "kSynchronizeDevice"),
        (OrderingCall::StageCopy, "kStageCopy"),
        (OrderingCall::UnrecordedLaunch, "kUnrecordedLaunch"),
        (OrderingCall::DependentLaunch, "kDependentLaunch"),
        (OrderingCall::LaunchGraph, "kLaunchGraph"),
        (OrderingCall::Allocate, "kAllocate"),
        (OrderingCall::Free, "kFree"),
        (OrderingCall::FreePart, "kFreePart"),
        (OrderingCall::WaitUnseen, "kWaitUnseen"),
        (OrderingCall::Mark, "kMark"),
        (OrderingCall::StopFollowing, "kStopFollowing"),
        (OrderingCall::Follow, "kFollow"),
    ];
    mirror NodeKind = &[
        (NodeKind::Kernel, "kKernelNode"),
        (NodeKind::Copy, "kCopyNode"),
        (NodeKind::RecordEvent, "kRecordEventNode"),
        (NodeKind::WaitEvent, "kWaitEventNode"),
        (NodeKind::Conditional, "kConditionalNode"),
        (NodeKind::Other, "kOtherNode"),
    ];

    /// Answered by `Welcome`.
    pub message Hello = 1 {
        /// Under MPI, else `NO_RANK`.
        pub rank: u64,
    }

    /// An executable or library is loaded. The text is its path.
    pub message Image = 2 {
        /// What is added to the addresses in its file.
        pub bias: u64,
        pub start: u64,
        pub end: u64,
    }

    /// Instrumented code is about to run. The text lists its units' ids. Answered by `Selection`.
    pub message Module = 3 {
        /// Any within the executable or library that holds it.
        pub address: u64,
    }

    /// Answered by `Opened`.
    pub message Open = 4 {
        pub context: u32,
        pub rings: u32,
    }

    /// The context is being reset or destroyed.
    pub message Close = 5 {
        pub context: u32,
        pub device: u32,
    }

    /// The text is the kernel's symbol.
    pub message Launch = 6 {
        pub context: u32,
        pub device: u32,
        pub grid: Dimensions,
        pub block: Dimensions,
        pub shared_bytes: u64,
        pub stream: u64,
        /// The keys of the grids in a graph's replay. There are none for any other launch.
        pub first_key: u32,
        pub key_count: u32,
        pub is_instrumented: u64,
    }

    /// For a variable, the text is its symbol.
    pub message Allocation = 7 {
        pub device: u32,
        pub kind: Number<AllocationKind>,
        pub address: u64,
        pub size: u64,
    }

    pub message Free = 8 {
        pub address: u64,
    }

    /// All zero for a copy in one piece. Each pair is of the destination and the source.
    #[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
    pub struct Rows {
        pub width: u64,
        pub height: u64,
        pub pitches: [u64; 2],
        pub slice_pitches: [u64; 2],
    }

    /// A copy or a fill. An end that has no address is zero.
    pub message Transfer = 9 {
        pub direction: Number<Direction>,
        /// That of its stream.
        pub device: u32,
        pub destination: u64,
        pub source: u64,
        pub bytes: u64,
        pub stream: u64,
        pub rows: Rows,
    }

    /// The text says why something is missing from the recording.
    pub message Gap = 10 {}

    /// All the program's work is in the rings.
    pub message Goodbye = 11 {}

    /// The text says why the CPU device ends the program.
    pub message Fatal = 12 {}

    /// A request of `src/debugger/gdb/commands.py`, which knows this number, or its answer. The text is JSON.
    pub message Debugger = 13 {}

    /// The text lists a function's `Cell`s, each summed over its copies, and then their `CellSample`s.
    pub message Counts = 14 {
        pub kernel: u64,
        pub function: u64,
        pub cells: u64,
    }

    /// Findings name the caller's line by this number. For a variable, the text is its symbol.
    pub message Note = 15 {
        pub number: u64,
    }

    pub message HostFinding = 16 {
        pub verdict: Number<Verdict>,
        pub padding: u32,
        pub address: u64,
        pub size: u64,
        pub object_start: u64,
        pub object_size: u64,
        /// The notes of the object's making and freeing.
        pub made: u64,
        pub freed: u64,
    }

    pub message FindingCount = 17 {
        pub context: u32,
        pub index: u32,
        pub count: u64,
    }

    /// The text has a line each for the call, the error's name, the kernel's symbol if any, and the cause.
    pub message Failure = 18 {
        pub verdict: Number<Verdict>,
    }

    /// The text is the path of an executable or library. Answered by `Units`, or by a `Gap` if it cannot be read.
    pub message FindUnits = 19 {}

    /// The text has a fat binary, a cubin or PTX that cudainstr did not build, and then what a framework knows of its
    /// kernel: a line for the source's path, and one for each parameter's name. Each part comes after its length.
    /// Answered by `Substitute`, `Unmarked` or `Unchanged`.
    pub message Load = 20 {}

    /// The text is an instrumented fat binary. Answered by `Variables`.
    pub message FindVariables = 21 {}

    /// The text has an image and then what it was compiled or linked from, each after its length. Answered by `Noted`.
    pub message Made = 22 {}

    /// The next message is of a call that this line of Python made. The text is the path of its file.
    pub message Caller = 23 {
        pub line: u64,
    }

    /// The text says what is left out of the recording on purpose.
    pub message Notice = 24 {}

    /// The device is idle, and its counts of findings are sent. Answered by `Errors`.
    pub message Inquiry = 25 {}

    /// A kernel that has no hooks is about to be patched. The text is a line with its symbol, and then its cubin.
    /// Answered by `Described` or `Unchanged`.
    pub message Describe = 26 {}

    /// `model::OrderingCall` says what the object is.
    pub message Ordering = 27 {
        pub call: Number<OrderingCall>,
        pub device: u32,
        pub stream: u64,
        pub object: u64,
        pub bytes: u64,
    }

    #[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
    pub struct Node {
        pub kind: Number<NodeKind>,
        pub padding: u32,
        pub event: u64,
        /// It has no bytes if there is none.
        pub copy: Transfer,
    }

    /// Between the nodes with these indices.
    #[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
    pub struct Edge {
        pub from: u32,
        pub to: u32,
        pub may_overlap: u32,
    }

    /// The text lists its `Node`s and then its `Edge`s.
    pub message Graph = 28 {
        pub id: u64,
        pub executable: u64,
        pub nodes: u64,
    }

    /// The text lists marks. Answered by `Finished`.
    pub message FindFinished = 29 {}

    /// The host has touched pinned memory that the copy with this mark may still use.
    pub message HostAccess = 30 {
        pub mark: u64,
        pub address: u64,
        pub does_copy_write: u64,
    }

    /// The text is a kernel's symbol.
    pub message Timed = 31 {
        pub launches: u64,
        pub nanoseconds: u64,
    }

    /// Asks for a built unit with the hooks of fewer checks. The text has its id and the path of its file, each after
    /// its length. Answered by `Substitute` or `Unchanged`.
    pub message LoadLean = 32 {}

    pub message Welcome = 101 {
        pub first_launch: u64,
        pub last_launch: u64,
        pub first_block: u32,
        pub last_block: u32,
        /// A bit for each to record.
        pub spaces: u32,
        pub ring_slots: u32,
        pub mode: Number<Mode>,
        /// A bit for each.
        pub checks: u32,
        pub is_debugged: u32,
        /// The device cannot run code as the program gave it.
        pub is_simulated: u32,
        /// The share of blocks that `--sample` leaves out, in parts of 2^32.
        pub unsampled: u64,
    }

    /// The text lists the ids of the kernels that `--kernel` selects, sorted.
    pub message Selection = 102 {
        /// The module's hooks must stay off.
        pub is_left_out: u32,
        /// Without this, every kernel is selected.
        pub is_filtered: u32,
    }

    /// Carries the file descriptor of the memory to share.
    pub message Opened = 103 {}

    /// Of an instrumented fat binary.
    #[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
    pub struct CodeTraits {
        /// It has the tracking kernel.
        pub can_track: u32,
        /// The linker could not tell how much stack one of its kernels needs.
        pub has_unsized_stack: u32,
    }

    #[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
    pub struct FoundUnit {
        /// The address that the file gives to the fat binary.
        pub fatbin: u64,
        pub id: u64,
        /// It is worth a `LoadLean`.
        pub may_be_lean: u64,
        pub traits: CodeTraits,
    }

    /// The text lists a `FoundUnit` for each unit in each instrumented fat binary.
    pub message Units = 104 {}

    /// The text has the units' ids, and then the path of a file that starts with the fat binary to load instead.
    pub message Substitute = 105 {
        pub unit_count: u64,
        pub traits: CodeTraits,
    }

    /// The text says why the image cannot be instrumented.
    pub message Unchanged = 106 {}

    /// The text has a line for the symbol of each of the program's variables in global memory.
    pub message Variables = 107 {}

    pub message Noted = 108 {}

    /// The text shows the errors that have occurred since the last `Inquiry`.
    pub message Errors = 109 {}

    /// The text is a `PatchedKernel` with its lists.
    pub message Described = 110 {
        /// By `--kernel`, so that it gets every callback.
        pub is_named: u64,
    }

    /// The text is a line that says why the image gets no hooks, and then the path of a cubin to load instead. That has the
    /// same code, whose spills can be patched.
    pub message Unmarked = 111 {}

    /// The text lists the marks of the work that the host is known to have waited for.
    pub message Finished = 112 {}
}
