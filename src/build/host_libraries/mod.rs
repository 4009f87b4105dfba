//! Builds the libraries of `runtime/`, which are loaded into the user's program, once for each toolkit.
//!
//! Any C++ compiler will do. So the cache's key names none, and a library that is there is used without one.

mod shim;
mod stand_in;

pub use shim::shim;
pub use stand_in::stand_in_runtime;

use crate::support::command::joined;
use crate::toolchain::{self, Toolkit};
use anyhow::Result;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A shared library in the cache.
pub struct HostLibrary {
    pub directory: PathBuf,
    pub name: String,
}

/// The command that makes a library of `source`. More inputs may follow.
fn compiler(toolkit: &Toolkit, source: &Path, library: &Path) -> Result<Command> {
    let mut compiler = toolchain::host_compiler()?;
    compiler.args(["-std=c++17", "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread"]);
    // Every function of the runtime is wrapped, deprecated or not.
    compiler.arg("-Wno-deprecated-declarations");
    compiler.arg(joined("-isystem", toolkit.root.join("include"))).arg(source).arg("-o").arg(library);
    Ok(compiler)
}

/// The function of which `name` is the twin for per-thread default streams, if it is one.
fn without_stream_suffix(name: &str) -> Option<&str> {
    name.strip_suffix("_ptsz").or(name.strip_suffix("_ptds"))
}
