//! Builds the CPU device's stand-in for the CUDA runtime.

use super::Builder;
use super::flags::joined;
use super::shim::without_stream_suffix;
use anyhow::Result;
use std::path::PathBuf;

/// The calls with which a program starts to use the driver, or a library that has kernels of its own.
const GPU_ONLY: &[&str] = &[
    "cuInit",
    "cublasCreate_v2",
    "cublasLtCreate",
    "cublasXtCreate",
    "cudnnCreate",
    "cufftCreate",
    "cufftPlan1d",
    "cufftPlan2d",
    "cufftPlan3d",
    "cufftPlanMany",
    "curandCreateGenerator",
    "cusolverDnCreate",
    "cusolverSpCreate",
    "cusparseCreate",
    "ncclCommInitAll",
    "ncclCommInitRank",
];

impl Builder {
    /// The directory that holds the stand-in, under the name of the real runtime.
    pub fn stand_in_runtime(&self) -> Result<PathBuf> {
        self.support_step(("stand-in", "the CPU device's runtime"), |sources, out| {
            let (name, stubs, versions) =
                (self.toolkit.runtime_name(), out.join("stubs.cpp"), out.join("versions"));
            let exported = self.toolkit.runtime_functions()?;
            let definitions: String =
                exported.iter().map(String::as_str).chain(GPU_ONLY.iter().copied()).map(stub).collect();
            fs_err::write(
                &stubs,
                format!("extern \"C\" void cudainstr_lacks(const char *);\n{definitions}"),
            )?;
            fs_err::write(&versions, format!("{name} {{ global: cuda*; __cuda*; }};"))?;
            let mut clang =
                self.host_library(&sources.join("runtime/stand_in/runtime.cpp"), &out.join(&name));
            // Calls within the stand-in must not go back through the shim, which would report them again.
            clang.arg(&stubs).args(["-ldl", "-Wl,-Bsymbolic", &format!("-Wl,-soname,{name}"), "-Xlinker"]);
            self.progress.run(clang.arg(joined("--version-script=", &versions)))
        })
    }
}

/// A weak definition, which counts only if the stand-in has none of its own.
fn stub(name: &str) -> String {
    let head = r#"extern "C" __attribute__((weak, visibility("default")))"#;
    // Work runs as it is issued, so a per-thread default stream can be the legacy one.
    match without_stream_suffix(name) {
        Some(plain) => {
            format!("{head} __attribute__((naked)) void {name}() {{ asm(\"jmp {plain}@PLT\"); }}\n")
        }
        None => format!("{head} void {name}() {{ cudainstr_lacks(\"{name}\"); }}\n"),
    }
}
