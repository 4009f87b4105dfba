//! What `check` found, once per line or pair of lines.
//!
//! Each recording's findings are read, held against its suppressions, and merged by kind and place. The first gives
//! the details and the rest add to its count, so two different bugs of one kind on one line show as one.

pub mod live;
mod message;
mod reader;
pub mod sarif;
pub mod suppressions;
mod waits;

pub use message::write;

use citrace::analysis::streams::WorkInfo;
use citrace::model::*;
use citrace::trace::{Recording, SiteInfo, SourceLocation};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use suppressions::Suppressions;

#[derive(Serialize)]
pub struct Finding<'r> {
    pub kind: Verdict,
    #[serde(flatten)]
    pub at: Place<'r>,
    pub count: u64,
    pub message: String,
    /// None for what the host did, unless that is a launch.
    pub kernel: Option<&'r str>,
    pub launch: Option<usize>,
    /// The first that found it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u64>,
    pub space: Option<Space>,
    /// Generic.
    pub address: u64,
    pub size: u64,
    pub object: Option<Subject<'r>>,
    /// The kernel's argument that the address came from, if a framework gave its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub argument: Option<&'r str>,
    /// The other access of a race, or the other barrier.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other: Option<Place<'r>>,
    /// Of a deadlock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<Wait>,
    /// For work that nothing orders: the call that would.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cure: Option<String>,
    /// The command that stops there.
    pub debug: String,
    #[serde(skip)]
    detail: u64,
    #[serde(skip)]
    failure: Option<&'r Failure>,
}

#[derive(Clone, Default, Serialize)]
pub struct Place<'r> {
    pub file: &'r str,
    pub line: u32,
    pub column: u32,
    #[serde(rename = "text")]
    pub source: Option<&'r str>,
    pub op: Option<Op>,
    pub block: Option<u32>,
    pub thread: Option<u32>,
    /// Innermost first.
    pub chain: &'r [SourceLocation],
    /// For work that nothing orders: the launch, copy, fill or free that it is part of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub work: Option<WorkInfo<'r>>,
    #[serde(skip)]
    pub language: Language,
}

/// The allocation or variable that a finding is about.
#[derive(Serialize)]
pub struct Subject<'r> {
    pub name: Option<String>,
    pub size: u64,
    /// Of the access, from the object's start.
    pub offset: i64,
    pub allocated_at: Option<Line<'r>>,
    pub freed_at: Option<Line<'r>>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Line<'r> {
    pub file: &'r str,
    pub line: u32,
}

#[derive(Default)]
pub struct Findings<'r> {
    pub errors: Vec<Finding<'r>>,
    pub warnings: Vec<Finding<'r>>,
    pub suppressed: usize,
    /// The rules that covered no finding of any recording.
    pub unused_rules: Vec<&'r str>,
    /// The operations that ran unchecked.
    pub unchecked: Vec<&'r SiteInfo>,
    /// What the check of streams may have missed.
    pub notices: Vec<String>,
}

/// What makes findings one: the line, the other line of a pair, and the kind.
type Key<'r> = (&'r str, u32, Option<(&'r str, u32)>, Verdict);

impl<'r> Finding<'r> {
    /// `warning` or `error`.
    fn severity(&self) -> &'static str {
        if self.kind.is_warning() { "warning" } else { "error" }
    }

    /// Which of two comes second is an accident of timing, so they are put in the order of the source.
    fn order_places(&mut self) {
        if let Some(other) = &mut self.other
            && (other.file, other.line) < (self.at.file, self.at.line)
        {
            std::mem::swap(other, &mut self.at);
        }
    }

    fn key(&self) -> Key<'r> {
        (self.at.file, self.at.line, self.other.as_ref().map(|other| (other.file, other.line)), self.kind)
    }

    fn absorb(&mut self, later: &Finding) {
        self.count = self.count.saturating_add(later.count);
        if self.kind == Verdict::Leak {
            self.size = self.size.saturating_add(later.size);
        }
    }
}

impl<'r> Findings<'r> {
    pub fn of(recordings: &'r [Recording]) -> Findings<'r> {
        Findings::read(recordings, true)
    }

    /// While kernels run, their grids cannot be paired with their launches for sure, so this has no races between streams.
    pub fn while_running(recording: &'r Recording) -> Findings<'r> {
        Findings::read(std::slice::from_ref(recording), false)
    }

    fn read(recordings: &'r [Recording], is_device_idle: bool) -> Findings<'r> {
        let mut findings = Findings::default();
        let mut shown = BTreeMap::<Key, Finding>::new();
        let mut suppressed = BTreeSet::<Key>::new();
        let mut is_rule_used = BTreeMap::<&str, bool>::new();
        for recording in recordings.iter().filter(|recording| recording.info().mode == Mode::Check) {
            let mut found = reader::read(recording, &mut findings.unchecked);
            if is_device_idle && recording.info().checks.has(Check::Streams) {
                findings.notices.extend(reader::add_stream_races(recording, &mut found));
            }
            let mut rules = Suppressions::of(recording.info());
            for mut finding in found {
                finding.order_places();
                // Rules come before merging, so one for a kernel or a caller hides no other's finding on that line.
                if rules.apply_to(&finding) {
                    suppressed.insert(finding.key());
                } else if let Some(first) = shown.get_mut(&finding.key()) {
                    first.absorb(&finding);
                } else {
                    finding.debug = debug_command(recording.info(), &finding);
                    shown.insert(finding.key(), finding);
                }
            }
            for (rule, is_used) in rules.uses() {
                *is_rule_used.entry(rule).or_default() |= is_used;
            }
        }
        // Where stores of different values race, it is no news that some were equal.
        let is_race = |(.., kind): &Key| *kind == Verdict::Race;
        let races = Vec::from_iter(shown.keys().chain(&suppressed).copied().filter(is_race));
        for (file, line, other, _) in races {
            shown.remove(&(file, line, other, Verdict::SameValue));
            suppressed.remove(&(file, line, other, Verdict::SameValue));
        }
        for mut finding in shown.into_values() {
            if finding.message.is_empty() {
                finding.message = message::of(&finding);
            }
            if finding.kind.is_warning() {
                findings.warnings.push(finding);
            } else {
                findings.errors.push(finding);
            }
        }
        findings.suppressed = suppressed.len();
        findings.unused_rules =
            is_rule_used.into_iter().filter(|(_, is_used)| !is_used).map(|(rule, _)| rule).collect();
        findings
    }
}

fn debug_command(info: &RunInfo, finding: &Finding) -> String {
    let (file, line) = (finding.at.file, finding.at.line);
    let is_in_machine_code = finding.at.chain.iter().any(|frame| &*frame.file == MACHINE_CODE_FILE);
    // The device does not know of a race between streams, so the debugger stops at the line.
    match finding.launch.filter(|_| !is_in_machine_code && finding.cure.is_none()) {
        // It hangs there, and Ctrl-C then stops it.
        Some(_) if finding.kind == Verdict::Deadlock => info.debug_command(&["-ex", "run"]),
        Some(_) => {
            let stop =
                Stop { findings: vec![finding.kind], line: Some((file.into(), line)), ..Stop::default() };
            info.debug_command(&["--stop-at", &stop.to_string()])
        }
        None => {
            let quoted = file.replace(char::is_control, "?").replace('\'', "?");
            info.debug_command(&["-ex", &format!("break '{quoted}':{line}"), "-ex", "run"])
        }
    }
}
