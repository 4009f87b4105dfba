//! The files of `hooks/`, `runtime/` and `python/`, which travel inside the binary, and the headers that are made for them.

use super::Architecture;
use crate::abi;
use std::hash::{Hash, Hasher};
use std::io;
use std::path::Path;

/// Each file's path in the repository, and its text.
const EMBEDDED: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sources.rs"));
/// Each source's path, the oldest architecture that it was compiled for, and its PTX.
const COMPILED: &[(&str, u32, &str)] = include!(concat!(env!("OUT_DIR"), "/compiled.rs"));

/// As a cache's key, it stands for all that `unpack` writes.
pub const FILES: Files = Files;

pub struct Files;

impl Hash for Files {
    fn hash<H: Hasher>(&self, state: &mut H) {
        EMBEDDED.hash(state);
        abi::headers().hash(state);
    }
}

pub fn unpack(directory: &Path) -> io::Result<()> {
    let generated = abi::headers();
    let headers = generated.iter().map(|(name, text)| (*name, text.as_str()));
    for (name, text) in EMBEDDED.iter().copied().chain(headers) {
        let path = directory.join(name);
        fs_err::create_dir_all(path.parent().unwrap_or(directory))?;
        fs_err::write(path, text)?;
    }
    Ok(())
}

pub fn has_compiled_hooks() -> bool {
    !COMPILED.is_empty()
}

/// The PTX of one of the hooks' sources that serves an architecture. None if there was no clang to compile it with.
pub fn compiled(source: &str, architecture: Architecture) -> Option<&'static str> {
    let usable =
        COMPILED.iter().filter(|&&(name, oldest, _)| name == source && oldest <= architecture.number);
    usable.max_by_key(|&&(_, oldest, _)| oldest).map(|&(.., ptx)| ptx)
}
