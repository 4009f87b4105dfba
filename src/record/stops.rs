//! Serves a debugger: keeps its stops, and copies them into the memory of the processes that it traces.
//!
//! A kernel that executes `brkpt` with no debugger dies, so a process holds stops only while it is traced.

use super::checkpoint::Checkpoint;
use super::ring::Channel;
use crate::support::listener::{Message, is_readable};
use citrace::model::{Op, Stop, Verdict, place_key};
use serde::Deserialize;
use serde_json::{Value, json};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

crate::abi::sources::shared_constants! {
    "hooks/common/channel.h";
    STOPS_OFFSET: usize = 16448, "__builtin_offsetof(Control, stops)";
    WINDOWS_OFFSET: usize = 8, "__builtin_offsetof(Stops, shared_window)";
    SLOTS_OFFSET: usize = 24, "__builtin_offsetof(Stops, slots)";
    MAX_STOPS: usize = 16, "kMaxStops";
    STOP_WORDS: usize = 12, "sizeof(Stop) / 8";
    MAX_HITS: usize = 128, "kMaxHits";
    HIT_WORDS: usize = 8, "sizeof(Hit) / 8";
    ANY: u64 = u64::MAX, "kAny";
    FIRST_FINDING_OP: u64 = 3, "kFirstFindingOp";
}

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

fn word(channel: &Channel, offset: usize) -> &AtomicU64 {
    channel.control_word(STOPS_OFFSET + offset)
}

/// In the order of `Stop` in `hooks/common/debugger.h`.
fn encode(Entry { number, stop, .. }: &Entry) -> [u64; STOP_WORDS] {
    let (start, bytes) = stop.range.unwrap_or((0, ANY));
    let ops = if stop.ops.is_empty() { &Op::ALL[..] } else { &stop.ops };
    let grids = match (stop.grid, stop.launch) {
        (Some(grid), _) => [grid, grid],
        (None, Some(_)) => [ANY, 0],
        (None, None) => [0, ANY],
    };
    let [block, thread, occurrence, launch] =
        [stop.block, stop.thread, stop.occurrence, stop.launch].map(|field| field.unwrap_or(ANY));
    let (spaces, ops) = (
        stop.space.map_or(ANY, |space| space.bit().into()),
        ops.iter().fold(0, |bits, &op| bits | 1 << op as u32),
    );
    let ops = stop
        .findings
        .iter()
        .map(|&kind| 1 << (FIRST_FINDING_OP + kind as u64))
        .reduce(|bits, bit| bits | bit)
        .unwrap_or(ops);
    let place = stop.line.as_ref().map_or(ANY, |(file, line)| place_key(file, *line));
    [
        *number,
        start,
        start.saturating_add(bytes),
        spaces,
        ops,
        place,
        grids[0],
        grids[1],
        block,
        thread,
        occurrence,
        launch,
    ]
}

impl Stops {
    pub fn refusing(reason: Option<&'static str>) -> Stops {
        Stops { refusal: reason, ..Stops::default() }
    }

    /// Returns a line that describes the new stop.
    pub fn add(&self, label: String, stop: Stop) -> Result<String, String> {
        self.refusal.map_or(Ok(()), Err)?;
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
            Message { text: serde_json::to_vec(&answer)?, ..Message::default() }.send(socket, None)?;
            while !is_readable(socket, TRACER_CHECK_INTERVAL) {
                self.lock().arm();
            }
            message = Message::read(&mut socket).inspect_err(|_| self.lock().arm_if(|_| false))?;
        }
    }

    fn answer(&self, Envelope { process, request }: Envelope) -> Result<Value, String> {
        Ok(match request {
            Request::Add { label, stop: Given::Text(text) } => json!(self.add(label, text.parse()?)?),
            Request::Add { label, stop: Given::Fields(stop) } => json!(self.add(label, stop)?),
            Request::Delete { number } => {
                let mut state = self.lock();
                let is_meant = |entry: &mut Entry| number.is_none_or(|number| number == entry.number);
                let deleted = state.slots.iter_mut().filter_map(|slot| slot.take_if(is_meant)).count();
                state.arm();
                return number
                    .filter(|_| deleted == 0)
                    .map_or(Ok(Value::Null), |number| Err(format!("there is no stop {number}")));
            }
            Request::List => self.lock().slots.iter().flatten().map(Entry::describe).collect(),
            Request::Hits { block, warp } => self.lock().hits(process, block, warp),
            Request::Windows => {
                let channels: Vec<_> = self
                    .lock()
                    .contexts
                    .iter()
                    .filter(|context| context.process == process)
                    .filter_map(|context| context.channel.upgrade())
                    .collect();
                let window = |index: usize| {
                    channels
                        .iter()
                        .map(|channel| word(channel, WINDOWS_OFFSET + index * 8).load(Ordering::Acquire))
                        .max()
                };
                json!({"shared": window(0), "local": window(1)})
            }
            Request::Flush => {
                self.checkpoint.wait_for_all();
                // Once the program has ended, the debugger no longer knows its id.
                let state = self.lock();
                let (_, path) = state
                    .recordings
                    .iter()
                    .rfind(|(own, _)| *own == process || process == 0)
                    .ok_or("the program has not used the GPU yet")?;
                json!(std::path::absolute(path).map_err(|error| error.to_string())?.to_string_lossy())
            }
        })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Entry {
    fn describe(&self) -> String {
        let memory = self
            .stop
            .range
            .zip(self.stop.space)
            .map(|((start, bytes), space)| format!(" ({bytes} bytes at {} {start:#x})", space.name()));
        format!("Stop {}: {}{}", self.number, self.label, memory.unwrap_or_default())
    }
}

impl State {
    fn arm(&mut self) {
        self.arm_if(is_traced);
    }

    fn arm_if(&mut self, is_wanted: fn(i32) -> bool) {
        self.contexts.retain(|context| context.channel.strong_count() > 0);
        for (process, channel) in
            self.contexts.iter().filter_map(|context| Some((context.process, context.channel.upgrade()?)))
        {
            for (index, slot) in self.slots.iter().enumerate() {
                let field = |field: usize| word(&channel, SLOTS_OFFSET + (index * STOP_WORDS + field) * 8);
                let words = slot.as_ref().map_or([0; STOP_WORDS], encode);
                // A stop that is there already may hold what the shim wrote. The number, which arms it, goes last.
                if field(0).load(Ordering::Acquire) != words[0] {
                    field(0).store(0, Ordering::Release);
                    (0..STOP_WORDS).rev().for_each(|at| field(at).store(words[at], Ordering::Release));
                }
            }
            let used = self
                .slots
                .iter()
                .rposition(Option::is_some)
                .filter(|_| is_wanted(process))
                .map_or(0, |last| last + 1);
            word(&channel, 0).store(used as u64, Ordering::Release);
        }
    }

    fn hits(&mut self, process: i32, focused_block: u64, focused_warp: u64) -> Value {
        let mut found = Vec::new();
        for context in self.contexts.iter_mut().filter(|context| context.process == process) {
            let Some(channel) = context.channel.upgrade() else { continue };
            let read = |index: usize| -> [u64; HIT_WORDS] {
                std::array::from_fn(|field| {
                    word(&channel, SLOTS_OFFSET + (MAX_STOPS * STOP_WORDS + index * HIT_WORDS + field) * 8)
                        .load(Ordering::Acquire)
                })
            };
            let mut fresh: Vec<_> =
                (0..MAX_HITS).map(read).filter(|hit| hit[0] > context.hits_told).collect();
            fresh.sort_unstable();
            for [serial, number, _, block, thread, address, op, size] in fresh {
                context.hits_told = serial;
                let Some(entry) = self.slots.iter_mut().flatten().find(|entry| entry.number == number) else {
                    continue;
                };
                entry.was_hit = true;
                let is_in_focus = (block, thread / 32) == (focused_block, focused_warp);
                let what = match Op::ALL.get(op as usize) {
                    Some(op) => op.name().into(),
                    None => {
                        Verdict::from_number(op - FIRST_FINDING_OP).map_or("access".into(), Verdict::name)
                    }
                };
                let memory =
                    if size > 0 { format!(" of {size} bytes at {address:#x}") } else { String::new() };
                let text = format!(
                    "Stop {number}: {}: block {block}, thread {thread} {} at its {what}{memory}",
                    entry.label,
                    if is_in_focus { "is" } else { "is also" }
                );
                found.push((
                    !is_in_focus,
                    json!({"text": text, "thread": thread, "is_in_focus": is_in_focus}),
                ));
            }
        }
        found.sort_by_key(|&(elsewhere, _)| elsewhere);
        found.into_iter().map(|(_, hit)| hit).collect()
    }
}
