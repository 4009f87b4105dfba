//! What the page's script is given.

use super::allowance::{self, Cuts, name, prefix};
use crate::report::findings::{self, Finding};
use crate::report::summary::{Line, wasted_bytes};
use crate::report::{Report, tally, waste};
use citrace::analysis::costs::WAVEFRONT_BYTES;
use citrace::model::{Mode, Op, Sample, Space, Totals};
use citrace::trace::{Launch, Recording};
use citrace::words::printable;
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

const LONGEST_SOURCE_LINE: usize = 400;
const LONGEST_GAP: usize = 400;
/// Launches that can be looked at one by one.
const MOST_LAUNCHES: usize = 1000;
const MOST_LAUNCHES_OF_A_KERNEL: usize = 100;
/// A library's file is shown only this far around its accesses, and so is a very long one.
const CONTEXT_LINES: u32 = 4;
const LONGEST_WHOLE_FILE: usize = 3000;

pub fn of(recordings: &[Recording], report: &Report) -> Value {
    let mut lines = Vec::from_iter(&report.lines);
    lines.sort_by_key(|line| Reverse((line.wasted_bytes, line.bytes)));
    let found = Vec::from_iter(report.findings.iter().chain(&report.warnings));
    let mut places = Vec::from_iter(found.iter().flat_map(|finding| places_of(finding)));
    places.extend(lines.iter().map(|line| (line.file, line.line)));
    let mut missing = report.missing.clone();
    for operation in report.uninstrumented.iter().filter(|operation| operation.requests > 0) {
        missing.push(format!("{}:{}: {}", operation.file, operation.line, operation.reason));
    }
    let mut cuts = Cuts::default();
    json!({
        "title": name(&Vec::from_iter(recordings.iter().map(Recording::name)).join(", ")),
        "device": name(&report.device.name),
        "simulated": report.device.simulated,
        "mode": report.mode,
        "checks": report.checks,
        "launchCount": report.launches,
        "filters": name(&report.filters.join(" ")),
        "global": report.totals(Space::Global),
        "shared": report.totals(Space::Shared),
        "errors": report.findings.len(),
        "warnings": report.warnings.len(),
        "requests": lines.iter().map(|line| line.totals.requests).fold(0, u64::saturating_add),
        "notes": report.notes(),
        "missing": cuts.fit(allowance::GAPS, missing.iter().map(|gap| json!(printable(gap, LONGEST_GAP)))),
        "findings": cuts.fit(allowance::FINDINGS, found.into_iter().map(finding)),
        "rows": cuts.fit(allowance::ROWS, lines.into_iter().map(row)),
        "sources": cuts.fit(allowance::SOURCES, sources(recordings, &places).into_iter()),
        "launches": launches(recordings, &mut cuts),
        "memory": super::memory::of(recordings, &mut cuts),
        // The lists above add to this, so it comes last.
        "cuts": cuts.0,
    })
}

fn places_of<'r>(finding: &Finding<'r>) -> Vec<(&'r str, u32)> {
    [&finding.at].into_iter().chain(&finding.other).map(|at| (at.file, at.line)).collect()
}

fn finding(finding: &Finding) -> Value {
    let mut text = Vec::new();
    findings::write(finding, &mut text).expect("writing to memory does not fail");
    json!({
        "kind": finding.kind,
        "isWarning": finding.kind.is_warning(),
        "places": places_of(finding),
        "text": String::from_utf8_lossy(&text).trim(),
    })
}

fn row(line: &Line) -> Value {
    json!({
        "file": line.file,
        "line": line.line,
        "kernel": name(line.kernel),
        "space": line.space,
        "op": line.op,
        "requests": line.totals.requests,
        "bytes": line.bytes,
        "cost": line.totals.actual,
        "ideal": line.totals.ideal,
        "wasted": line.wasted_bytes,
        "headline": (line.wasted_bytes > 0).then(|| waste::headline(line)),
        "advice": line.advice,
        "warp": line.example.as_ref().map(|sample| warp(sample, line.size)),
    })
}

/// Only the place within a row of banks matters, and small numbers are exact in a script.
fn warp(sample: &Sample, size: u32) -> Value {
    let lowest = sample.addresses.iter().copied().min().unwrap_or(0);
    let base = lowest - lowest % WAVEFRONT_BYTES;
    let offsets = Vec::from_iter(sample.addresses.iter().map(|address| address - base));
    json!({"mask": sample.mask, "size": size, "offsets": offsets})
}

/// One launch's totals and bytes, by file, line, space and operation.
type LaunchRows<'r> = BTreeMap<(&'r str, u32, Space, Op), (Totals, u64)>;

fn launches(recordings: &[Recording], cuts: &mut Cuts) -> Vec<Value> {
    let mut by_kernel = BTreeMap::<_, usize>::new();
    let mut listed = Vec::new();
    for recording in recordings.iter().filter(|recording| recording.info().mode == Mode::Trace) {
        let is_recorded = |launch: &&Launch| launch.recorded && recording.filter().takes_launch(launch);
        let mut chosen = BTreeMap::new();
        for launch in recording.launches().iter().filter(is_recorded) {
            let count = by_kernel.entry(&launch.kernel).or_default();
            *count += 1;
            if *count <= MOST_LAUNCHES_OF_A_KERNEL && listed.len() + chosen.len() < MOST_LAUNCHES {
                chosen.insert(launch.id, launch);
            }
        }
        let mut rows = rows_by_launch(recording, &chosen);
        for (id, launch) in chosen {
            listed.push(json!({
                "name": format!("{}launch {id}", prefix(recordings, recording)),
                "kernel": name(&launch.kernel),
                "rows": launch_rows(rows.remove(&id).unwrap_or_default()),
            }));
        }
    }
    cuts.fit_some_of(by_kernel.values().sum(), allowance::LAUNCHES, listed.into_iter())
}

fn rows_by_launch<'r>(
    recording: &'r Recording,
    chosen: &BTreeMap<usize, &Launch>,
) -> BTreeMap<usize, LaunchRows<'r>> {
    let mut by_launch = BTreeMap::<_, LaunchRows>::new();
    let tally = tally::by(recording, |launch| chosen.contains_key(&launch.id).then_some(launch.id));
    for ((launch, site, space), entry) in tally {
        let site = &recording.sites()[site];
        let Some(op) = site.op else { continue };
        let rows = by_launch.entry(launch).or_default();
        let (totals, bytes) = rows.entry((&site.location.file, site.location.line, space, op)).or_default();
        *totals += entry.totals;
        *bytes = bytes.saturating_add(entry.totals.accesses.saturating_mul(site.size.into()));
    }
    by_launch
}

/// Lists take less room than objects. `chosenRows` in `source.js` names their fields.
fn launch_rows(rows: LaunchRows) -> Vec<Value> {
    let mut lists = Vec::new();
    for ((file, line, space, op), (totals, bytes)) in rows {
        let wasted = wasted_bytes(space, &totals);
        lists.push(json!([
            file,
            line,
            space,
            op,
            totals.requests,
            bytes,
            totals.actual,
            totals.ideal,
            wasted
        ]));
    }
    lists
}

/// The files in the order of `places`, with their lines' numbers and texts.
fn sources(recordings: &[Recording], places: &[(&str, u32)]) -> Vec<Value> {
    let mut files = Vec::new();
    let mut near_places = BTreeMap::<_, BTreeSet<u32>>::new();
    for &(file, line) in places {
        if !near_places.contains_key(file) {
            files.push(file);
        }
        let around = line.saturating_sub(CONTEXT_LINES)..=line.saturating_add(CONTEXT_LINES);
        near_places.entry(file).or_default().extend(around);
    }
    let mut shown = Vec::new();
    for file in files {
        let Some(source) = recordings.iter().find_map(|recording| recording.source(file)) else { continue };
        let is_whole = source.len() <= LONGEST_WHOLE_FILE && !file.contains("/include/");
        let mut lines = Vec::new();
        for (number, text) in source {
            if is_whole || near_places[file].contains(number) {
                lines.push((number, printable(&text.replace('\t', "    "), LONGEST_SOURCE_LINE)));
            }
        }
        shown.push(json!({"name": file, "lines": lines}));
    }
    shown
}
