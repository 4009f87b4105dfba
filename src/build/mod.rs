//! From sources to an instrumented program: clang, the pass, ptxas, nvlink and the host linker, cached.

mod cache;
mod compile;
mod debug_info;
mod dependencies;
mod driver;
mod flag_table;
mod flag_values;
mod flags;
mod host_half;
mod jobs;
mod link;
mod link_errors;
mod progress;
mod ptx_edits;
mod shadowing;
mod shim;
mod stand_in;
mod support;

pub use compile::belongs_to;
pub use flags::{Action, Flags, Input};
pub use shim::SHIM;

use crate::toolchain::{self, Architecture, Clang, Toolkit};
use anyhow::{Context, Result, anyhow};
use cache::Cache;
use progress::Progress;
use std::path::PathBuf;
use std::sync::OnceLock;

/// What to build for when neither a flag nor a GPU says.
pub const DEFAULT_ARCHITECTURE: Architecture = Architecture::plain(90);

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Target {
    /// What the source is compiled as, which `__CUDA_ARCH__` shows.
    pub source: Architecture,
    /// What the PTX is assembled for.
    pub machine: Architecture,
}

impl Target {
    /// One build has one architecture: the best of those asked for that `device` can run. Linked device code
    /// holds no PTX for the driver to compile, so older PTX is assembled for the device here.
    pub fn choose(asked: &[Architecture], device: Option<Architecture>) -> Target {
        let usable =
            |architecture: &&Architecture| device.is_some_and(|device| architecture.assembles_for(device));
        let source = asked
            .iter()
            .filter(usable)
            .max()
            .or(asked.iter().max())
            .copied()
            .or(device)
            .unwrap_or(DEFAULT_ARCHITECTURE);
        let machine = device
            .filter(|&device| source.assembles_for(device) && !source.runs_on(device))
            .unwrap_or(source);
        Target { source, machine }
    }
}

pub struct Builder {
    pub toolkit: Toolkit,
    pub target: Target,
    clang: Clang,
    flags: Flags,
    cache: Cache,
    progress: Progress,
    tools_key: String,
    tools_checked: OnceLock<Result<(), String>>,
}

impl Builder {
    pub fn new(flags: Flags, target: Target, quiet: bool) -> Result<Builder> {
        let (clang, toolkit) = (Clang::find()?, Toolkit::find(flags.cuda_path.as_deref())?);
        let tools_key = cache::digest((
            env!("CARGO_PKG_VERSION"),
            cache::stamp(&clang.path),
            cache::stamp(&toolkit.tool("ptxas")),
            toolkit.version,
        ));
        Ok(Builder {
            toolkit,
            target,
            clang,
            flags,
            cache: Cache::open()?,
            progress: Progress::new(quiet),
            tools_key,
            tools_checked: OnceLock::new(),
        })
    }

    /// Builds the program, and returns where it is in the cache.
    pub fn program(&self) -> Result<PathBuf> {
        let name = self
            .flags
            .files()
            .next()
            .and_then(|first| first.file_stem())
            .context("there is nothing to build")?;
        self.link(&self.link_line()?, name)
    }

    /// Compiles the sources, and returns where their objects are in the cache.
    pub fn objects(&self) -> Result<Vec<PathBuf>> {
        let sources: Vec<_> = self.flags.sources().collect();
        citrace::parallel::map(sources.len(), |index| self.compile(sources[index].0, sources[index].1))
            .into_iter()
            .collect()
    }

    pub fn library_directories(&self) -> Vec<PathBuf> {
        toolchain::library_directories(Some(&self.toolkit), Some(&self.clang))
    }

    /// Runs the tools to see that they can do the job. A build that is all cached needs none of that.
    fn check_tools(&self) -> Result<()> {
        let check = || {
            self.clang.check()?;
            self.toolkit.check_supports(self.target.source)?;
            self.toolkit.check_supports(self.target.machine)
        };
        self.tools_checked
            .get_or_init(|| check().map_err(|error| format!("{error:#}")))
            .clone()
            .map_err(|message| anyhow!(message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_target_is_the_best_that_the_device_runs() {
        let choose = |asked: &[u32], device: Option<u32>| {
            let asked: Vec<_> = asked.iter().copied().map(Architecture::plain).collect();
            let target = Target::choose(&asked, device.map(Architecture::plain));
            (target.source.number, target.machine.number)
        };
        assert_eq!(choose(&[], Some(86)), (86, 86));
        assert_eq!(choose(&[75, 80, 100], Some(90)), (80, 90));
        assert_eq!(choose(&[80], Some(86)), (80, 80));
        assert_eq!(choose(&[100], Some(90)), (100, 100));
        assert_eq!(choose(&[80], None), (80, 80));
    }
}
