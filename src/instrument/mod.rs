//! Puts a hook before each operation that touches memory. It does no I/O.
//!
//! The work has three steps, and only the first and the last know how the code is represented:
//!
//! 1. A front end describes each function as plain data, in the terms of `operation`. Values and instructions are
//!    opaque handles there.
//! 2. `grouping` finds what accesses have in common, and a mode in `modes` plans its hooks.
//! 3. The mode writes its plan through the front end's `Writer`, as calls of what `hooks` lists.
//!
//! `llvm` is the front end for clang's bitcode, and `ptx` for any compiler's PTX. `machine_code` only describes.

mod bulk;
mod emitter;
mod grouping;
mod hooks;
mod instruction;
mod llvm;
pub mod machine_code;
mod machinery;
mod merging;
mod modes;
mod operation;
pub mod ptx;
pub mod registers;
mod sharing;
mod sites;
mod steps;
mod term;
#[cfg(test)]
mod testing;
mod writer;

pub use bulk::UNFOLLOWED;
pub use llvm::{
    check_supplied, instrument, is_optimised, managed, mark_only, prepare, register_limit, store_unit,
    stored_unit,
};

use citrace::model::{Check, Checks, ID_BITS, Mode, Resources, short_name};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Options<'a> {
    pub mode: Mode,
    pub checks: Checks,
    /// Without relocatable device code, ptxas knows where shared variables lie.
    pub is_whole_program: bool,
    /// Also record the values loaded and stored.
    pub values: bool,
    /// Also call the user's own hook.
    pub user_hook: bool,
    /// That hook is given paths below this as relative ones.
    pub directory: &'a str,
    /// Whether the back end will optimise this module.
    pub optimised: bool,
    /// Also record the stack slots that exist only because the code is not optimised.
    pub stack_slots: bool,
    /// Files below these are not the user's own.
    pub library_directories: &'a [PathBuf],
    /// The names of the kernel's parameters, as far as a framework gave them. Empty for one that has none.
    pub arguments: &'a [&'a str],
    /// What the kernels need without hooks, by symbol.
    pub resources: Option<&'a BTreeMap<String, Resources>>,
    /// Whether kernels without launch bounds are given a limit of registers.
    pub limit_registers: bool,
    /// The run takes only the kernels whose names match, so the others need no hooks at their accesses.
    pub kernels: Option<&'a regex::Regex>,
    /// The run may leave out some launches or blocks.
    pub skips_some_blocks: bool,
}

impl Options<'_> {
    fn own_registers(&self, kernel: &str) -> Option<u32> {
        Some(self.resources?.get(kernel)?.registers)
    }

    fn leaves_out(&self, kernel: &str) -> bool {
        self.kernels.is_some_and(|pattern| !pattern.is_match(&short_name(kernel)))
    }

    /// The check of initialisation must see what every kernel writes, whatever the filters.
    fn leaves_alone(&self, kernel: &str) -> bool {
        self.leaves_out(kernel) && !self.checks.has(Check::Init)
    }

    /// Whether it is worth a copy without hooks, for the blocks that are left out. The user's hook must see those too.
    fn wants_plain_path<V>(&self, function: &operation::Function<V>) -> bool {
        let has_hooks = function.is_kernel && !function.operations.is_empty();
        let may_be_left_out = self.skips_some_blocks || self.leaves_out(&function.symbol);
        has_hooks && may_be_left_out && self.optimised && !self.user_hook
    }

    fn is_users(&self, path: &Path) -> bool {
        !self.library_directories.iter().any(|directory| path.starts_with(directory))
    }
}

/// The number from which a unit counts its sites. It is a hash, so that units need no link step to differ.
fn unit_id(code: &[u8], options: &Options) -> u64 {
    let hash = blake3::hash(code);
    let word = hash.as_bytes().first_chunk().copied().map_or(0, u64::from_le_bytes);
    // One bit is spare, so that adding a site's index cannot overflow.
    let of_code = word >> (64 - ID_BITS + 1);
    // The same code may be instrumented for several modes.
    of_code ^ (options.mode as u64) << 40 ^ u64::from(options.checks.0) << 35
}
