use crate::report::export::{self, Format};
use crate::trace::Recording;
use anyhow::Result;
use std::path::{Path, PathBuf};

/// Write out everything in a recording, one object per warp request
#[derive(clap::Args)]
pub struct Arguments {
    /// A recording made by `run`
    trace: PathBuf,
    /// Default: what the output's name ends in, else jsonl
    #[arg(long)]
    format: Option<Format>,
    /// Write here instead of to stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

/// The format that a file's extension names.
pub fn named_by<F: clap::ValueEnum>(path: Option<&Path>) -> Option<F> {
    F::from_str(path?.extension()?.to_str()?, true).ok()
}

pub fn run(arguments: Arguments) -> Result<()> {
    let (recording, output) = (Recording::open(&arguments.trace)?, arguments.output.as_deref());
    require_accesses(&recording)?;
    let format = arguments.format.or(named_by(output)).unwrap_or(Format::Jsonl);
    crate::output::write_to(output, |out| Ok(export::write(&recording, format, out)?))?;
    Ok(warn_of_gaps(&recording))
}

pub fn require_accesses(recording: &Recording) -> Result<()> {
    let mode = recording.info().mode;
    anyhow::ensure!(
        mode == crate::model::Mode::Trace,
        "a recording by `{}` holds no accesses; use `report` on it, or make one with `cudainstr run`",
        mode.name()
    );
    Ok(())
}

pub fn warn_of_gaps(recording: &Recording) {
    for reason in recording.gaps() {
        eprintln!("cudainstr: incomplete: {}", crate::words::printable(&reason, usize::MAX));
    }
}
