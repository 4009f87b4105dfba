//! A specimen is the requests of four blocks of one launch, cut short at each site. Cures are tried on it.
//!
//! `profile` records nothing else, and the same is taken out of a trace, so that both give the same advice. The reader's
//! filter chooses only the launches: a cure must be judged by all the sites that it changes.

use super::codec::Decoder;
use super::launches::GridKey;
use super::requests::Frame;
use super::{Launch, Object, Recording, SiteInfo};
use crate::model::{Addresses, Mode, Origin, Request, Shape, Space};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// The most requests of one warp at one site.
pub const SPECIMEN_TURNS: u32 = 64;
/// A kernel with many sites gets fewer, so that a block has about `BLOCK_REQUESTS`.
const FEWEST_TURNS: u32 = 8;
const BLOCK_REQUESTS: usize = 1 << 14;
/// Of each kernel: the first few launches, and any with a quarter more threads than all before it.
const FIRST_LAUNCHES: usize = 3;

pub struct Specimen<'r> {
    pub launch: &'r Launch,
    /// Those of each warp are in its order. They are all in global or shared memory, and have addresses.
    pub requests: Vec<Taken<'r>>,
    /// Some warp may have made more requests at a site.
    pub is_cut: bool,
    recording: &'r Recording,
}

pub struct Taken<'r> {
    pub site: &'r SiteInfo,
    pub space: Space,
    pub block: u32,
    pub warp: u32,
    /// How many the warp has made at this site before.
    pub turn: u32,
    pub mask: u32,
    /// Of the active lanes.
    pub addresses: Vec<u64>,
}

/// As it is recorded, with one request for a whole group of sites.
pub struct PackedSpecimen<'r> {
    pub launch: &'r Launch,
    recording: &'r Recording,
    records: Vec<Record>,
}

struct Record {
    origin: Origin,
    block: u32,
    warp: u8,
    turn: u32,
    mask: u32,
    addresses: Result<(u64, Shape), Vec<u64>>,
}

impl Launch {
    #[doc(hidden)]
    pub fn threads(&self) -> u64 {
        self.grid.iter().chain(&self.block).fold(1, |product, &length| product.saturating_mul(length.into()))
    }

    /// The middle block, those before it in x and in y, and the first. Some may be the same.
    /// `hooks/profile/survey.h` has them too.
    #[doc(hidden)]
    pub fn specimen_blocks(&self) -> [u32; 4] {
        let [width, height, depth] = self.grid;
        let index = |x: u32, y: u32| {
            (depth / 2).wrapping_mul(height).wrapping_add(y).wrapping_mul(width).wrapping_add(x)
        };
        let (x, y) = (width / 2, height / 2);
        [index(x, y), index(x.saturating_sub(1), y), index(x, y.saturating_sub(1)), 0]
    }
}

impl Record {
    fn of(request: &Request) -> Record {
        let addresses = match request.addresses {
            Addresses::Regular { base, shape } => Ok((base, shape)),
            Addresses::Listed(list) => Err(list.to_vec()),
        };
        let Request { origin, block, warp, mask, .. } = *request;
        Record { origin, block, warp, turn: 0, mask, addresses }
    }

    fn request(&self) -> Request<'_> {
        let addresses = match &self.addresses {
            &Ok((base, shape)) => Addresses::Regular { base, shape },
            Err(list) => Addresses::Listed(list),
        };
        Request { origin: self.origin, block: self.block, warp: self.warp, mask: self.mask, addresses }
    }
}

/// Counts each warp's requests at each site.
#[derive(Default)]
struct Turns(FxHashMap<(Origin, u32, u8), u32>);

impl Turns {
    /// None once there are enough.
    fn next(&mut self, origin: Origin, block: u32, warp: u8) -> Option<u32> {
        let taken = self.0.entry((origin, block, warp)).or_default();
        let turn = Some(*taken).filter(|&turn| turn < SPECIMEN_TURNS)?;
        *taken += 1;
        Some(turn)
    }
}

impl Recording {
    /// In the order of their launches.
    #[doc(hidden)]
    pub fn specimens(&self) -> Vec<PackedSpecimen<'_>> {
        if self.info.mode == Mode::Check {
            return Vec::new();
        }
        self.specimens_of(&self.launches_for_specimens())
    }

    /// Of the launches with these ids.
    #[doc(hidden)]
    pub fn specimens_of(&self, chosen: &FxHashSet<usize>) -> Vec<PackedSpecimen<'_>> {
        if chosen.is_empty() {
            return Vec::new();
        }
        let grids =
            self.launch_of_grid.iter().filter(|&(_, &position)| chosen.contains(&self.launches[position].id));
        let blocks = BTreeMap::from_iter(
            grids.map(|(&key, &position)| (key, self.launches[position].specimen_blocks())),
        );
        let mut frames = Vec::from_iter(self.frames.iter().chain(&self.other_frames));
        frames.sort_by_key(|frame| frame.requests.position);
        let by_frame = crate::parallel::map(frames.len(), |index| self.records_in(frames[index], &blocks));

        let mut found = BTreeMap::<usize, (Turns, Vec<Record>)>::new();
        for (key, mut record) in by_frame.into_iter().flatten() {
            let (turns, records) = found.entry(self.launch_of_grid[&key]).or_default();
            if let Some(turn) = turns.next(record.origin, record.block, record.warp) {
                record.turn = turn;
                records.push(record);
            }
        }
        let pack = |(position, (_, records))| PackedSpecimen {
            launch: &self.launches[position],
            recording: self,
            records,
        };
        found.into_iter().map(pack).collect()
    }

    fn launches_for_specimens(&self) -> FxHashSet<usize> {
        let mut chosen = FxHashSet::default();
        // By kernel: how many were chosen, and their most threads.
        let mut so_far = FxHashMap::<&str, (usize, u64)>::default();
        for launch in &self.launches {
            if !launch.recorded || !self.filter.takes_launch(launch) {
                continue;
            }
            let (count, most_threads) = so_far.entry(&launch.kernel).or_default();
            if *count < FIRST_LAUNCHES || launch.threads() > most_threads.saturating_add(*most_threads / 4) {
                chosen.insert(launch.id);
                *count += 1;
                *most_threads = launch.threads().max(*most_threads);
            }
        }
        chosen
    }

    /// Damage is passed over. Whoever reads the frame for its sums reports it.
    fn records_in(&self, frame: &Frame, blocks: &BTreeMap<GridKey, [u32; 4]>) -> Vec<(GridKey, Record)> {
        let mut records = Vec::new();
        if let Some(index) = self.index_of(frame) {
            let in_frame = blocks.range((index.context, index.keys[0])..=(index.context, index.keys[1]));
            if !in_frame
                .flat_map(|(_, wanted)| wanted)
                .any(|block| (index.blocks[0]..=index.blocks[1]).contains(block))
            {
                return records;
            }
        }
        let contents = frame.requests.unpack(&self.file).unwrap_or_default();
        let Some(mut decoder) = Decoder::new(&contents) else { return records };
        let context = decoder.context;
        let mut turns = Turns::default();
        // By origin.
        let mut wanted = Vec::new();
        for _ in 0..frame.requests.items {
            let Some((number, request)) = decoder.next_request() else { break };
            let Request { origin, block, warp, .. } = request;
            if number == wanted.len() {
                let has_cost = matches!(origin.space, Space::Global | Space::Shared);
                wanted.push(blocks.get(&(context, origin.grid)).filter(|_| has_cost));
            }
            if wanted[number].is_some_and(|wanted| wanted.contains(&block))
                && turns.next(origin, block, warp).is_some()
            {
                records.push(((context, origin.grid), Record::of(&request)));
            }
        }
        records
    }
}

impl<'r> PackedSpecimen<'r> {
    pub fn unpack(&self) -> Specimen<'r> {
        let recording = self.recording;
        let most_turns = self.most_turns();
        let mut requests = Vec::new();
        for record in self.records.iter().filter(|record| record.turn < most_turns) {
            let Some(leader) = recording.site(record.origin.site) else { continue };
            let request = record.request();
            let mut buffer = [0; 32];
            let addresses = request.lane_addresses(&mut buffer);
            for (id, distance) in [(leader.id, 0)].into_iter().chain(leader.followers.iter().copied()) {
                let site = &recording.sites()[id];
                if site.op.is_some() && site.has_address && site.size > 0 {
                    requests.push(Taken {
                        site,
                        space: record.origin.space,
                        block: record.block,
                        warp: record.warp.into(),
                        turn: record.turn,
                        mask: record.mask,
                        addresses: addresses
                            .iter()
                            .map(|address| address.wrapping_add_signed(distance))
                            .collect(),
                    });
                }
            }
        }
        let is_cut = self.records.iter().any(|record| record.turn + 1 >= most_turns);
        Specimen { launch: self.launch, requests, is_cut, recording }
    }

    /// A power of two, since loops mostly repeat themselves after such a number of turns.
    fn most_turns(&self) -> u32 {
        let mut in_first_turn = FxHashMap::<u32, usize>::default();
        for record in self.records.iter().filter(|record| record.turn == 0) {
            let followers = self.recording.site(record.origin.site).map_or(0, |site| site.followers.len());
            *in_first_turn.entry(record.block).or_default() += 1 + followers;
        }
        let affordable = BLOCK_REQUESTS / in_first_turn.into_values().max().unwrap_or(1);
        1 << affordable.clamp(FEWEST_TURNS as usize, SPECIMEN_TURNS as usize).ilog2()
    }
}

impl<'r> Specimen<'r> {
    /// The shared variable that a request starts in.
    pub fn array_of(&self, request: &Taken) -> Option<Object<'r>> {
        self.recording.object_at(self.launch, Space::Shared, *request.addresses.first()?)
    }

    pub fn of_block(&self, block: u32) -> impl Iterator<Item = &Taken<'r>> + Clone {
        self.requests.iter().filter(move |request| request.block == block)
    }

    /// The block that is likeliest to be like the others.
    pub fn usual_block(&self) -> u32 {
        let mut blocks = self.launch.specimen_blocks().into_iter();
        blocks.find(|&block| self.of_block(block).next().is_some()).unwrap_or(0)
    }
}
