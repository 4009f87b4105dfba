//! Gets a program ready to have its machine code patched.

use super::MachineCode;
use super::device::Device;
use super::program::Program;
use crate::abi::patches::{PATCH_MODE_VARIABLE, PATCHES_VARIABLE, SANITIZER_VARIABLE};
use crate::build::HookLibraries;
use crate::toolchain::{Toolkit, sanitizer};
use anyhow::{Result, ensure};
use std::path::PathBuf;
use std::process::Command;

pub fn prepare_environment(
    command: &mut Command,
    choice: MachineCode,
    program: &Program,
    device: &Device,
) -> Result<()> {
    command.env_remove(SANITIZER_VARIABLE);
    let library = match (choice, find_library(&program.workshop.toolkit, device)) {
        (MachineCode::Off, _) | (MachineCode::Auto, Err(_)) => return Ok(()),
        (_, library) => library?,
    };
    let patches = HookLibraries::patches(&program.workshop, device.architecture())?;
    command.env(SANITIZER_VARIABLE, library).env(PATCHES_VARIABLE, patches);
    command.env(PATCH_MODE_VARIABLE, program.mode.name());
    Ok(())
}

fn find_library(toolkit: &Toolkit, device: &Device) -> Result<PathBuf> {
    ensure!(
        matches!(device, Device::Gpu(_)),
        "the CPU device runs no machine code; leave out `--machine-code on`, or use a GPU"
    );
    sanitizer::find(toolkit)
}
