//! Serves a debugger: keeps its stops, and copies them into the memory of the processes that it traces.
//!
//! A kernel that executes `brkpt` with no debugger dies, so a process holds stops only while it is traced.

use super::checkpoint::Checkpoint;
use super::ring::Channel;
use crate::abi::debugger::{self, ANY, FIRST_FINDING_OP, MAX_STOPS};
use crate::abi::framing::Message;
use crate::abi::message::Debugger;
use crate::support::listener::is_readable;
use citrace::model::{Op, Stop, Verdict, place_key};
use serde::Deserialize;
use serde_json::{Value, json};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

const TRACER_CHECK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Stops {
    /// Why no kernel can be stopped, if none can.
    refusal: Option<&'static str>,
    state: Mutex<State>,
    pub checkpoint: Checkpoint,
}

#[derive(Default)]
struct State {
    slots: [Option<Entry>; MAX_STOPS],
    added: u64,
    contexts: Vec<Context>,
    recordings: Vec<(i32, PathBuf)>,
}

struct Entry {
    number: u64,
    label: String,
    stop: Stop,
    was_hit: bool,
}

struct Context {
    process: i32,
    channel: Weak<Channel>,
    hits_told: u64,
}

#[derive(Deserialize)]
struct Envelope {
    process: i32,
    #[serde(flatten)]
    request: Request,
}

#[derive(Deserialize)]
#[serde(tag = "request", rename_all = "lowercase")]
enum Request {
    Add {
        label: String,
        stop: Given,
    },
    Delete {
        number: Option<u64>,
    },
    List,
    /// What was hit since the last time, with the warp in focus first.
    Hits {
        block: u64,
        warp: u64,
    },
    /// Where shared and local memory lie among generic addresses.
    Windows,
    /// Puts all that has been recorded on disk, and names the file.
    Flush,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Given {
    Text(String),
    Fields(Stop),
}

fn is_traced(process: i32) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    status.lines().any(|line| line.strip_prefix("TracerPid:").is_some_and(|tracer| tracer.trim() != "0"))
}

/// A bit for each op or finding at which to stop.
fn op_bits(stop: &Stop) -> u64 {
    if !stop.findings.is_empty() {
        return stop.findings.iter().fold(0, |bits, &kind| bits | 1 << (FIRST_FINDING_OP + kind as u32));
    }
    let ops = if stop.ops.is_empty() { &Op::ALL[..] } else { &stop.ops };
    ops.iter().fold(0, |bits, &op| bits | 1 << op as u32)
}

/// Makes a slot on the device hold `entry`, or nothing.
fn write_slot(slot: &debugger::Stop, entry: Option<&Entry>) {
    // A stop that is there already may hold what the shim wrote.
    if load(&slot.number) == entry.map_or(0, |entry| entry.number) {
        return;
    }
    store(&slot.number, 0);
    let Some(Entry { number, stop, .. }) = entry else { return };
    let (start, bytes) = stop.range.unwrap_or((0, ANY));
    let (first_grid, last_grid) = match (stop.grid, stop.launch) {
        (Some(grid), _) => (grid, grid),
        // No grid, until the shim sees that launch.
        (None, Some(_)) => (ANY, 0),
        (None, None) => (0, ANY),
    };
    store(&slot.start, start);
    store(&slot.end, start.saturating_add(bytes));
    store(&slot.spaces, stop.space.map_or(ANY, |space| space.bit().into()));
    store(&slot.ops, op_bits(stop));
    store(&slot.place, stop.line.as_ref().map_or(ANY, |(file, line)| place_key(file, *line)));
    store(&slot.first_grid, first_grid);
    store(&slot.last_grid, last_grid);
    store(&slot.block, stop.block.unwrap_or(ANY));
    store(&slot.thread, stop.thread.unwrap_or(ANY));
    store(&slot.occurrence, stop.occurrence.unwrap_or(ANY));
    store(&slot.launch, stop.launch.unwrap_or(ANY));
    // The number arms it, so it goes last.
    store(&slot.number, *number);
}

fn load(field: &AtomicU64) -> u64 {
    field.load(Ordering::Acquire)
}

fn store(field: &AtomicU64, value: u64) {
    field.store(value, Ordering::Release);
}

impl Stops {
    pub fn refusing(reason: Option<&'static str>) -> Stops {
        Stops { refusal: reason, ..Stops::default() }
    }

    /// Returns a line that describes the new stop.
    pub fn add(&self, label: String, stop: Stop) -> Result<String, String> {
        if let Some(reason) = self.refusal {
            return Err(reason.into());
        }
        let state = &mut *self.lock();
        let slot = state
            .slots
            .iter_mut()
            .find(|slot| slot.is_none())
            .ok_or(format!("there are {MAX_STOPS} stops already; delete one"))?;
        state.added += 1;
        let line = slot.insert(Entry { number: state.added, label, stop, was_hit: false }).describe();
        state.arm();
        Ok(line)
    }

    pub fn never_hit(&self) -> Vec<String> {
        self.lock()
            .slots
            .iter()
            .flatten()
            .filter(|entry| !entry.was_hit && entry.stop.range.is_none())
            .map(Entry::describe)
            .collect()
    }

    pub(super) fn add_recording(&self, process: i32, path: PathBuf) {
        self.lock().recordings.push((process, path));
    }

    pub(super) fn add_context(&self, process: i32, channel: &Arc<Channel>) {
        let mut state = self.lock();
        state.contexts.push(Context { process, channel: Arc::downgrade(channel), hits_told: 0 });
        state.arm();
    }

    pub(super) fn serve(&self, mut socket: &UnixStream, mut message: Message) -> std::io::Result<()> {
        loop {
            let answer = serde_json::from_slice(&message.text)
                .map_err(|error| error.to_string())
                .and_then(|request| self.answer(request));
            Message::new(Debugger {}).with(&serde_json::to_vec(&answer)?).send(socket, None)?;
            while !is_readable(socket, TRACER_CHECK_INTERVAL) {
                self.lock().arm();
            }
            message = match Message::read(&mut socket) {
                Ok(next) => next,
                Err(hangup) => {
                    // Nobody would catch a kernel that stopped now.
                    self.lock().arm_if(|_| false);
                    return Err(hangup);
                }
            };
        }
    }

    fn answer(&self, Envelope { process, request }: Envelope) -> Result<Value, String> {
        Ok(match request {
            Request::Add { label, stop: Given::Text(text) } => json!(self.add(label, text.parse()?)?),
            Request::Add { label, stop: Given::Fields(stop) } => json!(self.add(label, stop)?),
            Request::Delete { number } => {
                self.lock().delete(number)?;
                Value::Null
            }
            Request::List => self.lock().slots.iter().flatten().map(Entry::describe).collect(),
            Request::Hits { block, warp } => self.lock().hits(process, block, warp),
            Request::Windows => self.lock().windows(process),
            Request::Flush => {
                self.checkpoint.wait_for_all();
                json!(self.lock().recording_of(process)?.to_string_lossy())
            }
        })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Entry {
    fn describe(&self) -> String {
        let mut text = format!("Stop {}: {}", self.number, self.label);
        if let (Some((start, bytes)), Some(space)) = (self.stop.range, self.stop.space) {
            text += &format!(" ({bytes} bytes at {} {start:#x})", space.name());
        }
        text
    }

    fn describe_hit(&self, hit: &debugger::Hit, is_in_focus: bool) -> String {
        let op = load(&hit.op);
        let what = match Op::ALL.get(op as usize) {
            Some(op) => op.name().into(),
            None => {
                Verdict::from_number(op - u64::from(FIRST_FINDING_OP)).map_or("access".into(), Verdict::name)
            }
        };
        let (block, thread) = (load(&hit.block), load(&hit.thread));
        let verb = if is_in_focus { "is" } else { "is also" };
        let mut text = format!(
            "Stop {}: {}: block {block}, thread {thread} {verb} at its {what}",
            self.number, self.label
        );
        let size = load(&hit.size);
        if size > 0 {
            text += &format!(" of {size} bytes at {:#x}", load(&hit.address));
        }
        text
    }
}

impl State {
    fn arm(&mut self) {
        self.arm_if(is_traced);
    }

    /// Copies the stops to every context, and switches them on in the processes that `is_wanted` accepts.
    fn arm_if(&mut self, is_wanted: fn(i32) -> bool) {
        self.contexts.retain(|context| context.channel.strong_count() > 0);
        let used = self.slots.iter().rposition(Option::is_some).map_or(0, |last| last as u64 + 1);
        for context in &self.contexts {
            let Some(channel) = context.channel.upgrade() else { continue };
            let on_device = &channel.control().stops;
            for (slot, entry) in on_device.slots.iter().zip(&self.slots) {
                write_slot(slot, entry.as_ref());
            }
            let is_on = used > 0 && is_wanted(context.process);
            store(&on_device.slots_used, if is_on { used } else { 0 });
        }
    }

    /// Deletes the stop with this number, or all.
    fn delete(&mut self, number: Option<u64>) -> Result<(), String> {
        match number {
            None => self.slots = Default::default(),
            Some(number) => {
                let is_meant =
                    |slot: &&mut Option<Entry>| slot.as_ref().is_some_and(|entry| entry.number == number);
                let slot =
                    self.slots.iter_mut().find(is_meant).ok_or(format!("there is no stop {number}"))?;
                *slot = None;
            }
        }
        self.arm();
        Ok(())
    }

    fn windows(&self, process: i32) -> Value {
        let own = self.contexts.iter().filter(|context| context.process == process);
        let channels: Vec<_> = own.filter_map(|context| context.channel.upgrade()).collect();
        // A context in which nothing has stopped holds zeros.
        let shared = channels.iter().map(|channel| load(&channel.control().stops.shared_window)).max();
        let local = channels.iter().map(|channel| load(&channel.control().stops.local_window)).max();
        json!({"shared": shared, "local": local})
    }

    fn recording_of(&self, process: i32) -> Result<PathBuf, String> {
        // Once the program has ended, the debugger no longer knows its id.
        let found = self.recordings.iter().rfind(|(own, _)| *own == process || process == 0);
        let (_, path) = found.ok_or("the program has not used the GPU yet")?;
        std::path::absolute(path).map_err(|error| error.to_string())
    }

    fn hits(&mut self, process: i32, focused_block: u64, focused_warp: u64) -> Value {
        let mut in_focus = Vec::new();
        let mut elsewhere = Vec::new();
        for context in self.contexts.iter_mut().filter(|context| context.process == process) {
            let Some(channel) = context.channel.upgrade() else { continue };
            let numbered = channel.control().stops.hits.iter().map(|hit| (load(&hit.serial), hit));
            let mut fresh: Vec<_> = numbered.filter(|&(serial, _)| serial > context.hits_told).collect();
            fresh.sort_unstable_by_key(|&(serial, _)| serial);
            for (serial, hit) in fresh {
                context.hits_told = serial;
                let number = load(&hit.number);
                let Some(entry) = self.slots.iter_mut().flatten().find(|entry| entry.number == number) else {
                    continue;
                };
                entry.was_hit = true;
                let thread = load(&hit.thread);
                let is_in_focus = load(&hit.block) == focused_block && thread / 32 == focused_warp;
                let text = entry.describe_hit(hit, is_in_focus);
                let list = if is_in_focus { &mut in_focus } else { &mut elsewhere };
                list.push(json!({"text": text, "thread": thread, "is_in_focus": is_in_focus}));
            }
        }
        in_focus.into_iter().chain(elsewhere).collect()
    }
}
