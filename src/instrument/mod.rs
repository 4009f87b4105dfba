//! The pass: finds the memory operations in device bitcode and puts a hook before each.
//!
//! It first brings the module into the shape that the back end would give it, then collects every
//! operation, and only then inserts anything.

mod access;
mod address;
mod annotations;
mod assembly;
mod casts;
mod copies;
mod emit;
mod fusion;
mod library_calls;
pub mod managed;
mod merging;
mod narrowing;
mod origins;
mod plan;
mod pointer;
mod repairs;
mod sites;
mod small_atomics;
mod synchronisation;
mod term;
mod variables;
mod widths;

use crate::llvm::Module;
use anyhow::{Context, Result, bail};
use citrace::model::{ID_BITS, Mode, Unit};
use std::path::{Path, PathBuf};

/// Starts the name of the variable that marks a module as instrumented. The unit's id follows in hex.
pub const UNIT_MARKER: &str = "__cudainstr_unit_";

const STORED_UNIT: &str = "cudainstr.unit";

/// The back end's own passes that merge neighbouring accesses and resolve address spaces. Hooks between the
/// accesses would stop them, so they run first.
const BACK_END_PREVIEW: &str = "function(nvptx-lower-args,sroa,infer-address-spaces,separate-const-offset-from-gep,\
                                early-cse,load-store-vectorizer,dce)";

/// A block of 1024 threads launches only if each needs at most this many registers.
pub const MAX_REGISTERS: u32 = 64;

#[derive(Default)]
pub struct Options<'a> {
    pub mode: Mode,
    pub checks: citrace::model::Checks,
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
    /// Whether kernels without launch bounds get `MAX_REGISTERS` as their limit.
    pub limit_registers: bool,
}

impl Options<'_> {
    fn is_users(&self, path: &Path) -> bool {
        !self.library_directories.iter().any(|directory| path.starts_with(directory))
    }
}

/// Keeps what the optimiser would lose. It is for a module as clang's front end leaves it.
pub fn prepare(module: &Module, mode: Mode) {
    casts::restore_alignment(module);
    if mode == Mode::Check {
        small_atomics::mark(module);
    }
}

/// Instruments `module`. With `fast_hooks`, the hooks' common paths are inlined from there.
pub fn instrument<'c>(
    module: &Module<'c>,
    fast_hooks: Option<Module<'c>>,
    options: &Options,
) -> Result<Unit> {
    check_input(module)?;
    let id = unit_id(module) ^ (options.mode as u64) << 40 ^ u64::from(options.checks.0) << 35;
    repairs::expand_initialisers(module)?;
    repairs::declare_external_kernels(module);
    annotations::restore_kernel_attributes(module);
    if !options.optimised {
        prepare(module, options.mode);
    }
    library_calls::inline_into_users_code(module, options)?;
    // `check` takes a copy as a whole, since part of it may be padding.
    if options.mode != Mode::Check {
        copies::widen(module);
    }
    if options.optimised {
        module.run_passes(BACK_END_PREVIEW)?;
        repairs::unwrap_parameters(module);
        fusion::fuse_multiply_adds(module);
        narrowing::settle_load_widths(module);
    }
    let functions = module.defined_functions();
    let operations: Vec<_> =
        functions.iter().map(|&function| access::collect(module, function, options)).collect();

    let mut emitter = emit::Emitter::new(module, id, fast_hooks, options)?;
    for (&function, operations) in functions.iter().zip(&operations) {
        let mut plan = plan::Plan::of(module, operations, options.optimised);
        merging::predict(
            &mut plan,
            operations,
            &merging::known_addresses(module, function, options.is_whole_program),
        );
        emitter.hook_function(function, operations, &plan);
    }
    let unit = emitter.finish()?;
    if !options.optimised {
        library_calls::hide_built_ins(module);
    }
    mark(module, id);
    module.verify().context("the instrumented module does not verify; this is a bug in cudainstr")?;
    Ok(unit)
}

/// Makes a module known as cudainstr's, and hooks nothing in it.
pub fn mark_only(module: &Module) -> Unit {
    let id = unit_id(module);
    mark(module, id);
    Unit { id, ..Unit::default() }
}

fn mark(module: &Module, id: u64) {
    module.add_global(&format!("{UNIT_MARKER}{id:011x}"), module.int(8).constant(1));
}

/// Keeps a unit's sites in its bitcode, for when that is built later.
pub fn store_unit(module: &Module, unit: &Unit) -> Result<()> {
    module.set_note(STORED_UNIT, &serde_json::to_string(unit)?)
}

pub fn stored_unit(module: &Module) -> Result<Option<Unit>> {
    let Some(text) = module.note(STORED_UNIT) else { return Ok(None) };
    let unit = serde_json::from_str(&text).ok().filter(Unit::is_consistent);
    unit.map(Some).context("the table of sites in the bitcode is damaged; instrument the original again")
}

pub fn is_optimised(module: &Module) -> bool {
    !module.defined_functions().into_iter().any(|function| function.has_attribute("optnone"))
}

/// Checks bitcode that a user made.
pub fn check_supplied(module: &Module) -> Result<()> {
    let functions = module.defined_functions();
    check_target(module)?;
    if !functions.is_empty() && functions.iter().all(|function| function.declared_at().is_none()) {
        bail!("this bitcode has no debug info, so accesses cannot be given lines; make it with clang's -g");
    }
    Ok(())
}

/// The most registers that a device function may use, so that every kernel here can call it.
pub fn register_limit(module: &Module) -> u32 {
    const REGISTERS_PER_SM: u32 = 65536;
    const FEWEST_THAT_PTXAS_TAKES: u32 = 24;
    let limit_of = |kernel: crate::llvm::Value| {
        let number = |name| {
            kernel
                .string_attribute(name)
                .map(|list| list.split(',').filter_map(|n| n.parse::<u32>().ok()).product::<u32>())
        };
        let threads =
            number("nvvm.maxntid").unwrap_or(32).next_multiple_of(32) * number("nvvm.minctasm").unwrap_or(1);
        (REGISTERS_PER_SM / threads.max(1) / 8 * 8).min(number("nvvm.maxnreg").unwrap_or(u32::MAX))
    };
    module.functions().map(limit_of).fold(MAX_REGISTERS, u32::min).max(FEWEST_THAT_PTXAS_TAKES)
}

fn check_target(module: &Module) -> Result<()> {
    if !module.triple().starts_with("nvptx64") {
        bail!(
            "this is bitcode for the host ({}), not for the GPU; make it with clang's --cuda-device-only",
            module.triple()
        );
    }
    Ok(())
}

fn check_input(module: &Module) -> Result<()> {
    check_target(module)?;
    if module.globals().any(|global| global.name().starts_with(UNIT_MARKER)) {
        bail!("this bitcode is instrumented already; give the one that clang wrote");
    }
    module.verify().context("the bitcode is not valid")
}

fn unit_id(module: &Module) -> u64 {
    let hash = blake3::hash(&module.bitcode());
    let word = hash.as_bytes().first_chunk().copied().map_or(0, u64::from_le_bytes);
    // One bit is spare, so that adding a site's index cannot overflow.
    word >> (64 - ID_BITS + 1)
}

#[cfg(test)]
mod tests;
