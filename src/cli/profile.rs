use super::build::{FLAGS_HELP, unlisted_if_in};
use super::recording::{Particulars, RecordOptions};
use super::telling::Stderr;
use super::words::Words;
use crate::session;
use anyhow::Result;
use citrace::model::Mode;

/// Run a program or its sources, sum its sectors and bank conflicts on the GPU, and rank its lines by waste
#[derive(clap::Args)]
#[command(override_usage = "cudainstr profile SOURCES...|EXE|SCRIPT.py [COMPILER FLAGS] [OPTIONS] [-- PROGRAM ARGS]", after_help = FLAGS_HELP)]
#[command(mut_args = |option| unlisted_if_in(option, &["values"]))]
pub struct Arguments {
    /// Also run the program without hooks, time its launches, and rank the kernels by that; needs a GPU
    #[arg(long)]
    time: bool,
    #[command(flatten)]
    options: RecordOptions,
}

pub fn run(arguments: Arguments, words: Words) -> Result<u8> {
    let particulars =
        Particulars { mode: Mode::Profile, times_launches: arguments.time, ..Particulars::default() };
    let outcome = session::run(&arguments.options.request(words, particulars)?, &Stderr)?;
    arguments.options.gates.of_costs(&outcome)
}
