//! The forms in which a report is written.

use super::{Report, findings, html, text};
use crate::support::output;
use anyhow::Result;
use citrace::trace::Recording;
use std::io::Write;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[value(alias = "txt")]
    Text,
    Json,
    /// One page that works offline
    #[value(alias = "htm")]
    Html,
    Sarif,
}

impl Format {
    /// `report` is of `recordings`.
    pub fn write(self, recordings: &[Recording], report: &Report, out: &mut dyn Write) -> Result<()> {
        match self {
            Format::Text => Ok(text::write(report, text::Extent::WHOLE, out)?),
            Format::Json => output::json(report, out),
            Format::Html => Ok(html::write(recordings, report, out)?),
            Format::Sarif => output::json(&findings::sarif::of(report), out),
        }
    }
}
