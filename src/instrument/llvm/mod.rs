//! The front end for clang's device bitcode.
//!
//! Bitcode is not what runs: the back end merges neighbouring accesses, fuses multiplications with additions and
//! narrows loads, and hooks in between would stop all that. So the module is first brought into the shape that the back
//! end would give it. Then every function is described, and only then is anything inserted.

mod access;
mod address;
mod annotations;
mod assembly;
mod casts;
mod copies;
mod describe;
mod fusion;
mod library_calls;
mod locations;
pub mod managed;
mod members;
mod narrowing;
mod origins;
mod pointer;
mod repairs;
mod semantics;
mod small_atomics;
mod splitting;
#[cfg(test)]
mod tests;
mod uses;
mod variables;
mod widths;
mod writer;

use super::emitter::Emitter;
use super::operation::Function;
use super::{Options, registers, unit_id};
use crate::abi::symbols::UNIT_MARKER;
use crate::llvm::{Module, Value};
use anyhow::{Context, Result, bail};
use citrace::model::{Mode, Unit};
use writer::IrWriter;

const STORED_UNIT: &str = "cudainstr.unit";

/// The back end's own passes that merge neighbouring accesses and resolve address spaces.
const BACK_END_PREVIEW: &str = "function(nvptx-lower-args,sroa,infer-address-spaces,separate-const-offset-from-gep,\
                                early-cse,load-store-vectorizer,dce)";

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
    let id = unit_id(&module.bitcode(), options);
    bring_into_shape(module, options)?;
    let functions = module.defined_functions();
    let mut descriptions: Vec<_> =
        functions.iter().map(|&function| describe::function(module, function, options)).collect();
    let of_unit = descriptions.iter().map(|description| description.machinery).collect();
    for description in &mut descriptions {
        description.machinery =
            description.machinery.within(of_unit, description.is_kernel && !description.calls_out);
    }

    let mut emitter = Emitter::new(IrWriter::new(module, fast_hooks, options)?, id, options);
    for (function, description) in functions.into_iter().zip(&descriptions) {
        withdraw_promises(function);
        limit_registers(function, description, options);
        emitter.code.begin(function);
        emitter.hook_function(description);
        emitter.code.end();
        describe::remove_pool_calls(description);
    }
    let unit = emitter.finish();

    if !options.optimised {
        library_calls::hide_built_ins(module);
    } else if options.mode == Mode::Trace {
        module.run_passes("always-inline")?;
    } else {
        // These modes keep variables of their own.
        module.run_passes("always-inline,function(mem2reg)")?;
    }
    mark(module, id);
    module.verify().context("the instrumented module does not verify; this is a bug in cudainstr")?;
    Ok(unit)
}

fn bring_into_shape(module: &Module, options: &Options) -> Result<()> {
    repairs::expand_initialisers(module)?;
    repairs::declare_external_kernels(module);
    annotations::restore_kernel_attributes(module);
    if !options.optimised {
        prepare(module, options.mode);
    }
    library_calls::inline_into_users_code(module, options)?;
    splitting::split_assembly(module)?;
    // `check` takes a copy as a whole, since part of it may be padding.
    if options.mode != Mode::Check {
        copies::widen(module);
    }
    if options.optimised {
        module.run_passes(BACK_END_PREVIEW)?;
        repairs::unwrap_parameters(module);
        fusion::fuse_multiply_adds(module);
        narrowing::settle_load_widths(module);
        repairs::give_matrices_their_spaces(module);
        if options.mode == Mode::Check {
            members::hoist(module)?;
        }
    }
    Ok(())
}

/// With hooks inside, a function is no longer free of side effects, and calls to it may not be merged or moved.
fn withdraw_promises(function: Value) {
    let calls = function.users().filter(|user| user.callee() == Some(function));
    for holder in calls.chain([function]) {
        for promise in ["memory", "nosync", "speculatable"] {
            holder.remove_attribute(promise);
        }
        holder.add_attribute("convergent");
    }
}

fn limit_registers(function: Value, description: &Function<Value>, options: &Options) {
    let limits = ["nvvm.maxntid", "nvvm.reqntid", "nvvm.maxnreg"];
    let has_own_limit = limits.iter().any(|name| function.string_attribute(name).is_some());
    if function.is_kernel() && options.limit_registers && !has_own_limit {
        function.set_string_attribute("nvvm.maxnreg", &registers::limit(description, options).to_string());
    }
}

/// The most registers that a device function may use, so that every kernel here can call it.
pub fn register_limit(module: &Module) -> u32 {
    let mut limit = registers::MOST;
    for function in module.functions() {
        // A block's size has up to three numbers.
        let product_in = |attribute| {
            let numbers = function.string_attribute(attribute)?;
            Some(numbers.split(',').filter_map(|number| number.parse::<u32>().ok()).product::<u32>())
        };
        let (threads, blocks) =
            (product_in("nvvm.maxntid").unwrap_or(32), product_in("nvvm.minctasm").unwrap_or(1));
        limit = limit.min(registers::within_bounds(threads, blocks));
        limit = limit.min(product_in("nvvm.maxnreg").unwrap_or(limit));
    }
    limit.max(registers::FEWEST_THAT_PTXAS_TAKES)
}

/// Makes a module known as cudainstr's, and hooks nothing in it.
pub fn mark_only(module: &Module) -> Unit {
    let id = unit_id(&module.bitcode(), &Options::default());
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
