//! Builds the parts of `hooks/` for this toolchain, once.

use super::Builder;
use super::flags::joined;
use crate::toolchain::hook_sources;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use std::process::Command;

const HOOK_LIBRARY: &str = "cudainstr_hooks.cubin";
pub const SHIM: &str = "libcudainstr-shim.so";

/// nvlink refuses a callee that needs more registers than its caller may have, and no kernel has fewer than this.
const HOOK_REGISTERS: &str = "24";

pub struct DeviceHooks {
    /// The hooks to inline, as textual IR.
    pub fast: PathBuf,
    /// The hooks to call, as a relocatable cubin.
    pub library: PathBuf,
}

impl Builder {
    /// The directory that holds the shim.
    pub fn shim(&self) -> Result<PathBuf> {
        self.support_step(("shim", "the host shim"), |sources, out| {
            self.progress.run(self.host_library(&sources.join("host/shim.cpp"), &out.join(SHIM)).arg("-ldl"))
        })
    }

    pub(super) fn device_hooks(&self) -> Result<DeviceHooks> {
        let directory = self.support_step((self.target, "the device hooks"), |sources, out| {
            let compile = |source: &str, output: &Path| {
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
                clang.arg(sources.join("device").join(source)).arg("-o").arg(output);
                clang
            };
            let (fast, ptx) = (out.join("fast.ll"), out.join("library.ptx"));
            self.progress.run(compile("fast.cu", &fast).arg("-emit-llvm"))?;
            // The hooks must link into a module whatever its flags say, such as whether it flushes denormals.
            let text = fs_err::read_to_string(&fast)?;
            fs_err::write(
                &fast,
                text.lines()
                    .filter(|line| !line.starts_with("!llvm.module.flags"))
                    .collect::<Vec<_>>()
                    .join("\n"),
            )?;
            self.progress.run(&mut compile("library.cu", &ptx))?;
            let mut ptxas = Command::new(self.toolkit.tool("ptxas"));
            ptxas.args(["-c", "-maxrregcount", HOOK_REGISTERS, "-arch", &self.target.machine.to_string()]);
            self.progress.run(ptxas.arg(&ptx).arg("-o").arg(out.join(HOOK_LIBRARY)))?;
            super::convergence::remove_yields(&out.join(HOOK_LIBRARY))
        })?;
        Ok(DeviceHooks { fast: directory.join("fast.ll"), library: directory.join(HOOK_LIBRARY) })
    }

    /// The hook library before it is assembled.
    pub fn hook_ptx(&self) -> Result<String> {
        Ok(fs_err::read_to_string(self.device_hooks()?.library.with_file_name("library.ptx"))?)
    }

    pub(super) fn host_library(&self, source: &Path, output: &Path) -> Command {
        let mut clang = self.clang.command();
        clang.args(["-std=c++17", "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread"]);
        clang.arg(joined("-isystem", self.toolkit.root.join("include"))).arg(source).arg("-o").arg(output);
        clang
    }

    pub(super) fn hook_sources(&self) -> Result<PathBuf> {
        self.cache.step(hook_sources::FILES, |out| Ok(hook_sources::unpack(out).map(|()| Vec::new())?))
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
