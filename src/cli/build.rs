use super::Usage;
use super::words::Words;
use crate::build::{Builder, Flags, Target};
use crate::gpu::Gpu;
use anyhow::{Result, bail};
use std::path::{Path, PathBuf};

pub const FLAGS_HELP: &str = "Compiler flags are nvcc's or clang's, such as -G, -arch=sm_80, -rdc=true, -I, -D, -L and -l. \
                              The default is -O2 with line info, for the GPU that is there.";

/// Build an instrumented program, for `run` to trace later. Needs no GPU
#[derive(clap::Args)]
#[command(override_usage = "cudainstr build SOURCES... [COMPILER FLAGS] -o EXE", after_help = FLAGS_HELP)]
pub struct Arguments {
    /// The executable to write
    #[arg(short, long, value_name = "EXE")]
    output: PathBuf,
    /// What the program is instrumented for
    #[arg(long, default_value = "trace", value_parser = ["trace"])]
    mode: String,
    #[command(flatten)]
    options: BuildOptions,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Building")]
pub struct BuildOptions {
    /// With -G, also record the stack slots that only unoptimised code has
    #[arg(long)]
    stack_slots: bool,
    /// Show no progress
    #[arg(short, long)]
    pub quiet: bool,
}

impl BuildOptions {
    pub fn flags(&self, words: &Words) -> Result<Flags> {
        let mut flags = Flags::parse(words.compiler.iter().cloned()).map_err(Usage)?;
        flags.compile.stack_slots = self.stack_slots;
        if flags.files().next().is_none() {
            bail!(Usage("name a source file, such as a.cu".into()));
        }
        if let Some(missing) = flags.files().find(|file| !file.is_file()) {
            bail!(Usage(format!(
                "there is no file {}; arguments for the program go after --",
                missing.display()
            )));
        }
        Ok(flags)
    }

    pub fn builder(&self, flags: Flags, target: Target) -> Result<Builder> {
        let builder = Builder::new(flags, target, self.quiet)?;
        if let Some(warning) = builder.toolkit.nvcc_mismatch() {
            eprintln!("cudainstr: warning: {warning}");
        }
        Ok(builder)
    }
}

pub fn refuse_to_overwrite_inputs(output: &Path, flags: &Flags) -> Result<()> {
    if output.canonicalize().is_ok_and(|output| {
        flags.files().any(|input| input.canonicalize().is_ok_and(|input| input == output))
    }) {
        bail!(Usage(format!(
            "{} is an input and would be overwritten; name another output",
            output.display()
        )));
    }
    Ok(())
}

pub fn run(arguments: Arguments, words: Words) -> Result<()> {
    let flags = arguments.options.flags(&words)?;
    refuse_to_overwrite_inputs(&arguments.output, &flags)?;
    // One architecture by name may be meant for another machine, so this one's GPU has no say then.
    let device =
        if flags.architectures.len() == 1 { None } else { Gpu::find().ok().map(|gpu| gpu.architecture) };
    let target = Target::choose(&flags.architectures, device);
    crate::output::copy_file(&arguments.options.builder(flags, target)?.program()?, &arguments.output)
}
