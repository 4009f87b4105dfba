//! The processes that a launcher started, each by its command, with what it adds to the report.

use super::findings::Findings;
use citrace::model::Mode;
use citrace::trace::Recording;
use citrace::words::{printable, table, with_commas};
use serde::Serialize;
use std::io::{self, Write};

const COMMAND_WIDTH: usize = 200;

#[derive(Serialize)]
pub struct Process<'r> {
    command: &'r [String],
    recording: &'r str,
    #[serde(skip_serializing_if = "Option::is_none")]
    rank: Option<u64>,
    launches: u64,
    errors: usize,
    warnings: usize,
    complete: bool,
    #[serde(skip)]
    command_line: String,
}

impl<'r> Process<'r> {
    /// None unless the recording was made with `--exec`.
    pub fn of(recording: &'r Recording) -> Option<Process<'r>> {
        let info = recording.info();
        let command_line = info.command_line()?;
        let findings = Findings::of(std::slice::from_ref(recording));
        Some(Process {
            command: &info.command,
            recording: recording.name(),
            rank: info.rank,
            launches: recording.recorded_launches(),
            errors: findings.errors.len(),
            warnings: findings.warnings.len(),
            complete: recording.gaps().is_empty(),
            command_line,
        })
    }
}

/// Those with errors come last, where a long log is read.
pub fn write(processes: &[Process], mode: Mode, out: &mut dyn Write) -> io::Result<()> {
    if processes.is_empty() {
        return Ok(());
    }
    let mut ordered = Vec::from_iter(processes);
    ordered.sort_by_key(|process| (process.errors > 0, process.warnings > 0));
    let row = |process: &Process| {
        let mut cells = vec![printable(process.recording, usize::MAX), with_commas(process.launches)];
        if mode == Mode::Check {
            cells.extend([process.errors.to_string(), process.warnings.to_string()]);
        }
        cells.push(printable(&process.command_line, COMMAND_WIDTH));
        cells
    };
    let headings: &[&str] = match mode {
        Mode::Check => &["recording", ">launches", ">errors", ">warnings", "command"],
        _ => &["recording", ">launches", "command"],
    };
    writeln!(out)?;
    table(headings, ordered.into_iter().map(row), out)
}
