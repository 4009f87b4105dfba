//! The launches that the page shows one by one, each with its own figures, warps and advice.

use super::allowance::{self, Cuts, prefix};
use super::labels::Labels;
use super::warp;
use crate::report::summary::wasted_bytes;
use crate::report::tally::{self, Entry};
use citrace::analysis::advice::{self, Advice};
use citrace::analysis::trials::{self, Adviser};
use citrace::model::{Mode, Op, Space, Totals};
use citrace::trace::{Launch, Recording, SiteInfo};
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::collections::BTreeMap;

const MOST_LAUNCHES: usize = 1000;
const MOST_LAUNCHES_OF_A_KERNEL: usize = 100;
/// Later ones get only the advice that one request can give.
const MOST_LAUNCHES_WITH_TRIALS: usize = 100;

pub fn of(recordings: &[Recording], labels: &Labels, cuts: &mut Cuts) -> Value {
    let mut by_kernel = BTreeMap::<_, usize>::new();
    let mut listed = Vec::new();
    for (position, recording) in recordings.iter().enumerate() {
        if recording.info().mode != Mode::Trace {
            continue;
        }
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
            listed.push((position, launch, rows.remove(&id).unwrap_or_default()));
        }
    }
    let mut examples = Examples::default();
    let described = listed.into_iter().map(|(position, launch, rows)| {
        json!({
            "key": key(recordings, position, launch.id),
            "name": format!("{}launch {}", prefix(recordings, &recordings[position]), launch.id),
            "kernel": labels.get(&launch.kernel),
            "rows": as_lists(rows, &mut examples),
        })
    });
    let count = by_kernel.values().sum();
    let listed = cuts.fit_some_of(count, allowance::LAUNCHES, described);
    json!({
        "count": count,
        "listed": listed,
        "examples": cuts.fit(allowance::EXAMPLES, examples.distinct.into_iter()),
    })
}

/// What stands for a launch in the page's address: its number, after that of its recording if there are several.
pub fn key(recordings: &[Recording], position: usize, launch: usize) -> String {
    if recordings.len() > 1 { format!("{position}.{launch}") } else { launch.to_string() }
}

/// One launch's rows, by file, line, space and operation.
type Rows<'r> = BTreeMap<(&'r str, u32, Space, Op), Row<'r>>;

struct Row<'r> {
    totals: Totals,
    bytes: u64,
    /// The site that wastes most, and what it did. As in the whole report, it gives the warp and the advice.
    leader: (&'r SiteInfo, Entry),
    advice: Option<Advice>,
}

fn rows_by_launch<'r>(
    recording: &'r Recording,
    chosen: &BTreeMap<usize, &Launch>,
) -> BTreeMap<usize, Rows<'r>> {
    let tally = tally::by(recording, |launch| chosen.contains_key(&launch.id).then_some(launch.id));
    let mut parts = Vec::from_iter(tally);
    parts.sort_by_key(|&((_, site, space), ref entry)| {
        (Reverse(wasted_bytes(space, &entry.totals)), Reverse(entry.totals.actual), site)
    });
    let mut by_launch = BTreeMap::<_, Rows>::new();
    let mut totals_by_launch = BTreeMap::<_, Vec<_>>::new();
    for ((launch, site, space), entry) in parts {
        let site = &recording.sites()[site];
        let Some(op) = site.op else { continue };
        let totals = entry.totals;
        let rows = by_launch.entry(launch).or_default();
        totals_by_launch.entry(launch).or_default().push((site, space, totals));
        let sample = entry.sample.as_ref();
        let advice =
            sample.and_then(|sample| advice::explain(space, op, site.cost_size(), &site.layout, sample));
        let empty = Row { totals: Totals::default(), bytes: 0, leader: (site, entry), advice };
        let row = rows.entry((&site.location.file, site.location.line, space, op)).or_insert(empty);
        row.totals += totals;
        row.bytes = row.bytes.saturating_add(totals.accesses.saturating_mul(site.size.into()));
    }
    let advised = by_launch.iter().filter(|(_, rows)| rows.values().any(|row| row.advice.is_some()));
    for specimen in
        recording.specimens_of(&advised.map(|(&id, _)| id).take(MOST_LAUNCHES_WITH_TRIALS).collect())
    {
        let id = specimen.launch.id;
        let kernel = trials::Kernel { specimens: vec![specimen.unpack()], totals: &totals_by_launch[&id] };
        let mut adviser = Adviser::new(&kernel);
        for row in by_launch.entry(id).or_default().values_mut() {
            if let Some(advice) = &mut row.advice {
                adviser.improve(advice, row.leader.0);
            }
        }
    }
    by_launch
}

/// Lists take less room than objects. `rowsOfLaunch` in `selection.js` names their fields.
fn as_lists(rows: Rows, examples: &mut Examples) -> Vec<Value> {
    let mut lists = Vec::new();
    for ((file, line, space, op), Row { totals, bytes, leader: (site, entry), advice }) in rows {
        let wasted = wasted_bytes(space, &totals);
        let example = examples.number_of(example(site, space, op, &entry, advice.as_ref()));
        let Totals { requests, actual, ideal, .. } = totals;
        lists.push(json!([file, line, space, op, requests, bytes, actual, ideal, wasted, example]));
    }
    lists
}

fn example(site: &SiteInfo, space: Space, op: Op, entry: &Entry, advice: Option<&Advice>) -> Value {
    let Some(sample) = &entry.sample else { return json!({}) };
    json!({
        "warp": warp::of(space, op, site.cost_size(), sample),
        "advice": advice.map(super::data::advice),
    })
}

/// Most launches repeat the warps of others, so each is kept once.
#[derive(Default)]
struct Examples {
    distinct: Vec<Value>,
    numbers: BTreeMap<String, usize>,
}

impl Examples {
    fn number_of(&mut self, example: Value) -> usize {
        let number = *self.numbers.entry(example.to_string()).or_insert(self.distinct.len());
        if number == self.distinct.len() {
            self.distinct.push(example);
        }
        number
    }
}
