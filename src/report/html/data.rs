//! What the page is given. Each list has an allowance of bytes, and together they keep the page under 10 MB.

use crate::report::summary::Line;
use crate::report::{Report, findings, tally, waste};
use citrace::model::{HostLine, Mode, Space};
use citrace::query::usage::{self, DeadStores, ObjectUsage, Usage};
use citrace::trace::{Object, Recording, Step};
use citrace::words::{counted, printable};
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

const KILOBYTE: usize = 1000;
const LONGEST_NAME: usize = 200;
const LONGEST_SOURCE_LINE: usize = 400;
/// Launches that can be looked at one by one: of each kernel, and in all.
const MOST_LAUNCHES: [usize; 2] = [100, 1000];
/// A library's file is shown only this far around its accesses, and so is a very long one.
const CONTEXT_LINES: u32 = 4;
const LONGEST_WHOLE_FILE: usize = 3000;

/// JSON that cannot end the script element that holds it.
pub fn embeddable(value: &Value) -> String {
    value.to_string().replace('<', r"\u003c")
}

/// Says what had no room.
#[derive(Default)]
struct Cuts(Vec<String>);

impl Cuts {
    /// The first items, as far as they fit.
    fn fit(
        &mut self,
        what: &str,
        kilobytes: usize,
        items: impl ExactSizeIterator<Item = Value>,
    ) -> Vec<Value> {
        let (count, mut bytes) = (items.len(), 0);
        let fits = |item: &Value| {
            bytes += embeddable(item).len() + 1;
            bytes <= kilobytes * KILOBYTE
        };
        let kept = Vec::from_iter(items.take_while(fits));
        self.0.extend((kept.len() < count).then(|| format!("{} of {count} {what}", kept.len())));
        kept
    }
}

fn name(text: &str) -> String {
    printable(text, LONGEST_NAME)
}

fn host_line(at: &Option<HostLine>) -> Option<String> {
    at.as_ref().map(|at| format!("{}:{}", name(&at.file), at.line))
}

fn prefix(recordings: &[Recording], recording: &Recording) -> String {
    if recordings.len() > 1 { format!("{}: ", name(recording.name())) } else { String::new() }
}

fn row(line: &Line) -> Value {
    // Only the place within a row of banks matters, and small numbers are exact in a script.
    let warp = line.example.as_ref().map(|sample| {
        let base = sample.addresses.iter().min().map_or(0, |lowest| lowest / 128 * 128);
        json!({"mask": sample.mask, "size": line.size, "offsets": Vec::from_iter(sample.addresses.iter().map(|address| address - base))})
    });
    json!({
        "file": line.file, "line": line.line, "kernel": name(line.kernel), "space": line.space, "op": line.op, "requests": line.totals.requests,
        "bytes": line.bytes, "cost": line.totals.actual, "ideal": line.totals.ideal, "wasted": line.wasted_bytes,
        "headline": (line.wasted_bytes > 0).then(|| waste::headline(line)), "advice": line.advice, "warp": warp,
    })
}

fn launches(recordings: &[Recording], cuts: &mut Cuts) -> Vec<Value> {
    let (mut by_kernel, mut listed, mut recorded) = (BTreeMap::<_, usize>::new(), Vec::new(), 0);
    for recording in recordings.iter().filter(|recording| recording.info().mode == Mode::Trace) {
        let mut chosen = BTreeMap::new();
        for launch in recording
            .launches()
            .iter()
            .filter(|launch| launch.recorded && recording.filter().takes_launch(launch))
        {
            let count = by_kernel.entry(&launch.kernel).or_default();
            (*count, recorded) = (*count + 1, recorded + 1);
            if *count <= MOST_LAUNCHES[0] && listed.len() + chosen.len() < MOST_LAUNCHES[1] {
                chosen.insert(launch.id, (launch, BTreeMap::<_, (citrace::model::Totals, u64)>::new()));
            }
        }
        for ((launch, site, space), entry) in
            tally::by(recording, |launch| chosen.contains_key(&launch.id).then_some(launch.id))
        {
            let site = &recording.sites()[site];
            let (Some(op), Some((_, rows))) = (site.op, chosen.get_mut(&launch)) else { continue };
            let (totals, bytes) =
                rows.entry((&site.location.file, site.location.line, space, op)).or_default();
            *totals += entry.totals;
            *bytes = bytes.saturating_add(entry.totals.accesses.saturating_mul(site.size.into()));
        }
        listed.extend(chosen.into_values().map(|(launch, rows)| {
            let rows = rows.into_iter().map(|((file, line, space, op), (totals, bytes))| {
                json!([file, line, space, op, totals.requests, bytes, totals.actual, totals.ideal, crate::report::summary::wasted_bytes(space, &totals)])
            });
            json!({"name": format!("{}launch {}", prefix(recordings, recording), launch.id), "kernel": name(&launch.kernel), "rows": Vec::from_iter(rows)})
        }));
    }
    let kept = Cuts::default().fit("", 1500, listed.into_iter());
    cuts.0
        .extend((kept.len() < recorded).then(|| format!("{} of {recorded} launches one by one", kept.len())));
    kept
}

/// In the order of `lines`, each with its number.
fn sources(recordings: &[Recording], lines: &[(&str, u32)], cuts: &mut Cuts) -> Vec<Value> {
    let (mut files, mut wanted) = (Vec::new(), BTreeMap::<_, Vec<u32>>::new());
    for &(file, line) in lines {
        files.extend((!wanted.contains_key(file)).then_some(file));
        wanted.entry(file).or_default().push(line);
    }
    let mut shown = Vec::new();
    for (file, text) in files
        .into_iter()
        .filter_map(|file| Some((file, recordings.iter().find_map(|recording| recording.source(file))?)))
    {
        let near = BTreeSet::from_iter(
            wanted[file]
                .iter()
                .flat_map(|line| line.saturating_sub(CONTEXT_LINES)..=line.saturating_add(CONTEXT_LINES)),
        );
        let is_whole = text.len() <= LONGEST_WHOLE_FILE && !file.contains("/include/");
        let kept = text.iter().filter(|(number, _)| is_whole || near.contains(number));
        let kept =
            kept.map(|(number, text)| (number, printable(&text.replace('\t', "    "), LONGEST_SOURCE_LINE)));
        shown.push(json!({"name": file, "lines": Vec::from_iter(kept)}));
    }
    cuts.fit("source files", 2500, shown.into_iter())
}

fn step_name(step: Step, count: u64) -> String {
    match step {
        Step::Launch(launch) if count > 1 => {
            format!("{} ({})", name(&launch.kernel), counted(count, "launch", "launches"))
        }
        Step::Launch(launch) => format!("{} (launch {})", name(&launch.kernel), launch.id),
        Step::Copy(copy) => {
            let times = if count > 1 { format!(" × {count}") } else { String::new() };
            format!(
                "{} at {}{times}",
                json!(copy.transfer.direction).as_str().unwrap_or_default(),
                host_line(&copy.transfer.at).unwrap_or("an unknown line".into())
            )
        }
    }
}

fn allocation(label: &str, number: usize, usage: &Usage, object: &ObjectUsage) -> Value {
    let mut lines = BTreeMap::<_, u64>::new();
    for (&site, traffic) in &object.traffic {
        let site = &usage.recording.sites()[site];
        let moved = lines.entry((&site.location.file, site.location.line, site.op)).or_default();
        *moved = moved.saturating_add(traffic.moved);
    }
    let mut lines =
        Vec::from_iter(lines.into_iter().map(|((file, line, op), moved)| (file, line, op, moved)));
    lines.sort_by_key(|&(.., moved)| Reverse(moved));
    lines.truncate(50);
    let at =
        if let Object::Allocation(allocation) = object.object { host_line(&allocation.at) } else { None };
    let map = object.map.iter().map(|(column, bins)| (column, bins.map(|bits| format!("{bits:x}"))));
    json!({
        "name": format!("{label}{}", name(&usage::name_of(object.object))), "at": at, "size": object.size(), "moved": object.moved(), "binBytes": object.bin_bytes(),
        "touched": &object.touched()[..], "recording": number, "map": Vec::from_iter(map), "lines": lines,
    })
}

fn memory(recordings: &[Recording], cuts: &mut Cuts) -> Value {
    let usages = Vec::from_iter(
        recordings.iter().filter(|recording| recording.info().mode == Mode::Trace).map(Usage::of),
    );
    let mut objects = Vec::from_iter(
        usages
            .iter()
            .enumerate()
            .flat_map(|(number, usage)| usage.objects.values().map(move |object| (number, usage, object))),
    );
    objects.sort_by_key(|(.., object)| Reverse((object.moved(), object.size())));
    let mut flows = Vec::from_iter(objects.iter().flat_map(|&(number, usage, object)| {
        object.flows.iter().map(move |(&ends, &bytes)| (number, usage, object, ends, bytes))
    }));
    flows.sort_by_key(|&(.., bytes)| Reverse(bytes));
    let flows = flows.into_iter().map(|(number, usage, object, (from, to), bytes)| {
        let label = prefix(recordings, usage.recording);
        let party = |party: usize| json!({"order": [number, party], "name": label.clone() + &step_name(usage.parties[party].0, usage.parties[party].1)});
        json!({"from": party(from), "to": party(to), "through": name(&usage::name_of(object.object)), "bytes": bytes})
    });
    let columns =
        usages.iter().map(|usage| Value::from_iter(usage.columns.iter().map(|&step| step_name(step, 1))));
    let allocations = objects.iter().map(|&(number, usage, object)| {
        allocation(&prefix(recordings, usage.recording), number, usage, object)
    });
    let dead = DeadStores::of(&usages);
    json!({
        "allocations": cuts.fit("allocations", 1000, allocations), "columns": cuts.fit("recordings' launch names", 300, columns),
        "flows": cuts.fit("flows of data", 400, flows), "deadStores": cuts.fit("unread stores", 200, dead.stores.iter().map(|store| json!(store))), "deadStoreDoubts": dead.missing.first(),
    })
}

pub fn of(recordings: &[Recording], report: &Report) -> Value {
    let (mut cuts, mut lines) = (Cuts::default(), Vec::from_iter(&report.lines));
    lines.sort_by_key(|line| Reverse((line.wasted_bytes, line.bytes)));
    let found = Vec::from_iter(report.findings.iter().chain(&report.warnings));
    let places = found
        .iter()
        .flat_map(|finding| [&finding.at].into_iter().chain(&finding.other))
        .map(|at| (at.file, at.line));
    let places = Vec::from_iter(places.chain(lines.iter().map(|line| (line.file, line.line))));
    let finding = |finding: &&findings::Finding| {
        let mut text = Vec::new();
        _ = findings::write(finding, &mut text);
        let places = [&finding.at].into_iter().chain(&finding.other).map(|at| (at.file, at.line));
        json!({"kind": finding.kind, "isWarning": finding.kind.is_warning(), "places": Vec::from_iter(places), "text": String::from_utf8_lossy(&text).trim()})
    };
    let gaps = report
        .uninstrumented
        .iter()
        .filter(|gap| gap.requests > 0)
        .map(|gap| format!("{}:{}: {}", gap.file, gap.line, gap.reason));
    let missing = Vec::from_iter(report.missing.iter().cloned().chain(gaps));
    json!({
        "title": name(&Vec::from_iter(recordings.iter().map(Recording::name)).join(", ")), "device": name(&report.device.name), "simulated": report.device.simulated,
        "mode": report.mode, "checks": report.checks, "launchCount": report.launches, "filters": name(&report.filters.join(" ")),
        "global": report.totals(Space::Global), "shared": report.totals(Space::Shared), "errors": report.findings.len(), "warnings": report.warnings.len(),
        "requests": lines.iter().fold(0u64, |sum, line| sum.saturating_add(line.totals.requests)),
        "missing": cuts.fit("reasons why it is incomplete", 50, missing.iter().map(|gap| json!(printable(gap, 400)))),
        "findings": cuts.fit("findings", 500, found.iter().map(finding)), "rows": cuts.fit("rows", 3000, lines.iter().map(|line| row(line))),
        "sources": sources(recordings, &places, &mut cuts), "launches": launches(recordings, &mut cuts), "memory": memory(recordings, &mut cuts), "cuts": cuts.0,
    })
}
