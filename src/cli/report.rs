use super::reading::{self, AllFilters};
use super::verdict::{Gates, Summary};
use crate::output;
use crate::report::{Report, findings, html, text};
use anyhow::Result;
use std::path::PathBuf;

/// Print a recording's accesses and findings by source line
#[derive(clap::Args)]
pub struct Arguments {
    /// Recordings, or their JSON exports; `-` is stdin. Several, such as one for each rank, report as one
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    /// Default: what the output's name ends in, else text
    #[arg(long)]
    format: Option<Format>,
    /// Write here instead of to stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    filters: AllFilters,
    #[command(flatten)]
    gates: Gates,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    /// One page that works offline
    Html,
    Sarif,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let path = arguments.output.as_deref();
    reading::refuse_to_overwrite(path, &arguments.traces)?;
    let recordings = arguments.filters.open(&arguments.traces)?;
    let report = Report::of(&recordings);
    output::write_to(path, |out| {
        match arguments.format.or(super::export::named_by(path)).unwrap_or(Format::Text) {
            Format::Text => Ok(text::write(&report, text::Extent::WHOLE, out)?),
            Format::Json => output::json(&report, out),
            Format::Html => Ok(html::write(&recordings, &report, out)?),
            Format::Sarif => output::json(&findings::sarif::of(&report), out),
        }
    })?;
    arguments.gates.refuse_budgets_for(report.mode)?;
    arguments.gates.of_costs(0, &[Summary::of(&report)])
}
