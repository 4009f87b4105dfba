//! Runs the grids that have been launched, and tells a deadlock from work.
//!
//! All pending grids get a round in turn. A child grid starts when a grid has ended. It is a deadlock if every warp
//! waits at a barrier, or if all spin for seconds while no store changes anything. A kernel that loops for ever and
//! keeps storing is not noticed.

use super::NAME;
use super::code::Line;
use super::execute::{Fault, Grid, Launch, Progress, Stop};
use super::machine::Machine;
use anyhow::{Result, anyhow, bail};
use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

/// Rounds between answers, so that a program can go on beside a kernel that never ends.
const ROUNDS_PER_REQUEST: u32 = 256;
/// Warps that all spin for this long while nothing changes are deadlocked. The host gets longer to answer.
const DEADLOCK_AFTER: Duration = Duration::from_secs(3);
const DEADLOCK_ON_HOST_AFTER: Duration = Duration::from_secs(60);

// The values of `cudaError_t`.
const ERROR_ILLEGAL_ADDRESS: u32 = 700;
const ERROR_ASSERT: u32 = 710;
const ERROR_MISALIGNED_ADDRESS: u32 = 716;
const ERROR_INVALID_PC: u32 = 718;
const ERROR_LAUNCH_FAILURE: u32 = 719;

#[derive(Default)]
pub struct Scheduler {
    pub grids: Vec<Grid>,
    /// The CUDA error of a kernel that faulted, which stays until a reset.
    pub error: u32,
    /// Child grids that have yet to start. The next is last.
    children: Vec<Launch>,
    /// Since when, and at which count of changes, every warp has been spinning.
    stuck: Option<(Instant, u64)>,
}

impl Scheduler {
    /// Runs the grids for a while, or until `is_called_away`. Returns whether they have more to do that waits for nothing.
    pub fn advance(&mut self, machine: &mut Machine, is_called_away: impl Fn() -> bool) -> Result<bool> {
        for _ in 0..ROUNDS_PER_REQUEST {
            let changes = machine.changes;
            match self.run_round(machine) {
                Err(stop) => {
                    self.fail(machine, stop)?;
                    return Ok(false);
                }
                Ok(Progress::Finished) => return Ok(false),
                Ok(Progress::Blocked) => return Err(self.deadlock()),
                Ok(Progress::Spinning) if changes == machine.changes => {
                    if self.has_spun_too_long(changes) {
                        return Err(self.deadlock());
                    }
                    return Ok(false);
                }
                Ok(Progress::Spinning | Progress::Working) => {}
            }
            if is_called_away() {
                break;
            }
        }
        Ok(true)
    }

    fn has_spun_too_long(&mut self, changes: u64) -> bool {
        let since = match self.stuck {
            Some((since, changes_then)) if changes_then == changes => since,
            _ => Instant::now(),
        };
        self.stuck = Some((since, changes));
        let waits_for_host = self.grids.iter().any(Grid::waits_for_host);
        let patience = if waits_for_host { DEADLOCK_ON_HOST_AFTER } else { DEADLOCK_AFTER };
        since.elapsed() > patience
    }

    fn run_round(&mut self, machine: &mut Machine) -> Result<Progress, Stop> {
        let mut overall = Progress::Finished;
        let count_before = self.grids.len();
        let mut index = 0;
        while let Some(grid) = self.grids.get_mut(index) {
            let progress = grid.run_round(machine)?;
            overall = overall.max(progress);
            if progress == Progress::Finished {
                self.grids.remove(index);
            } else {
                index += 1;
            }
        }
        if self.grids.len() < count_before {
            self.stuck = None;
            // Depth first, so that a grid's descendants all end before the next in its stream starts.
            machine.children.sort_by_key(|&(is_tail, _)| is_tail);
            self.children.extend(machine.children.drain(..).rev().map(|(_, launch)| launch));
            if let Some(child) = self.children.pop() {
                self.grids.push(Grid::new(child));
                return Ok(Progress::Working);
            }
        }
        Ok(overall)
    }

    fn fail(&mut self, machine: &mut Machine, Stop { fault, line }: Stop) -> Result<()> {
        self.grids.clear();
        self.children.clear();
        machine.children.clear();
        self.error = match fault {
            Fault::IllegalAddress => ERROR_ILLEGAL_ADDRESS,
            Fault::Assertion => ERROR_ASSERT,
            Fault::Misaligned => ERROR_MISALIGNED_ADDRESS,
            Fault::InvalidCall => ERROR_INVALID_PC,
            Fault::Trap => ERROR_LAUNCH_FAILURE,
            Fault::Unsupported(what) => {
                bail!("{}: {NAME} lacks {what}; run this program on a GPU", shown(line))
            }
        };
        Ok(())
    }

    fn deadlock(&mut self) -> anyhow::Error {
        let mut counts = BTreeMap::new();
        for grid in self.grids.drain(..) {
            grid.count_waiting(&mut counts);
        }
        let mut text = format!("deadlock on {NAME}:");
        for ((line, reason), count) in counts {
            let warps_wait = if count == 1 { "warp waits" } else { "warps wait" };
            text += &format!("\n  {}: {count} {warps_wait} {reason}", shown(line));
        }
        anyhow!(text)
    }
}

fn shown(line: Option<Line>) -> String {
    let Some(line) = line else { return "an unknown line".into() };
    let directory = std::env::current_dir().unwrap_or_default();
    let file = Path::new(&*line.file);
    format!("{}:{}", file.strip_prefix(&directory).unwrap_or(file).display(), line.number)
}
