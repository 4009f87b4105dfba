//! Sums a recording by source line. Serialised, this is the JSON report.

use super::Coverage;
use super::findings::{Finding, Findings};
use super::processes::Process;
use super::tally::Entry;
use citrace::analysis::advice::{self, Advice};
use citrace::analysis::costs;
use citrace::model::{DeviceInfo, Mode, Op, Sample, Space, Totals};
use citrace::trace::{Recording, SiteInfo, SourceLocation};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Serialize)]
pub struct Report<'r> {
    schema: &'static str,
    pub device: &'r DeviceInfo,
    pub complete: bool,
    pub missing: Vec<String>,
    pub filters: &'r [String],
    pub mode: Mode,
    pub recordings: usize,
    pub launches: u64,
    pub lines: Vec<Line<'r>>,
    pub checks: Vec<&'static str>,
    pub findings: Vec<Finding<'r>>,
    pub warnings: Vec<Finding<'r>>,
    pub suppressed: usize,
    pub unused_suppressions: Vec<&'r str>,
    pub uninstrumented: Vec<Uninstrumented<'r>>,
    pub faults: Vec<citrace::query::Stray<'r>>,
    pub processes: Vec<Process<'r>>,
    /// What relative paths start from. An export does not know it.
    #[serde(skip)]
    pub directory: &'r str,
    #[serde(skip)]
    selects_no_block: bool,
}

#[derive(Serialize)]
pub struct Line<'r> {
    pub file: &'r str,
    pub line: u32,
    pub kernel: &'r str,
    pub space: Space,
    pub op: Op,
    #[serde(flatten)]
    pub totals: Figures,
    pub bytes: u64,
    /// The excess, in bytes. All traffic to local memory counts as waste.
    pub wasted_bytes: u64,
    pub advice: Option<Advice>,
    pub text: Option<&'r str>,
    pub approximate: bool,
    chains: BTreeSet<&'r [SourceLocation]>,
    /// These are of the site that wastes most.
    pub column: u32,
    pub sample: Option<Sample>,
    pub size: u32,
    #[serde(skip)]
    pub source: Option<&'r str>,
    /// A request, even if it wastes nothing.
    #[serde(skip)]
    pub example: Option<Sample>,
}

/// Totals that are serialised under the names which their space gives them.
#[derive(Clone, Copy)]
pub struct Figures(Space, Totals);

impl std::ops::Deref for Figures {
    type Target = Totals;

    fn deref(&self) -> &Totals {
        &self.1
    }
}

impl Serialize for Figures {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let [actual, ideal] = if self.0 == Space::Shared {
            ["wavefronts", "ideal_wavefronts"]
        } else {
            ["sectors", "ideal_sectors"]
        };
        let fields = [
            ("requests", self.requests),
            ("accesses", self.accesses),
            (actual, self.actual),
            (ideal, self.ideal),
        ];
        serializer.collect_map(fields.into_iter().take(if costs::unit_bytes(self.0).is_some() {
            4
        } else {
            2
        }))
    }
}

pub fn wasted_bytes(space: Space, totals: &Totals) -> u64 {
    costs::unit_bytes(space).unwrap_or(0).saturating_mul(if space == Space::Local {
        totals.actual
    } else {
        totals.excess()
    })
}

#[derive(Serialize)]
pub struct Uninstrumented<'r> {
    pub file: &'r str,
    pub line: u32,
    pub reason: &'r str,
    pub requests: u64,
}

impl<'r> Report<'r> {
    pub const SCHEMA: &'static str = "cudainstr.report/1";

    pub fn coverage(&self) -> Coverage {
        let launches = if self.selects_no_block { 0 } else { self.launches };
        Coverage { launches, has_rows: !self.lines.is_empty(), filters: self.filters.to_vec() }
    }

    pub fn totals(&self, space: Space) -> Totals {
        self.lines.iter().filter(|line| line.space == space).map(|line| *line.totals).sum()
    }

    /// Of one recording or more.
    pub fn of(recordings: &'r [Recording]) -> Self {
        let mut lines = BTreeMap::new();
        let mut unknown: BTreeMap<_, u64> = recordings
            .iter()
            .flat_map(Recording::sites)
            .filter_map(unknown_key)
            .map(|key| (key, 0))
            .collect();
        // A line takes its advice from the first of its sites.
        let mut tally = Vec::from_iter(recordings.iter().flat_map(|recording| {
            super::tally::of(recording).into_iter().map(move |(key, entry)| (key, entry, recording))
        }));
        tally.sort_by_key(|&((_, site, space), ref entry, _)| {
            (Reverse(wasted_bytes(space, &entry.totals)), Reverse(entry.totals.actual), site)
        });
        for ((kernel, site, space), Entry { totals, sample, .. }, recording) in tally {
            let site = &recording.sites()[site];
            recording.note_if_partial(site);
            if let Some(requests) = unknown_key(site).and_then(|key| unknown.get_mut(&key)) {
                *requests = requests.saturating_add(totals.requests);
            }
            let (Some(op), file, line) = (site.op, &*site.location.file, site.location.line) else {
                continue;
            };
            let row = lines.entry((file, line, kernel, space, op)).or_insert_with(|| {
                let (source, size) = (recording.source_line(file, line), site.cost_size());
                let (example, sample) = (sample.clone(), sample.filter(|_| wasted_bytes(space, &totals) > 0));
                Line {
                    file,
                    line,
                    kernel,
                    space,
                    op,
                    totals: Figures(space, Totals::default()),
                    bytes: 0,
                    wasted_bytes: 0,
                    advice: sample
                        .as_ref()
                        .and_then(|sample| advice::explain(space, op, size, &site.layout, sample)),
                    text: source.map(str::trim),
                    approximate: false,
                    chains: BTreeSet::new(),
                    column: site.location.column,
                    sample,
                    size,
                    source,
                    example,
                }
            });
            row.totals.1 += totals;
            row.bytes = row.bytes.saturating_add(totals.accesses.saturating_mul(site.size.into()));
            row.wasted_bytes = wasted_bytes(space, &row.totals);
            row.approximate |= site.approximate;
            row.chains.insert(&site.chain);
        }
        let Findings { errors, warnings, suppressed, unused_rules, unchecked } = Findings::of(recordings);
        unchecked.into_iter().filter_map(unknown_key).for_each(|key| *unknown.entry(key).or_default() += 1);
        let uninstrumented: Vec<_> = unknown
            .into_iter()
            .map(|((file, line, reason), requests)| Uninstrumented { file, line, reason, requests })
            .collect();
        let label = |recording: &Recording| {
            if recordings.len() > 1 { format!("{}: ", recording.name()) } else { String::new() }
        };
        let missing = Vec::from_iter(
            recordings
                .iter()
                .flat_map(|recording| recording.gaps().into_iter().map(|gap| label(recording) + &gap)),
        );
        let info = recordings[0].info();
        Report {
            schema: Report::SCHEMA,
            device: &info.device,
            complete: missing.is_empty(),
            missing,
            filters: &info.filters,
            mode: info.mode,
            recordings: recordings.len(),
            launches: recordings.iter().map(Recording::recorded_launches).fold(0, u64::saturating_add),
            lines: lines.into_values().collect(),
            checks: info.checks.names(),
            findings: errors,
            warnings,
            suppressed,
            unused_suppressions: unused_rules,
            faults: recordings
                .iter()
                .filter(|recording| recording.has_fault())
                .flat_map(citrace::query::strays)
                .collect(),
            uninstrumented,
            processes: recordings.iter().filter_map(Process::of).collect(),
            directory: &info.directory,
            selects_no_block: super::coverage::selects_no_block(recordings),
        }
    }
}

fn unknown_key(site: &SiteInfo) -> Option<(&str, u32, &str)> {
    Some((&site.location.file, site.location.line, site.reason.as_deref()?))
}
