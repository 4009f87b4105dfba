//! Footprints and dead stores, as text and JSON.

use super::{ObjectUsage, Usage};
use crate::model::{AllocationKind, HostLine};
use crate::trace::Object;
use crate::words::{place, printable, table_text, with_commas};
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt;

#[derive(Serialize)]
pub struct Identity<'r> {
    /// If several are asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    recording: Option<&'r str>,
    allocation: Option<usize>,
    variable: Option<&'r str>,
    allocated_at: Option<&'r HostLine>,
}

#[derive(Serialize)]
pub struct Footprints<'r> {
    pub allocations: Vec<Footprint<'r>>,
    complete: bool,
    missing: Vec<String>,
}

/// In bytes, by kernels alone.
#[derive(Serialize)]
pub struct Footprint<'r> {
    #[serde(flatten)]
    identity: Identity<'r>,
    size: u64,
    touched: u64,
    untouched: u64,
    read: u64,
    written: u64,
    moved: u64,
    /// How often each touched byte was moved.
    reuse: Option<f64>,
}

#[derive(Serialize)]
pub struct DeadStores<'r> {
    pub stores: Vec<DeadStore<'r>>,
    /// If not, something unseen may have read them.
    complete: bool,
    pub missing: Vec<String>,
}

#[derive(Serialize)]
pub struct DeadStore<'r> {
    file: &'r str,
    line: u32,
    text: Option<&'r str>,
    #[serde(flatten)]
    identity: Identity<'r>,
    stored: u64,
    overwritten: u64,
    never_read: u64,
}

pub fn name_of(object: Object) -> String {
    match object {
        Object::Allocation(allocation) => format!("allocation {}", allocation.id),
        Object::Variable { name, .. } => name.into(),
    }
}

fn each<'u, 'r>(usages: &'u [Usage<'r>]) -> impl Iterator<Item = (&'u Usage<'r>, &'u ObjectUsage<'r>)> {
    usages.iter().flat_map(|usage| usage.objects.values().map(move |object| (usage, object)))
}

fn identify<'r>(usages: &[Usage], usage: &Usage<'r>, object: Object<'r>) -> Identity<'r> {
    let (allocation, variable) = match object {
        Object::Allocation(allocation) => (Some(allocation), None),
        Object::Variable { name, .. } => (None, Some(name)),
    };
    let recording = (usages.len() > 1).then(|| usage.recording.name());
    Identity {
        recording,
        allocation: allocation.map(|allocation| allocation.id),
        variable,
        allocated_at: allocation.and_then(|allocation| allocation.at.as_ref()),
    }
}

/// `blind_spot` names what else a recording may hide from the question.
fn missing(usages: &[Usage], blind_spot: impl Fn(&Usage) -> Option<String>) -> Vec<String> {
    let mut reasons = Vec::new();
    for usage in usages {
        reasons.extend(usage.recording.gaps());
        // `--allocation` hides no access to the allocations that are shown.
        let mut filters = usage.recording.info().filters.clone();
        filters.retain(|filter| !filter.starts_with("--allocation"));
        if !filters.is_empty() {
            reasons.push(format!("only the accesses that {} takes are counted", filters.join(" ")));
        }
        reasons.extend(blind_spot(usage));
    }
    reasons
}

/// The host reads such memory without a call that could be seen.
fn is_open_to_host(object: Object) -> bool {
    use AllocationKind::{Managed, Pinned, Registered};
    matches!(object, Object::Allocation(allocation) if [Managed, Pinned, Registered].contains(&allocation.kind))
}

impl<'r> Footprints<'r> {
    pub fn of(usages: &[Usage<'r>]) -> Self {
        let footprint = |(usage, object): (&Usage<'r>, &ObjectUsage<'r>)| {
            let size = object.size();
            let touched = object.touched().iter().sum();
            let moved = object.moved();
            Footprint {
                identity: identify(usages, usage, object.object),
                size,
                touched,
                untouched: size.saturating_sub(touched),
                read: object.read.count(),
                written: object.written.count(),
                moved,
                reuse: (touched > 0).then(|| moved as f64 / touched as f64),
            }
        };
        let missing = missing(usages, |_| None);
        Footprints {
            allocations: each(usages).map(footprint).collect(),
            complete: missing.is_empty(),
            missing,
        }
    }
}

impl<'r> DeadStores<'r> {
    pub fn of(usages: &[Usage<'r>]) -> Self {
        let mut stores = Vec::new();
        for (usage, object) in each(usages).filter(|(_, object)| !is_open_to_host(object.object)) {
            let mut lines = BTreeMap::new();
            for (&site, traffic) in &object.traffic {
                let at = &usage.recording.sites()[site].location;
                let (file, line) = (&*at.file, at.line);
                let text = usage.recording.source_line(file, line).map(str::trim);
                let identity = identify(usages, usage, object.object);
                let store = lines.entry((file, line)).or_insert(DeadStore {
                    file,
                    line,
                    text,
                    identity,
                    stored: 0,
                    overwritten: 0,
                    never_read: 0,
                });
                store.stored += traffic.stored;
                store.overwritten += traffic.overwritten;
                store.never_read += traffic.never_read;
            }
            stores.extend(lines.into_values().filter(|store| store.overwritten + store.never_read > 0));
        }
        stores.sort_by_key(|store| std::cmp::Reverse(store.overwritten + store.never_read));
        let missing = missing(usages, |usage| {
            let has_child =
                usage.recording.launches().iter().any(|launch| launch.recorded && launch.moment.is_none());
            has_child.then(|| "kernels launched grids, whose place in the order is not known".into())
        });
        DeadStores { stores, complete: missing.is_empty(), missing }
    }
}

impl Identity<'_> {
    fn cell(&self) -> String {
        let name = self.variable.map(|name| printable(name, 60)).or(self.allocation.map(|id| id.to_string()));
        let words = [
            self.recording.map(|name| printable(name, 40)),
            name,
            self.allocated_at.map(|at| format!("({})", place(&at.file, at.line))),
        ];
        Vec::from_iter(words.into_iter().flatten()).join(" ")
    }
}

fn write(
    headings: &[&str],
    rows: impl Iterator<Item = Vec<String>>,
    if_none: &str,
    missing: &[String],
    out: &mut fmt::Formatter,
) -> fmt::Result {
    let table = table_text(headings, rows);
    if table.is_empty() {
        writeln!(out, "{if_none}")?;
    }
    out.write_str(&table)?;
    missing.iter().try_for_each(|gap| writeln!(out, "incomplete: {}", printable(gap, 400)))
}

impl fmt::Display for Footprints<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let row = |of: &Footprint| {
            let mut cells = vec![of.identity.cell()];
            cells.extend([of.size, of.untouched, of.read, of.written, of.moved].map(with_commas));
            cells.push(of.reuse.map_or("-".into(), |reuse| format!("{reuse:.2}")));
            cells
        };
        let headings = ["allocation", ">size", ">untouched", ">read", ">written", ">moved", ">reuse"];
        write(&headings, self.allocations.iter().map(row), "no allocation is recorded", &self.missing, out)
    }
}

impl fmt::Display for DeadStores<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let row = |store: &DeadStore| {
            let mut cells = vec![place(store.file, store.line), store.identity.cell()];
            cells.extend([store.stored, store.overwritten, store.never_read].map(with_commas));
            cells.push(printable(store.text.unwrap_or_default(), 72));
            cells
        };
        let headings = ["line", "allocation", ">stored", ">overwritten", ">never read", "source"];
        write(
            &headings,
            self.stores.iter().map(row),
            "no store to device memory goes unread",
            &self.missing,
            out,
        )
    }
}
