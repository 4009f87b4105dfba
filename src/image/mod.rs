//! Compiled code: cubins, fat binaries, their debug info, and what cudainstr stores beside them.

pub mod attributes;
pub mod convergence;
pub mod dwarf;
pub mod embedded;
pub mod fatbin;
pub mod instructions;
pub mod resources;
pub mod substitute;
pub mod units;

use anyhow::{Context, Result};
use std::path::Path;

fn map(path: &Path) -> Result<memmap2::Mmap> {
    let file = fs_err::File::open(path)?;
    // SAFETY: a running process maps this file too, so it must not be changed in place anyway.
    unsafe { memmap2::Mmap::map(&file) }.with_context(|| format!("cannot read {}", path.display()))
}
