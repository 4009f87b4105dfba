//! The host's calls that put work in order, and what `check` learns of the memory that this work shares.

use super::{HostLine, Op, Transfer};
use serde::{Deserialize, Serialize};

/// The numbers are part of the shim's protocol. Each variant says what its `object` is, if it has one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OrderingCall {
    /// The first use of a stream that takes turns with the default stream.
    BlockingStream,
    NonBlockingStream,
    /// These three have an event. A host function is recorded as one, and the host has waited for that once it runs.
    RecordEvent,
    WaitEvent,
    SynchronizeEvent,
    /// A query that succeeds counts too, and so does a copy that waits.
    SynchronizeStream,
    SynchronizeDevice,
    /// The host waits for the stream, and then only until the next copy's bytes are staged.
    StageCopy,
    /// Work that the recording leaves out.
    UnrecordedLaunch,
    /// The next launch may start before the one before it has ended.
    DependentLaunch,
    /// It has a graph. The launches of its kernels come next.
    LaunchGraph,
    /// These three have an address. They take effect in their stream's order.
    Allocate,
    Free,
    /// A pool may hand the memory out again at once, so a later use is another object's.
    FreePart,
    /// The stream waits for something that is not seen, such as a value in memory.
    WaitUnseen,
    /// For `check`: it has the number by which touches name the latest work. A graph's nodes count on from there.
    Mark,
    /// For `check`: the device stops and resumes keeping the history of memory.
    StopFollowing,
    Follow,
}

impl OrderingCall {
    pub fn has_event(self) -> bool {
        matches!(self, OrderingCall::RecordEvent | OrderingCall::WaitEvent | OrderingCall::SynchronizeEvent)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ordering {
    pub call: OrderingCall,
    pub device: u32,
    pub stream: u64,
    #[serde(default)]
    pub object: u64,
    /// Of an allocation.
    #[serde(default)]
    pub bytes: u64,
    pub at: Option<HostLine>,
}

/// The numbers are part of the shim's protocol.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NodeKind {
    Kernel,
    Copy,
    RecordEvent,
    WaitEvent,
    /// Its body is not known.
    Conditional,
    Other,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub kind: NodeKind,
    /// The indices of the nodes that it depends on.
    pub after: Vec<u32>,
    /// One of those, which may still run when it starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overlaps: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy: Option<Transfer>,
}

/// A graph as it was instantiated or last updated, with its children's nodes among its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Graph {
    pub id: u64,
    /// What its versions have in common.
    pub executable: u64,
    /// The kernels are in the order of a replay's launches.
    pub nodes: Vec<Node>,
}

/// What an access promises about other kernels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sharing {
    /// It is atomic on the whole device, or raises or polls a flag.
    pub is_strong: bool,
    /// It is a strong write, in code that has a fence.
    pub releases: bool,
    /// It is a strong read whose value is kept.
    pub acquires: bool,
    /// It may come after `griddepcontrol.wait`.
    pub follows_grid_wait: bool,
}

impl Sharing {
    pub fn is_usual(&self) -> bool {
        *self == Sharing::default()
    }
}

/// Some work has touched a word whose history was `previous`, which makes it `next`. Zero is the empty history.
/// `hooks/check/histories.h` sends one for all the words that change alike.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transition {
    pub context: u32,
    pub previous: u64,
    pub next: u64,
    /// Zero if the host's call has touched it.
    pub site: u64,
    /// The grid's key, or the call's mark.
    pub actor: u32,
    pub op: Op,
    /// Of the word.
    pub address: u64,
    /// A bit for each of its bytes, and the flags below.
    pub flags: u32,
    pub block: u32,
    pub thread: u32,
}

pub const BYTES_OF_WORD: u32 = 15;
/// It overwrites the word, so that `next` holds nothing of `previous`.
pub const OVERWRITES: u32 = 16;
/// Its block may have seen another's signal.
pub const HAS_ACQUIRED: u32 = 32;
/// The word had a history, but the work has met too many different ones.
pub const FORGETS: u32 = 64;

/// The host has used pinned memory while the copy with this mark may have been using it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostAccess {
    pub mark: u64,
    pub address: u64,
    /// What the copy does there.
    pub op_of_copy: Op,
    pub at: Option<HostLine>,
}
