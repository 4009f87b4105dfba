//! Builds the device code of `hooks/` for one compiler and architecture, once.

use super::Compiler;
use crate::image::convergence;
use anyhow::Result;
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::process::Command;

/// nvlink refuses a callee that needs more registers than its caller may have, and no kernel has fewer than this.
const HOOK_REGISTERS: u32 = 24;
/// Launch bounds leave a kernel at least this many, and the checks are slow with fewer.
const CHECK_REGISTERS: u32 = 32;

pub struct HookLibraries<'a> {
    pub compiler: &'a Compiler<'a>,
    /// The user's `-maxrregcount`.
    pub max_registers: Option<u32>,
}

impl HookLibraries<'_> {
    /// The hooks to inline, as textual IR.
    pub(super) fn inlined(&self) -> Result<PathBuf> {
        const NAME: &str = "inlined.ll";
        let directory = self.build_once("the inlined hooks", (), |sources, out| {
            let file = out.join(NAME);
            let mut clang = self.clang(&sources.join("hooks/common/inlined.cu"), &file);
            self.compiler.workshop.progress.run(clang.arg("-emit-llvm"))?;
            // The hooks must link into a module whatever its flags say, such as whether it flushes denormals.
            let text = fs_err::read_to_string(&file)?;
            let kept = Vec::from_iter(text.lines().filter(|line| !line.starts_with("!llvm.module.flags")));
            fs_err::write(&file, kept.join("\n"))?;
            Ok(())
        })?;
        Ok(directory.join(NAME))
    }

    /// The same as PTX.
    pub fn inlined_ptx(&self) -> Result<String> {
        const NAME: &str = "inlined.ptx";
        let directory = self.build_once("the hooks for PTX", (), |sources, out| {
            let mut clang = self.clang(&sources.join("hooks/common/inlined.cu"), &out.join(NAME));
            self.compiler.workshop.progress.run(clang.arg("-fno-verbose-asm"))
        })?;
        Ok(fs_err::read_to_string(directory.join(NAME))?)
    }

    /// The hooks that are called rather than inlined, as relocatable cubins in the order that nvlink gets them.
    pub fn cubins(&self, with_checks: bool) -> Result<Vec<PathBuf>> {
        let mut cubins = Vec::new();
        if with_checks {
            let registers = self.max_registers.unwrap_or(u32::MAX).clamp(HOOK_REGISTERS, CHECK_REGISTERS);
            cubins.push(self.library("the checks", "check", registers)?);
        }
        cubins.push(self.library("the device hooks", "common", HOOK_REGISTERS)?);
        Ok(cubins)
    }

    /// The same before they are assembled, for the CPU device. Each comes after those that it uses.
    pub fn ptx(&self, with_checks: bool) -> Result<Vec<String>> {
        let mut texts = Vec::new();
        for cubin in self.cubins(with_checks)?.iter().rev() {
            texts.push(fs_err::read_to_string(cubin.with_extension("ptx"))?);
        }
        Ok(texts)
    }

    /// The cubin of `hooks/FOLDER/library.cu`, with its PTX beside it.
    fn library(&self, what: &str, folder: &str, registers: u32) -> Result<PathBuf> {
        let name = format!("cudainstr_{folder}.cubin");
        let directory = self.build_once(what, registers, |sources, out| {
            let source = sources.join("hooks").join(folder).join("library.cu");
            let cubin = out.join(&name);
            let ptx = cubin.with_extension("ptx");
            self.compiler.workshop.progress.run(&mut self.clang(&source, &ptx))?;
            let options = ["-c", "-maxrregcount", &registers.to_string()];
            self.compiler.assembler(false).assemble(&ptx, &options, &cubin)?;
            convergence::remove_yields(&cubin)
        })?;
        Ok(directory.join(name))
    }

    fn clang(&self, source: &Path, output: &Path) -> Command {
        let mut clang = self.compiler.cuda_driver();
        clang.args(["-x", "cuda", "--cuda-device-only", "-nocudainc", "-nocudalib", "-fgpu-rdc"]);
        clang.args(["-std=c++17", "-O2", "-S"]).arg(source).arg("-o").arg(output);
        clang
    }

    fn build_once(
        &self,
        what: &str,
        key: impl Hash,
        make: impl FnOnce(&Path, &Path) -> Result<()>,
    ) -> Result<PathBuf> {
        self.compiler.workshop.build_once(what, (&self.compiler.key, key), |sources, out| {
            self.compiler.check()?;
            make(sources, out)
        })
    }
}
