//! Runs the pass on files of device bitcode, whether clang has just made them or the user supplied them.

use super::compile::Compilation;
use super::{Flags, hook_libraries};
use crate::instrument::{self, Options};
use crate::llvm::{Context, Module};
use crate::support::Usage;
use crate::toolchain::{self, Clang, Toolkit};
use anyhow::{Context as _, Result, bail};
use citrace::model::{Checks, Mode, Resources, Unit};
use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// What a user's hook may need, so that any kernel without very tight launch bounds can call it.
const USER_HOOK_REGISTERS: u32 = 32;

pub struct Instrumented {
    pub unit: Unit,
    /// The most that its device functions may use.
    pub register_limit: u32,
    /// The symbols of its `__managed__` variables.
    pub managed: Vec<String>,
}

/// The pass alone, for tracing. Returns bitcode or textual IR, which holds its own sites for a later build.
pub fn instrument_file(input: &Path, as_text: bool) -> Result<(Vec<u8>, Unit)> {
    let context = Context::create()?;
    let module = Module::read(&context, input)?;
    let toolkit = Toolkit::find(None).ok();
    let clang = Clang::find().ok();
    let options = Options {
        optimised: instrument::is_optimised(&module),
        library_directories: &toolchain::library_directories(toolkit.as_ref(), clang.as_ref()),
        limit_registers: true,
        ..Options::default()
    };
    let failure = || format!("cannot instrument {}", input.display());
    instrument::check_supplied(&module).with_context(failure)?;
    let unit = instrument::instrument(&module, None, &options).with_context(failure)?;
    instrument::store_unit(&module, &unit)?;
    let bytes = if as_text { module.text() } else { module.bitcode() };
    Ok((bytes, unit))
}

/// Changes the flags so that a source is compiled as the bitcode that stands in for its device code was.
pub fn adopt_device_code(bitcode: &Path, flags: &mut Flags) -> Result<()> {
    let context = Context::create()?;
    let module = Module::read(&context, bitcode)?;
    instrument::check_supplied(&module)?;
    if !flags.sources().any(|(source, _)| belongs_to(bitcode, source)) {
        bail!(Usage(
            "bitcode stands in for the device code of a source, so name that source too, as in `a.cu a.bc`"
                .into()
        ));
    }
    flags.compile.device_debug |= !instrument::is_optimised(&module);
    let built_for =
        module.functions().find_map(|function| function.string_attribute("target-cpu")?.parse().ok());
    if let Some(architecture) = built_for {
        flags.architectures = vec![architecture];
    }
    Ok(())
}

/// clang names a source's device bitcode `STEM-cuda-nvptx64-...`, and people name it `STEM.bc` or `STEM.more.bc`.
pub fn belongs_to(bitcode: &Path, source: &Path) -> bool {
    let (Some(name), Some(stem)) = (bitcode.file_name(), source.file_stem()) else { return false };
    let rest = name.as_bytes().strip_prefix(stem.as_bytes());
    rest.is_some_and(|rest| rest.starts_with(b".") || rest.starts_with(b"-cuda-"))
}

/// Whether the user supplied bitcode that is instrumented already.
pub fn has_hooks(compilation: &Compilation) -> Result<bool> {
    let Some(file) = compilation.supplied_bitcode() else { return Ok(false) };
    let context = Context::create()?;
    Ok(instrument::stored_unit(&Module::read(&context, file)?)?.is_some())
}

/// The pass's look at what the front end wrote, before the optimiser.
pub fn prepare(input: &Path, mode: Mode, output: &Path) -> Result<()> {
    let context = Context::create()?;
    let module = Module::read(&context, input)?;
    instrument::prepare(&module, mode);
    fs_err::write(output, module.bitcode())?;
    Ok(())
}

pub fn instrument_unit(
    compilation: &Compilation,
    input: &Path,
    checks: Checks,
    resources: &BTreeMap<String, Resources>,
    output: &Path,
) -> Result<Instrumented> {
    let flags = compilation.flags;
    let context = Context::create()?;
    let module = Module::read(&context, input)?;
    // Under -G, whole hooks are calls.
    let fast_hooks = if flags.device_debug {
        None
    } else {
        Some(Module::read(&context, &hook_libraries::inlined_ir(compilation.compiler)?)?)
    };
    let directory = std::env::current_dir()?.to_string_lossy().into_owned();
    let options = Options {
        resources: Some(resources),
        optimised: !flags.device_debug,
        stack_slots: flags.stack_slots,
        library_directories: &compilation.compiler.library_directories(),
        limit_registers: flags.max_registers.is_none(),
        values: flags.values,
        mode: flags.mode,
        checks,
        is_whole_program: !flags.relocatable,
        user_hook: flags.hooks.is_some(),
        directory: &directory,
        // The filters are not known before it runs.
        skips_some_blocks: true,
        ..Options::default()
    };
    let managed =
        instrument::managed::variables(&module).into_iter().map(|variable| variable.name()).collect();
    let mut unit = match instrument::stored_unit(&module)? {
        Some(unit) if unit.mode == Some(flags.mode) => unit,
        Some(_) => bail!("this bitcode is instrumented for tracing; give the one that clang wrote"),
        None if compilation.is_users_hook() => {
            // A debugger steps over what has no lines.
            if flags.device_debug {
                module.strip_debug_info();
            }
            instrument::mark_only(&module)
        }
        None => instrument::instrument(&module, fast_hooks, &options)?,
    };
    fs_err::write(output, module.bitcode())?;
    crate::image::embedded::attach_source_text(&mut unit, |_| None);
    unit.keep_resources(resources);
    let register_limit = if compilation.is_users_hook() {
        USER_HOOK_REGISTERS
    } else {
        flags.max_registers.unwrap_or_else(|| instrument::register_limit(&module))
    };
    Ok(Instrumented { unit, register_limit, managed })
}
