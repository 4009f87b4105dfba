//! Everything in a recording that is not a request.

use super::{Space, Unit};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    Start(RunInfo),
    Unit(Unit),
    Launch(HostLaunch),
    GridStart(GridStart),
    Variable(VariablePlace),
    Allocation(NewAllocation),
    Free {
        address: u64,
        at: Option<HostLine>,
    },
    /// `cudaDeviceReset` freed everything on this device.
    Reset {
        device: u32,
    },
    Copy(Transfer),
    Ordering(super::Ordering),
    Graph(super::Graph),
    Transition(super::Transition),
    HostAccess(super::HostAccess),
    Counts(super::FunctionCounts),
    Time(super::KernelTime),
    /// A host line, or a variable's symbol, that findings name by its number.
    Note {
        number: u64,
        at: Option<HostLine>,
        symbol: Option<String>,
    },
    HostFinding {
        evidence: super::Evidence,
        at: Option<HostLine>,
    },
    Failure {
        failure: super::Failure,
        at: Option<HostLine>,
    },
    FindingCount {
        context: u32,
        index: u64,
        count: u64,
    },
    /// Something is missing from the recording.
    Gap {
        reason: String,
    },
    /// Something is left out of it on purpose.
    Notice {
        text: String,
    },
    /// The last event of a recording that was closed in order.
    End {
        requests: u64,
    },
}

/// The run that a recording holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunInfo {
    pub device: DeviceInfo,
    /// The working directory. Paths below it are shown relative to it.
    pub directory: String,
    /// The options that limited what was recorded, as they were typed.
    pub filters: Vec<String>,
    /// What was run: the sources or the program, with the compiler's flags.
    #[serde(default)]
    pub target: Vec<String>,
    /// The program's own arguments.
    #[serde(default)]
    pub arguments: Vec<String>,
    /// The process's rank under MPI or Slurm.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<u64>,
    #[serde(default)]
    #[doc(hidden)]
    pub mode: super::Mode,
    #[serde(default)]
    #[doc(hidden)]
    pub checks: super::Checks,
    #[serde(default)]
    #[doc(hidden)]
    pub suppressions: Vec<String>,
    #[serde(default)]
    #[doc(hidden)]
    pub hides_warnings: bool,
    /// How a launcher started the process. Empty if cudainstr did.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[doc(hidden)]
    pub command: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[doc(hidden)]
    pub hardware: Option<super::Hardware>,
}

impl RunInfo {
    /// A shell command that debugs this run.
    #[doc(hidden)]
    pub fn debug_command(&self, options: &[&str]) -> String {
        let mut words = vec!["cudainstr", "debug"];
        if self.target.is_empty() {
            words.push("PROGRAM");
        }
        words.extend(self.target.iter().map(String::as_str));
        words.extend(options);
        if !self.arguments.is_empty() {
            words.push("--");
            words.extend(self.arguments.iter().map(String::as_str));
        }
        shell_line(words.into_iter())
    }

    /// The process's command as a shell takes it, if a launcher started it.
    #[doc(hidden)]
    pub fn command_line(&self) -> Option<String> {
        Some(shell_line(self.command.iter().map(String::as_str))).filter(|line| !line.is_empty())
    }
}

fn shell_line<'w>(words: impl Iterator<Item = &'w str>) -> String {
    let is_plain = |word: &str| {
        !word.is_empty()
            && word.chars().all(|letter| letter.is_ascii_alphanumeric() || "+,-./:=_".contains(letter))
    };
    let quote = |word: &str| {
        if is_plain(word) { word.into() } else { shlex::try_quote(word).unwrap_or_default().into_owned() }
    };
    words.map(quote).collect::<Vec<_>>().join(" ")
}

/// What the program ran on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeviceInfo {
    pub name: String,
    pub simulated: bool,
}

impl DeviceInfo {
    #[doc(hidden)]
    pub fn new(name: String, simulated: bool) -> DeviceInfo {
        DeviceInfo { name, simulated }
    }
}

/// A line of host code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HostLine {
    pub file: String,
    pub line: u32,
}

impl HostLine {
    #[doc(hidden)]
    pub fn new(file: String, line: u32) -> HostLine {
        HostLine { file, line }
    }
}

/// A launch as the host asked for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostLaunch {
    pub context: u32,
    pub device: u32,
    pub symbol: String,
    pub instrumented: bool,
    /// Why the kernel is not instrumented.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u64,
    /// For a kernel of a graph: the first key of this replay, and how many it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay_keys: Option<[u32; 2]>,
    pub stream: u64,
    pub at: Option<HostLine>,
}

/// A launch as the device saw it begin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GridStart {
    pub context: u32,
    /// The key that the grid's requests carry. Keys rise in the order of the host's launch calls.
    pub key: u32,
    pub kernel: u64,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// False if a filter left the grid out.
    pub recorded: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VariablePlace {
    pub context: u32,
    pub key: u32,
    pub variable: u64,
    pub space: Space,
    pub address: u64,
}

/// How memory was allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum AllocationKind {
    Device,
    Managed,
    Pinned,
    Registered,
    Pitched,
    StreamOrdered,
    /// A `__device__` variable whose address the host asked for.
    Variable,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NewAllocation {
    pub device: u32,
    pub address: u64,
    pub size: u64,
    pub kind: AllocationKind,
    /// The variable's symbol, for that kind.
    pub symbol: Option<String>,
    pub at: Option<HostLine>,
}

/// Which way a copy went, as the program declared it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Direction {
    HostToHost,
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    /// `cudaMemcpyDefault`.
    Inferred,
    /// `cudaMemset`, which has no source.
    Fill,
}

/// A copy or fill made by the host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Transfer {
    pub direction: Direction,
    /// None for a CUDA array, which has no address.
    pub destination: Option<u64>,
    /// None for a CUDA array or a fill.
    pub source: Option<u64>,
    pub bytes: u64,
    pub stream: u64,
    pub at: Option<HostLine>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[doc(hidden)]
    pub rows: Option<Rows>,
    /// That of its stream.
    #[serde(default)]
    #[doc(hidden)]
    pub device: u32,
}

impl Transfer {
    /// One with no addresses and no line yet.
    #[doc(hidden)]
    pub fn new(direction: Direction, bytes: u64, stream: u64) -> Transfer {
        Transfer {
            direction,
            destination: None,
            source: None,
            bytes,
            stream,
            at: None,
            rows: None,
            device: 0,
        }
    }
}

/// The shape of a copy in two or three dimensions. Each pair is of the destination and the source.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rows {
    pub width: u64,
    pub height: u64,
    pub pitches: [u64; 2],
    pub slice_pitches: [u64; 2],
}

impl Transfer {
    /// What it loads or stores, row by row.
    pub(crate) fn ranges(&self, op: super::Op) -> impl Iterator<Item = std::ops::Range<u64>> {
        let side = usize::from(op == super::Op::Load);
        let whole = Rows { width: self.bytes, height: 1, pitches: [0; 2], slice_pitches: [0; 2] };
        let Rows { width, height, pitches, slice_pitches } =
            self.rows.filter(|rows| rows.pitches[side] >= rows.width && rows.height > 0).unwrap_or(whole);
        let start = [self.destination, self.source][side];
        (0..self.bytes.checked_div(width).unwrap_or(0)).map_while(move |row| {
            let to_slice = (row / height).checked_mul(slice_pitches[side])?;
            let to_row = (row % height).checked_mul(pitches[side])?;
            let start = start?.checked_add(to_slice)?.checked_add(to_row)?;
            Some(start..start.saturating_add(width))
        })
    }
}
