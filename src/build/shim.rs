//! Builds the shim, which `run` preloads in front of the CUDA runtime.

use super::Builder;
use super::flags::joined;
use anyhow::Result;
use regex::Regex;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub const SHIM: &str = "libcudainstr-shim.so";

/// These return the status of an earlier call, and do not fail themselves.
const ERROR_QUERIES: [&str; 2] = ["cudaGetLastError", "cudaPeekAtLastError"];

impl Builder {
    /// The directory that holds the shim.
    pub fn shim(&self) -> Result<PathBuf> {
        self.support_step(("shim", "the host shim"), |sources, out| {
            let (host, forwarders) = (sources.join("runtime/shim"), out.join("forwarders.cpp"));
            fs_err::write(&forwarders, self.forwarders(out)?)?;
            let mut clang = self.host_library(&host.join("shim.cpp"), &out.join(SHIM));
            self.progress.run(clang.arg(joined("-I", &host)).arg(&forwarders).arg("-ldl"))
        })
    }

    /// A source that wraps each function of this toolkit's runtime that can fail.
    fn forwarders(&self, scratch: &Path) -> Result<String> {
        let fallible = self.functions_that_return_a_status(scratch)?;
        let mut source = String::from("#include \"forwarding.h\"\n");
        for name in self.toolkit.runtime_functions()? {
            let declared = without_stream_suffix(&name).unwrap_or(&name);
            if fallible.contains(declared) && !ERROR_QUERIES.contains(&declared) {
                source += &format!("FORWARD({name}, {declared})\n");
            }
        }
        Ok(source)
    }

    fn functions_that_return_a_status(&self, scratch: &Path) -> Result<BTreeSet<String>> {
        let preprocessed = scratch.join("runtime.ii");
        let mut clang = self.clang.command();
        clang.args(["-E", "-P", "-x", "c++"]).arg(self.toolkit.root.join("include/cuda_runtime_api.h"));
        self.progress.run(clang.arg("-o").arg(&preprocessed))?;
        let declarations = fs_err::read_to_string(&preprocessed)?;
        fs_err::remove_file(&preprocessed)?;
        let prototype = Regex::new(r"\bcudaError_t\s+(cuda\w+)\s*\(")?;
        Ok(prototype.captures_iter(&declarations).map(|found| found[1].to_owned()).collect())
    }
}

/// The function of which `name` is the twin for per-thread default streams, if it is one.
pub fn without_stream_suffix(name: &str) -> Option<&str> {
    name.strip_suffix("_ptsz").or(name.strip_suffix("_ptds"))
}
