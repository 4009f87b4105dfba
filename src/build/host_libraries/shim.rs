//! Builds the shim, which is preloaded in front of the CUDA runtime.

use super::{HostLibrary, compiler, without_stream_suffix};
use crate::support::command::{answer, joined};
use crate::toolchain::{self, Toolkit, Workshop};
use anyhow::Result;
use regex::Regex;
use std::collections::BTreeSet;

const NAME: &str = "libcudainstr-shim.so";

/// These return the status of an earlier call, and do not fail themselves.
const ERROR_QUERIES: [&str; 2] = ["cudaGetLastError", "cudaPeekAtLastError"];

pub fn shim(workshop: &Workshop) -> Result<HostLibrary> {
    let directory = workshop.build_once("the host shim", (), |sources, out| {
        let folder = sources.join("runtime/shim");
        let generated = out.join("forwarders.cpp");
        fs_err::write(&generated, forwarders(&workshop.toolkit)?)?;
        let mut compiler = compiler(&workshop.toolkit, &folder.join("shim.cpp"), &out.join(NAME))?;
        workshop.progress.run(compiler.arg(joined("-I", &folder)).arg(&generated).arg("-ldl"))
    })?;
    Ok(HostLibrary { directory, name: NAME.into() })
}

/// A source that wraps each function of this toolkit's runtime that can fail.
fn forwarders(toolkit: &Toolkit) -> Result<String> {
    let fallible = functions_that_return_a_status(toolkit)?;
    let mut source = String::from("#include \"forwarding.h\"\n");
    for name in toolkit.runtime_functions()? {
        let declared = without_stream_suffix(&name).unwrap_or(&name);
        if fallible.contains(declared) && !ERROR_QUERIES.contains(&declared) {
            source += &format!("FORWARD({name}, {declared})\n");
        }
    }
    Ok(source)
}

fn functions_that_return_a_status(toolkit: &Toolkit) -> Result<BTreeSet<String>> {
    let mut preprocessor = toolchain::host_compiler()?;
    preprocessor.args(["-E", "-P", "-x", "c++"]).arg(toolkit.root.join("include/cuda_runtime_api.h"));
    let declarations = answer(&mut preprocessor)?;
    let prototype = Regex::new(r"\bcudaError_t\s+(cuda\w+)\s*\(")?;
    Ok(prototype.captures_iter(&declarations).map(|found| found[1].to_owned()).collect())
}
