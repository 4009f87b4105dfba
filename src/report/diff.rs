//! What changed from one report to another, line by line.
//!
//! Lines are known by their text. Those that keep their order are paired first, then those that moved, even to
//! another file, and last those that were edited in place. Only lines with accesses are known, so two lines with the
//! same text can be mistaken for each other, and a line that both moved and changed shows as gone and new.

use super::summary::wasted_bytes;
use super::{Amount, Coverage, Report, Spending};
use anyhow::{Context, Result, bail};
use citrace::model::{Op, Space, Totals};
use citrace::words::{counted, place, printable, table_text, with_commas};
use serde::{Deserialize, Serialize};
use similar::{Algorithm, DiffOp, capture_diff_slices};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;

/// The part of a JSON report that is compared.
#[derive(Deserialize)]
pub struct Side {
    pub missing: Vec<String>,
    pub mode: Option<citrace::model::Mode>,
    schema: Option<String>,
    launches: Option<u64>,
    #[serde(default)]
    filters: Vec<String>,
    lines: Vec<Row>,
    kernels: Option<Vec<Kernel>>,
}

#[derive(Deserialize)]
struct Kernel {
    name: String,
    reason: Option<String>,
    spill_bytes: Option<u64>,
}

#[derive(Deserialize)]
struct Row {
    #[serde(flatten)]
    at: Line,
    kernel: String,
    space: Space,
    op: Op,
    text: Option<String>,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Line {
    file: String,
    line: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Figures {
    requests: u64,
    accesses: u64,
    bytes: u64,
    #[serde(default, alias = "sectors", alias = "wavefronts")]
    cost: u64,
    #[serde(default, alias = "ideal_sectors", alias = "ideal_wavefronts")]
    ideal: u64,
}

#[derive(Serialize)]
pub struct Diff<'s> {
    schema: &'static str,
    complete: bool,
    missing: Vec<String>,
    /// The largest change of waste first.
    changes: Vec<Change<'s>>,
    unchanged: u64,
    spills: Vec<Spills<'s>>,
    totals: BTreeMap<String, Sums>,
    /// Why the two sides did not measure the same thing. These are in `missing` too.
    #[serde(skip)]
    pub mismatches: Vec<String>,
    /// The old and the new.
    #[serde(skip)]
    pub sides: [&'s Side; 2],
}

/// Of a kernel whose spill bytes changed.
#[derive(Serialize)]
struct Spills<'s> {
    kernel: &'s str,
    old: u64,
    new: u64,
}

/// None where it is not known.
#[derive(Serialize)]
struct Sums {
    old: Option<u64>,
    new: Option<u64>,
}

const AMOUNTS: [Amount; 7] = [
    Amount::ExcessSectors,
    Amount::BankConflicts,
    Amount::Sectors,
    Amount::Wavefronts,
    Amount::LocalSectors,
    Amount::SpillBytes,
    Amount::WastedBytes,
];

#[derive(Serialize)]
struct Change<'s> {
    kernel: &'s str,
    space: Space,
    op: Op,
    old: Option<Version<'s>>,
    new: Option<Version<'s>>,
}

#[derive(Serialize)]
struct Version<'s> {
    #[serde(flatten)]
    at: &'s Line,
    text: Option<&'s str>,
    #[serde(flatten)]
    figures: Figures,
}

impl Side {
    pub fn of(report: &Report) -> Result<Side> {
        Ok(serde_json::from_value(serde_json::to_value(report)?)?)
    }

    pub fn of_json(text: impl std::io::Read) -> Result<Side> {
        let side: Side = serde_json::from_reader(text).context("its JSON is malformed")?;
        if let Some(schema) = side.schema.as_deref().filter(|&schema| schema != Report::SCHEMA) {
            bail!("it has the schema {}, and this cudainstr reads {}", printable(schema, 80), Report::SCHEMA);
        }
        Ok(side)
    }

    pub fn coverage(&self) -> Coverage {
        let has_rows = !self.lines.is_empty();
        // A baseline may have been cut down to its rows.
        let launches = self.launches.unwrap_or(has_rows.into());
        Coverage { launches, has_rows, filters: self.filters.clone() }
    }

    pub fn spending(&self) -> Spending {
        let Some(kernels) = &self.kernels else {
            return Spending::of(|space| self.totals(space), [None].into_iter());
        };
        let measured = kernels.iter().filter(|kernel| kernel.reason.is_none());
        Spending::of(|space| self.totals(space), measured.map(|kernel| kernel.spill_bytes))
    }

    fn spills(&self) -> BTreeMap<&str, u64> {
        self.kernels
            .iter()
            .flatten()
            .filter_map(|kernel| Some((&*kernel.name, kernel.spill_bytes?)))
            .collect()
    }

    fn totals(&self, space: Space) -> Totals {
        let rows = self.lines.iter().filter(|row| row.space == space).map(|row| row.figures);
        rows.map(|Figures { requests, accesses, cost, ideal, .. }| Totals {
            requests,
            accesses,
            actual: cost,
            ideal,
        })
        .sum()
    }

    fn files(&self) -> Files<'_> {
        let mut files = Files::new();
        for (at, text) in BTreeMap::from_iter(self.lines.iter().map(|row| (&row.at, &row.text))) {
            let file = files.entry(&at.file).or_default();
            file.lines.push(at);
            file.texts
                .push(text.as_ref().map_or(at.line.to_string(), |text| text.split_whitespace().collect()));
        }
        files
    }
}

/// A file's lines in order, and their texts without spaces.
#[derive(Default)]
struct File<'s> {
    lines: Vec<&'s Line>,
    texts: Vec<String>,
}

type Files<'s> = BTreeMap<&'s str, File<'s>>;

/// From old lines to new ones.
type Pairs<'s> = BTreeMap<&'s Line, &'s Line>;

/// Where each old line that is still there has gone.
fn follow<'s>(old: &'s Side, new: &'s Side) -> Pairs<'s> {
    let (old, new) = (old.files(), new.files());
    let mut pairs = Pairs::new();
    let mut edits = Vec::new();
    for (name, old_file) in &old {
        let Some(new_file) = new.get(name) else { continue };
        for step in capture_diff_slices(Algorithm::Myers, &old_file.texts, &new_file.texts) {
            let before = &old_file.lines[step.old_range()];
            let after = &new_file.lines[step.new_range()];
            match step {
                DiffOp::Equal { .. } => pairs.extend(before.iter().copied().zip(after.iter().copied())),
                _ => edits.push((before, after)),
            }
        }
    }
    pair_moved_lines(&old, &new, &mut pairs);
    let taken = BTreeSet::from_iter(pairs.values().copied());
    for (before, after) in edits {
        let old_left = Vec::from_iter(before.iter().copied().filter(|line| !pairs.contains_key(line)));
        let new_left = after.iter().copied().filter(|line| !taken.contains(line));
        pairs.extend(old_left.into_iter().zip(new_left));
    }
    pairs
}

/// Pairs the lines that are left and have the same text, wherever they are.
fn pair_moved_lines<'s>(old: &Files<'s>, new: &Files<'s>, pairs: &mut Pairs<'s>) {
    let taken = BTreeSet::from_iter(pairs.values().copied());
    let mut unpaired = BTreeMap::<_, VecDeque<_>>::new();
    for (&line, text) in new.values().flat_map(|file| file.lines.iter().zip(&file.texts)) {
        if !taken.contains(line) {
            unpaired.entry(text).or_default().push_back(line);
        }
    }
    for (&line, text) in old.values().flat_map(|file| file.lines.iter().zip(&file.texts)) {
        if !pairs.contains_key(line)
            && let Some(moved) = unpaired.get_mut(text).and_then(VecDeque::pop_front)
        {
            pairs.insert(line, moved);
        }
    }
}

/// The reasons for which costs may differ although the program's do not.
fn mismatches(old: &Side, new: &Side) -> Vec<String> {
    let (before, after) = (old.coverage(), new.coverage());
    let mut reasons = Vec::new();
    for (name, coverage) in [("old", &before), ("new", &after)] {
        if coverage.is_empty() {
            reasons.push(format!(
                "the {name} run measured nothing, {}; see that it launches a kernel, and that no filter leaves it out",
                coverage.shown_filters()
            ));
        }
    }
    if !before.is_filtered_like(&after) {
        reasons.push(format!(
            "the old run was made {} and the new one {}; give both the same filters",
            before.shown_filters(),
            after.shown_filters()
        ));
    }
    for kernel in BTreeSet::from_iter(old.lines.iter().map(|row| &row.kernel)) {
        let gap = citrace::trace::uninstrumented_kernel_gap(kernel);
        let ran_unseen = |side: &Side| side.missing.iter().any(|reason| reason.contains(&gap));
        if ran_unseen(new) && !ran_unseen(old) {
            reasons.push(format!(
                "only the old run measured the kernel {kernel}; the new run's report says why it is not instrumented"
            ));
        }
    }
    reasons
}

fn figures(version: &Option<Version>) -> Figures {
    version.as_ref().map_or(Figures::default(), |version| version.figures)
}

/// All of local memory's cost is excess.
fn excess(space: Space, figures: Figures) -> u64 {
    if space == Space::Local { figures.cost } else { figures.cost.saturating_sub(figures.ideal) }
}

impl Change<'_> {
    /// In bytes, so that sectors and wavefronts can be compared.
    fn change_of_waste(&self) -> u64 {
        let [old, new] = [&self.old, &self.new].map(figures).map(|Figures { cost, ideal, .. }| {
            wasted_bytes(self.space, &Totals { actual: cost, ideal, ..Totals::default() })
        });
        old.abs_diff(new)
    }
}

fn changed_spills<'s>(old: &'s Side, new: &'s Side) -> Vec<Spills<'s>> {
    let before = old.spills();
    let pair = |(kernel, new)| Some(Spills { kernel, old: *before.get(kernel)?, new });
    new.spills().into_iter().filter_map(pair).filter(|spills| spills.old != spills.new).collect()
}

/// Each row of either side, with its counterpart if it has one.
fn pair_rows<'s>(old: &'s Side, new: &'s Side) -> Vec<Change<'s>> {
    let pairs = follow(old, new);
    // A line that is gone is kept apart from the new line that has its number.
    let key = |is_gone: bool, at: &'s Line, row: &'s Row| (is_gone, at, &row.kernel, row.space, row.op);
    let blank =
        |row: &'s Row| Change { kernel: &row.kernel, space: row.space, op: row.op, old: None, new: None };
    let version = |row: &'s Row| Version { at: &row.at, text: row.text.as_deref(), figures: row.figures };
    let mut rows = BTreeMap::new();
    for row in &old.lines {
        let key = match pairs.get(&row.at) {
            Some(now) => key(false, now, row),
            None => key(true, &row.at, row),
        };
        rows.entry(key).or_insert(blank(row)).old = Some(version(row));
    }
    for row in &new.lines {
        rows.entry(key(false, &row.at, row)).or_insert(blank(row)).new = Some(version(row));
    }
    rows.into_values().collect()
}

impl<'s> Diff<'s> {
    pub fn of(old: &'s Side, new: &'s Side) -> Diff<'s> {
        let (mut changes, same): (Vec<_>, Vec<_>) =
            pair_rows(old, new).into_iter().partition(|change| figures(&change.old) != figures(&change.new));
        changes.sort_by_key(|change| {
            let change_of_cost = figures(&change.old).cost.abs_diff(figures(&change.new).cost);
            std::cmp::Reverse((change.change_of_waste(), change_of_cost))
        });
        let [before, after] = [old, new].map(Side::spending);
        let sums_of = |amount: Amount| {
            (amount.words().replace(' ', "_"), Sums { old: before.get(amount), new: after.get(amount) })
        };
        let mut missing = Vec::new();
        for (name, side) in [("old", old), ("new", new)] {
            missing.extend(side.missing.iter().map(|gap| format!("{name}: {gap}")));
        }
        let mismatches = mismatches(old, new);
        missing.extend_from_slice(&mismatches);
        Diff {
            schema: "cudainstr.diff/1",
            complete: missing.is_empty(),
            missing,
            changes,
            unchanged: same.len() as u64,
            spills: changed_spills(old, new),
            totals: AMOUNTS.map(sums_of).into(),
            mismatches,
            sides: [old, new],
        }
    }
}

fn shift(old: u64, new: u64) -> String {
    if old == new { with_commas(new) } else { format!("{} -> {}", with_commas(old), with_commas(new)) }
}

impl Change<'_> {
    fn row(&self) -> Option<Vec<String>> {
        let shown = self.new.as_ref().or(self.old.as_ref())?;
        let (old, new) = (figures(&self.old), figures(&self.new));
        let remark = match &self.old {
            None => " (new)".into(),
            Some(_) if self.new.is_none() => " (gone)".into(),
            Some(old) if old.at.file != shown.at.file => {
                format!(" (was {})", place(&old.at.file, old.at.line))
            }
            Some(old) if old.at != shown.at => format!(" (was {})", old.at.line),
            Some(_) => String::new(),
        };
        Some(vec![
            place(&shown.at.file, shown.at.line) + &remark,
            printable(self.kernel, 32),
            self.space.name().into(),
            self.op.name().into(),
            shift(old.requests, new.requests),
            shift(old.cost, new.cost),
            shift(excess(self.space, old), excess(self.space, new)),
            printable(shown.text.unwrap_or_default(), 60),
        ])
    }
}

impl fmt::Display for Diff<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let headings = ["line", "kernel", "space", "op", ">requests", ">cost", ">excess", "source"];
        let table = table_text(&headings, self.changes.iter().filter_map(Change::row));
        if !table.is_empty() {
            writeln!(out, "{table}")?;
        }
        for Spills { kernel, old, new } in &self.spills {
            writeln!(out, "{} spills {} bytes", printable(kernel, 60), shift(*old, *new))?;
        }
        write!(
            out,
            "{} changed, {} did not",
            counted(self.changes.len() as u64, "row", "rows"),
            self.unchanged
        )?;
        let [before, after] = self.sides.map(Side::spending);
        for amount in AMOUNTS {
            let is_always_shown = matches!(amount, Amount::ExcessSectors | Amount::BankConflicts);
            if let Some((old, new)) = before.get(amount).zip(after.get(amount))
                && (is_always_shown || old != new)
            {
                write!(out, "; {} {}", amount.words(), shift(old, new))?;
            }
        }
        writeln!(out)?;
        self.missing.iter().try_for_each(|gap| writeln!(out, "incomplete: {}", printable(gap, 400)))
    }
}

#[test]
fn lines_are_followed_through_shifts_moves_and_edits() {
    let side = |lines: &[(&str, u32, &str)]| -> Side {
        let row = |&(file, line, text): &(&str, u32, &str)| {
            serde_json::json!({
                "file": file, "line": line, "text": text, "kernel": "k", "space": "global", "op": "load",
                "requests": 1, "accesses": 1, "bytes": 4,
            })
        };
        serde_json::from_value(
            serde_json::json!({"missing": [], "lines": Vec::from_iter(lines.iter().map(row))}),
        )
        .unwrap()
    };
    let old =
        side(&[("a", 1, "away"), ("a", 2, "x = 1"), ("a", 3, "edited"), ("a", 4, "y"), ("a", 5, "dropped")]);
    let new = side(&[("a", 7, "x=1"), ("a", 8, "changed"), ("a", 9, "y"), ("b", 1, "away")]);
    let found =
        Vec::from_iter(follow(&old, &new).into_iter().map(|(old, new)| (old.line, &new.file[..], new.line)));
    assert_eq!(found, [(1, "b", 1), (2, "a", 7), (3, "a", 8), (4, "a", 9)]);
}
