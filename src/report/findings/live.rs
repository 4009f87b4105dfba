//! Tells each finding in one line while the program runs. The closing summary has it in full, with its final count.

use super::{Finding, Findings, Place};
use citrace::model::Verdict;
use citrace::trace::Recording;
use citrace::words::printable;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

/// One for a whole run, so that what many processes find is told once.
#[derive(Default)]
pub struct Announcer {
    /// Each finding's kind and lines.
    told: Mutex<BTreeSet<(Verdict, String)>>,
}

impl Announcer {
    /// A sentence for each finding of an unfinished recording that has not been told yet.
    pub fn news_in(&self, recording: &Recording) -> Vec<String> {
        let findings = Findings::while_running(recording);
        let mut told = self.told.lock().unwrap_or_else(PoisonError::into_inner);
        let mut news = Vec::new();
        for finding in findings.errors.iter().chain(&findings.warnings) {
            // What is not freed yet is no leak yet.
            if finding.kind != Verdict::Leak && told.insert((finding.kind, lines_of(finding))) {
                news.push(sentence(finding, recording));
            }
        }
        news
    }
}

fn lines_of(finding: &Finding) -> String {
    let line = |at: &Place| format!("{}:{}", at.file, at.line);
    match &finding.other {
        Some(other) if line(other) != line(&finding.at) => {
            format!("{} and {}", line(&finding.at), line(other))
        }
        _ => line(&finding.at),
    }
}

fn sentence(finding: &Finding, recording: &Recording) -> String {
    let severity = finding.severity();
    let mut text = format!("{} {severity} at {}", finding.kind.name(), lines_of(finding));
    if let Some(kernel) = finding.kernel {
        text += &format!(", in {}", printable(kernel, 80));
    }
    if let Some(command) = recording.info().command_line() {
        text += &format!(", under {}", printable(&command, 80));
    }
    printable(&format!("{text}: {}", finding.message), 800)
}

/// One for each process that asks what has gone wrong since it last asked, as a test runner does.
#[derive(Default)]
pub struct Tally {
    /// By each error's kind and lines.
    counts: BTreeMap<(Verdict, String), u64>,
}

impl Tally {
    /// The errors that are new or have recurred, in full.
    pub fn errors_since_last(&mut self, recording: &Recording) -> Vec<u8> {
        let mut text = Vec::new();
        for mut finding in Findings::of(std::slice::from_ref(recording)).errors {
            let before = self.counts.insert((finding.kind, lines_of(&finding)), finding.count);
            finding.count = finding.count.saturating_sub(before.unwrap_or(0));
            if finding.count > 0 && finding.kind != Verdict::Leak {
                super::write(&finding, &mut text).expect("a vector takes any bytes");
            }
        }
        text
    }
}
