//! All that a command says about a run.

use super::{DeviceChoice, Form, Recipe};
use crate::record::Filters;
use citrace::model::Stop;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub struct Request {
    /// It names the sources or the built program, unless there is a launcher.
    pub recipe: Recipe,
    /// A command such as ctest, of which each process is recorded.
    pub launcher: Option<OsString>,
    /// Those of the launcher, or else of the program.
    pub arguments: Vec<OsString>,

    pub device: DeviceChoice,
    /// For the CPU device: the seed by which warps are interleaved.
    pub shuffle: Option<u64>,
    /// For the CPU device: compare the recording with what was executed.
    pub audit: bool,

    /// Also run the program without hooks, and time its launches.
    pub times_launches: bool,
    pub estimates_caches: bool,

    pub timeout: Option<Duration>,
    pub machine_code: MachineCode,
    pub filters: Filters,
    /// The same as options, for reports to quote.
    pub filters_as_typed: Vec<String>,
    pub regions: Regions,
    pub max_bytes: u64,
    /// For each multiprocessor.
    pub ring_bytes: u64,
    /// The rules by which findings are set aside.
    pub suppressions: Vec<String>,
    pub hides_warnings: bool,

    pub outputs: Outputs,
    /// Files that the command has read, and no output may replace.
    pub other_inputs: Vec<PathBuf>,
}

/// Whether the kernels that no other route can serve are patched.
#[derive(Clone, Copy, PartialEq)]
pub enum MachineCode {
    /// If that is possible.
    Auto,
    On,
    Off,
}

/// Which of the parts that a script marks with `cudainstr.region` are recorded.
pub enum Regions {
    /// Or the whole script, if it does not import `cudainstr`.
    All,
    Named(Vec<String>),
    /// The whole script is.
    Ignored,
}

pub struct Outputs {
    /// Without it, a recording is named after the program.
    pub main: Option<(PathBuf, Form)>,
    pub json: Option<PathBuf>,
    pub sarif: Option<PathBuf>,
}

pub enum Debugging {
    /// Start a debugger on the program.
    Start { stop_at: Option<Box<Stop>>, options: Vec<OsString> },
    /// Record for a debugger that runs already. The launcher takes over stdout, to tell it the environment.
    Collect,
}

impl Request {
    /// Whether the kernels that `--kernel` names are patched even if a faster route could serve them.
    pub fn prefers_machine_code(&self) -> bool {
        self.machine_code == MachineCode::On && self.filters.kernel.is_some()
    }

    /// The words that may name a file which is read, such as the program's data or `@flags`.
    pub(super) fn files_named(&self) -> Vec<&Path> {
        let mut files = Vec::from_iter(self.other_inputs.iter().map(PathBuf::as_path));
        for word in self.recipe.words.iter().chain(&self.launcher).chain(&self.arguments) {
            let name = word.as_bytes().strip_prefix(b"@").unwrap_or(word.as_bytes());
            files.push(Path::new(OsStr::from_bytes(name)));
        }
        files
    }
}
