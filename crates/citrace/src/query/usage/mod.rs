//! How each allocation in global memory is used: its footprint, who wrote what others read, and what nobody reads.
//!
//! Launches and copies are taken in the order of the host's calls. A recording does not order the blocks of a
//! launch, so a byte that one launch both reads and writes counts as read both before and after that write.
//!
//! Each page keeps a layer for each writer whose bytes are still there. A read takes its bytes off the layers' unread
//! ones, and a write takes them out of the layers, counting the unread ones as overwritten. What is unread at the end
//! was never read. Reads that the recording lacks, such as the host's of managed memory, are missed.

mod answers;
pub(super) mod bytes;
pub(super) mod effects;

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

/// The bytes of one page that one writer wrote last.
struct Layer {
    party: usize,
    /// None for a copy.
    site: Option<usize>,
    live: Page,
    unread: Page,
}

impl<'r> ObjectUsage<'r> {
    fn new(object: Object<'r>) -> Self {
        ObjectUsage {
            object,
            read: ByteSet::default(),
            written: ByteSet::default(),
            traffic: BTreeMap::new(),
            flows: BTreeMap::new(),
            map: BTreeMap::new(),
            layers: FxHashMap::default(),
        }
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
        touched.add(&self.read);
        touched.add(&self.written);
        touched.histogram(self.bin_bytes())
    }

    pub fn moved(&self) -> u64 {
        self.traffic.values().fold(0, |sum, traffic| sum.saturating_add(traffic.moved))
    }

    fn note_reads(&mut self, party: usize, bytes: &ByteSet) {
        for (number, page) in &bytes.0 {
            for layer in self.layers.get_mut(number).into_iter().flatten() {
                let common = layer.live.count_common(page);
                if common > 0 {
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
                layer.live = layer.live.without(page);
                layer.unread = layer.unread.without(page);
                !matches!(layer.live, Page::Empty)
            });
        }
        for &(site, bytes) in writes {
            for (number, page) in &bytes.0 {
                let layers = self.layers.entry(*number).or_default();
                let unread = page.without(read.0.get(number).unwrap_or(&Page::Empty));
                match layers.iter_mut().find(|layer| (layer.party, layer.site) == (party, site)) {
                    Some(layer) => {
                        layer.live = layer.live.with(page);
                        layer.unread = layer.unread.with(&unread);
                    }
                    None => layers.push(Layer { party, site, live: page.clone(), unread }),
                }
            }
        }
    }

    /// A bit for each bin that holds any of these bytes.
    fn bins_of(&self, bytes: &ByteSet) -> u64 {
        let mut bits = 0;
        for (bin, count) in bytes.histogram::<ADDRESS_BINS>(self.bin_bytes()).into_iter().enumerate() {
            bits |= u64::from(count > 0) << bin;
        }
        bits
    }

    /// Once all steps are in: what is still unread never will be read.
    fn close(&mut self) {
        for layer in self.layers.drain().flat_map(|(_, layers)| layers) {
            if let Some(site) = layer.site {
                self.traffic.entry(site).or_default().never_read += layer.unread.count();
            }
        }
    }

    /// Takes in what one step did to this object, by site.
    fn apply<'e>(
        &mut self,
        is_launch: bool,
        party: usize,
        column: usize,
        effects: impl Iterator<Item = (usize, &'e effects::Effect<'e>)>,
    ) {
        let mut read = ByteSet::default();
        let mut written = ByteSet::default();
        let mut writes = Vec::new();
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
                if effect.op != Op::Load {
                    traffic.stored += effect.bytes.count();
                }
            }
        }
        self.note_reads(party, &read);
        self.note_writes(party, &writes, &read);
        let bins = [self.bins_of(&read), self.bins_of(&written)];
        let cell = self.map.entry(column).or_default();
        cell[0] |= bins[0];
        cell[1] |= bins[1];
        if is_launch {
            self.read.add(&read);
            self.written.add(&written);
        }
    }
}

impl<'r> Usage<'r> {
    pub fn of(recording: &'r Recording) -> Usage<'r> {
        let mut usage =
            Usage { recording, objects: BTreeMap::new(), parties: Vec::new(), columns: Vec::new() };
        for allocation in recording.allocations() {
            let object = allocation.as_object();
            usage.objects.insert(effects::key_of(object), ObjectUsage::new(object));
        }
        let steps = recording.steps().count();
        let steps_per_column = steps.div_ceil(MOST_COLUMNS);
        let mut party_numbers = FxHashMap::default();
        let mut position = 0;
        effects::in_order(recording, |step, effects| {
            let kin = if steps <= MOST_SINGLE_STEPS { ("", position) } else { kin_of(step) };
            let party = *party_numbers.entry(kin).or_insert(usage.parties.len());
            match usage.parties.get_mut(party) {
                Some((_, count)) => *count += 1,
                None => usage.parties.push((step, 1)),
            }
            if position % steps_per_column == 0 {
                usage.columns.push(step);
            }
            position += 1;
            usage.apply(step, party, &effects);
        });
        usage.objects.retain(|_, usage| recording.filter().names(usage.object));
        for object in usage.objects.values_mut() {
            object.close();
        }
        usage
    }

    fn apply(&mut self, step: Step, party: usize, effects: &Effects<'r>) {
        let is_launch = matches!(step, Step::Launch(_));
        let column = self.columns.len() - 1;
        let sorted = Vec::from_iter(effects);
        for of_object in sorted.chunk_by(|((one, _), _), ((next, _), _)| one == next) {
            let (&(key, _), first) = of_object[0];
            let object = self.objects.entry(key).or_insert_with(|| ObjectUsage::new(first.object));
            let by_site = of_object.iter().map(|&(&(_, site), effect)| (site, effect));
            object.apply(is_launch, party, column, by_site);
        }
    }
}

/// What the steps of one party share in a long run: a kernel's name, or a copy's file and line.
fn kin_of(step: Step<'_>) -> (&str, usize) {
    match step {
        Step::Launch(launch) => (&launch.kernel, 0),
        Step::Copy(copy) => copy.transfer.at.as_ref().map_or(("", 0), |at| (&at.file, at.line as usize)),
    }
}
