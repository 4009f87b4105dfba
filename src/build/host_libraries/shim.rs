//! Builds the shim, which is preloaded and stands in for the CUDA driver.

use super::{HostLibrary, REAL_DRIVER, compiler, functions_in, without_stream_suffix};
use crate::support::cache;
use crate::support::command::joined;
use crate::toolchain::{Toolkit, Workshop};
use anyhow::Result;
use std::path::Path;

const NAME: &str = "libcudainstr-shim.so";
const DRIVER: &str = "libcuda.so.1";

/// These return the status of an earlier call, and do not fail themselves.
const ERROR_QUERIES: [&str; 2] = ["cudaGetLastError", "cudaPeekAtLastError"];
/// Compiled host code launches through these, which the runtime's header does not declare.
const PRIVATE_FUNCTIONS: [&str; 2] = ["__cudaGetKernel", "__cudaLaunchKernel"];

pub fn shim(workshop: &Workshop) -> Result<HostLibrary> {
    let toolkit = &workshop.toolkit;
    let directory = workshop.build_once("the host shim", (), |sources, out| {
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
        // Some programs open the driver by the name that is meant for the linker.
        Ok(fs_err::os::unix::fs::symlink(NAME, out.join("libcuda.so"))?)
    })?;
    Ok(HostLibrary { directory, name: NAME.into() })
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
