//! The one door through which every command's outputs are checked, before any work is done.

use super::Usage;
use crate::build::Flags;
use crate::support::output::{self, Output, Refusal};
use anyhow::Result;
use std::path::Path;

pub fn vet(outputs: &[Output], inputs: &[&Path]) -> Result<()> {
    output::vet(outputs, inputs).map_err(|refusal| match refusal {
        Refusal::Conflict(message) => Usage(message).into(),
        Refusal::Unwritable { .. } => refusal.into(),
    })
}

/// For the commands that only build. `output` is what `-o` names.
pub fn vet_build(output: Option<&Path>, flags: &Flags) -> Result<()> {
    let named = [("-o", output), ("-MF", flags.dependencies.file.as_deref())];
    let outputs = named.into_iter().filter_map(|(option, path)| Some(Output::file(option, path?)));
    vet(&Vec::from_iter(outputs), &read_by_build(flags))
}

pub fn read_by_build(flags: &Flags) -> Vec<&Path> {
    let bitcode = flags.compile.device_code.iter().map(|path| path.as_path());
    flags.files().chain(bitcode).chain(flags.compile.hooks.as_deref()).collect()
}
