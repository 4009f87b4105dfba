//! Finding the compilers, the CUDA toolkit and the GPU, saying what is wrong with them, and running the toolkit.

mod architecture;
mod assembler;
mod clang;
pub mod gpu;
pub mod sanitizer;
pub mod sources;
mod toolkit;
mod wheels;
mod workshop;

pub use architecture::Architecture;
pub use assembler::Assembler;
pub use clang::Clang;
pub use toolkit::{Toolkit, Version};
pub use workshop::Workshop;

use crate::support::cache;
use anyhow::{Result, bail};
use std::path::PathBuf;
use std::process::Command;

/// Any C++ compiler for the host.
pub fn host_compiler() -> Result<Command> {
    if let Some(path) = ["c++", "g++", "clang++"].iter().find_map(|name| which::which(name).ok()) {
        return Ok(Command::new(path));
    }
    match Clang::find() {
        Ok(clang) => Ok(clang.command()),
        Err(_) => bail!(
            "no C++ compiler found (c++, g++ or clang); install one (Debian and Ubuntu: apt install g++)"
        ),
    }
}

/// The version of libLLVM, which this loads. Only building from sources needs it.
pub fn llvm_version() -> Result<String> {
    let (major, minor, patch) = crate::llvm::version()?;
    Ok(format!("{major}.{minor}.{patch}"))
}

/// Directories whose files are not the user's own code.
pub fn library_directories(toolkit: Option<&Toolkit>, clang: Option<&Clang>) -> Vec<PathBuf> {
    let mut named = Vec::from(["/usr/include", "/usr/lib", "/usr/local/include"].map(PathBuf::from));
    if let Some(toolkit) = toolkit {
        named.push(toolkit.root.join("include"));
    }
    if let Some(clang) = clang {
        named.push(clang.library_directory());
    }
    // cudainstr's own headers are unpacked there.
    if let Ok(builds) = cache::builds_directory() {
        named.push(builds);
    }
    let resolved = Vec::from_iter(named.iter().filter_map(|directory| directory.canonicalize().ok()));
    [named, resolved].concat()
}
