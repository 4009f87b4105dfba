//! From an image that a program loads to an instrumented one that can take its place.
//!
//! The image's PTX gets its hooks, is assembled for the device and is linked with the hook libraries. The result is kept
//! in the cache by the image's content and the mode. Whatever goes wrong only means that the image runs as it is.

mod choice;
mod inputs;
mod restoring;

#[cfg(any(test, fuzzing))]
pub use choice::ptx_for;
pub use inputs::keep_inputs;

use crate::image::{embedded, substitute};
use crate::instrument::ptx::{InlineHooks, Instrumented, PTX_FILE};
use crate::instrument::{self, Options};
use crate::ptx::Linkage;
use crate::support::cache;
use crate::toolchain::{Architecture, Assembler, Workshop};
use anyhow::{Context, Result};
use citrace::model::{Checks, Mode};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const SUBSTITUTE: &str = "substitute.fatbin";
/// An image this large takes long enough to show that it is being worked on.
const WORTH_MENTIONING_BYTES: usize = 100 << 10;

/// The hooks for one architecture and mode.
pub struct Hooks {
    /// `hooks/common/inlined.cu` as PTX.
    pub inlined: String,
    /// The libraries as relocatable cubins, in the order that nvlink gets them.
    pub cubins: Vec<PathBuf>,
    /// The same as PTX, for the CPU device.
    pub libraries: Vec<String>,
}

/// Gives the hooks for PTX of one architecture that is assembled for another.
pub type HookSource = Box<dyn Fn(Architecture, Architecture) -> Result<Hooks> + Send + Sync>;

pub struct Loader {
    pub workshop: Arc<Workshop>,
    pub hooks: HookSource,
    pub device: Architecture,
    pub mode: Mode,
    pub checks: Checks,
    /// Also record the values loaded and stored.
    pub values: bool,
    /// Every access gets a hook of its own, at which a debugger can stop.
    pub with_stops: bool,
    /// Code below these is not the user's own.
    pub library_directories: Vec<PathBuf>,
}

impl Loader {
    /// The file that takes the place of `image`, as `image::substitute` lays it out. An error says why there is none.
    /// `arguments` names the parameters of its kernel, as far as they are known.
    pub fn substitute_for(&self, image: &[u8], arguments: &[&str]) -> Result<PathBuf> {
        let version = (&self.workshop.key, cache::stamp(&std::env::current_exe()?));
        let settings =
            (self.device, self.mode, self.checks, self.values, self.with_stops, &self.library_directories);
        let directory = self.workshop.cache.step((SUBSTITUTE, version, settings, image, arguments), |out| {
            self.make_substitute(&inputs::modules_of(&self.workshop.cache, image, self.device)?, arguments, out)?;
            Ok(Vec::new())
        })?;
        Ok(directory.join(SUBSTITUTE))
    }

    fn make_substitute(&self, sources: &[choice::Ptx], arguments: &[&str], out: &Path) -> Result<()> {
        let bytes: usize = sources.iter().map(|source| source.text.len()).sum();
        let _task = (bytes >= WORTH_MENTIONING_BYTES)
            .then(|| self.workshop.progress.task(format!("instrumenting {} KiB of PTX, once", bytes >> 10)));
        let architectures = || sources.iter().map(|source| source.architecture);
        let machine = architectures().filter(|own| own.runs_on(self.device)).max().unwrap_or(self.device);
        let hooks = (self.hooks)(architectures().min().context("it has no code")?, machine)?;
        let inline_hooks = InlineHooks::read(&hooks.inlined)?;
        let options = Options {
            mode: self.mode,
            checks: self.checks,
            values: self.values,
            library_directories: &self.library_directories,
            arguments,
            limit_registers: true,
            optimised: !self.with_stops,
            ..Options::default()
        };
        let mut modules = Vec::new();
        let mut needs_device_runtime = false;
        for choice::Ptx { text, .. } in sources {
            let module = crate::ptx::parse_module(text).context("cudainstr cannot read its PTX")?;
            needs_device_runtime |= calls_out_of(&module);
            let mut instrumented = instrument::ptx::instrument(text, &module, &inline_hooks, &options)?;
            embedded::attach_source_text(&mut instrumented.unit, |path| {
                (path == PTX_FILE).then(|| text.clone())
            });
            modules.push(instrumented);
        }
        let for_debugger = modules.iter().any(|module| module.is_debug);
        let assembler = Assembler { workshop: &self.workshop, machine, for_debugger, is_quiet: true };
        let fatbin =
            assemble(&assembler, &modules, &hooks, needs_device_runtime, out).context("its instrumented PTX does not assemble")?;

        let entry_of = |module: Instrumented| embedded::Entry {
            unit: module.unit,
            architecture: machine.to_string(),
            ptx: module.ptx,
            hook_ptx: hooks.libraries.clone(),
            library_directories: Vec::new(),
        };
        let entries: Vec<_> = modules.into_iter().map(entry_of).collect();
        fs_err::write(out.join(SUBSTITUTE), substitute::lay_out(&fatbin, &entries)?)?;
        Ok(())
    }
}

/// Whether it calls a function that neither it nor the driver defines.
fn calls_out_of(module: &crate::ptx::Module) -> bool {
    const OF_THE_DRIVER: [&str; 4] = ["vprintf", "__assertfail", "malloc", "free"];
    let mut declared = module.functions.iter().filter(|function| function.linkage == Linkage::Extern);
    declared.any(|function| !OF_THE_DRIVER.contains(&&*function.name))
}

fn assemble(assembler: &Assembler, modules: &[Instrumented], hooks: &Hooks, needs_device_runtime: bool, out: &Path) -> Result<Vec<u8>> {
    let scratch = tempfile::tempdir_in(out)?;
    // A kernel of one module may call a function of another.
    let limit = modules.iter().map(|module| module.register_limit).min().unwrap_or_default();
    let limit = format!("-maxrregcount={limit}");
    let mut inputs: Vec<_> = hooks.cubins.iter().map(OsString::from).collect();
    for (number, module) in modules.iter().enumerate() {
        let [ptx, cubin] = ["ptx", "cubin"].map(|kind| scratch.path().join(format!("module{number}.{kind}")));
        fs_err::write(&ptx, &module.ptx)?;
        let debug_info = if module.is_debug { "-g" } else { "-lineinfo" };
        assembler.assemble(&ptx, &["-c", "--disable-warnings", debug_info, &limit], &cubin)?;
        inputs.push(cubin.into());
    }
    // pip may have installed a runtime that is newer than nvlink, which then refuses it.
    if needs_device_runtime {
        inputs.extend(["-L".into(), assembler.workshop.toolkit.libraries().into(), "-lcudadevrt".into()]);
    }
    let linked = scratch.path().join("linked.cubin");
    assembler.link(&inputs, &linked, |_| None)?;
    let mut bytes = fs_err::read(&linked)?;
    // Tables that cannot be walked only make a debugger's backtrace wrong, as they would without hooks.
    if crate::image::dwarf::repair_unwind_tables(&mut bytes).is_ok() {
        fs_err::write(&linked, bytes)?;
    }
    assembler.pack(&linked)
}
