//! Sums a recording by source line. Serialised, this is the JSON report.

use super::findings::{Finding, Findings};
use super::footprints::Footprints;
use super::kernels::{self, Kernel};
use super::processes::Process;
use super::tally::Entry;
use super::{Coverage, Spending};
use crate::instrument::{UNFOLLOWED, machine_code::UNDESCRIBED};
use citrace::analysis::advice::{self, Advice};
use citrace::analysis::costs;
use citrace::model::{DeviceInfo, Language, Mode, Op, Sample, Space, Totals};
use citrace::trace::{Recording, SiteInfo, SourceLocation, is_ptx_file};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

const NO_LINE_INFO: &str = "<PTX> stands for device code without line info, whose lines are those of its PTX; build with -lineinfo to get source lines";
const TRITON_IS_TRUSTED: &str = "Triton's shared memory, and the order of the threads within one of its programs, are checked only against tensor copies";

#[derive(Serialize)]
pub struct Report<'r> {
    schema: &'static str,
    pub device: &'r DeviceInfo,
    pub complete: bool,
    pub missing: Vec<String>,
    /// What is left out on purpose.
    pub notices: Vec<String>,
    pub filters: &'r [String],
    pub mode: Mode,
    pub recordings: usize,
    pub launches: u64,
    pub kernels: Vec<Kernel<'r>>,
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
    /// With `--caches`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated: Option<super::caches::Estimate>,
    pub text: Option<&'r str>,
    pub approximate: bool,
    chains: BTreeSet<&'r [SourceLocation]>,
    /// These are of the site that wastes most.
    pub column: u32,
    pub sample: Option<Sample>,
    pub size: u32,
    #[serde(skip)]
    pub site: &'r SiteInfo,
    #[serde(skip)]
    pub recording: &'r Recording,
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
        let Figures(space, totals) = *self;
        let mut fields = vec![("requests", totals.requests), ("accesses", totals.accesses)];
        if space == Space::Shared {
            fields.extend([("wavefronts", totals.actual), ("ideal_wavefronts", totals.ideal)]);
        } else if costs::unit_bytes(space).is_some() {
            fields.extend([("sectors", totals.actual), ("ideal_sectors", totals.ideal)]);
        }
        serializer.collect_map(fields)
    }
}

pub fn wasted_bytes(space: Space, totals: &Totals) -> u64 {
    let units = if space == Space::Local { totals.actual } else { totals.excess() };
    costs::unit_bytes(space).unwrap_or(0).saturating_mul(units)
}

/// What one site did in one kernel and space of one recording.
pub struct Part<'r> {
    pub recording: &'r Recording,
    pub kernel: &'r str,
    pub site: &'r SiteInfo,
    pub space: Space,
    pub entry: Entry,
}

/// The most wasteful first. Returns the footprints of the traces' kernels too.
fn parts_of(recordings: &[Recording]) -> (Vec<Part<'_>>, FxHashMap<&str, u64>) {
    let mut parts = Vec::new();
    let mut largest = FxHashMap::default();
    for recording in recordings {
        let footprints = Footprints::new(recording);
        let tally = super::tally::of(recording, &footprints);
        for (kernel, sectors) in footprints.largest() {
            let known = largest.entry(kernel).or_default();
            *known = sectors.max(*known);
        }
        for ((kernel, site, space), entry) in tally {
            let site = &recording.sites()[site];
            recording.note_if_partial(site);
            parts.push(Part { recording, kernel, site, space, entry });
        }
    }
    parts.sort_by_key(|part| {
        let totals = &part.entry.totals;
        (Reverse(wasted_bytes(part.space, totals)), Reverse(totals.actual), part.site.id)
    });
    (parts, largest)
}

impl<'r> Line<'r> {
    /// A line with no figures yet, which takes its advice from this part.
    fn led_by(part: &Part<'r>, op: Op) -> Line<'r> {
        let Part { recording, kernel, site, space, ref entry } = *part;
        let SourceLocation { ref file, line, column, .. } = site.location;
        let source = recording.source_line(file, line);
        let size = site.cost_size();
        let is_wasteful = wasted_bytes(space, &entry.totals) > 0;
        let sample = if is_wasteful { entry.sample.clone() } else { None };
        let advice =
            sample.as_ref().and_then(|sample| advice::explain(space, op, size, &site.layout, sample));
        Line {
            file,
            line,
            kernel,
            space,
            op,
            totals: Figures(space, Totals::default()),
            bytes: 0,
            wasted_bytes: 0,
            advice,
            estimated: None,
            site,
            recording,
            text: source.map(str::trim),
            approximate: false,
            chains: BTreeSet::new(),
            column,
            sample,
            size,
            source,
            example: entry.sample.clone(),
        }
    }

    fn add(&mut self, site: &'r SiteInfo, totals: Totals) {
        self.totals.1 += totals;
        self.bytes = self.bytes.saturating_add(totals.accesses.saturating_mul(site.size.into()));
        self.wasted_bytes = wasted_bytes(self.space, &self.totals);
        self.approximate |= site.approximate;
        self.chains.insert(&site.chain);
    }
}

/// In the order of the source.
fn lines_of<'r>(parts: &[Part<'r>]) -> Vec<Line<'r>> {
    let mut lines = BTreeMap::new();
    for part in parts {
        let Some(op) = part.site.op else { continue };
        let at = &part.site.location;
        let key = (&at.file, at.line, part.kernel, part.space, op);
        lines.entry(key).or_insert_with(|| Line::led_by(part, op)).add(part.site, part.entry.totals);
    }
    lines.into_values().collect()
}

/// By line and reason, with those that never ran. `check` tells only that one ran, which counts as a request.
fn uninstrumented<'r>(
    recordings: &'r [Recording],
    parts: &[Part<'r>],
    unchecked: &[&'r SiteInfo],
) -> Vec<Uninstrumented<'r>> {
    let mut sums = BTreeMap::<_, u64>::new();
    let mut add = |site: &'r SiteInfo, requests: u64| {
        if let Some(reason) = site.reason.as_deref() {
            let sum = sums.entry((&*site.location.file, site.location.line, reason)).or_default();
            *sum = sum.saturating_add(requests);
        }
    };
    for site in recordings.iter().flat_map(Recording::sites) {
        add(site, 0);
    }
    for part in parts {
        add(part.site, part.entry.totals.requests);
    }
    for site in unchecked {
        add(site, 1);
    }
    sums.into_iter()
        .filter(|&((.., reason), requests)| requests > 0 || ![UNDESCRIBED, UNFOLLOWED].contains(&reason))
        .map(|((file, line, reason), requests)| Uninstrumented { file, line, reason, requests })
        .collect()
}

/// If there are several recordings, each sentence starts with the name of its own.
fn sentences_of(recordings: &[Recording], of_one: impl Fn(&Recording) -> Vec<String>) -> Vec<String> {
    let mut all = Vec::new();
    for recording in recordings {
        for text in of_one(recording) {
            all.push(if recordings.len() > 1 { format!("{}: {text}", recording.name()) } else { text });
        }
    }
    all
}

fn notices_of(recordings: &[Recording]) -> Vec<String> {
    let mut notices = sentences_of(recordings, |recording| recording.notices().to_vec());
    let mut checked = recordings.iter().filter(|recording| recording.info().mode == Mode::Check);
    if checked.any(|recording| recording.sites().iter().any(|site| site.layout.language == Language::Triton))
    {
        notices.push(TRITON_IS_TRUSTED.into());
    }
    notices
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

    /// What to tell a reader beside the figures.
    pub fn notes(&self) -> Vec<&str> {
        self.note_on_line_info().into_iter().chain(self.notices.iter().map(String::as_str)).collect()
    }

    fn note_on_line_info(&self) -> Option<&'static str> {
        let mut files = Vec::from_iter(self.lines.iter().map(|line| line.file));
        for finding in self.findings.iter().chain(&self.warnings) {
            files.push(finding.at.file);
            files.extend(finding.other.iter().map(|other| other.file));
        }
        files.into_iter().any(is_ptx_file).then_some(NO_LINE_INFO)
    }

    pub fn totals(&self, space: Space) -> Totals {
        self.lines.iter().filter(|line| line.space == space).map(|line| *line.totals).sum()
    }

    pub fn spending(&self) -> Spending {
        let spills = self.kernels.iter().filter(|kernel| kernel.reason.is_none());
        Spending::of(|space| self.totals(space), spills.map(|kernel| kernel.spill_bytes))
    }

    /// `recordings` are those that it is of.
    pub fn estimate_caches(&mut self, recordings: &[Recording]) -> anyhow::Result<()> {
        for recording in recordings {
            let (name, info) = (recording.name(), recording.info());
            anyhow::ensure!(
                info.mode == Mode::Trace,
                "--caches needs addresses, and {name} has none; record with `cudainstr run`"
            );
            anyhow::ensure!(
                info.hardware.is_some(),
                "--caches needs the sizes of the caches, which {name} is too old to have; record it again"
            );
        }
        super::caches::estimate(recordings, &mut self.lines);
        Ok(())
    }

    /// Of one recording or more.
    pub fn of(recordings: &'r [Recording]) -> Self {
        let (parts, footprints) = parts_of(recordings);
        let mut lines = lines_of(&parts);
        let mut kernels = kernels::of(recordings, &lines, &footprints);
        super::cures::add(recordings, &parts, &mut lines, &mut kernels);
        let Findings { errors, warnings, suppressed, unused_rules, unchecked, notices } =
            Findings::of(recordings);
        // Reading the requests and the findings can add gaps, so this comes after both.
        let missing = sentences_of(recordings, Recording::gaps);
        let info = recordings[0].info();
        Report {
            schema: Report::SCHEMA,
            device: &info.device,
            complete: missing.is_empty(),
            missing,
            notices: notices_of(recordings).into_iter().chain(BTreeSet::from_iter(notices)).collect(),
            filters: &info.filters,
            mode: info.mode,
            recordings: recordings.len(),
            launches: recordings.iter().map(Recording::recorded_launches).fold(0, u64::saturating_add),
            kernels,
            lines,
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
            uninstrumented: uninstrumented(recordings, &parts, &unchecked),
            processes: recordings.iter().filter_map(Process::of).collect(),
            directory: &info.directory,
            selects_no_block: super::coverage::selects_no_block(recordings),
        }
    }
}
