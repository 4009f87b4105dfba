use super::telling::Stderr;
use super::words::Words;
use crate::build::CompilerChoice;
use crate::session::{self, Recipe};
use anyhow::Result;
use citrace::model::{Check, Mode};
use std::ffi::OsString;
use std::path::PathBuf;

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

/// A command takes the `refused` options only to give its reason, so its help leaves them out.
pub fn unlisted_if_in(option: clap::Arg, refused: &[&str]) -> clap::Arg {
    if refused.contains(&option.get_id().as_str()) { option.hide(true) } else { option }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Building")]
pub struct BuildOptions {
    /// What compiles the sources
    #[arg(long, env = "CUDAINSTR_COMPILER", default_value = "auto")]
    compiler: Compiler,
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
    quiet: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Compiler {
    /// clang, or nvcc where clang is absent or rejects a source
    Auto,
    /// Instruments as it compiles
    Clang,
    /// Builds an ordinary program, whose PTX is instrumented when it is loaded
    Nvcc,
}

impl BuildOptions {
    /// `words` are the files and compiler flags.
    pub fn recipe(&self, words: Vec<OsString>, mode: Mode) -> Recipe {
        Recipe {
            words,
            compiler: match self.compiler {
                Compiler::Auto => CompilerChoice::Auto,
                Compiler::Clang => CompilerChoice::Clang,
                Compiler::Nvcc => CompilerChoice::Nvcc,
            },
            mode,
            checks: Vec::new(),
            serves_later_runs: true,
            stack_slots: self.stack_slots,
            values: self.values,
            hooks: self.hooks.clone(),
            for_debugger: false,
            quiet: self.quiet,
        }
    }
}

pub fn run(arguments: Arguments, words: Words) -> Result<()> {
    let recipe =
        Recipe { checks: arguments.checks, ..arguments.options.recipe(words.compiler, arguments.mode) };
    session::build(&recipe, &arguments.output, &Stderr)
}
