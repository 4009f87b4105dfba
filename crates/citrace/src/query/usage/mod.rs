//! How each allocation in global memory is used: its footprint, who wrote what others read, and what nobody reads.
//!
//! Launches and copies are taken in the order of the host's calls. A recording does not order the blocks of a
//! launch, so a byte that one launch both reads and writes counts as read both before and after that write.

mod answers;
mod bytes;
mod effects;

pub use answers::{DeadStores, Footprints, name_of};

use crate::model::Op;
use crate::trace::{Object, Recording, Step};
use bytes::{ByteSet, Page};
use effects::{Effects, ObjectKey};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// The parts that a map cuts an object into, and the most that it cuts the run into.
pub const ADDRESS_BINS: usize = 64;
const MOST_COLUMNS: usize = 96;
/// In a longer run, the launches of a kernel are one party to the flow of data, and so are the copies of a line.
const MOST_SINGLE_STEPS: usize = 48;

pub struct Usage<'r> {
    pub recording: &'r Recording,
    pub objects: BTreeMap<ObjectKey, ObjectUsage<'r>>,
    /// The first step of each party, and how many it has.
    pub parties: Vec<(Step<'r>, u64)>,
    /// The first step of each column of the maps.
    pub columns: Vec<Step<'r>>,
}

pub struct ObjectUsage<'r> {
    pub object: Object<'r>,
    /// These are by kernels alone.
    read: ByteSet,
    written: ByteSet,
    /// By site.
    pub traffic: BTreeMap<usize, Traffic>,
    /// Bytes, by the party that wrote them and the one that read them.
    pub flows: BTreeMap<(usize, usize), u64>,
    /// By column: a bit for each bin that was read, and for each that was written.
    pub map: BTreeMap<usize, [u64; 2]>,
    /// By page: who wrote its bytes last.
    layers: FxHashMap<u64, Vec<Layer>>,
}

#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub moved: u64,
    /// Bytes count once in each launch.
    pub stored: u64,
    pub overwritten: u64,
    pub never_read: u64,
}

struct Layer {
    party: usize,
    /// None for a copy.
    site: Option<usize>,
    live: Page,
    unread: Page,
}

impl<'r> ObjectUsage<'r> {
    fn new(object: Object<'r>) -> Self {
        let (read, written, traffic, flows, map, layers) = Default::default();
        ObjectUsage { object, read, written, traffic, flows, map, layers }
    }

    pub fn size(&self) -> u64 {
        self.object.range().end - self.object.range().start
    }

    pub fn bin_bytes(&self) -> u64 {
        self.size().div_ceil(ADDRESS_BINS as u64).max(1)
    }

    /// How many bytes of each bin kernels touched.
    pub fn touched(&self) -> [u64; ADDRESS_BINS] {
        let mut touched = ByteSet::default();
        [&self.read, &self.written].into_iter().for_each(|set| touched.add(set));
        touched.histogram(self.bin_bytes())
    }

    pub fn moved(&self) -> u64 {
        self.traffic.values().fold(0, |sum, traffic| sum.saturating_add(traffic.moved))
    }

    fn note_reads(&mut self, party: usize, bytes: &ByteSet) {
        for (number, page) in &bytes.0 {
            for layer in self.layers.get_mut(number).into_iter().flatten() {
                if let common @ 1.. = layer.live.count_common(page) {
                    *self.flows.entry((layer.party, party)).or_default() += common;
                    layer.unread = layer.unread.without(page);
                }
            }
        }
    }

    /// `writes` has each site's bytes. Which of two sites wrote last is not known, so neither overwrites the other.
    fn note_writes(&mut self, party: usize, writes: &[(Option<usize>, &ByteSet)], read: &ByteSet) {
        for (number, page) in writes.iter().flat_map(|(_, bytes)| &bytes.0) {
            self.layers.entry(*number).or_default().retain_mut(|layer| {
                if let Some(site) = layer.site {
                    self.traffic.entry(site).or_default().overwritten += layer.unread.count_common(page);
                }
                (layer.live, layer.unread) = (layer.live.without(page), layer.unread.without(page));
                !matches!(layer.live, Page::Empty)
            });
        }
        for &(site, bytes) in writes {
            for (number, page) in &bytes.0 {
                let (layers, unread) = (
                    self.layers.entry(*number).or_default(),
                    page.without(read.0.get(number).unwrap_or(&Page::Empty)),
                );
                match layers.iter_mut().find(|layer| (layer.party, layer.site) == (party, site)) {
                    Some(layer) => {
                        (layer.live, layer.unread) = (layer.live.with(page), layer.unread.with(&unread))
                    }
                    None => layers.push(Layer { party, site, live: page.clone(), unread }),
                }
            }
        }
    }

    fn apply<'e>(
        &mut self,
        is_launch: bool,
        party: usize,
        column: usize,
        effects: impl Iterator<Item = (usize, &'e effects::Effect<'e>)>,
    ) {
        let (mut read, mut written, mut writes) = (ByteSet::default(), ByteSet::default(), Vec::new());
        for (site, effect) in effects {
            if effect.op != Op::Store {
                read.add(&effect.bytes);
            }
            if effect.op != Op::Load {
                written.add(&effect.bytes);
                writes.push((is_launch.then_some(site), &effect.bytes));
            }
            if is_launch {
                let traffic = self.traffic.entry(site).or_default();
                traffic.moved = traffic.moved.saturating_add(effect.moved);
                traffic.stored += if effect.op == Op::Load { 0 } else { effect.bytes.count() };
            }
        }
        self.note_reads(party, &read);
        self.note_writes(party, &writes, &read);
        let bins = [&read, &written].map(|set| {
            (0..)
                .zip(set.histogram::<ADDRESS_BINS>(self.bin_bytes()))
                .fold(0, |bits, (bin, count)| bits | u64::from(count > 0) << bin)
        });
        let cell = self.map.entry(column).or_default();
        *cell = [cell[0] | bins[0], cell[1] | bins[1]];
        if is_launch {
            self.read.add(&read);
            self.written.add(&written);
        }
    }
}

impl<'r> Usage<'r> {
    pub fn of(recording: &'r Recording) -> Usage<'r> {
        let objects = recording
            .allocations()
            .iter()
            .map(|allocation| allocation.as_object())
            .map(|object| (effects::key_of(object), ObjectUsage::new(object)));
        let mut usage =
            Usage { recording, objects: objects.collect(), parties: Vec::new(), columns: Vec::new() };
        let (steps, mut parties, mut position) = (recording.steps().count(), FxHashMap::default(), 0);
        effects::in_order(recording, |step, effects: Effects| {
            let kin = match step {
                _ if steps <= MOST_SINGLE_STEPS => ("", position),
                Step::Launch(launch) => (&*launch.kernel, 0),
                Step::Copy(copy) => {
                    copy.transfer.at.as_ref().map_or(("", 0), |at| (&at.file, at.line as usize))
                }
            };
            let party = *parties.entry(kin).or_insert(usage.parties.len());
            usage.parties.extend((party == usage.parties.len()).then_some((step, 0)));
            usage.parties[party].1 += 1;
            usage.columns.extend((position % steps.div_ceil(MOST_COLUMNS) == 0).then_some(step));
            position += 1;
            for same in Vec::from_iter(&effects).chunk_by(|(first, _), (second, _)| first.0 == second.0) {
                let (&(key, _), first) = same[0];
                let object = usage.objects.entry(key).or_insert_with(|| ObjectUsage::new(first.object));
                let effects = same.iter().map(|&(&(_, site), effect)| (site, effect));
                object.apply(matches!(step, Step::Launch(_)), party, usage.columns.len() - 1, effects);
            }
        });
        usage.objects.retain(|_, usage| recording.filter().names(usage.object));
        for object in usage.objects.values_mut() {
            for (site, layer) in object
                .layers
                .drain()
                .flat_map(|(_, layers)| layers)
                .filter_map(|layer| Some((layer.site?, layer)))
            {
                object.traffic.entry(site).or_default().never_read += layer.unread.count();
            }
        }
        usage
    }
}
