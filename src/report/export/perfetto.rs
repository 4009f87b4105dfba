//! Launches and copies as a timeline in the Trace Event format, with a process for each recording and a track for
//! each stream.
//!
//! Tracing stretches kernels unevenly, so a recording has no times. The axis is traffic: a microsecond is a KiB.

use citrace::model::{HostLine, Transfer};
use citrace::trace::{Recording, Step};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use std::io::{self, Write};

const BYTES_PER_MICROSECOND: u64 = 1024;
/// The track of the grids that kernels launch.
const NO_STREAM: u64 = i32::MAX as u64;

const DEFAULT_STREAM: u64 = 0;

#[derive(Clone, Copy, Default)]
struct Traffic {
    requests: u64,
    bytes: u64,
}

/// By launch.
fn traffic(recording: &Recording) -> FxHashMap<usize, Traffic> {
    let mut traffic = FxHashMap::<_, Traffic>::default();
    for ((launch, site, _), entry) in crate::report::tally::by(recording, |launch| Some(launch.id)) {
        let bytes = entry.totals.accesses.saturating_mul(recording.sites()[site].size.into());
        let sums = traffic.entry(launch).or_default();
        sums.requests += entry.totals.requests;
        sums.bytes = sums.bytes.saturating_add(bytes);
    }
    traffic
}

/// A launch or a copy, as a track shows it.
struct Slice {
    category: &'static str,
    name: Value,
    stream: u64,
    bytes: u64,
    details: Value,
}

impl Slice {
    fn of(step: Step, traffic: &FxHashMap<usize, Traffic>) -> Slice {
        let line = |at: &Option<HostLine>| at.as_ref().map(|at| format!("{}:{}", at.file, at.line));
        match step {
            Step::Launch(launch) => {
                let Traffic { requests, bytes } = traffic.get(&launch.id).copied().unwrap_or_default();
                let details = json!({
                    "launch": launch.id,
                    "grid": launch.grid,
                    "block": launch.block,
                    "requests": requests,
                    "bytes": bytes,
                    "recorded": launch.recorded,
                    "at": line(&launch.at),
                });
                let stream = launch.stream.unwrap_or(NO_STREAM);
                Slice { category: "launch", name: json!(launch.kernel), stream, bytes, details }
            }
            Step::Copy(copy) => {
                let Transfer { direction, bytes, stream, ref at, .. } = copy.transfer;
                let details = json!({
                    "bytes": bytes,
                    "from": copy.source_allocation,
                    "to": copy.destination_allocation,
                    "at": line(at),
                });
                Slice { category: "copy", name: json!(direction), stream, bytes, details }
            }
        }
    }
}

/// Work starts in the order of its calls, after its stream's last. The default stream waits for all, and all for it.
#[derive(Default)]
struct Schedule {
    /// By stream.
    ends: FxHashMap<u64, u64>,
    latest_start: u64,
    end: u64,
}

impl Schedule {
    /// Returns when the work starts.
    fn add(&mut self, stream: u64, duration: u64) -> u64 {
        let end_of = |stream| self.ends.get(&stream).copied().unwrap_or(0);
        let ready =
            if stream == DEFAULT_STREAM { self.end } else { end_of(stream).max(end_of(DEFAULT_STREAM)) };
        self.latest_start = self.latest_start.max(ready);
        let end = self.latest_start.saturating_add(duration);
        self.ends.insert(stream, end);
        self.end = self.end.max(end);
        self.latest_start
    }
}

fn events(
    process: usize,
    recording: &Recording,
    emit: &mut impl FnMut(Value) -> io::Result<()>,
) -> io::Result<()> {
    let name = format!("{} (the axis is traffic: 1 µs is 1 KiB)", recording.name());
    emit(json!({"ph": "M", "name": "process_name", "pid": process, "args": {"name": name}}))?;
    let traffic = traffic(recording);
    let mut schedule = Schedule::default();
    for step in recording.steps() {
        if matches!(step, Step::Launch(launch) if !recording.filter().takes_launch(launch)) {
            continue;
        }
        let Slice { category, name, stream, bytes, details } = Slice::of(step, &traffic);
        let track = stream.saturating_add(1);
        if !schedule.ends.contains_key(&stream) {
            let title =
                if stream == NO_STREAM { "launched by kernels".into() } else { format!("stream {stream}") };
            emit(
                json!({"ph": "M", "name": "thread_name", "pid": process, "tid": track, "args": {"name": title}}),
            )?;
        }
        let duration = bytes.div_ceil(BYTES_PER_MICROSECOND).max(1);
        let start = schedule.add(stream, duration);
        emit(json!({
            "ph": "X",
            "cat": category,
            "name": name,
            "pid": process,
            "tid": track,
            "ts": start,
            "dur": duration,
            "args": details,
        }))?;
    }
    for gap in recording.gaps() {
        let name = format!("incomplete: {gap}");
        emit(json!({"ph": "i", "s": "p", "name": name, "pid": process, "tid": 1, "ts": schedule.end}))?;
    }
    Ok(())
}

pub fn write(recordings: &[Recording], out: &mut dyn Write) -> io::Result<()> {
    write!(out, r#"{{"traceEvents":["#)?;
    let mut separator = "";
    let mut emit = |event: Value| {
        write!(out, "{separator}\n{event}")?;
        separator = ",";
        Ok(())
    };
    for (process, recording) in (1..).zip(recordings) {
        events(process, recording, &mut emit)?;
    }
    writeln!(out, "\n]}}")
}
