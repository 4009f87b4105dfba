use super::build::FLAGS_HELP;
use super::recording::{Particulars, RecordOptions};
use super::telling::Stderr;
use super::words::Words;
use crate::session;
use anyhow::Result;
use citrace::model::Mode;

/// Run a program or its sources, record every memory access, and print them by source line
#[derive(clap::Args)]
#[command(override_usage = "cudainstr run SOURCES... [COMPILER FLAGS] [OPTIONS] [-- PROGRAM ARGS]\n       \
    cudainstr run EXE|SCRIPT.py [OPTIONS] [-- PROGRAM ARGS]", after_help = FLAGS_HELP)]
pub struct Arguments {
    /// On the CPU device, check that the recording holds exactly the accesses that were executed
    #[arg(long, conflicts_with_all = ["kernel", "launch", "block", "spaces", "sample"])]
    audit: bool,
    /// Record only this share of each launch's blocks, evenly spread, such as 5%
    #[arg(long, value_name = "PERCENT", value_parser = super::values::percentage)]
    sample: Option<f64>,
    /// Estimate each line's hits in L1 and L2, and its bytes of DRAM
    #[arg(long)]
    caches: bool,
    #[command(flatten)]
    options: RecordOptions,
}

pub fn run(arguments: Arguments, words: Words) -> Result<u8> {
    let particulars = Particulars {
        mode: Mode::Trace,
        audit: arguments.audit,
        sample: arguments.sample,
        estimates_caches: arguments.caches,
        ..Particulars::default()
    };
    let outcome = session::run(&arguments.options.request(words, particulars)?, &Stderr)?;
    arguments.options.gates.of_costs(&outcome)
}
