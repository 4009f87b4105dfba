//! Sees to it that linked device code can be debugged.

use crate::image::dwarf::{self, DebugInfo};
use crate::support::progress::Progress;
use anyhow::Result;
use citrace::model::demangle;
use rustc_hash::FxHashSet;
use std::path::Path;

/// Repairs a cubin, and warns of what is still wrong. `kernels` are those known to be built with debug info.
pub fn mend(cubin: &Path, kernels: &[String], progress: &Progress) -> Result<()> {
    let mut bytes = fs_err::read(cubin)?;
    // Tables that cannot be walked are among the problems below.
    _ = dwarf::repair_unwind_tables(&mut bytes);
    fs_err::write(cubin, &bytes)?;

    let warn = |problem: &str| {
        progress.show(format!("cudainstr: warning: in the device code's debug info, {problem}\n").as_bytes());
    };
    let info = DebugInfo::read(&bytes)?;
    for problem in &info.problems {
        warn(problem);
    }
    let kernels = FxHashSet::from_iter(kernels);
    for function in &info.functions {
        if function.lines.is_empty() && kernels.contains(&function.symbol) {
            warn(&format!("{} has no lines", demangle(&function.symbol)));
        }
    }
    Ok(())
}
