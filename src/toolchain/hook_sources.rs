//! The files of `hooks/`, which travel inside the binary.

use std::io;
use std::path::Path;

/// Each file's path below `hooks/`, and its text.
pub const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/hook_sources.rs"));

pub fn unpack(directory: &Path) -> io::Result<()> {
    for (name, text) in FILES {
        let path = directory.join(name);
        fs_err::create_dir_all(path.parent().unwrap_or(directory))?;
        fs_err::write(path, text)?;
    }
    Ok(())
}
