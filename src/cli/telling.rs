//! What is printed beside a command's result: notes as they come, and the summary once a program has ended.

use crate::report::{Report, text};
use crate::session::{Audience, Fate};
use crate::support::output;
use anyhow::Result;
use citrace::model::Mode;
use citrace::words::counted;
use indicatif::BinaryBytes;
use std::io::Write;

/// In one write, since the program shares stderr. If that is closed, the files and the status still count.
pub fn print(text: impl AsRef<[u8]>) {
    _ = std::io::stderr().write_all(text.as_ref());
}

pub fn note(sentence: &str) {
    print(format!("cudainstr: {sentence}\n"));
}

/// One line on stdout. Unlike `println!`, it does not mind a closed pipe.
pub fn answer(line: &str) -> Result<()> {
    output::write_bytes(None, format!("{line}\n").as_bytes())
}

/// A session tells its news on stderr, since the program keeps stdout.
pub struct Stderr;

impl Audience for Stderr {
    fn note(&self, sentence: &str) {
        note(sentence);
    }

    fn summary(&self, report: &Report, mode: Mode, status: u8, keeps_recording: bool) -> Result<()> {
        // Without a recording, `report` could not show the rest.
        let findings = if keeps_recording { 50 } else { usize::MAX };
        let extent = match mode {
            Mode::Trace => text::Extent { rows: 60, kernels: 12, wasteful_lines: 3, findings: 0 },
            _ => text::Extent { rows: 0, kernels: 12, wasteful_lines: 10, findings },
        };
        let mut summary = b"cudainstr: ".to_vec();
        text::write(report, extent, &mut summary)?;
        // "0 errors" must not be the last word on a run that failed.
        if mode == Mode::Check && status != 0 {
            writeln!(summary, "\ncudainstr: the program failed, with status {status}")?;
        }
        print(summary);
        Ok(())
    }

    fn fates(&self, fates: &[Fate]) {
        let mut lines = Vec::new();
        let mut written = Vec::new();
        for fate in fates {
            match fate {
                Fate::Written(path, bytes) => written.push((path, *bytes)),
                Fate::Kept(path) => {
                    lines.push(format!("nothing was recorded, so {} is left as it was", path.display()))
                }
                Fate::Displaced(path) => lines.push(format!(
                    "{} was replaced or removed while the program ran, so this run's recording is not kept; \
                 give parallel runs their own -o",
                    path.display()
                )),
            }
        }
        if let [(first, _), others @ ..] = &written[..] {
            let mut line = format!("wrote {}", first.display());
            if !others.is_empty() {
                line += &format!(" and {} beside it", counted(others.len() as u64, "file", "files"));
            }
            if let Some(bytes) = written.iter().map(|(_, bytes)| *bytes).sum::<Option<u64>>() {
                line += &format!(" ({})", BinaryBytes(bytes));
            }
            lines.push(line);
        }
        for line in lines {
            print(format!("\ncudainstr: {line}\n"));
        }
    }
}
