//! What `check` looks for, and what it finds, in the hooks' own terms. `hooks/check/checks.h` is the other side.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Check {
    /// Out-of-bounds and misaligned accesses, use after free, and invalid frees
    Bounds,
    /// Reads of memory that nothing wrote
    Init,
    /// Data races
    Race,
    /// Barriers that only some of a block's threads reach
    Sync,
    /// Allocations that are never freed
    Leak,
}

/// A bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct Checks(pub u32);

impl Checks {
    /// All but leaks, which need no hook.
    pub const ON_DEVICE: Checks = Checks(15);

    pub fn has(self, check: Check) -> bool {
        self.0 >> check as u32 & 1 != 0
    }

    pub fn names(self) -> Vec<&'static str> {
        (0..)
            .zip(["bounds", "init", "race", "sync", "leak"])
            .filter(|(bit, _)| self.0 >> bit & 1 != 0)
            .map(|(_, name)| name)
            .collect()
    }
}

impl FromIterator<Check> for Checks {
    fn from_iter<I: IntoIterator<Item = Check>>(checks: I) -> Checks {
        Checks(checks.into_iter().fold(0, |bits, check| bits | 1 << check as u32))
    }
}

/// The numbers are those of the hooks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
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
    #[value(skip)]
    UnknownMemory,
    #[value(skip)]
    NotChecked,
    FailedLaunch,
    FailedCall,
    #[value(skip)]
    Stuck,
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
];

impl Verdict {
    pub fn from_number(number: u64) -> Option<Verdict> {
        VERDICTS.get(number as usize).map(|&(verdict, _)| verdict)
    }

    pub fn name(self) -> String {
        clap::ValueEnum::to_possible_value(&self).map_or(String::new(), |value| value.get_name().into())
    }

    pub fn is_warning(self) -> bool {
        matches!(self, Verdict::SameValue | Verdict::WarpSynchronous | Verdict::FailedCall)
    }
}

/// In what names an object: the rest is a variable's id, or `LOCAL_ARRAY`.
pub const KNOWN_ORIGIN: u64 = 1 << 61;
pub const LOCAL_ARRAY: u64 = 1 << 60;
/// Or the rest is the number of a note by the shim. With neither flag, it is a site's id.
pub const HOST_NOTE: u64 = 1 << 59;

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
    /// Reads `kFailure` of `runtime/shim/protocol.h`.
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
