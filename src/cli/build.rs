use super::Usage;
use super::words::Words;
use crate::build::{Builder, Flags, Target};
use crate::toolchain::gpu::Gpu;
use anyhow::{Context, Result, bail};
use citrace::model::{Check, Checks, Mode};
use std::path::{Path, PathBuf};

pub const FLAGS_HELP: &str = "Compiler flags are nvcc's or clang's, such as -G, -arch=sm_80, -rdc=true, -I, -D, -L and -l. \
                              Device code is fully optimised, with line info, for the GPU that is there.";

/// Build an instrumented program, for `run` to trace later. Needs no GPU
#[derive(clap::Args)]
#[command(override_usage = "cudainstr build SOURCES... [COMPILER FLAGS] -o EXE", after_help = FLAGS_HELP)]
pub struct Arguments {
    /// The executable to write
    #[arg(short, long, value_name = "EXE")]
    output: PathBuf,
    /// What the program is instrumented for
    #[arg(long, default_value = "trace")]
    mode: Mode,
    /// With --mode check: the checks to build in, separated by commas. Fewer run faster [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    checks: Vec<Check>,
    #[command(flatten)]
    options: BuildOptions,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Building")]
pub struct BuildOptions {
    /// With -G, also record the stack slots that only unoptimised code has
    #[arg(long)]
    stack_slots: bool,
    /// Also record the values loaded and stored
    #[arg(long)]
    values: bool,
    /// A CUDA source that includes <cudainstr.h> and defines a function to call before each access
    #[arg(long, value_name = "FILE")]
    hooks: Option<PathBuf>,
    /// Show no progress
    #[arg(short, long)]
    pub quiet: bool,
    #[arg(skip)]
    pub debugging: bool,
    #[arg(skip)]
    pub mode: Mode,
    #[arg(skip)]
    pub checks: Vec<Check>,
}

impl BuildOptions {
    pub fn flags(&self, words: &Words) -> Result<Flags> {
        let mut flags = Flags::parse(words.compiler.iter().cloned()).map_err(Usage)?;
        flags.compile.stack_slots = self.stack_slots;
        flags.compile.values = self.values;
        flags.compile.mode = self.mode;
        flags.compile.checks = Checks(self.checks().0 & Checks::ON_DEVICE.0);
        flags.compile.defines.extend((self.mode == Mode::Check).then(|| "CUDAINSTR_CHECK".into()));
        if self.values && self.mode != Mode::Trace {
            bail!(Usage("--values needs a trace; use `cudainstr run`".into()));
        }
        flags.compile.device_debug |= self.debugging;
        flags.compile.hooks = self.hooks.clone();
        // There is one copy of the hook and of its variables for all files.
        flags.compile.relocatable |= self.hooks.is_some();
        for bitcode in flags.compile.device_code.clone() {
            adopt_device_code(&bitcode, &mut flags)
                .with_context(|| format!("cannot use {}", bitcode.display()))?;
        }
        if flags.files().next().is_none() {
            bail!(Usage("name a source file, such as a.cu".into()));
        }
        if let Some(missing) = flags.files().chain(self.hooks.as_deref()).find(|file| !file.is_file()) {
            bail!(Usage(format!(
                "there is no file {}; arguments for the program go after --",
                missing.display()
            )));
        }
        Ok(flags)
    }

    pub fn checks(&self) -> Checks {
        match self.mode {
            Mode::Check if self.checks.is_empty() => Checks::ON_DEVICE,
            Mode::Check => self.checks.iter().copied().collect(),
            _ => Checks::default(),
        }
    }

    /// The options that another build needs to be the same as this.
    pub fn as_typed(&self) -> Vec<String> {
        let hooks = self.hooks.iter().map(|file| format!("--hooks={}", file.display()));
        hooks.chain(self.stack_slots.then(|| "--stack-slots".into())).collect()
    }

    /// Options that shape the instrumentation come too late for a program that is built already.
    pub fn refuse_for_prebuilt(&self) -> Result<()> {
        if self.stack_slots || self.values || self.hooks.is_some() {
            bail!(Usage("--values, --hooks and --stack-slots act when a program is built; give them to `build` or `cc`".into()));
        }
        Ok(())
    }

    pub fn builder(&self, flags: Flags, target: Target) -> Result<Builder> {
        let builder = Builder::new(flags, target, self.quiet)?;
        if let Some(warning) = builder.toolkit.nvcc_mismatch() {
            eprintln!("cudainstr: warning: {warning}");
        }
        Ok(builder)
    }
}

/// The source is then compiled as its bitcode was.
fn adopt_device_code(bitcode: &Path, flags: &mut Flags) -> Result<()> {
    let context = crate::llvm::Context::create()?;
    let module = crate::llvm::Module::read(&context, bitcode)?;
    crate::instrument::check_supplied(&module)?;
    if !flags.sources().any(|(source, _)| crate::build::belongs_to(bitcode, source)) {
        bail!(Usage(
            "bitcode stands in for the device code of a source, so name that source too, as in `a.cu a.bc`"
                .into()
        ));
    }
    flags.compile.device_debug |= !crate::instrument::is_optimised(&module);
    let architecture =
        module.functions().find_map(|function| function.string_attribute("target-cpu")?.parse().ok());
    flags.architectures = architecture.map_or(flags.architectures.clone(), |architecture| vec![architecture]);
    Ok(())
}

pub fn refuse_other_actions(flags: &Flags) -> Result<()> {
    if flags.action != crate::build::Action::Link {
        bail!(Usage(
            "this command makes a whole program; for -c, -dc, -dlink, -lib and -M use `cudainstr cc`".into()
        ));
    }
    Ok(())
}

pub fn run(mut arguments: Arguments, words: Words) -> Result<()> {
    (arguments.options.mode, arguments.options.checks) = (arguments.mode, arguments.checks);
    let flags = arguments.options.flags(&words)?;
    refuse_other_actions(&flags)?;
    super::outputs::vet_build(Some(&arguments.output), &flags)?;
    // One architecture by name may be meant for another machine, so this one's GPU has no say then.
    let device =
        if flags.architectures.len() == 1 { None } else { Gpu::recall().ok().map(|gpu| gpu.architecture) };
    let target = Target::choose(&flags.architectures, device);
    crate::support::output::copy_file(
        &arguments.options.builder(flags, target)?.program()?,
        &arguments.output,
    )
}
