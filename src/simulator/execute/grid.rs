//! Schedules a launch's blocks and warps, in an order that depends on nothing but the program and a shuffle's seed.
//!
//! Unshuffled, blocks run one after another. Only when a warp seems to wait for another block is a further one started
//! beside it, so locks and grid-wide barriers make progress and ordinary kernels stay small in memory.

use super::super::code::{Action, Line, Source};
use super::super::machine::Machine;
use super::super::program::Kernel;
use super::shuffle::SHUFFLED_BLOCKS;
use super::warp::{Frame, Path, State, Warp, true_lanes};
use super::{Runner, SLICE_TURNS, Stop, coordinates};
use citrace::model::lanes;
use std::collections::BTreeMap;
use std::rc::Rc;

/// As many as an H100 holds at once. Blocks that wait for later ones than these would hang there too.
const MAX_RESIDENT_WARPS: usize = 132 * 64;

pub struct Launch {
    pub id: u64,
    pub kernel: Rc<Kernel>,
    pub grid: [u64; 3],
    pub block: [u64; 3],
    pub dynamic_shared_bytes: u64,
    pub arguments: Vec<u8>,
    /// Where a cooperative launch keeps its barrier, else zero.
    pub workspace: u64,
    pub stream: u64,
    /// Filled in by `Grid::new`.
    pub thread_indices: Vec<[u64; 3]>,
}

#[derive(Default)]
struct Block {
    index: u64,
    shared: Vec<u8>,
    arrivals: [[u64; 2]; 16],
    warps: Vec<Warp>,
}

pub struct Grid {
    pub launch: Launch,
    next_block: u64,
    resident: Vec<Block>,
    /// Finished blocks, whose memory is used again.
    spare: Vec<Block>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Ord, Eq)]
pub enum Progress {
    Finished,
    /// Every warp waits at a barrier that can never open.
    Blocked,
    /// Every warp that can run waits for a store.
    Spinning,
    Working,
}

impl Grid {
    pub fn new(mut launch: Launch) -> Grid {
        launch.thread_indices =
            (0..launch.block.iter().product()).map(|thread| coordinates(thread, launch.block)).collect();
        Grid { launch, next_block: 0, resident: Vec::new(), spare: Vec::new() }
    }

    /// Gives each resident warp a slice.
    pub fn run_round(&mut self, machine: &mut Machine) -> Result<Progress, Stop> {
        let (mut progress, mut wants_company) = (Progress::Finished, false);
        for block in &mut self.resident {
            for warp in block.warps.iter_mut().filter(|warp| warp.alive != 0) {
                let (shared, arrivals) = (&mut block.shared[..], &mut block.arrivals);
                // A deadlock shows only in whole slices.
                let shuffle = machine.shuffle.as_mut().filter(|_| !warp.spin.has_polled_long());
                wants_company |= Runner {
                    turns_left: SLICE_TURNS - std::mem::take(&mut warp.turns_taken),
                    accesses_left: shuffle.map_or(u64::MAX, |shuffle| shuffle.burst()),
                    machine,
                    launch: &self.launch,
                    block: block.index,
                    shared,
                    arrivals,
                    warp,
                }
                .run_slice()?;
            }
            block.open_barriers();
            progress = block.warps.iter().map(progress_of).fold(progress, Progress::max);
        }
        self.spare
            .extend(self.resident.extract_if(.., |block| block.warps.iter().all(|warp| warp.alive == 0)));
        let fewest = if machine.shuffle.is_some() { SHUFFLED_BLOCKS } else { 1 };
        let wanted =
            if wants_company { self.resident.len() } else { fewest.saturating_sub(self.resident.len()) };
        let started = (0..wanted).filter(|_| self.start_block()).count();
        Ok(if started > 0 { Progress::Working } else { progress })
    }

    pub fn waits_for_host(&self) -> bool {
        self.resident
            .iter()
            .flat_map(|block| &block.warps)
            .any(|warp| warp.alive != 0 && warp.spin.waits_for_host)
    }

    /// Counts the paths that wait, by line and by what they wait for.
    pub fn count_waiting(&self, counts: &mut BTreeMap<(Option<Line>, &'static str), usize>) {
        for path in self.resident.iter().flat_map(|block| &block.warps).flat_map(|warp| &warp.paths) {
            let reason = match path.state {
                State::AtBarrier { .. } => "at a barrier",
                State::AtCollective => "for other lanes of the warp",
                State::Ready | State::Yielded => "in a loop, for a store",
            };
            *counts.entry((path.line(), reason)).or_default() += 1;
        }
    }

    fn start_block(&mut self) -> bool {
        let launch = &self.launch;
        let threads = launch.thread_indices.len();
        if self.next_block == launch.grid.iter().product::<u64>()
            || (self.resident.len() + 1) * threads.div_ceil(32).max(2) > MAX_RESIDENT_WARPS
        {
            return false;
        }
        let mut block = Block {
            index: self.next_block,
            arrivals: Default::default(),
            ..self.spare.pop().unwrap_or_default()
        };
        block.shared.clear();
        block.shared.resize(
            (launch.kernel.static_shared_end + launch.dynamic_shared_bytes).next_multiple_of(128) as usize,
            0,
        );
        block.warps.resize_with(threads.div_ceil(32), Warp::default);
        for (index, warp) in block.warps.iter_mut().enumerate() {
            let frame =
                Frame { code: launch.kernel.code.clone(), position: 0, first_register: 0, first_local: 0 };
            (warp.index, warp.alive, warp.spin) =
                (index as u32, u32::MAX >> (32 - (threads - index * 32).min(32)), Default::default());
            warp.turns_taken = 0;
            warp.make_room(&frame);
            warp.paths.push(Path { mask: warp.alive, frame, callers: Vec::new(), state: State::Ready });
        }
        self.resident.push(block);
        self.next_block += 1;
        true
    }
}

fn progress_of(warp: &Warp) -> Progress {
    let of_path = |path: &Path| match path.state {
        State::Yielded | State::Ready
            if warp.spin.is_spinning && warp.paths.iter().all(|other| other.state != State::Ready) =>
        {
            Progress::Spinning
        }
        State::Yielded | State::Ready => Progress::Working,
        State::AtBarrier { .. } | State::AtCollective => Progress::Blocked,
    };
    warp.paths.iter().map(of_path).max().unwrap_or(Progress::Finished)
}

impl Block {
    fn open_barriers(&mut self) {
        // A warp has arrived once all its living lanes have, on whichever paths.
        let barrier_of = |warp: &Warp| match warp.paths.first()?.state {
            state @ State::AtBarrier { number, threads }
                if warp.paths.iter().all(|path| path.state == state) =>
            {
                Some((number as usize, threads))
            }
            _ => None,
        };
        let (mut arrivals, living) =
            (self.arrivals, self.warps.iter().filter(|warp| warp.alive != 0).count() as u64);
        for (number, threads) in self.warps.iter().filter_map(barrier_of) {
            arrivals[number] = [arrivals[number][0] + 32, threads];
        }
        for (number, [arrived, threads]) in arrivals.into_iter().enumerate() {
            if arrived > 0 && arrived >= if threads == 0 { living * 32 } else { threads } {
                self.arrivals[number] = [0, 0];
                open(
                    self.warps
                        .iter_mut()
                        .filter(|warp| barrier_of(warp).is_some_and(|(own, _)| own == number))
                        .collect(),
                );
            }
        }
    }
}

fn open(warps: Vec<&mut Warp>) {
    let reduction_of =
        |path: &Path| if let Action::Barrier(barrier) = path.action() { barrier.reduction } else { None };
    let (mut yes, mut all) = (0, 0);
    for (warp, path) in warps.iter().flat_map(|warp| warp.paths.iter().map(move |path| (warp, path))) {
        yes += reduction_of(path).map_or(0, |reduction| {
            (true_lanes(path.frame.read(&warp.registers, reduction.vote)) & path.mask).count_ones()
        });
        all += path.mask.count_ones();
    }
    for warp in warps {
        warp.release(|path, registers| {
            let Some(reduction) = reduction_of(path) else { return };
            lanes(path.mask).for_each(|lane| {
                path.frame.read(registers, Source::Register(reduction.to))[lane]
                    .set((reduction.result)(yes, all).into())
            });
        });
    }
}
