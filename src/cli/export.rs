use super::Usage;
use super::reading::{self, AllFilters};
use crate::report;
use crate::report::export::{json, parquet, perfetto};
use crate::support::output::{self, Content};
use anyhow::{Context, Result, bail};
use citrace::trace::Recording;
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

impl Format {
    pub fn content(self) -> Content {
        if self == Format::Parquet { Content::Tables } else { Content::Other }
    }
}

/// The format that a file's extension names.
pub fn named_by<F: clap::ValueEnum>(path: Option<&Path>) -> Option<F> {
    F::from_str(path?.extension()?.to_str()?, true).ok()
}

pub fn write(recordings: &[Recording], format: Format, path: Option<&Path>) -> Result<()> {
    match (format, path) {
        (Format::Parquet, None) => bail!(Usage("parquet is a folder of tables; name it with -o".into())),
        (Format::Parquet, Some(folder)) => {
            let written =
                citrace::parallel::map(recordings.len(), |index| parquet::write(&recordings[index], folder));
            written
                .into_iter()
                .collect::<Result<()>>()
                .with_context(|| format!("cannot write the folder {}", folder.display()))
        }
        (Format::Json, _) if recordings.len() > 1 => {
            bail!(Usage("a JSON document holds one recording; use --format jsonl".into()))
        }
        (Format::Perfetto, _) => output::write_to(path, |out| Ok(perfetto::write(recordings, out)?)),
        _ => output::write_to(path, |out| {
            Ok(recordings.iter().try_for_each(|recording| {
                json::write(recording, format == Format::Json, recordings.len() > 1, out)
            })?)
        }),
    }
}

pub fn run(arguments: Arguments) -> Result<()> {
    let path = arguments.output.as_deref();
    let format = arguments.format.or(named_by(path));
    if format.is_none()
        && named_by::<report::Format>(path).is_some_and(|format| format != report::Format::Text)
    {
        bail!(Usage("-o names a format of `cudainstr report`; use that command, or give --format".into()));
    }
    let format = format.unwrap_or(Format::Jsonl);
    reading::vet_output(path, format.content(), &arguments.traces)?;
    let recordings = arguments.filters.open(&arguments.traces)?;
    recordings.iter().try_for_each(reading::require_accesses)?;
    write(&recordings, format, path)?;
    Ok(recordings.iter().for_each(reading::warn_of_gaps))
}
