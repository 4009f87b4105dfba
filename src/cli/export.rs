use super::Usage;
use super::reading::{self, AllFilters};
use crate::report;
use crate::session::Export;
use anyhow::{Result, bail};
use std::path::{Path, PathBuf};

/// Write out everything in a recording, for jq, pandas, DuckDB or Perfetto
#[derive(clap::Args)]
pub struct Arguments {
    /// Recordings made by `run`, or their JSON exports; `-` is stdin
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    /// Default: what the output's name ends in, else jsonl
    #[arg(long)]
    format: Option<Format>,
    /// Write here instead of to stdout. For parquet, a folder
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    filters: AllFilters,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// One document
    Json,
    /// One object per line
    Jsonl,
    /// A folder of tables, which several ranks can share
    Parquet,
    /// A timeline of launches and copies
    Perfetto,
}

impl From<Format> for Export {
    fn from(format: Format) -> Export {
        match format {
            Format::Json => Export::Json,
            Format::Jsonl => Export::Jsonl,
            Format::Parquet => Export::Parquet,
            Format::Perfetto => Export::Perfetto,
        }
    }
}

/// The format that a file's extension names.
pub fn named_by<F: clap::ValueEnum>(path: Option<&Path>) -> Option<F> {
    F::from_str(path?.extension()?.to_str()?, true).ok()
}

pub fn run(arguments: Arguments) -> Result<()> {
    let path = arguments.output.as_deref();
    let format = arguments.format.or(named_by(path));
    if format.is_none()
        && named_by::<report::Format>(path).is_some_and(|format| format != report::Format::Text)
    {
        bail!(Usage("-o names a format of `cudainstr report`; use that command, or give --format".into()));
    }
    let format = Export::from(format.unwrap_or(Format::Jsonl));
    reading::vet_output(path, format.content(), &arguments.traces)?;
    let recordings = arguments.filters.open(&arguments.traces)?;
    reading::require_accesses(&recordings)?;
    format.write(&recordings, path)?;
    reading::warn_of_gaps(&recordings);
    Ok(())
}
