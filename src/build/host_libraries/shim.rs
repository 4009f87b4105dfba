//! Builds the shim, which is preloaded and stands in for the CUDA driver.

use super::{HostLibrary, REAL_DRIVER, compiler, functions_in, without_stream_suffix};
use crate::support::cache;
use crate::support::command::joined;
use crate::toolchain::{Toolkit, Workshop, sources};
use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};

const NAME: &str = "libcudainstr-shim.so";
const DRIVER: &str = "libcuda.so.1";
/// Triton looks for the driver's file, and some programs open it by the name that is meant for the linker.
const NAMES: [&str; 3] = [NAME, DRIVER, "libcuda.so"];

/// These return the status of an earlier call, and do not fail themselves.
const ERROR_QUERIES: [&str; 2] = ["cudaGetLastError", "cudaPeekAtLastError"];
/// Compiled host code launches through these, which the runtime's header does not declare.
const PRIVATE_FUNCTIONS: [&str; 2] = ["__cudaGetKernel", "__cudaLaunchKernel"];

pub fn shim(workshop: &Workshop) -> Result<HostLibrary> {
    let directory = match packaged(&workshop.toolkit) {
        Some(library) => cache::link_farm(&library, &NAMES.map(|name| (name, library.clone())))?,
        None => compiled(workshop)?,
    };
    Ok(HostLibrary { directory, name: NAME.into() })
}

/// Puts a copy into `folder`, for a package whose executable lies there too.
pub fn package_shim(workshop: &Workshop, folder: &Path) -> Result<()> {
    ensure!(
        sources::has_compiled_hooks(),
        "this cudainstr was built without clang 22, so its users would need one; install it, run `cargo clean`, and build again"
    );
    fs_err::copy(compiled(workshop)?.join(NAME), folder.join(packaged_name(&workshop.toolkit)))?;
    Ok(())
}

/// The runtime's functions, which it wraps, keep their signatures within a major version.
fn packaged_name(toolkit: &Toolkit) -> String {
    format!("{NAME}.{}", toolkit.version.major())
}

fn packaged(toolkit: &Toolkit) -> Option<PathBuf> {
    let library = std::env::current_exe().ok()?.with_file_name(packaged_name(toolkit));
    library.exists().then_some(library)
}

fn compiled(workshop: &Workshop) -> Result<PathBuf> {
    let toolkit = &workshop.toolkit;
    workshop.build_once("the host shim", (), |sources, out| {
        let folder = sources.join("runtime/shim");
        let generated = out.join("forwarders.cpp");
        fs_err::write(&generated, forwarders(toolkit)?)?;
        // The linker needs only the name of the driver. Which one that is, is settled for each run.
        let empty = out.join("empty.cpp");
        let placeholder = out.join("placeholder.so");
        fs_err::write(&empty, "")?;
        let soname = |name| format!("-Wl,-soname,{name}");
        workshop.progress.run(compiler(toolkit, &empty, &placeholder)?.arg(soname(REAL_DRIVER)))?;

        let mut compiler = compiler(toolkit, &folder.join("shim.cpp"), &out.join(NAME))?;
        compiler.arg(format!("-DCUDAINSTR_REAL_DRIVER=\"{REAL_DRIVER}\"")).arg(joined("-I", &folder));
        compiler.arg(&generated).arg(soname(DRIVER)).args(["-ldl", "-Wl,-Bsymbolic,--no-as-needed"]);
        workshop.progress.run(compiler.arg(&placeholder))?;
        for alias in &NAMES[1..] {
            fs_err::os::unix::fs::symlink(NAME, out.join(alias))?;
        }
        Ok(())
    })
}

/// NVIDIA's driver at `path`, under the name by which the shim looks for it.
pub fn real_driver(path: &Path) -> Result<HostLibrary> {
    let directory = cache::link_farm(path, &[(REAL_DRIVER.to_owned(), path.to_owned())])?;
    Ok(HostLibrary { directory, name: REAL_DRIVER.into() })
}

/// A source that wraps each function of this toolkit's runtime that can fail.
fn forwarders(toolkit: &Toolkit) -> Result<String> {
    let mut fallible = functions_in(toolkit, "cuda_runtime_api.h", "cudaError_t", &[])?;
    fallible.extend(PRIVATE_FUNCTIONS.map(String::from));
    let mut source = String::from("#include \"forwarding.h\"\n");
    for name in toolkit.runtime_functions()? {
        let declared = without_stream_suffix(&name).unwrap_or(&name);
        if fallible.contains(declared) && !ERROR_QUERIES.contains(&declared) {
            source += &format!("FORWARD({name}, {declared})\n");
        }
    }
    Ok(source)
}
