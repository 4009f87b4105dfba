//! Builds the parts of `hooks/` for this toolchain, once.

use super::Builder;
use super::flags::joined;
use crate::abi::sources;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use std::process::Command;

/// nvlink refuses a callee that needs more registers than its caller may have, and no kernel has fewer than this.
const HOOK_REGISTERS: u32 = 24;
/// Launch bounds leave a kernel at least this many, and the checks are slow with fewer.
const CHECK_REGISTERS: u32 = 32;

/// The hooks that are called rather than inlined.
#[derive(Clone, Copy, Hash)]
pub enum Library {
    Common,
    Checks,
}

impl Builder {
    fn compile_hooks(&self, source: &Path, output: &Path) -> Command {
        let mut clang = self.cuda_driver();
        clang.args([
            "-x",
            "cuda",
            "--cuda-device-only",
            "-nocudainc",
            "-nocudalib",
            "-fgpu-rdc",
            "-std=c++17",
            "-O2",
            "-S",
        ]);
        clang.arg(source).arg("-o").arg(output);
        clang
    }

    /// The hooks to inline, as textual IR.
    pub(super) fn inlined_hooks(&self) -> Result<PathBuf> {
        let directory =
            self.support_step((("inlined", self.target), "the inlined hooks"), |sources, out| {
                let file = out.join("inlined.ll");
                self.progress.run(
                    self.compile_hooks(&sources.join("hooks/common/inlined.cu"), &file).arg("-emit-llvm"),
                )?;
                // The hooks must link into a module whatever its flags say, such as whether it flushes denormals.
                let text = fs_err::read_to_string(&file)?;
                Ok(fs_err::write(
                    &file,
                    Vec::from_iter(text.lines().filter(|line| !line.starts_with("!llvm.module.flags")))
                        .join("\n"),
                )?)
            })?;
        Ok(directory.join("inlined.ll"))
    }

    /// A relocatable cubin, with its PTX beside it.
    pub(super) fn hook_library(&self, library: Library) -> Result<PathBuf> {
        let (folder, what, registers) = match library {
            Library::Common => ("common", "the device hooks", HOOK_REGISTERS),
            Library::Checks => (
                "check",
                "the checks",
                self.flags.compile.max_registers.unwrap_or(u32::MAX).clamp(HOOK_REGISTERS, CHECK_REGISTERS),
            ),
        };
        let name = format!("cudainstr_{folder}.cubin");
        let directory = self.support_step(((library, registers, self.target), what), |sources, out| {
            let (cubin, ptx) = (out.join(&name), out.join(&name).with_extension("ptx"));
            self.progress
                .run(&mut self.compile_hooks(&sources.join("hooks").join(folder).join("library.cu"), &ptx))?;
            let mut ptxas = Command::new(self.toolkit.tool("ptxas"));
            ptxas.args([
                "-c",
                "-maxrregcount",
                &registers.to_string(),
                "-arch",
                &self.target.machine.to_string(),
            ]);
            self.progress.run(ptxas.arg(&ptx).arg("-o").arg(&cubin))?;
            crate::image::convergence::remove_yields(&cubin)
        })?;
        Ok(directory.join(name))
    }

    /// The libraries before they are assembled.
    pub fn hook_ptx(&self, is_checked: bool) -> Result<Vec<String>> {
        let libraries = [Library::Common].into_iter().chain(is_checked.then_some(Library::Checks));
        libraries
            .map(|library| Ok(fs_err::read_to_string(self.hook_library(library)?.with_extension("ptx"))?))
            .collect()
    }

    pub(super) fn host_library(&self, source: &Path, output: &Path) -> Command {
        let mut clang = self.clang.command();
        clang.args(["-std=c++17", "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread"]);
        clang.arg(joined("-isystem", self.toolkit.root.join("include"))).arg(source).arg("-o").arg(output);
        clang
    }

    pub(super) fn hook_sources(&self) -> Result<PathBuf> {
        self.cache.step(sources::FILES, |out| Ok(sources::unpack(out).map(|()| Vec::new())?))
    }

    pub(super) fn support_step(
        &self,
        (key, what): (impl std::hash::Hash, &str),
        make: impl FnOnce(&Path, &Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let sources = self.hook_sources()?;
        self.cache.step((key, &sources, &self.tools_key), |out| {
            self.check_tools()?;
            let _task = self.progress.task(format!("building {what}, once"));
            make(&sources, out).with_context(|| format!("cannot build {what}"))?;
            Ok(Vec::new())
        })
    }
}
