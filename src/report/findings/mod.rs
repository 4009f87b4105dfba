//! What `check` found, once per line or pair of lines.

mod failures;
pub mod live;
mod message;
pub mod sarif;
pub mod suppressions;

pub use message::write;

use citrace::model::*;
use citrace::trace::{Launch, Recording, SiteInfo, SourceLocation};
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
    /// The other access of a race, or the other barrier.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other: Option<Place<'r>>,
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
}

fn line_of(at: &HostLine) -> Line<'_> {
    Line { file: &at.file, line: at.line }
}

struct Reader<'r>(&'r Recording);

impl<'r> Reader<'r> {
    fn on_host(&self, at: Option<&'r HostLine>) -> Place<'r> {
        let (file, line) = at.map_or(("<unknown>", 0), |at| (&at.file, at.line));
        Place { file, line, source: self.0.source_line(file, line), ..Place::default() }
    }

    fn on_device(&self, site: &'r SiteInfo, who: Option<[u32; 2]>) -> Place<'r> {
        let (SourceLocation { file, line, column, .. }, (block, thread)) =
            (&site.location, who.map(|[block, thread]| (block, thread)).unzip());
        Place {
            file,
            line: *line,
            column: *column,
            source: self.0.source_line(file, *line),
            op: site.op,
            block,
            thread,
            chain: &site.chain,
        }
    }

    /// Where the hooks' word for a making or a freeing points.
    fn line_named(&self, word: u64) -> Option<Line<'r>> {
        match self.0.checking().notes.get(&(word ^ HOST_NOTE)) {
            Some((at, None)) => at.as_ref().map(line_of),
            _ => self.0.site(word).map(|site| Line { file: &site.location.file, line: site.location.line }),
        }
    }

    fn subject(&self, evidence: &Evidence) -> Option<Subject<'r>> {
        let name = match Some(evidence.made).filter(|&made| made != 0)? {
            made if made == KNOWN_ORIGIN | LOCAL_ARRAY => Some("a local array".into()),
            made if made & KNOWN_ORIGIN != 0 => {
                self.0.variable(made ^ KNOWN_ORIGIN).map(|variable| variable.name.clone())
            }
            made => self
                .0
                .checking()
                .notes
                .get(&(made ^ HOST_NOTE))
                .and_then(|(_, symbol)| symbol.as_deref().map(demangle)),
        };
        let offset = evidence.address.wrapping_sub(evidence.object_start) as i64;
        Some(Subject {
            name,
            size: evidence.object_size,
            offset,
            allocated_at: self.line_named(evidence.made),
            freed_at: self.line_named(evidence.freed),
        })
    }

    fn finding(&self, evidence: &Evidence, at: Place<'r>, launch: Option<&'r Launch>) -> Finding<'r> {
        Finding {
            kind: evidence.verdict,
            at,
            count: 1,
            message: String::new(),
            kernel: launch.map(|launch| &*launch.kernel),
            launch: launch.map(|launch| launch.id),
            rank: self.0.info().rank,
            space: None,
            address: evidence.address,
            size: evidence.size,
            object: self.subject(evidence),
            other: None,
            debug: String::new(),
            detail: 0,
            failure: None,
        }
    }

    fn by_kernels(&self, unchecked: &mut Vec<&'r SiteInfo>) -> Vec<Finding<'r>> {
        let (recording, mut found) = (self.0, Vec::new());
        for frame in 0..recording.frame_count() {
            let Ok(()) = recording.read_frame::<std::convert::Infallible>(frame, |request| {
                let Some((evidence, rest)) = evidence_in(request.request.lane_addresses(&mut [0; 32])) else {
                    return Ok(());
                };
                if evidence.verdict == Verdict::Stuck {
                    recording.note_stuck(request.site);
                    return Ok(());
                }
                if evidence.verdict == Verdict::NotChecked {
                    recording.note_if_partial(request.site);
                    return Ok(unchecked.push(request.site));
                }
                let at = self.on_device(request.site, Some([request.block(), rest.thread]));
                Ok(found.push(Finding {
                    count: recording
                        .checking()
                        .counts
                        .get(&(request.launch.context, rest.index))
                        .copied()
                        .filter(|_| evidence.verdict != Verdict::UnknownMemory)
                        .unwrap_or(1),
                    space: request.site.op.map(|_| request.space()),
                    other: recording.site(rest.other_site).map(|site| self.on_device(site, rest.other)),
                    detail: rest.detail,
                    ..self.finding(&evidence, at, Some(request.launch))
                }))
            });
        }
        // Memory that the shim did not see allocated may well be valid, unless the GPU then faulted.
        let faulted = recording
            .launches()
            .iter()
            .rfind(|launch| launch.started && recording.has_fault())
            .map(|launch| launch.id);
        found.retain(|finding| finding.kind != Verdict::UnknownMemory || finding.launch == faulted);
        found
            .iter_mut()
            .filter(|finding| finding.kind == Verdict::UnknownMemory)
            .for_each(|finding| finding.kind = Verdict::OutOfBounds);
        found.sort_by_key(|finding| (finding.launch, finding.at.block, finding.at.thread));
        found
    }

    fn leaks(&self) -> impl Iterator<Item = Finding<'r>> {
        let is_asked = self.0.info().checks.has(Check::Leak);
        let is_leaked = move |allocation: &&citrace::trace::Allocation| {
            is_asked
                && allocation.freed_before_launch.is_none()
                && ![AllocationKind::Variable, AllocationKind::Registered].contains(&allocation.kind)
        };
        self.0.allocations().iter().filter(is_leaked).map(|leaked| {
            let evidence = Evidence {
                verdict: Verdict::Leak,
                address: leaked.address,
                size: leaked.size,
                object_start: 0,
                object_size: 0,
                made: 0,
                freed: 0,
            };
            let object = Subject {
                name: None,
                size: leaked.size,
                offset: 0,
                allocated_at: leaked.at.as_ref().map(line_of),
                freed_at: None,
            };
            Finding {
                object: Some(object),
                ..self.finding(&evidence, self.on_host(leaked.at.as_ref()), None)
            }
        })
    }
}

/// What makes findings one: the line, the other line of a pair, and the kind.
type Key<'r> = (&'r str, u32, Option<(&'r str, u32)>, Verdict);

impl<'r> Finding<'r> {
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
        let mut findings = Findings::default();
        let mut shown = BTreeMap::<Key, Finding>::new();
        let mut suppressed = BTreeSet::<Key>::new();
        let mut is_rule_used = BTreeMap::<&str, bool>::new();
        for recording in recordings.iter().filter(|recording| recording.info().mode == Mode::Check) {
            let reader = Reader(recording);
            let by_host = recording
                .checking()
                .by_host
                .iter()
                .map(|(evidence, at)| reader.finding(evidence, reader.on_host(at.as_ref()), None));
            let found = reader
                .by_kernels(&mut findings.unchecked)
                .into_iter()
                .chain(by_host)
                .chain(reader.leaks())
                .chain(reader.failures());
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
        let races =
            Vec::from_iter(shown.keys().chain(&suppressed).filter(|key| key.3 == Verdict::Race).copied());
        for (file, line, other, _) in races {
            shown.remove(&(file, line, other, Verdict::SameValue));
            suppressed.remove(&(file, line, other, Verdict::SameValue));
        }
        for mut finding in shown.into_values() {
            finding.message = message::of(&finding);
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
    match finding.launch {
        Some(_) => info.debug_command(&[
            "--stop-at",
            &Stop { findings: vec![finding.kind], line: Some((file.into(), line)), ..Stop::default() }
                .to_string(),
        ]),
        None => {
            let quoted = file.replace(char::is_control, "?").replace('\'', "?");
            info.debug_command(&["-ex", &format!("break '{quoted}':{line}"), "-ex", "run"])
        }
    }
}
