//! Launches and copies as a timeline in the Trace Event format, with a process for each recording and a track for
//! each stream. An arrow leads from work to the work in another stream, or the node of a graph, that waits for it.
//!
//! Tracing stretches kernels unevenly, so a recording has no times. The axis is traffic: a microsecond is a KiB.

use citrace::analysis::streams::{Timeline, What, WorkId};
use citrace::model::{HostLine, Transfer};
use citrace::trace::{Launch, Recording};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use std::io::{self, Write};

const BYTES_PER_MICROSECOND: u64 = 1024;
/// The track of the grids that kernels launch.
const NO_STREAM: u64 = i32::MAX as u64;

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
    bytes: u64,
    details: Value,
}

fn line(at: Option<&HostLine>) -> Option<String> {
    at.map(|at| format!("{}:{}", at.file, at.line))
}

impl Slice {
    fn of_launch(launch: &Launch, traffic: &FxHashMap<usize, Traffic>) -> Slice {
        let Traffic { requests, bytes } = traffic.get(&launch.id).copied().unwrap_or_default();
        let details = json!({
            "launch": launch.id,
            "grid": launch.grid,
            "block": launch.block,
            "requests": requests,
            "bytes": bytes,
            "recorded": launch.recorded,
            "at": line(launch.at.as_ref()),
        });
        Slice { category: "launch", name: json!(launch.kernel), bytes, details }
    }

    /// `ends` has the allocations that it goes from and to.
    fn of_copy(copy: &Transfer, at: Option<&HostLine>, [from, to]: [Option<usize>; 2]) -> Slice {
        let details = json!({"bytes": copy.bytes, "from": from, "to": to, "at": line(at)});
        Slice { category: "copy", name: json!(copy.direction), bytes: copy.bytes, details }
    }
}

/// Where a slice is drawn.
#[derive(Clone, Copy, PartialEq)]
struct Drawn {
    stream: u64,
    start: u64,
    end: u64,
}

/// Work starts in the order of its calls, after its stream's last and all that it waits for.
struct Chart<'e> {
    process: usize,
    emit: &'e mut dyn FnMut(Value) -> io::Result<()>,
    /// By stream: its latest slice, and those that its next one waits for.
    tracks: FxHashMap<u64, (Option<Drawn>, Vec<Drawn>)>,
    latest_start: u64,
    end: u64,
    arrows: u64,
}

fn track_of(stream: u64) -> u64 {
    stream.saturating_add(1)
}

impl Chart<'_> {
    fn draw(&mut self, stream: u64, Slice { category, name, bytes, details }: Slice) -> io::Result<Drawn> {
        let (process, track) = (self.process, track_of(stream));
        let (previous, awaited) = self.tracks.remove(&stream).unwrap_or_default();
        if previous.is_none() {
            let title =
                if stream == NO_STREAM { "launched by kernels".into() } else { format!("stream {stream}") };
            (self.emit)(
                json!({"ph": "M", "name": "thread_name", "pid": process, "tid": track, "args": {"name": title}}),
            )?;
        }
        let start = previous.iter().chain(&awaited).map(|other| other.end).fold(self.latest_start, u64::max);
        let duration = bytes.div_ceil(BYTES_PER_MICROSECOND).max(1);
        let drawn = Drawn { stream, start, end: start.saturating_add(duration) };
        (self.emit)(json!({
            "ph": "X",
            "cat": category,
            "name": name,
            "pid": process,
            "tid": track,
            "ts": start,
            "dur": duration,
            "args": details,
        }))?;
        for source in awaited {
            self.draw_arrow(source, drawn)?;
        }
        self.tracks.insert(stream, (Some(drawn), Vec::new()));
        self.latest_start = start;
        self.end = self.end.max(drawn.end);
        Ok(drawn)
    }

    /// Each end belongs to the slice that lies around it.
    fn draw_arrow(&mut self, from: Drawn, to: Drawn) -> io::Result<()> {
        self.arrows += 1;
        let id = format!("{}.{}", self.process, self.arrows);
        for (phase, Drawn { stream, start, .. }) in [("s", from), ("f", to)] {
            (self.emit)(json!({
                "ph": phase,
                "cat": "order",
                "name": "wait",
                "id": id,
                "bp": "e",
                "pid": self.process,
                "tid": track_of(stream),
                "ts": start,
            }))?;
        }
        Ok(())
    }
}

fn events(
    process: usize,
    recording: &Recording,
    emit: &mut dyn FnMut(Value) -> io::Result<()>,
) -> io::Result<()> {
    let name = format!("{} (the axis is traffic: 1 µs is 1 KiB)", recording.name());
    emit(json!({"ph": "M", "name": "process_name", "pid": process, "args": {"name": name}}))?;
    let (traffic, timeline) = (traffic(recording), Timeline::of(recording));
    let of_launch =
        |launch| recording.filter().takes_launch(launch).then(|| Slice::of_launch(launch, &traffic));
    let slice_of = |what| match what {
        What::Launch(id) => of_launch(recording.launch(id)?),
        What::Copy(index) => {
            let copy = &recording.transfers()[index];
            Some(Slice::of_copy(
                &copy.transfer,
                copy.transfer.at.as_ref(),
                [copy.source_allocation, copy.destination_allocation],
            ))
        }
        What::Node { replay, node } => {
            let replay = &recording.orderings()[replay].ordering;
            Some(Slice::of_copy(timeline.node(replay, node)?.copy.as_ref()?, replay.at.as_ref(), [None; 2]))
        }
        What::Ordering(_) => None,
    };

    let mut chart = Chart { process, emit, tracks: FxHashMap::default(), latest_start: 0, end: 0, arrows: 0 };
    let mut edges = timeline.edges.iter().peekable();
    // By work. What is not drawn has the slice before it in its stream.
    let mut slices: Vec<Option<Drawn>> = Vec::new();
    // By the first work after a wait by the host: the end of what that waited for.
    let mut waits = FxHashMap::<WorkId, u64>::default();
    for (id, work) in (0..).zip(&timeline.works) {
        chart.latest_start = chart.latest_start.max(waits.remove(&id).unwrap_or(0));
        let (previous, awaited) = chart.tracks.entry(work.stream).or_default();
        let is_between_streams = work.replay.is_none();
        while let Some(&(source, _)) = edges.next_if(|&&(_, target)| target == id) {
            let is_node = timeline.work(source).replay.is_some();
            awaited.extend(slices[source as usize].filter(|_| is_between_streams || is_node));
        }
        awaited.dedup();
        let previous = *previous;
        let drawn = slice_of(work.what).map(|slice| chart.draw(work.stream, slice)).transpose()?.or(previous);
        let wait = waits.entry(timeline.order.finished_before(id)).or_default();
        *wait = drawn.map_or(*wait, |drawn| drawn.end.max(*wait));
        slices.push(drawn);
    }
    for slice in recording.launches().iter().filter(|launch| launch.stream.is_none()).filter_map(of_launch) {
        chart.draw(NO_STREAM, slice)?;
    }
    for gap in recording.gaps() {
        let name = format!("incomplete: {gap}");
        (chart.emit)(json!({"ph": "i", "s": "p", "name": name, "pid": process, "tid": 1, "ts": chart.end}))?;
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
