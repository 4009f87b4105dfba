use super::telling;
use crate::build;
use crate::support::output::{self, Output};
use anyhow::Result;
use citrace::words::counted;
use std::path::PathBuf;

/// Run the pass alone on device bitcode, for `build` and `run` to take in place of a source's own
#[derive(clap::Args)]
pub struct Arguments {
    /// The .bc or .ll that `clang++ -g -emit-llvm --cuda-gpu-arch=...` wrote for the device
    input: PathBuf,
    /// Bitcode, or text if the name ends in .ll
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub fn run(arguments: Arguments) -> Result<()> {
    output::vet(&[Output::file("-o", &arguments.output)], &[&arguments.input])?;
    let as_text = arguments.output.extension().is_some_and(|extension| extension == "ll");
    let (bytes, unit) = build::instrument_file(&arguments.input, as_text)?;
    output::write_bytes(Some(&arguments.output), &bytes)?;
    let sites = counted(unit.sites.len() as u64, "site", "sites");
    let kernels = counted(unit.kernels.len() as u64, "kernel", "kernels");
    telling::note(&format!("{sites} in {kernels}"));
    Ok(())
}
