//! Launches and copies as a timeline in the Trace Event format, with a process for each recording and a track for
//! each stream.
//!
//! Tracing stretches kernels unevenly, so a recording has no times. The axis is traffic: a microsecond is a KiB.

use citrace::model::HostLine;
use citrace::trace::{Recording, Step};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use std::io::{self, Write};

const BYTES_PER_MICROSECOND: u64 = 1024;
/// The track of the grids that kernels launch.
const NO_STREAM: u64 = i32::MAX as u64;

/// By launch: its requests and bytes.
fn traffic(recording: &Recording) -> FxHashMap<usize, [u64; 2]> {
    let mut traffic: FxHashMap<_, [u64; 2]> = FxHashMap::default();
    for ((launch, site, _), entry) in crate::report::tally::by(recording, |launch| Some(launch.id)) {
        let (sums, totals) = (traffic.entry(launch).or_default(), entry.totals);
        *sums = [
            sums[0] + totals.requests,
            sums[1].saturating_add(totals.accesses.saturating_mul(recording.sites()[site].size.into())),
        ];
    }
    traffic
}

fn events(
    process: usize,
    recording: &Recording,
    emit: &mut impl FnMut(Value) -> io::Result<()>,
) -> io::Result<()> {
    let name = format!("{} (the axis is traffic: 1 µs is 1 KiB)", recording.name());
    emit(json!({"ph": "M", "name": "process_name", "pid": process, "args": {"name": name}}))?;
    let (traffic, mut ends, mut start, mut all_end) = (traffic(recording), FxHashMap::default(), 0, 0);
    let line = |at: &Option<HostLine>| at.as_ref().map(|at| format!("{}:{}", at.file, at.line));
    for step in recording.steps() {
        let (category, name, stream, details) = match step {
            Step::Launch(launch) if !recording.filter().takes_launch(launch) => continue,
            Step::Launch(launch) => {
                let [requests, bytes] = traffic.get(&launch.id).copied().unwrap_or_default();
                let details = json!({"launch": launch.id, "grid": launch.grid, "block": launch.block, "requests": requests, "bytes": bytes, "recorded": launch.recorded, "at": line(&launch.at)});
                ("launch", json!(launch.kernel), launch.stream.unwrap_or(NO_STREAM), details)
            }
            Step::Copy(copy) => {
                let details = json!({"bytes": copy.transfer.bytes, "from": copy.source_allocation, "to": copy.destination_allocation, "at": line(&copy.transfer.at)});
                ("copy", json!(copy.transfer.direction), copy.transfer.stream, details)
            }
        };
        if !ends.contains_key(&stream) {
            let track =
                if stream == NO_STREAM { "launched by kernels".into() } else { format!("stream {stream}") };
            emit(
                json!({"ph": "M", "name": "thread_name", "pid": process, "tid": stream.saturating_add(1), "args": {"name": track}}),
            )?;
        }
        // Work starts in the order of its calls, after its stream's last. The default stream waits for all, and all for it.
        let end_of = |stream| ends.get(&stream).copied().unwrap_or(0u64);
        start = start.max(if stream == 0 { all_end } else { end_of(stream).max(end_of(0)) });
        let duration = details["bytes"].as_u64().unwrap_or(0).div_ceil(BYTES_PER_MICROSECOND).max(1);
        ends.insert(stream, start.saturating_add(duration));
        all_end = all_end.max(ends[&stream]);
        emit(
            json!({"ph": "X", "cat": category, "name": name, "pid": process, "tid": stream.saturating_add(1), "ts": start, "dur": duration, "args": details}),
        )?;
    }
    recording.gaps().iter().try_for_each(|gap| emit(json!({"ph": "i", "s": "p", "name": format!("incomplete: {gap}"), "pid": process, "tid": 1, "ts": all_end})))
}

pub fn write(recordings: &[Recording], out: &mut dyn Write) -> io::Result<()> {
    let mut separator = r#"{"traceEvents":["#;
    let mut emit = |event: Value| write!(out, "{}\n{event}", std::mem::replace(&mut separator, ","));
    (1..).zip(recordings).try_for_each(|(process, recording)| events(process, recording, &mut emit))?;
    writeln!(out, "\n]}}")
}
