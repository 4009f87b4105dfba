//! What a run prints on stderr: findings as they come, and the summary once the program has ended.

use super::delivery::Fate;
use crate::report::findings::live::Announcer;
use crate::report::{Report, text};
use citrace::model::Mode;
use citrace::trace::Recording;
use citrace::words::counted;
use indicatif::BinaryBytes;
use std::io::Write;

/// In one write, since the program shares stderr. If that is closed, the files and the status still count.
fn print(text: impl AsRef<[u8]>) {
    _ = std::io::stderr().write_all(text.as_ref());
}

pub fn new_findings(announcer: &Announcer, so_far: &Recording) {
    for sentence in announcer.news_in(so_far) {
        print(format!("cudainstr: {sentence}\n"));
    }
}

/// `mode` is the command's, and `status` the program's.
pub fn summary(report: &Report, mode: Mode, status: u8, keeps_recording: bool) -> std::io::Result<()> {
    // Without a recording, `report` could not show the rest.
    let findings = if keeps_recording { 50 } else { usize::MAX };
    let extent = match mode {
        Mode::Trace => text::Extent { rows: 60, wasteful_lines: 3, findings: 0 },
        _ => text::Extent { rows: 0, wasteful_lines: 10, findings },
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

pub fn fates(fates: &[Fate]) {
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
