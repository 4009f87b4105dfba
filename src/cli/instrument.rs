use crate::instrument::{self, Options};
use crate::llvm::{Context, Module};
use crate::support::output::Output;
use crate::toolchain::{self, Clang, Toolkit};
use anyhow::{Context as _, Result};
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
    super::outputs::vet(&[Output::file("-o", &arguments.output)], &[&arguments.input])?;
    let context = Context::create()?;
    let module = Module::read(&context, &arguments.input)?;
    let library_directories =
        &toolchain::library_directories(Toolkit::find(None).ok().as_ref(), Clang::find().ok().as_ref());
    let options = Options {
        optimised: instrument::is_optimised(&module),
        library_directories,
        limit_registers: true,
        ..Options::default()
    };
    let unit =
        instrument::check_supplied(&module).and_then(|()| instrument::instrument(&module, None, &options));
    let unit = unit.with_context(|| format!("cannot instrument {}", arguments.input.display()))?;
    instrument::store_unit(&module, &unit)?;
    let bytes = if arguments.output.extension().is_some_and(|extension| extension == "ll") {
        module.text()
    } else {
        module.bitcode()
    };
    crate::support::output::write_to(Some(&arguments.output), |out| Ok(out.write_all(&bytes)?))?;
    eprintln!(
        "cudainstr: {} in {}",
        counted(unit.sites.len() as u64, "site", "sites"),
        counted(unit.kernels.len() as u64, "kernel", "kernels")
    );
    Ok(())
}
