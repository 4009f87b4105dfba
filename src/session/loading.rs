//! Sets up the instrumenting of the images that a program loads.

use super::device::Device;
use super::program::Program;
use crate::build::{Compiler, HookLibraries, Target};
use crate::load::{Hooks, Loader};
use crate::record;
use anyhow::Context;
use citrace::model::{Checks, Mode};

pub fn loader(program: &Program, device: &Device, values: bool) -> record::Load {
    let workshop = program.workshop.clone();
    let with_checks = program.mode == Mode::Check;
    let hooks = move |source, machine| {
        let compiler =
            Compiler::new(&workshop, Target { source, machine }).context("the hooks cannot be compiled")?;
        let libraries = HookLibraries { compiler: &compiler, max_registers: None };
        Ok(Hooks {
            inlined: libraries.inlined_ptx()?,
            cubins: libraries.cubins(with_checks)?,
            libraries: libraries.ptx(with_checks)?,
        })
    };
    let loader = Loader {
        workshop: program.workshop.clone(),
        hooks: Box::new(hooks),
        device: device.architecture(),
        mode: program.mode,
        checks: Checks(program.checks.0 & Checks::ON_DEVICE.0),
        values,
        library_directories: program.library_directories.clone(),
    };
    Box::new(move |image| loader.substitute_for(image))
}
