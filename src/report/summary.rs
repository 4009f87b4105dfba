//! Sums a recording by source line. Serialised, this is the JSON report.

use crate::model::{DeviceInfo, Op, Space};
use crate::trace::{Recording, SiteInfo, SourceLocation};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

#[derive(Serialize)]
pub struct Report<'r> {
    schema: &'static str,
    pub device: &'r DeviceInfo,
    pub complete: bool,
    pub missing: Vec<String>,
    pub filters: &'r [String],
    pub launches: usize,
    pub lines: Vec<Line<'r>>,
    /// Recordings made by `run` hold none.
    findings: [(); 0],
    pub uninstrumented: Vec<Uninstrumented<'r>>,
    pub faults: Vec<crate::query::Stray<'r>>,
}

#[derive(Serialize)]
pub struct Line<'r> {
    pub file: &'r str,
    pub line: u32,
    pub kernel: &'r str,
    pub space: Space,
    pub op: Op,
    pub requests: u64,
    pub accesses: u64,
    pub bytes: u64,
    pub text: Option<&'r str>,
    pub approximate: bool,
    chains: BTreeSet<&'r [SourceLocation]>,
}

#[derive(Serialize)]
pub struct Uninstrumented<'r> {
    pub file: &'r str,
    pub line: u32,
    pub reason: &'r str,
    pub requests: u64,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    requests: u64,
    accesses: u64,
}

/// By kernel, site and space.
type Tally<'r> = FxHashMap<(&'r str, usize, Space), Counts>;

impl<'r> Report<'r> {
    pub fn of(recording: &'r Recording) -> Self {
        let mut lines = BTreeMap::new();
        let mut unknown: BTreeMap<_, u64> =
            recording.sites().iter().filter_map(unknown_key).map(|key| (key, 0)).collect();
        let tallies = crate::parallel::fold(recording.frame_count(), |tally, frame| {
            tally_frame(recording, frame, tally)
        });
        for ((kernel, site, space), counts) in tallies.into_iter().flatten() {
            let site = &recording.sites()[site];
            if let Some(key) = unknown_key(site) {
                *unknown.entry(key).or_default() += counts.requests;
            }
            let (Some(op), file, line) = (site.op, &*site.location.file, site.location.line) else {
                continue;
            };
            let row = lines.entry((file, line, kernel, space, op)).or_insert_with(|| {
                let text = recording.source_line(file, line).map(str::trim);
                Line {
                    file,
                    line,
                    kernel,
                    space,
                    op,
                    requests: 0,
                    accesses: 0,
                    bytes: 0,
                    text,
                    approximate: false,
                    chains: BTreeSet::new(),
                }
            });
            row.requests += counts.requests;
            row.accesses += counts.accesses;
            row.bytes = row.bytes.saturating_add(counts.accesses.saturating_mul(site.size.into()));
            row.approximate |= site.approximate;
            row.chains.insert(&site.chain);
        }
        let uninstrumented: Vec<_> = unknown
            .into_iter()
            .map(|((file, line, reason), requests)| Uninstrumented { file, line, reason, requests })
            .collect();
        if uninstrumented.iter().any(|operation| operation.requests > 0) {
            recording.add_gap(UNINSTRUMENTED_RAN);
        }
        let (missing, info) = (recording.gaps(), recording.info());
        Report {
            schema: "cudainstr.report/1",
            device: &info.device,
            complete: missing.is_empty(),
            missing,
            filters: &info.filters,
            launches: recording.launches().iter().filter(|launch| launch.recorded).count(),
            lines: lines.into_values().collect(),
            findings: [],
            faults: if recording.has_fault() { crate::query::strays(recording) } else { Vec::new() },
            uninstrumented,
        }
    }
}

pub const UNINSTRUMENTED_RAN: &str = "operations ran that are not instrumented, or not fully";

fn unknown_key(site: &SiteInfo) -> Option<(&str, u32, &str)> {
    Some((&site.location.file, site.location.line, site.reason.as_deref()?))
}

fn tally_frame<'r>(recording: &'r Recording, frame: usize, tally: &mut Tally<'r>) {
    // Counting by the frame's own numbers keeps hashing out of the loop.
    let mut by_origin: Vec<Option<(_, Counts)>> = Vec::new();
    let Ok(()) = recording.read_frame::<Infallible>(frame, |access| {
        if by_origin.len() <= access.origin_number {
            by_origin.resize(access.origin_number + 1, None);
        }
        let key = || ((&*access.launch.kernel, access.site.id, access.space()), Counts::default());
        let (_, counts) = by_origin[access.origin_number].get_or_insert_with(key);
        counts.requests += 1;
        counts.accesses += u64::from(access.mask().count_ones());
        Ok(())
    });
    for (key, counts) in by_origin.into_iter().flatten() {
        let total = tally.entry(key).or_default();
        total.requests += counts.requests;
        total.accesses += counts.accesses;
    }
}
