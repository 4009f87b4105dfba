use super::Usage;
use super::build::FLAGS_HELP;
use super::device::Choice;
use super::recording::{Files, Job, RecordOptions};
use super::words::Words;
use anyhow::{Result, bail, ensure};

/// Build and run a program, record every memory access, and print them by source line
#[derive(clap::Args)]
#[command(override_usage = "cudainstr run SOURCES... [COMPILER FLAGS] [OPTIONS] [-- PROGRAM ARGS]\n       \
    cudainstr run EXE [OPTIONS] [-- PROGRAM ARGS]", after_help = FLAGS_HELP)]
pub struct Arguments {
    /// On the CPU device, check that the recording holds exactly the accesses that were executed
    #[arg(long, conflicts_with_all = ["kernel", "launch", "block", "spaces"])]
    audit: bool,
    #[command(flatten)]
    options: RecordOptions,
}

pub fn run(arguments: Arguments, words: Words) -> Result<u8> {
    if arguments.audit && arguments.options.device != Choice::Cpu {
        bail!(Usage("--audit needs --device cpu".into()));
    }
    let (mut job, program) = Job::prepare(&arguments.options, &words, Files::default())?;
    job.audit = arguments.audit;
    let outcome = job.record(program)?;
    let summary = job.deliver(&outcome)?;
    for (audit, recorded) in outcome.audits.into_iter().zip(&outcome.recordings) {
        let differences = audit.compare(&recorded.open("the recording")?, job.optimised);
        ensure!(differences.is_empty(), "the audit failed:\n  {}", differences.join("\n  "));
        eprintln!("cudainstr: the audit found exactly the executed accesses in the recording");
    }
    arguments.options.gates.of_costs(outcome.status, &summary)
}
