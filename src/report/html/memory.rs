//! What `memory.js` is given: the allocations' maps, the flow of data, and the stores that nothing reads.

use super::allowance::{self, Cuts, host_line, name, prefix, sentence};
use super::labels::Labels;
use citrace::model::Mode;
use citrace::query::usage::{self, DeadStores, ObjectUsage, Usage};
use citrace::trace::{Object, Recording, Step};
use citrace::words::counted;
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Of those that touch one allocation.
const MOST_LINES: usize = 50;

/// An allocation or a variable, and the recording that it is in.
struct Subject<'u, 'r> {
    /// The recording's position, and what its names start with.
    recording: usize,
    prefix: String,
    labels: &'u Labels<'u>,
    usage: &'u Usage<'r>,
    object: &'u ObjectUsage<'r>,
}

pub fn of(recordings: &[Recording], labels: &Labels, cuts: &mut Cuts) -> Value {
    let traces = recordings.iter().filter(|recording| recording.info().mode == Mode::Trace);
    let usages = Vec::from_iter(traces.map(Usage::of));
    let mut subjects = Vec::new();
    for (recording, usage) in usages.iter().enumerate() {
        for object in usage.objects.values() {
            let prefix = prefix(recordings, usage.recording);
            subjects.push(Subject { recording, prefix, labels, usage, object });
        }
    }
    subjects.sort_by_key(|subject| Reverse((subject.object.moved(), subject.object.size())));
    let mut flows = Vec::new();
    for subject in &subjects {
        for (&(from, to), &bytes) in &subject.object.flows {
            flows.push((subject, from, to, bytes));
        }
    }
    flows.sort_by_key(|&(.., bytes)| Reverse(bytes));
    let flows = flows.into_iter().map(|(subject, from, to, bytes)| subject.flow(from, to, bytes));
    let columns = usages
        .iter()
        .map(|usage| Value::from_iter(usage.columns.iter().map(|&step| step_name(step, 1, labels))));
    let dead = DeadStores::of(&usages);
    json!({
        "allocations": cuts.fit(allowance::ALLOCATIONS, subjects.iter().map(Subject::allocation)),
        "columns": cuts.fit(allowance::COLUMNS, columns),
        "flows": cuts.fit(allowance::FLOWS, flows),
        "deadStores": cuts.fit(allowance::DEAD_STORES, dead.stores.iter().map(|store| json!(store))),
        "blindSpot": blind_spot(&usages, &dead),
    })
}

/// One reason why kernels may have touched more than the page shows, if there is any.
fn blind_spot(usages: &[Usage], dead: &DeadStores) -> Option<String> {
    if let Some(reason) = dead.missing.first() {
        return Some(sentence(reason));
    }
    // A program can pause the recording itself, which leaves neither a gap nor a filter.
    let mut launches = usages.iter().flat_map(|usage| usage.recording.launches());
    launches.any(|launch| !launch.recorded).then(|| "some launches are not recorded".into())
}

impl Subject<'_, '_> {
    fn name(&self) -> String {
        name(&usage::name_of(self.object.object))
    }

    fn allocation(&self) -> Value {
        let object = self.object;
        let at = match object.object {
            Object::Allocation(allocation) => host_line(&allocation.at),
            _ => None,
        };
        // A script's numbers cannot hold 64 bits.
        let map = object.map.iter().map(|(column, bins)| (column, bins.map(|bits| format!("{bits:x}"))));
        let lines = self.lines_by_traffic();
        json!({
            "name": format!("{}{}", self.prefix, self.name()),
            "at": at,
            "size": object.size(),
            "moved": object.moved(),
            "binBytes": object.bin_bytes(),
            "touched": &object.touched()[..],
            "recording": self.recording,
            "map": Vec::from_iter(map),
            "lineCount": lines.len(),
        "lines": &lines[..lines.len().min(MOST_LINES)],
        })
    }

    fn lines_by_traffic(&self) -> Vec<Value> {
        let mut lines = BTreeMap::<_, u64>::new();
        for (&site, traffic) in &self.object.traffic {
            let site = &self.usage.recording.sites()[site];
            let moved = lines.entry((&site.location.file, site.location.line, site.op)).or_default();
            *moved = moved.saturating_add(traffic.moved);
        }
        let mut lines = Vec::from_iter(lines);
        lines.sort_by_key(|&(_, moved)| Reverse(moved));
        lines.into_iter().map(|((file, line, op), moved)| json!([file, line, op, moved])).collect()
    }

    fn flow(&self, from: usize, to: usize, bytes: u64) -> Value {
        json!({"from": self.party(from), "to": self.party(to), "through": self.name(), "bytes": bytes})
    }

    fn party(&self, number: usize) -> Value {
        let (first_step, count) = self.usage.parties[number];
        let name = format!("{}{}", self.prefix, step_name(first_step, count, self.labels));
        json!({"order": [self.recording, number], "name": name})
    }
}

fn step_name(step: Step, count: u64, labels: &Labels) -> String {
    match step {
        Step::Launch(launch) if count > 1 => {
            format!("{} ({})", labels.get(&launch.kernel), counted(count, "launch", "launches"))
        }
        Step::Launch(launch) => format!("{} (launch {})", labels.get(&launch.kernel), launch.id),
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
