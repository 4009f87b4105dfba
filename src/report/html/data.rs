//! What the page's script is given.

use super::allowance::{self, Cuts, name, prefix, sentence};
use super::labels::Labels;
use super::{launches, memory, warp};
use crate::report::Report;
use crate::report::findings::{self, Finding};
use crate::report::kernel_table;
use crate::report::kernels::Kernel;
use crate::report::summary::Line;
use crate::report::waste::{self, Ranked, Remark};
use citrace::analysis::advice::Advice;
use citrace::model::Space;
use citrace::query::{MOST_STRAY_LINES, Stray};
use citrace::trace::Recording;
use citrace::words::{printable, with_commas};
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

const LONGEST_SOURCE_LINE: usize = 400;
/// A library's file is shown only this far around its accesses, and so is a very long one.
const CONTEXT_LINES: u32 = 4;
const LONGEST_WHOLE_FILE: usize = 3000;
const MOST_REMARKS: usize = 5;

pub fn of(recordings: &[Recording], report: &Report) -> Value {
    let labels = Labels::of(kernel_names(recordings, report));
    let mut lines = Vec::from_iter(&report.lines);
    lines.sort_by_key(|line| Reverse((line.wasted_bytes, line.bytes)));
    let found = Vec::from_iter(report.findings.iter().chain(&report.warnings));
    let mut places = Vec::from_iter(report.faults.iter().map(|stray| (stray.access.file, stray.access.line)));
    places.extend(found.iter().flat_map(|finding| places_of(finding)));
    places.extend(lines.iter().map(|line| (line.file, line.line)));
    let mut missing = report.missing.clone();
    for operation in report.uninstrumented.iter().filter(|operation| operation.requests > 0) {
        missing.push(format!("{}:{}: {}", operation.file, operation.line, operation.reason));
    }
    let faults = report.faults.iter().map(|stray| fault(recordings, stray, &labels));
    let whole_names =
        labels.shortened().into_iter().map(|(label, name)| json!([label, printable(name, usize::MAX)]));
    let (kernels, columns) = kernel_table::contents(report);
    let summary_of = |kernel: &&Kernel| json!({"kernel": labels.get(kernel.name), "cells": Vec::from_iter(columns.iter().map(|column| (column.cell)(kernel)))});
    let remarks = waste::remarks(report);
    let mut cuts = Cuts::default();
    json!({
        "title": name(&Vec::from_iter(recordings.iter().map(Recording::name)).join(", ")),
        "device": name(&report.device.name),
        "simulated": report.device.simulated,
        "mode": report.mode,
        "checks": report.checks,
        "launchCount": report.launches,
        "filters": sentence(&filters_of(recordings).join(" ")),
        "global": report.totals(Space::Global),
        "shared": report.totals(Space::Shared),
        "errors": report.findings.len(),
        "warnings": report.warnings.len(),
        "suppressed": report.suppressed,
        "requests": lines.iter().map(|line| line.totals.requests).fold(0, u64::saturating_add),
        "rowCount": lines.len(),
        "remarkCount": remarks.len(),
        "remarks": cuts.fit(allowance::REMARKS, remarks.iter().take(MOST_REMARKS).map(|ranked| remark(ranked, &labels))),
        "kernelColumns": Vec::from_iter(columns.iter().map(|column| column.heading)),
        "kernels": cuts.fit(allowance::KERNELS, kernels.iter().map(summary_of)),
        "notes": cuts.fit(allowance::NOTES, notes_of(report).iter().map(|note| json!(sentence(note)))),
        "missing": cuts.fit(allowance::GAPS, missing.iter().map(|gap| json!(sentence(gap)))),
        "faults": cuts.fit(allowance::FAULTS, faults),
        "mostFaults": MOST_STRAY_LINES,
        "findings": cuts.fit(allowance::FINDINGS, found.into_iter().map(|found| finding(found, &labels))),
        "rows": cuts.fit(allowance::ROWS, lines.into_iter().map(|line| row(line, &labels))),
        "wholeNames": cuts.fit(allowance::WHOLE_NAMES, whole_names),
        "sources": cuts.fit(allowance::SOURCES, sources(recordings, &places).into_iter()),
        "launches": launches::of(recordings, &labels, &mut cuts),
        "memory": memory::of(recordings, &labels, &mut cuts),
        // The lists above add to this, so it comes last.
        "cuts": cuts.0,
    })
}

fn kernel_names<'r>(recordings: &'r [Recording], report: &Report<'r>) -> BTreeSet<&'r str> {
    let mut names = BTreeSet::from_iter(report.lines.iter().map(|line| line.kernel));
    names.extend(report.findings.iter().chain(&report.warnings).filter_map(|finding| finding.kernel));
    names.extend(report.kernels.iter().map(|kernel| kernel.name));
    names.extend(recordings.iter().flat_map(Recording::launches).map(|launch| &*launch.kernel));
    names
}

/// The report has only those of the first recording.
fn filters_of(recordings: &[Recording]) -> Vec<&str> {
    let mut filters = Vec::new();
    for filter in recordings.iter().flat_map(|recording| &recording.info().filters) {
        if !filters.contains(&filter.as_str()) {
            filters.push(filter.as_str());
        }
    }
    filters
}

fn notes_of(report: &Report) -> Vec<String> {
    let mut notes = Vec::from_iter(report.notes().into_iter().map(String::from));
    for rule in &report.unused_suppressions {
        notes.push(format!("The suppression `{rule}` matches no finding."));
    }
    notes
}

fn places_of<'r>(finding: &Finding<'r>) -> Vec<(&'r str, u32)> {
    [&finding.at].into_iter().chain(&finding.other).map(|at| (at.file, at.line)).collect()
}

fn finding(finding: &Finding, labels: &Labels) -> Value {
    let mut text = Vec::new();
    findings::write(finding, &mut text).expect("writing to memory does not fail");
    json!({
        "kind": finding.kind,
        "isWarning": finding.kind.is_warning(),
        "kernel": finding.kernel.map(|kernel| labels.get(kernel)),
        "places": places_of(finding),
        "text": String::from_utf8_lossy(&text).trim(),
    })
}

/// It has the fields of a finding, so that the page draws the two alike.
fn fault(recordings: &[Recording], stray: &Stray, labels: &Labels) -> Value {
    let access = &stray.access;
    // A stray does not name its recording, but borrows its kernel's name from there.
    let is_its_recording = |recording: &Recording| {
        recording.launches().iter().any(|launch| std::ptr::eq(&*launch.kernel, access.kernel))
    };
    let position = recordings.iter().position(is_its_recording).unwrap_or(0);
    let mut text = format!("{}{access}", prefix(recordings, &recordings[position]));
    if stray.count > 1 {
        text += &format!(", and {} more", with_commas(stray.count - 1));
    }
    text += &format!("\n{}to stop there: {}", stray.object, printable(&stray.debug, usize::MAX));
    json!({
        "kernel": labels.get(access.kernel),
        "launch": launches::key(recordings, position, access.launch),
        "places": [(access.file, access.line)],
        "text": text,
    })
}

pub fn advice(advice: &Advice) -> Value {
    let predicted = advice.predicted.as_ref().map(ToString::to_string);
    json!({"pattern": advice.pattern, "cure": advice.cure, "predicted": predicted})
}

/// It has the fields of a row, as far as a link to it needs them.
fn remark(ranked: &Ranked, labels: &Labels) -> Value {
    let mut remark = match ranked.remark {
        Remark::Waste(line) => row(line, labels),
        Remark::Reuse(repeat) => {
            let reuse = &repeat.reuse;
            let predicted = reuse.predicted.as_ref().map(ToString::to_string);
            json!({
                "file": repeat.file,
                "line": repeat.line,
                "kernel": ranked.kernel.map(|kernel| labels.get(kernel.name)),
                "space": reuse.space,
                "op": repeat.op,
                "advice": {"pattern": reuse.pattern, "cure": reuse.cure, "predicted": predicted},
            })
        }
    };
    remark["doubt"] = ranked.doubt().into();
    remark
}

fn row(line: &Line, labels: &Labels) -> Value {
    json!({
        "file": line.file,
        "line": line.line,
        "kernel": labels.get(line.kernel),
        "space": line.space,
        "op": line.op,
        "requests": line.totals.requests,
        "bytes": line.bytes,
        "cost": line.totals.actual,
        "ideal": line.totals.ideal,
        "wasted": line.wasted_bytes,
        "approximate": line.approximate,
        "advice": line.advice.as_ref().map(advice),
        "estimated": line.estimated,
        "warp": line.example.as_ref().map(|sample| warp::of(line.space, line.op, line.size, sample)),
    })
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
