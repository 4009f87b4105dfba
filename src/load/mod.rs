//! From an image that a program loads to an instrumented one that can take its place.
//!
//! The image's PTX gets its hooks, is assembled for the device and is linked with the hook libraries. The result is kept
//! in the cache by the image's content and the mode. Whatever goes wrong only means that the image runs as it is.

mod choice;
mod restoring;

use crate::image::{embedded, substitute};
use crate::instrument::ptx::{InlineHooks, Instrumented, PTX_FILE};
use crate::instrument::{self, Options};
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
    /// Code below these is not the user's own.
    pub library_directories: Vec<PathBuf>,
}

impl Loader {
    /// The file that takes the place of `image`, as `image::substitute` lays it out. An error says why there is none.
    pub fn substitute_for(&self, image: &[u8]) -> Result<PathBuf> {
        let version = (&self.workshop.key, cache::stamp(&std::env::current_exe()?));
        let settings = (self.device, self.mode, self.checks, self.values, &self.library_directories);
        let directory = self.workshop.cache.step((SUBSTITUTE, version, settings, image), |out| {
            self.make_substitute(&choice::ptx_for(image, self.device)?, out)?;
            Ok(Vec::new())
        })?;
        Ok(directory.join(SUBSTITUTE))
    }

    fn make_substitute(&self, chosen: &choice::Ptx, out: &Path) -> Result<()> {
        let choice::Ptx { text, architecture } = chosen;
        let mut _task = None;
        if text.len() >= WORTH_MENTIONING_BYTES {
            _task = Some(
                self.workshop.progress.task(format!("instrumenting {} KiB of PTX, once", text.len() >> 10)),
            );
        }
        let module = crate::ptx::parse_module(text).context("cudainstr cannot read its PTX")?;
        let machine = if architecture.runs_on(self.device) { *architecture } else { self.device };
        let hooks = (self.hooks)(*architecture, machine)?;
        let options = Options {
            mode: self.mode,
            checks: self.checks,
            values: self.values,
            library_directories: &self.library_directories,
            limit_registers: true,
            ..Options::default()
        };
        let instrumented =
            instrument::ptx::instrument(text, &module, &InlineHooks::read(&hooks.inlined)?, &options)?;
        let assembler = Assembler { workshop: &self.workshop, machine, for_debugger: module.is_debug };
        let fatbin = assemble(&assembler, &instrumented, &hooks, out)
            .context("its instrumented PTX does not assemble")?;

        let mut unit = instrumented.unit;
        embedded::attach_source_text(
            &mut unit,
            |path| if path == PTX_FILE { Some(text.clone()) } else { None },
        );
        let entry = embedded::Entry {
            unit,
            architecture: machine.to_string(),
            ptx: instrumented.ptx,
            hook_ptx: hooks.libraries,
            library_directories: Vec::new(),
        };
        fs_err::write(out.join(SUBSTITUTE), substitute::lay_out(&fatbin, &entry)?)?;
        Ok(())
    }
}

fn assemble(
    assembler: &Assembler,
    instrumented: &Instrumented,
    hooks: &Hooks,
    out: &Path,
) -> Result<Vec<u8>> {
    let scratch = tempfile::tempdir_in(out)?;
    let [ptx, cubin, linked] =
        ["loaded.ptx", "loaded.cubin", "linked.cubin"].map(|name| scratch.path().join(name));
    fs_err::write(&ptx, &instrumented.ptx)?;
    let limit = format!("-maxrregcount={}", instrumented.register_limit);
    let debug_info = if assembler.for_debugger { "-g" } else { "-lineinfo" };
    assembler.assemble(&ptx, &["-c", "--disable-warnings", debug_info, &limit], &cubin)?;

    let inputs: Vec<OsString> = hooks.cubins.iter().chain([&cubin]).map(OsString::from).collect();
    assembler.link(&inputs, &linked, |_| None)?;
    let mut bytes = fs_err::read(&linked)?;
    // Tables that cannot be walked only make a debugger's backtrace wrong, as they would without hooks.
    if crate::image::dwarf::repair_unwind_tables(&mut bytes).is_ok() {
        fs_err::write(&linked, bytes)?;
    }
    assembler.pack(&linked)
}
