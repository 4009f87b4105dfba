use super::build::FLAGS_HELP;
use super::recording::{Files, Job, RecordOptions};
use super::words::Words;
use anyhow::Result;
use citrace::model::Mode;

/// Build and run a program, sum its sectors and bank conflicts on the GPU, and rank its lines by waste
#[derive(clap::Args)]
#[command(override_usage = "cudainstr profile SOURCES...|EXE [COMPILER FLAGS] [OPTIONS] [-- PROGRAM ARGS]", after_help = FLAGS_HELP)]
pub struct Arguments {
    #[command(flatten)]
    options: RecordOptions,
}

pub fn run(mut arguments: Arguments, words: Words) -> Result<u8> {
    arguments.options.building.mode = Mode::Profile;
    let (job, program) = Job::prepare(&arguments.options, &words, Files::default())?;
    let outcome = job.record(program)?;
    arguments.options.gates.of_costs(outcome.status, &job.deliver(&outcome)?)
}
