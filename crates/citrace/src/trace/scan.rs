//! Reads a recording's events, and finds its frames of requests.
//!
//! One pass goes from header to header and unpacks only the events. Time is counted in the host's launch calls so
//! far. The pass stops at the first header that is damaged, so whatever follows is missed, and a gap says so.

use super::frame::{self, Header, Kind};
use super::requests::Frame;
use super::{Allocation, HostCopy, HostOrdering, Recording, launches};
use crate::model::{
    Event, GridStart, HostAccess, HostLaunch, HostLine, LEFT_OUT_BY_NAME, Mode, NewAllocation, Ordering,
    Transfer, VariablePlace, demangle, short_name, shown_path,
};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::FileExt;

/// What is gathered from events and put together once all are read.
#[derive(Default)]
struct Pending {
    calls: Vec<HostLaunch>,
    starts: Vec<GridStart>,
    places: Vec<VariablePlace>,
    /// The allocations that are not freed yet, by address.
    live: BTreeMap<u64, usize>,
    /// Numbers, by handle.
    streams: FxHashMap<u64, u64>,
    declared_requests: Option<u64>,
    is_live: bool,
}

impl Pending {
    fn number_stream(&mut self, handle: u64) -> u64 {
        let next = self.streams.len() as u64 + 1;
        if handle == 0 { 0 } else { *self.streams.entry(handle).or_insert(next) }
    }
}

/// How the gap for such a kernel starts.
pub fn uninstrumented_kernel_gap(kernel: &str) -> String {
    format!("the kernel {kernel} ran, but is not instrumented")
}

impl Recording {
    pub(super) fn scan(&mut self, is_live: bool) -> std::io::Result<()> {
        let mut pending = Pending { is_live, ..Pending::default() };
        let mut index = None;
        let length = self.file.metadata()?.len();
        let mut position = frame::FILE_HEADER_BYTES;
        while let Some(header) = Header::read(&self.file, position).filter(|header| header.end() <= length) {
            position = header.end();
            match header.kind {
                Kind::Index => index = Some(header),
                Kind::Requests => self.frames.push(Frame { requests: header, index: index.take() }),
                Kind::Events => self.read_events(&header, &mut pending),
            }
        }
        if !pending.is_live {
            self.check_ending(position, length, pending.declared_requests);
        }
        self.assemble(pending);
        Ok(())
    }

    /// The last whole frame ends at `position`, and the file at `length`.
    fn check_ending(&self, position: u64, length: u64, declared_requests: Option<u64>) {
        let requests = self.frames.iter().map(|frame| u64::from(frame.requests.items)).sum();
        let is_closed = declared_requests == Some(requests);
        if !is_closed {
            self.add_gap(
                "the file ends early: it was cut short or damaged, or cudainstr was stopped while writing it",
            );
        }
        let mut next = [0; frame::MAGIC.len()];
        if self.file.read_exact_at(&mut next, position).is_ok() && next == *frame::MAGIC {
            self.add_gap(
                "another recording is joined to this one, and is not read; name the files one by one, \
                 as in `cudainstr report a.citrace b.citrace`",
            );
        } else if is_closed && position < length {
            self.add_gap(
                "the file is damaged: it goes on after the recording's end, and the rest is not read",
            );
        }
    }

    fn read_events(&mut self, header: &Header, pending: &mut Pending) {
        let lines = header.unpack(&self.file).unwrap_or_default();
        let events = serde_json::Deserializer::from_slice(&lines).into_iter().map_while(Result::ok);
        let mut count = 0;
        for event in events {
            self.apply(event, pending);
            count += 1;
        }
        if count != header.items as usize {
            self.add_gap("the file is damaged, and some launches, allocations or sites cannot be read");
        }
    }

    fn apply(&mut self, event: Event, pending: &mut Pending) {
        match event {
            Event::Start(info) => self.info = info,
            Event::Unit(unit) => {
                if !self.catalog.add(unit, &self.info.directory) {
                    self.add_gap(
                        "a table of sites is damaged or collides with another, so some lines may be wrong",
                    );
                }
            }
            Event::Launch(call) => {
                let stream = pending.number_stream(call.stream);
                pending.calls.push(HostLaunch { stream, at: self.shown(call.at), ..call });
            }
            Event::GridStart(start) => pending.starts.push(start),
            Event::Variable(place) => pending.places.push(place),
            Event::Allocation(allocation) => self.add_allocation(allocation, pending),
            Event::Free { address, at } => {
                if let Some(id) = pending.live.remove(&address) {
                    self.allocations[id].freed_before_launch = Some(pending.calls.len());
                    self.allocations[id].freed_at = self.shown(at);
                }
            }
            Event::Reset { device } => self.free_all(device, pending),
            Event::Copy(transfer) => self.add_copy(transfer, pending),
            Event::Ordering(ordering) => self.add_ordering(ordering, pending),
            Event::Graph(graph) => self.graphs.push(graph),
            Event::Transition(transition) => self.checking.transitions.push(transition),
            Event::HostAccess(access) => {
                self.checking.host_accesses.push(HostAccess { at: self.shown(access.at), ..access })
            }
            Event::Counts(counts) => {
                let symbol = self.catalog.kernels.get(&counts.kernel);
                let kernel = symbol.map_or("<unknown kernel>".into(), |symbol| short_name(symbol));
                self.counts.push((kernel, counts));
            }
            Event::Time(time) => self.times.push((short_name(&time.symbol), time)),
            Event::Note { number, at, symbol } => {
                self.checking.notes.insert(number, (self.shown(at), symbol));
            }
            Event::HostFinding { evidence, at } => self.checking.by_host.push((evidence, self.shown(at))),
            Event::Failure { failure, at } => self.checking.failures.push((failure, self.shown(at))),
            Event::FindingCount { context, index, count } => {
                self.checking.counts.insert((context, index), count);
            }
            Event::Gap { reason } => self.add_gap(reason),
            Event::Notice { text } => self.notices.push(text),
            Event::End { requests } => pending.declared_requests = Some(requests),
        }
    }

    /// The line with its path as reports show it.
    fn shown(&self, at: Option<HostLine>) -> Option<HostLine> {
        at.map(|at| HostLine { file: shown_path(&at.file, &self.info.directory).to_owned(), ..at })
    }

    fn add_allocation(&mut self, allocation: NewAllocation, pending: &mut Pending) {
        let NewAllocation { device, address, size, kind, symbol, at } = allocation;
        let now = pending.calls.len();
        let id = self.allocations.len();
        // An address that comes back was freed in a way that the shim did not see.
        if let Some(earlier) = pending.live.insert(address, id) {
            self.allocations[earlier].freed_before_launch = Some(now);
        }
        self.allocations.push(Allocation {
            id,
            kind,
            name: symbol.as_deref().map(demangle),
            device,
            address,
            size,
            at: self.shown(at),
            before_launch: now,
            freed_before_launch: None,
            freed_at: None,
        });
    }

    fn free_all(&mut self, device: u32, pending: &mut Pending) {
        for &id in pending.live.values() {
            if self.allocations[id].device == device {
                self.allocations[id].freed_before_launch = Some(pending.calls.len());
            }
        }
        pending.live.retain(|_, &mut id| self.allocations[id].device != device);
    }

    fn add_copy(&mut self, transfer: Transfer, pending: &mut Pending) {
        let stream = pending.number_stream(transfer.stream);
        let holder = |address: u64| {
            let (_, &id) = pending.live.range(..=address).next_back()?;
            self.allocations[id].as_object().range().contains(&address).then_some(id)
        };
        let copy = HostCopy {
            before_launch: pending.calls.len(),
            destination_allocation: transfer.destination.and_then(holder),
            source_allocation: transfer.source.and_then(holder),
            transfer: Transfer { stream, at: self.shown(transfer.at), ..transfer },
        };
        self.transfers.push(copy);
    }

    fn add_ordering(&mut self, ordering: Ordering, pending: &mut Pending) {
        self.orderings.push(HostOrdering {
            before_launch: pending.calls.len(),
            before_copy: self.transfers.len(),
            ordering: Ordering { at: self.shown(ordering.at), ..ordering },
        });
    }

    /// This comes last, so that the streams which have work get the first numbers.
    fn number_streams_and_events(&mut self, pending: &mut Pending) {
        let mut events = FxHashMap::default();
        let mut number_event = |handle: &mut u64| {
            let next = events.len() as u64 + 1;
            *handle = *events.entry(*handle).or_insert(next);
        };
        for HostOrdering { ordering, .. } in &mut self.orderings {
            ordering.stream = pending.number_stream(ordering.stream);
            if ordering.call.has_event() {
                number_event(&mut ordering.object);
            }
        }
        let nodes = self.graphs.iter_mut().flat_map(|graph| &mut graph.nodes);
        nodes.filter_map(|node| node.event.as_mut()).for_each(number_event);
    }

    fn assemble(&mut self, mut pending: Pending) {
        self.number_streams_and_events(&mut pending);
        self.catalog.resolve_calls();
        (self.launches, self.launch_of_grid) = launches::pair(pending.calls, pending.starts, &self.catalog);
        for place in pending.places {
            if let Some(&launch) = self.launch_of_grid.get(&(place.context, place.key)) {
                self.variables.entry(launch).or_default().push(place);
            }
        }
        self.index_lifetimes();
        let end = self.launches.len();
        let foreign = self
            .launches
            .iter()
            .filter(|launch| !launch.instrumented && launch.reason.as_deref() != Some(LEFT_OUT_BY_NAME));
        for (kernel, reason) in BTreeSet::from_iter(foreign.map(|launch| (&launch.kernel, &launch.reason))) {
            let gap = uninstrumented_kernel_gap(kernel);
            self.add_gap(match reason {
                Some(reason) => format!("{gap}: {reason}"),
                // The recording is by a cudainstr that instrumented only what it built.
                None => format!("{gap}; build its file with cudainstr"),
            });
        }
        let unstarted = self.launches.iter().filter(|launch| launch.instrumented && !launch.started).count();
        // A profile lists only the launches that it surveys, and counts all of them on the device.
        if unstarted > 0 && !pending.is_live && self.info.mode != Mode::Profile {
            self.add_gap(format!("{unstarted} of {end} launches did not start while recording was on"));
        }
    }
}
