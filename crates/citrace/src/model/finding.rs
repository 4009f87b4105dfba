//! What `check` looks for, and what it finds, in the hooks' own terms. `hooks/check/checks.h` is the other side.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
pub enum Check {
    /// Out-of-bounds and misaligned accesses, use after free, and invalid frees
    Bounds,
    /// Reads of memory that nothing wrote
    Init,
    /// Data races
    Race,
    /// Barriers that only some of a block's threads reach, wrong masks of lanes, and where a hung kernel waits
    Sync,
    /// Allocations that are never freed
    Leak,
    /// Races between launches, copies, fills, frees and the host's use of pinned memory
    Streams,
}

/// A bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct Checks(pub u32);

impl Checks {
    /// All but leaks, which need no hook.
    pub const ON_DEVICE: Checks = Checks(15 | 1 << Check::Streams as u32);

    pub fn has(self, check: Check) -> bool {
        self.0 >> check as u32 & 1 != 0
    }

    pub fn names(self) -> Vec<&'static str> {
        const NAMES: [(Check, &str); 6] = [
            (Check::Bounds, "bounds"),
            (Check::Init, "init"),
            (Check::Race, "race"),
            (Check::Sync, "sync"),
            (Check::Streams, "streams"),
            (Check::Leak, "leak"),
        ];
        NAMES.into_iter().filter(|&(check, _)| self.has(check)).map(|(_, name)| name).collect()
    }
}

impl FromIterator<Check> for Checks {
    fn from_iter<I: IntoIterator<Item = Check>>(checks: I) -> Checks {
        Checks(checks.into_iter().fold(0, |bits, check| bits | 1 << check as u32))
    }
}

/// The numbers are those of the hooks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    OutOfBounds,
    UseAfterFree,
    Misaligned,
    UninitializedRead,
    Race,
    DivergentBarrier,
    InvalidFree,
    Leak,
    SameValue,
    WarpSynchronous,
    UnknownMemory,
    NotChecked,
    FailedLaunch,
    FailedCall,
    Stuck,
    InvalidMask,
    Deadlock,
    /// Takes back the waits that were told of.
    GoesOn,
    /// A race with a copy from pageable memory that has returned.
    StagedCopy,
}

/// Each verdict in the order of its number, with its name in `hooks/check/checks.h`.
pub const VERDICTS: &[(Verdict, &str)] = &[
    (Verdict::OutOfBounds, "kOutOfBounds"),
    (Verdict::UseAfterFree, "kUseAfterFree"),
    (Verdict::Misaligned, "kMisaligned"),
    (Verdict::UninitializedRead, "kUninitialised"),
    (Verdict::Race, "kRacing"),
    (Verdict::DivergentBarrier, "kDivergentBarrier"),
    (Verdict::InvalidFree, "kInvalidFree"),
    (Verdict::Leak, "kLeak"),
    (Verdict::SameValue, "kSameValue"),
    (Verdict::WarpSynchronous, "kWarpSynchronous"),
    (Verdict::UnknownMemory, "kUnknownMemory"),
    (Verdict::NotChecked, "kNotChecked"),
    (Verdict::FailedLaunch, "kFailedLaunch"),
    (Verdict::FailedCall, "kFailedCall"),
    (Verdict::Stuck, "kStuck"),
    (Verdict::InvalidMask, "kInvalidMask"),
    (Verdict::Deadlock, "kDeadlock"),
    (Verdict::GoesOn, "kGoesOn"),
    (Verdict::StagedCopy, "kStagedCopy"),
];

impl Verdict {
    pub fn from_number(number: u64) -> Option<Verdict> {
        VERDICTS.get(number as usize).map(|&(verdict, _)| verdict)
    }

    /// What users call it. Empty for those that only the hooks and the reader use.
    pub fn name(self) -> String {
        let name = match self {
            Verdict::OutOfBounds => "out-of-bounds",
            Verdict::UseAfterFree => "use-after-free",
            Verdict::Misaligned => "misaligned",
            Verdict::UninitializedRead => "uninitialized-read",
            Verdict::Race => "race",
            Verdict::DivergentBarrier => "divergent-barrier",
            Verdict::InvalidFree => "invalid-free",
            Verdict::Leak => "leak",
            Verdict::SameValue => "same-value",
            Verdict::WarpSynchronous => "warp-synchronous",
            Verdict::FailedLaunch => "failed-launch",
            Verdict::FailedCall => "failed-call",
            Verdict::InvalidMask => "invalid-mask",
            Verdict::Deadlock => "deadlock",
            Verdict::StagedCopy => "staged-copy",
            Verdict::UnknownMemory | Verdict::NotChecked | Verdict::Stuck | Verdict::GoesOn => "",
        };
        name.into()
    }

    /// Those that users see and can name.
    pub fn kinds() -> impl Iterator<Item = Verdict> {
        (0..).map_while(Verdict::from_number).filter(|verdict| !verdict.name().is_empty())
    }

    pub fn is_warning(self) -> bool {
        matches!(
            self,
            Verdict::SameValue | Verdict::WarpSynchronous | Verdict::FailedCall | Verdict::StagedCopy
        )
    }
}

/// In what names an object: the rest is a variable's id, or `LOCAL_ARRAY`.
pub const KNOWN_ORIGIN: u64 = 1 << 61;
pub const LOCAL_ARRAY: u64 = 1 << 60;
/// Or the rest is the number of a note by the shim. With neither flag, it is a site's id.
pub const HOST_NOTE: u64 = 1 << 59;

/// The `detail` of a race: one of its accesses is asynchronous, and was not waited for.
pub const STILL_IN_FLIGHT: u64 = 1;
/// Or a store is in order, but is not fenced for the asynchronous read.
pub const WITHOUT_PROXY_FENCE: u64 = 2;
/// That of a use after free: the memory is another block's.
pub const OF_EXITED_BLOCK: u64 = 3;
/// That of a use after free or an access out of bounds: the range is all that a tensor map describes.
pub const OF_TENSOR_MAP: u64 = 4;

/// The first occurrence of a finding.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub verdict: Verdict,
    pub address: u64,
    pub size: u64,
    pub object_start: u64,
    pub object_size: u64,
    /// Zero if there is no object.
    pub made: u64,
    pub freed: u64,
}

impl Evidence {
    /// Of a finding that concerns no address and no object.
    pub fn bare(verdict: Verdict) -> Evidence {
        Evidence { verdict, address: 0, size: 0, object_start: 0, object_size: 0, made: 0, freed: 0 }
    }
}

/// A call that the CUDA runtime refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub verdict: Verdict,
    /// The runtime's function.
    pub call: String,
    /// Such as `cudaErrorInvalidValue`.
    pub error: String,
    /// For the launch of one kernel.
    pub kernel: Option<String>,
    pub cause: String,
}

impl Failure {
    /// Reads `kFailure` of `src/abi/message.rs`.
    pub fn from_message(verdict: u64, text: &str) -> Option<Failure> {
        let [call, error, symbol, cause] = Vec::from_iter(text.splitn(4, '\n')).try_into().ok()?;
        Some(Failure {
            verdict: Verdict::from_number(verdict)?,
            call: call.into(),
            error: error.into(),
            kernel: (!symbol.is_empty()).then(|| super::short_name(symbol)),
            cause: cause.into(),
        })
    }
}

/// The rest of what a hook sends.
pub struct DeviceEvidence {
    /// Of its count.
    pub index: u64,
    pub thread: u32,
    pub other_site: u64,
    /// Its block and thread.
    pub other: Option<[u32; 2]>,
    pub detail: u64,
}

/// In the order of `Finding` in `hooks/check/checks.h`.
pub fn evidence_in(words: &[u64]) -> Option<(Evidence, DeviceEvidence)> {
    let &[
        verdict,
        index,
        thread,
        address,
        size,
        object_start,
        object_size,
        made,
        freed,
        other_site,
        other_block,
        other_thread,
        detail,
    ] = words
    else {
        return None;
    };
    let other = u32::try_from(other_block).ok().map(|block| [block, other_thread as u32]);
    let evidence = Evidence {
        verdict: Verdict::from_number(verdict)?,
        address,
        size,
        object_start,
        object_size,
        made,
        freed,
    };
    Some((evidence, DeviceEvidence { index, thread: thread as u32, other_site, other, detail }))
}
