//! Puts a hook before each operation that touches memory. It does no I/O.
//!
//! The work has three steps, and only the first and the last know how the code is represented:
//!
//! 1. A front end describes each function as plain data, in the terms of `operation`. Values and instructions are
//!    opaque handles there.
//! 2. `grouping` finds what accesses have in common, and a mode in `modes` plans its hooks.
//! 3. The mode writes its plan through the front end's `Writer`, as calls of what `hooks` lists.
//!
//! `llvm` is the front end for clang's bitcode.

mod emitter;
mod grouping;
mod hooks;
mod instruction;
mod llvm;
mod merging;
mod modes;
mod operation;
mod registers;
mod sites;
mod term;
#[cfg(test)]
mod testing;
mod writer;

pub use llvm::{
    check_supplied, instrument, is_optimised, managed, mark_only, prepare, register_limit, store_unit,
    stored_unit,
};

use citrace::model::{Checks, Mode};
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
    /// Whether kernels without launch bounds are given a limit of registers.
    pub limit_registers: bool,
}

impl Options<'_> {
    fn is_users(&self, path: &Path) -> bool {
        !self.library_directories.iter().any(|directory| path.starts_with(directory))
    }
}
