use super::Usage;
use super::build::{FLAGS_HELP, unlisted_if_in};
use super::recording::{Particulars, RecordOptions};
use super::telling::Stderr;
use super::words::Words;
use crate::report::findings::suppressions;
use crate::session;
use anyhow::Result;
use citrace::model::{Check, Mode};
use std::path::{Path, PathBuf};

/// Run a program or its sources, and find its memory errors and races
#[derive(clap::Args)]
#[command(override_usage = "cudainstr check SOURCES...|EXE|SCRIPT.py [COMPILER FLAGS] [OPTIONS] [-- PROGRAM ARGS]", after_help = FLAGS_HELP)]
#[command(mut_args = |option| unlisted_if_in(option, &["values", "max_excess_sectors", "max_bank_conflicts"]))]
pub struct Arguments {
    /// What to look for, separated by commas [default: all but leak]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    checks: Vec<Check>,
    /// A file of findings to set aside, with lines such as `race scan.cu:21` or `* kernel=cub::*`
    #[arg(long, value_name = "FILE")]
    suppressions: Vec<PathBuf>,
    /// One such line
    #[arg(long, value_name = "RULE")]
    suppress: Vec<String>,
    /// Leave out stores of one same value, volatile warp-synchronous code, staged copies, and failed calls
    #[arg(long)]
    no_warnings: bool,
    /// Also write the report as SARIF
    #[arg(long, value_name = "FILE")]
    sarif: Option<PathBuf>,
    #[command(flatten)]
    options: RecordOptions,
}

pub fn run(arguments: Arguments, words: Words) -> Result<u8> {
    let mut rules = suppressions::rules_in(&arguments.suppress.join("\n"))
        .map_err(|error| Usage(format!("--suppress, {error}")))?;
    for file in &arguments.suppressions {
        rules.extend(read_rules(file)?);
    }
    let particulars = Particulars {
        mode: Mode::Check,
        checks: arguments.checks,
        suppressions: rules,
        suppression_files: arguments.suppressions,
        hides_warnings: arguments.no_warnings,
        sarif: arguments.sarif,
        ..Particulars::default()
    };
    let outcome = session::run(&arguments.options.request(words, particulars)?, &Stderr)?;
    arguments.options.gates.of_check(&outcome)
}

fn read_rules(file: &Path) -> Result<Vec<String>, Usage> {
    let name = file.display().to_string();
    let bytes = fs_err::read(file).map_err(|error| Usage(error.to_string()))?;
    citrace::encoding::refuse_utf16(&bytes, &name).map_err(|error| Usage(error.to_string()))?;
    suppressions::rules_in(&String::from_utf8_lossy(&bytes))
        .map_err(|error| Usage(format!("{name}, {error}")))
}
