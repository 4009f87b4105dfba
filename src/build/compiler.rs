//! clang, set up for one toolkit and one architecture. Whatever needs clang or libLLVM starts from here.

use super::Target;
use crate::support::cache;
use crate::support::command::joined;
use crate::toolchain::{self, Assembler, Clang, Workshop};
use anyhow::{Result, anyhow};
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

pub struct Compiler<'w> {
    pub workshop: &'w Workshop,
    pub target: Target,
    pub(super) clang: Clang,
    /// Stands for all of the above in the cache's keys.
    pub(super) key: String,
    checked: OnceLock<Result<(), String>>,
}

impl<'w> Compiler<'w> {
    pub fn new(workshop: &'w Workshop, target: Target) -> Result<Compiler<'w>> {
        let clang = Clang::find()?;
        let key = cache::digest((&workshop.key, cache::stamp(&clang.path), target));
        Ok(Compiler { workshop, target, clang, key, checked: OnceLock::new() })
    }

    pub fn library_directories(&self) -> Vec<PathBuf> {
        toolchain::library_directories(Some(&self.workshop.toolkit), Some(&self.clang))
    }

    /// Runs the tools, once, to see that they can do the job. A build that is all cached needs none of that.
    pub(super) fn check(&self) -> Result<()> {
        let verdict = self.checked.get_or_init(|| self.try_tools().map_err(|error| format!("{error:#}")));
        verdict.clone().map_err(|message| anyhow!(message))
    }

    /// Whether this is the right clang, and libLLVM loads.
    pub(super) fn check_is_there(&self) -> Result<()> {
        self.clang.check()?;
        toolchain::llvm_version()?;
        Ok(())
    }

    fn try_tools(&self) -> Result<()> {
        self.check_is_there()?;
        self.workshop.toolkit.check_supports(self.target.source)?;
        self.workshop.toolkit.check_supports(self.target.machine)
    }

    /// clang for the target architecture, without any of the user's flags.
    pub(super) fn cuda_driver(&self) -> Command {
        let toolkit = &self.workshop.toolkit;
        let mut clang = self.clang.command();
        clang.arg(joined("--cuda-path=", &toolkit.root));
        clang.arg(format!("--offload-arch={}", self.target.source.as_clang_knows_it()));
        clang.args(["--no-offload-new-driver", "-Wno-unknown-cuda-version"]);
        // clang takes CUDA 13 for 12.9, whose PTX has neither sm_88 nor sm_110.
        if toolkit.version.major() >= 13 {
            clang.arg("--cuda-feature=+ptx90");
        }
        clang
    }

    pub(super) fn assembler(&self, for_debugger: bool) -> Assembler<'w> {
        Assembler { workshop: self.workshop, machine: self.target.machine, for_debugger, is_quiet: false }
    }
}
