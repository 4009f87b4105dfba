use super::reading::{self, AllFilters};
use super::verdict::Gates;
use super::{Usage, export};
use crate::report::{Format, Report};
use crate::session::{Outcome, Summary};
use crate::support::output::{self, Content};
use anyhow::{Result, bail};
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
    /// Estimate each line's hits in L1 and L2, and its bytes of DRAM, from a recording by `run`
    #[arg(long)]
    caches: bool,
    #[command(flatten)]
    filters: AllFilters,
    #[command(flatten)]
    gates: Gates,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let path = arguments.output.as_deref();
    reading::vet_output(path, Content::Other, &arguments.traces)?;
    let format = arguments.format.or(export::named_by(path));
    if format.is_none() && export::named_by::<export::Format>(path).is_some() {
        bail!(Usage("-o names a format of `cudainstr export`; use that command, or give --format".into()));
    }
    let recordings = arguments.filters.open(&arguments.traces)?;
    let mut report = Report::of(&recordings);
    if arguments.caches {
        report.estimate_caches(&recordings)?;
    }
    arguments.gates.refuse_budgets_for(report.mode)?;
    output::write_to(path, |out| format.unwrap_or(Format::Text).write(&recordings, &report, out))?;
    arguments.gates.of_costs(&Outcome { status: Some(0), summary: Summary::of(&report) })
}
