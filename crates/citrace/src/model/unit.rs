//! What the pass learns about one translation unit.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Sites, kernels and variables are numbered from their unit's `id`, within this many bits.
pub const ID_BITS: u32 = 44;

/// The most sites that one record stands for.
pub const MOST_FOLLOWERS: u32 = 256;

/// A kind of GPU memory. The numbers are part of the hook ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Space {
    Global,
    Shared,
    Local,
    Constant,
    Texture,
}

impl Space {
    #[doc(hidden)]
    pub const ALL: [Space; 5] = [Space::Global, Space::Shared, Space::Local, Space::Constant, Space::Texture];

    #[doc(hidden)]
    pub fn from_number(number: u64) -> Option<Space> {
        Space::ALL.get(number as usize).copied()
    }

    #[doc(hidden)]
    pub fn bit(self) -> u32 {
        1 << self as u32
    }

    /// The name that reports use.
    pub fn name(self) -> &'static str {
        ["global", "shared", "local", "constant", "texture"][self as usize]
    }
}

/// What an access does. The numbers are part of the hook ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Op {
    Load,
    Store,
    Atomic,
}

impl Op {
    #[doc(hidden)]
    pub const ALL: [Op; 3] = [Op::Load, Op::Store, Op::Atomic];

    /// The name that reports use.
    pub fn name(self) -> &'static str {
        ["load", "store", "atomic"][self as usize]
    }
}

/// What code is instrumented for. The numbers are part of the shim's protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Trace,
    Profile,
    Check,
}

impl Mode {
    pub fn name(self) -> &'static str {
        ["trace", "profile", "check"][self as usize]
    }
}

/// The file of sites whose PTX has no line info. Their lines are the PTX's own.
pub const PTX_FILE: &str = "<PTX>";

/// The reason of a kernel that has no hooks, and was not asked for either. It is no gap.
pub const LEFT_OUT_BY_NAME: &str = "--kernel leaves it out";

/// The file of sites whose machine code has no line info. Their lines are their offsets in the kernel.
pub const MACHINE_CODE_FILE: &str = "<machine code>";

/// How hooks got into code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Route {
    /// When it was built, through clang.
    #[default]
    Bitcode,
    /// When it was loaded.
    Ptx,
    /// As callbacks, which Compute Sanitizer's library patched in.
    #[serde(rename = "machine-code")]
    MachineCode,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Unit {
    /// A hash of the unit, so that separately compiled units get different numbers without a link step.
    pub id: u64,
    #[serde(default)]
    pub route: Route,
    pub files: Vec<SourceFile>,
    /// Function names, which `Frame::function` indexes.
    pub functions: Vec<String>,
    pub sites: Vec<Site>,
    /// The kernels' symbols.
    pub kernels: Vec<String>,
    /// By a kernel's symbol, where they are known.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: BTreeMap<String, super::Resources>,
    pub variables: Vec<Variable>,
    /// The symbols of the device functions that it defines.
    #[serde(default)]
    pub definitions: Vec<String>,
    /// It is built with `-G`, and a debugger can stop at its accesses.
    #[serde(default)]
    pub has_stops: bool,
    /// None if nothing in it is hooked, so that it suits every mode.
    #[serde(default = "traced")]
    pub mode: Option<Mode>,
    #[serde(default)]
    pub checks: super::Checks,
    /// For `profile`: each function's sites, by id. Functions are numbered from `id` too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counters: Vec<Vec<(u64, super::Cells)>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceFile {
    pub path: String,
    /// False for the toolkit's, the compiler's and the system's headers.
    pub is_users: bool,
    /// Kept for the files that sites are reported in.
    pub text: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub file: u32,
    pub line: u32,
    pub column: u32,
    pub function: u32,
}

/// One operation in the code that touches memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    #[serde(flatten)]
    pub kind: SiteKind,
    /// The inline chain, innermost first. Never empty.
    pub frames: Vec<Frame>,
    /// The optimiser dropped the operation's own line, and this is a neighbour's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub approximate: bool,
    #[serde(flatten)]
    pub layout: Layout,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum SiteKind {
    Access {
        op: Op,
        /// Zero if it is not known.
        size: u32,
        /// The operation names its memory in another way, as a texture fetch does.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        no_address: bool,
    },
    /// Its requests carry, in place of addresses, one 8-byte word of what the site with index `of` moved.
    Value { of: u32, word: u32 },
    /// A barrier, an allocation or a free, which a finding may name.
    Landmark,
    /// A call into another unit, which is a gap unless that unit is instrumented too.
    Call { symbol: String },
    /// The pass cannot tell what this touches. Its executions are still counted.
    Uninstrumented { reason: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    /// None for `extern __shared__`, which each launch sizes.
    pub size: Option<u64>,
}

fn traced() -> Option<Mode> {
    Some(Mode::Trace)
}

/// What the compiler knows of the memory that a site accesses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variable: Option<String>,
    /// The size of the structs, if it indexes an array of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub struct_bytes: Option<u64>,
    /// The variable's rows, if it is declared with two dimensions or more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<DeclaredRows>,
    /// It works on a barrier object or a tensor map, whose layout is the hardware's. None of its cost is waste.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_machinery: bool,
    /// If ptxas merges it with its neighbours: the merged width for the first of them, and zero for the others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merged_size: Option<u32>,
    /// If it has no records of its own: how many sites back the one that stands for it is, and its distance in bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<(u32, i64)>,
    /// The kernel's argument that its address comes from, if a framework gave the name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub argument: Option<String>,
    #[serde(default, skip_serializing_if = "Language::is_usual")]
    pub language: Language,
    #[serde(default, skip_serializing_if = "super::Sharing::is_usual")]
    pub sharing: super::Sharing,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeclaredRows {
    pub row_bytes: u64,
    pub element_bytes: u64,
}

/// What a kernel is written in, which decides what its author can change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    /// Or any other in which the author says what each thread does.
    #[default]
    Cuda,
    /// The author says what a block does. The compiler shares that out among threads, and manages shared memory.
    Triton,
}

impl Language {
    fn is_usual(&self) -> bool {
        *self == Language::default()
    }
}

impl SiteKind {
    /// Why the operation is not instrumented, or not fully.
    pub fn shortfall(&self) -> Option<String> {
        match self {
            SiteKind::Access { no_address: true, .. } => {
                Some("recorded without an address or a size, which cannot be known".into())
            }
            SiteKind::Access { size: 0, .. } => {
                Some("recorded without a size, which is not known at compile time".into())
            }
            SiteKind::Uninstrumented { reason } => Some(reason.clone()),
            _ => None,
        }
    }
}

impl Unit {
    /// The frame that a site is reported at: the innermost in the user's code, else the innermost.
    pub fn reported_frame(&self, site: &Site) -> Frame {
        let in_users_code = |frame: &&Frame| self.files[frame.file as usize].is_users;
        *site.frames.iter().find(in_users_code).unwrap_or(&site.frames[0])
    }

    /// Takes those of its own kernels from a list by symbol.
    pub fn keep_resources(&mut self, known: &BTreeMap<String, super::Resources>) {
        let own = self.kernels.iter().filter_map(|symbol| Some((symbol.clone(), *known.get(symbol)?)));
        self.resources = own.collect();
    }

    /// Whether every index points at something. Units from a file are checked before use.
    pub fn is_consistent(&self) -> bool {
        let exists = |frame: &Frame| {
            (frame.file as usize) < self.files.len() && (frame.function as usize) < self.functions.len()
        };
        let has_frames = |site: &Site| !site.frames.is_empty() && site.frames.iter().all(exists);
        let has_leader = |(index, site): (u32, &Site)| {
            site.layout.follows.is_none_or(|(back, _)| (1..=index.min(MOST_FOLLOWERS)).contains(&back))
        };
        self.id >> ID_BITS == 0 && (0..).zip(&self.sites).all(has_leader) && self.sites.iter().all(has_frames)
    }
}
