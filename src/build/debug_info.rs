//! Sees to it that linked device code can be debugged.

use super::Builder;
use crate::image::dwarf::{self, DebugInfo};
use anyhow::Result;
use citrace::model::demangle;
use rustc_hash::FxHashSet;
use std::path::Path;

impl Builder {
    /// Repairs a cubin, and warns of what is still wrong. `kernels` are those known to be built with debug info.
    pub(super) fn mend_debug_info(&self, cubin: &Path, kernels: &[String]) -> Result<()> {
        let mut bytes = fs_err::read(cubin)?;
        // Tables that cannot be walked are among the problems below.
        _ = dwarf::repair_unwind_tables(&mut bytes);
        fs_err::write(cubin, &bytes)?;
        let (info, ours) = (DebugInfo::read(&bytes)?, FxHashSet::from_iter(kernels));
        let bare = info
            .functions
            .iter()
            .filter(|function| function.lines.is_empty() && ours.contains(&function.symbol));
        let bare = bare.map(|kernel| format!("{} has no lines", demangle(&kernel.symbol)));
        for problem in info.problems.iter().cloned().chain(bare) {
            self.progress
                .show(format!("cudainstr: warning: in the device code's debug info, {problem}\n").as_bytes());
        }
        Ok(())
    }
}
