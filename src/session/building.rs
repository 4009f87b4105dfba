//! How a program is to be built, and the two commands that do no more than that.

use super::Audience;
use crate::build::{self, Action, Build, Builder, CompilerChoice, Flags, Target};
use crate::support::Usage;
use crate::support::output::{self, Output};
use crate::toolchain::gpu::Gpu;
use crate::toolchain::{Architecture, Workshop};
use anyhow::{Context, Result, bail};
use citrace::model::{Check, Checks, Mode};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub struct Recipe {
    /// Files and compiler flags.
    pub words: Vec<OsString>,
    pub compiler: CompilerChoice,
    pub mode: Mode,
    /// Empty stands for the usual ones.
    pub checks: Vec<Check>,
    /// What it builds is kept, and not run at once.
    pub serves_later_runs: bool,
    pub stack_slots: bool,
    pub values: bool,
    /// The user's own hook, as a CUDA source.
    pub hooks: Option<PathBuf>,
    /// As if the words had `-G`.
    pub for_debugger: bool,
    pub quiet: bool,
}

impl Recipe {
    /// What the words and the options say together. The files that they name are there.
    fn flags(&self) -> Result<Flags> {
        let mut flags = Flags::parse(self.words.iter().cloned()).map_err(Usage)?;
        if self.values && self.mode != Mode::Trace {
            bail!(Usage("--values needs a trace; use `cudainstr run`".into()));
        }
        let compile = &mut flags.compile;
        compile.mode = self.mode;
        compile.checks = Checks(self.checks().0 & Checks::ON_DEVICE.0);
        if self.mode == Mode::Check {
            compile.defines.push("CUDAINSTR_CHECK".into());
        }
        compile.serves_later_runs = self.serves_later_runs && self.mode == Mode::Check;
        compile.stack_slots = self.stack_slots;
        compile.values = self.values;
        compile.device_debug |= self.for_debugger;
        compile.hooks = self.hooks.clone();
        // There is one copy of the hook and of its variables for all files.
        compile.relocatable |= self.hooks.is_some();
        for bitcode in flags.compile.device_code.clone() {
            build::adopt_device_code(&bitcode, &mut flags)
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

    /// The same, for a command that takes or makes nothing less than a program.
    pub(super) fn flags_for_program(&self) -> Result<Flags> {
        let flags = self.flags()?;
        if flags.action != Action::Link {
            bail!(Usage(
                "this command makes a whole program; for -c, -dc, -dlink, -lib and -M use `cudainstr cc`"
                    .into()
            ));
        }
        Ok(flags)
    }

    /// Calls `work` with the builder that the recipe asks for. See `Build::run`.
    pub(super) fn with_builder<T>(
        &self,
        workshop: &Workshop,
        flags: &Flags,
        target: Target,
        audience: &dyn Audience,
        work: impl Fn(&Builder) -> Result<T>,
    ) -> Result<T> {
        let choice = match (self.what_needs_clang(flags), self.compiler) {
            (None, choice) => choice,
            (Some(what), CompilerChoice::Nvcc) => {
                bail!(Usage(format!(
                    "{what} works only in code that clang compiles; leave it out, or use --compiler clang"
                )))
            }
            (Some(_), _) => CompilerChoice::Clang,
        };
        Build { workshop, flags, target, choice, tell: &|sentence| audience.note(sentence) }.run(work)
    }

    fn what_needs_clang(&self, flags: &Flags) -> Option<&'static str> {
        if self.hooks.is_some() {
            Some("--hooks")
        } else if self.stack_slots {
            Some("--stack-slots")
        } else if !flags.compile.device_code.is_empty() {
            Some("bitcode")
        } else {
            None
        }
    }

    /// What nvcc builds is an ordinary program, which keeps none of cudainstr's options.
    fn note_unkept_values(&self, builder: &Builder, audience: &dyn Audience) {
        if self.values && !builder.instruments() {
            audience.note("what nvcc builds is instrumented when it runs, so give --values to `run`");
        }
    }

    pub(super) fn checks(&self) -> Checks {
        match self.mode {
            Mode::Check if self.checks.is_empty() => Checks::ON_DEVICE,
            Mode::Check => self.checks.iter().copied().collect(),
            Mode::Trace | Mode::Profile => Checks::default(),
        }
    }

    /// The options that another build needs to be the same as this.
    pub(super) fn options_as_typed(&self) -> Vec<String> {
        let mut options = Vec::new();
        if let Some(file) = &self.hooks {
            options.push(format!("--hooks={}", file.display()));
        }
        if self.stack_slots {
            options.push("--stack-slots".into());
        }
        if self.compiler == CompilerChoice::Nvcc {
            options.push("--compiler=nvcc".into());
        }
        options
    }

    /// For a program that cudainstr may not have built. What is instrumented at load can still get `--values`.
    pub(super) fn refuse_for_unknown_program(&self) -> Result<()> {
        if self.stack_slots || self.hooks.is_some() {
            bail!(Usage(
                "--hooks and --stack-slots act when a program is built, and only with clang; name the sources, or give them to `build` or `cc`".into()
            ));
        }
        Ok(())
    }

    /// Options that shape the instrumentation come too late for a program that has its hooks already.
    pub(super) fn refuse_for_built_program(&self) -> Result<()> {
        if self.stack_slots || self.values || self.hooks.is_some() {
            bail!(Usage(
                "--values, --hooks and --stack-slots act when a program is built; give them to `build` or `cc`".into()
            ));
        }
        Ok(())
    }
}

/// Builds a whole program.
pub fn build(recipe: &Recipe, executable: &Path, audience: &dyn Audience) -> Result<()> {
    let flags = recipe.flags_for_program()?;
    vet(Some(executable), &flags)?;
    // One architecture by name may be meant for another machine, so this one's GPU has no say then.
    let device = if flags.architectures.len() == 1 { None } else { architecture_of_gpu() };
    let workshop = open_workshop(&flags, recipe.quiet, audience)?;
    let target = Target::choose(&flags.architectures, device);
    recipe.with_builder(&workshop, &flags, target, audience, |builder| {
        recipe.note_unkept_values(builder, audience);
        output::copy_file(&builder.program()?, executable)
    })
}

/// Makes what nvcc would make of the recipe's words, under the names that it would give. It shows no progress.
pub fn compile_like_nvcc(recipe: &Recipe, audience: &dyn Audience) -> Result<()> {
    let flags = recipe.flags()?;
    vet(flags.output.as_deref(), &flags)?;
    // Makefiles count on the driver to compile their PTX for a newer GPU, so this one's GPU has a say.
    let target = Target::choose(&flags.architectures, architecture_of_gpu());
    let workshop = Workshop::open(flags.cuda_path.as_deref(), true)?;
    let named = |default: &str| flags.output.clone().unwrap_or(flags.output_directory.join(default));
    recipe.with_builder(&workshop, &flags, target, audience, |builder| {
        recipe.note_unkept_values(builder, audience);
        match flags.action {
            Action::Link => output::copy_file(&builder.program()?, &named("a.out")),
            Action::DeviceLink => builder.device_link(&named("a_dlink.o")),
            Action::Archive => builder.archive(&named("a.a")),
            Action::Compile | Action::ListDependencies => compile_each_source(builder, &flags),
        }
    })
}

pub(super) fn open_workshop(flags: &Flags, quiet: bool, audience: &dyn Audience) -> Result<Workshop> {
    let workshop = Workshop::open(flags.cuda_path.as_deref(), quiet)?;
    if let Some(warning) = workshop.toolkit.nvcc_mismatch() {
        audience.note(&format!("warning: {warning}"));
    }
    Ok(workshop)
}

fn compile_each_source(builder: &Builder, flags: &Flags) -> Result<()> {
    if flags.output.is_some() && flags.sources().count() > 1 {
        bail!(Usage("-o names one file, and there are several sources; compile them one at a time".into()));
    }
    let wanted = &flags.dependencies;
    let write_rule = |object: &Path, usual_target: &Path, usual_file: Option<&Path>| {
        let rule = builder.dependency_rule(object, wanted.target.as_deref().unwrap_or(usual_target))?;
        output::write_bytes(wanted.file.as_deref().or(usual_file), &rule)
    };
    for ((source, _), object) in flags.sources().zip(builder.objects()?) {
        let usual = flags.output_directory.join(source.file_name().unwrap_or_default()).with_extension("o");
        if flags.action == Action::ListDependencies {
            // Here -o names the list, and without it that goes to stdout.
            write_rule(&object, &usual, flags.output.as_deref())?;
            continue;
        }
        let destination = flags.output.as_deref().unwrap_or(&usual);
        output::copy_file(&object, destination)?;
        if wanted.wanted {
            write_rule(&object, destination, Some(&destination.with_extension("d")))?;
        }
    }
    Ok(())
}

fn architecture_of_gpu() -> Option<Architecture> {
    Gpu::recall().ok().map(|gpu| gpu.architecture)
}

/// `named` is what `-o` names.
fn vet(named: Option<&Path>, flags: &Flags) -> Result<()> {
    let mut outputs = Vec::new();
    for (option, path) in [("-o", named), ("-MF", flags.dependencies.file.as_deref())] {
        if let Some(path) = path {
            outputs.push(Output::file(option, path));
        }
    }
    output::vet(&outputs, &flags.files_read())
}
