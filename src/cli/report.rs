use crate::report::{Report, text};
use crate::trace::Recording;
use anyhow::Result;
use std::path::PathBuf;

/// Print a recording's accesses by source line
#[derive(clap::Args)]
pub struct Arguments {
    /// A recording made by `run`
    trace: PathBuf,
    /// Default: what the output's name ends in, else text
    #[arg(long)]
    format: Option<Format>,
    /// Write here instead of to stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Sarif,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let recording = Recording::open(&arguments.trace)?;
    let (report, output) = (Report::of(&recording), arguments.output.as_deref());
    crate::output::write_to(output, |out| {
        match arguments.format.or(super::export::named_by(output)).unwrap_or(Format::Text) {
            Format::Text => Ok(text::write(&report, text::Extent::WHOLE, out)?),
            Format::Sarif => crate::output::json(&crate::report::findings::sarif::of(&report), out),
            Format::Json => crate::output::json(&report, out),
        }
    })
}
