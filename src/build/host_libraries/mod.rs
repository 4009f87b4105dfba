//! Builds the libraries of `runtime/`, which are loaded into the user's program, once for each toolkit.
//!
//! Any C++ compiler will do. So the cache's key names none, and a library that is there is used without one.

mod shim;
mod stand_in;

pub use shim::{package_shim, real_driver, shim};
pub use stand_in::{stand_in_driver, stand_in_runtime};

use crate::support::command::{answer, joined};
use crate::toolchain::{self, Toolkit};
use anyhow::Result;
use regex::Regex;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The name by which the shim knows the device's driver, whose own name it has taken.
const REAL_DRIVER: &str = "libcuda.so.real";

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

/// The functions in one of the toolkit's headers that return the type `status`, given these macros.
fn functions_in(toolkit: &Toolkit, header: &str, status: &str, macros: &[&str]) -> Result<BTreeSet<String>> {
    let mut preprocessor = toolchain::host_compiler()?;
    preprocessor.args(["-E", "-P", "-x", "c++"]).args(macros).arg(toolkit.root.join("include").join(header));
    let declarations = answer(&mut preprocessor)?;
    let prototype = Regex::new(&format!(r"\b{status}\s+(cu\w+)\s*\("))?;
    Ok(prototype.captures_iter(&declarations).map(|found| found[1].to_owned()).collect())
}

/// The function of which `name` is the twin for per-thread default streams, if it is one.
fn without_stream_suffix(name: &str) -> Option<&str> {
    name.strip_suffix("_ptsz").or(name.strip_suffix("_ptds"))
}
