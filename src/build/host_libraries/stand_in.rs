//! Builds the CPU device's stand-ins for the CUDA driver and runtime.

use super::{HostLibrary, REAL_DRIVER, compiler, functions_in, without_stream_suffix};
use crate::support::command::joined;
use crate::toolchain::Workshop;
use anyhow::Result;

/// The calls with which a program starts to use a library that has kernels of its own.
const GPU_ONLY: &[&str] = &[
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

pub fn stand_in_driver(workshop: &Workshop) -> Result<HostLibrary> {
    let toolkit = &workshop.toolkit;
    let directory = workshop.build_once("the CPU device's driver", (), |sources, out| {
        let mut functions = functions_in(toolkit, "cuda.h", "CUresult", &[])?;
        functions.extend(functions_in(
            toolkit,
            "cuda.h",
            "CUresult",
            &["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"],
        )?);
        let generated = out.join("stubs.cpp");
        fs_err::write(&generated, stubs(functions.iter().map(String::as_str)))?;

        let source = sources.join("runtime/stand_in/driver/driver.cpp");
        let mut compiler = compiler(toolkit, &source, &out.join(REAL_DRIVER))?;
        compiler.arg(&generated).arg("-ldl").arg(format!("-Wl,-soname,{REAL_DRIVER}"));
        // Calls within the driver must not go back through the shim, which would report them again.
        workshop.progress.run(compiler.arg("-Wl,-Bsymbolic"))
    })?;
    Ok(HostLibrary { directory, name: REAL_DRIVER.into() })
}

/// It has the name of the real runtime, so that the loader takes it for that.
pub fn stand_in_runtime(workshop: &Workshop) -> Result<HostLibrary> {
    let name = workshop.toolkit.runtime_name();
    let directory = workshop.build_once("the CPU device's runtime", (), |sources, out| {
        let generated = out.join("stubs.cpp");
        let functions = workshop.toolkit.runtime_functions()?;
        fs_err::write(
            &generated,
            stubs(functions.iter().map(String::as_str).chain(GPU_ONLY.iter().copied())),
        )?;
        let versions = out.join("versions");
        fs_err::write(&versions, format!("{name} {{ global: cuda*; __cuda*; }};"))?;

        let source = sources.join("runtime/stand_in/runtime/runtime.cpp");
        let mut compiler = compiler(&workshop.toolkit, &source, &out.join(&name))?;
        compiler.arg(&generated).arg("-ldl").arg(format!("-Wl,-soname,{name}"));
        // Calls within the stand-in must not go back through the shim, which would report them again.
        compiler.arg("-Wl,-Bsymbolic");
        workshop.progress.run(compiler.arg("-Xlinker").arg(joined("--version-script=", &versions)))
    })?;
    Ok(HostLibrary { directory, name })
}

/// A source that defines all that the real library does, so that any program loads.
fn stubs<'n>(names: impl Iterator<Item = &'n str>) -> String {
    let mut source = String::from("extern \"C\" void cudainstr_lacks(const char *);\n");
    for name in names {
        source += &stub(name);
    }
    source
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
