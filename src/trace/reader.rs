//! Opens a recording: reads its events at once, and its requests a frame at a time.

use super::codec::Decoder;
use super::frame::{self, Header, Kind};
use super::launches::{self, GridKey, Launch};
use super::lifetimes::Lifetimes;
use super::sites::{Catalog, SiteInfo};
use super::{Access, Allocation, Error, HostCopy, Object};
use crate::model::*;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

/// A recording made by `cudainstr run`. It needs neither the sources nor a GPU.
pub struct Recording {
    file: std::fs::File,
    info: RunInfo,
    catalog: Catalog,
    launches: Vec<Launch>,
    launch_of_grid: FxHashMap<GridKey, usize>,
    allocations: Vec<Allocation>,
    lifetimes: Lifetimes,
    transfers: Vec<HostCopy>,
    /// By launch.
    variables: FxHashMap<usize, Vec<VariablePlace>>,
    frames: Vec<Header>,
    checking: Checking,
    /// By `profile`, with the name of each one's kernel.
    counts: Vec<(String, FunctionCounts)>,
    gaps: Mutex<BTreeSet<String>>,
}

/// What `check` recorded beside its requests.
#[derive(Default)]
pub(crate) struct Checking {
    /// By number: a host line, and a variable's symbol.
    pub notes: FxHashMap<u64, (Option<HostLine>, Option<String>)>,
    pub by_host: Vec<(Evidence, Option<HostLine>)>,
    /// By context and index.
    pub counts: FxHashMap<(u32, u64), u64>,
}

/// What is gathered from events and put together once all are read.
#[derive(Default)]
struct Pending {
    calls: Vec<HostLaunch>,
    starts: Vec<GridStart>,
    places: Vec<VariablePlace>,
    live: BTreeMap<u64, usize>,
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

impl Recording {
    /// Opens a recording. One that is cut short or damaged opens too, and has [`gaps`](Self::gaps).
    pub fn open(path: impl AsRef<Path>) -> Result<Recording, Error> {
        Recording::read(path.as_ref(), false)
    }

    /// Opens a recording that is still being written, and so has no end yet.
    pub(crate) fn open_live(path: &Path) -> Result<Recording, Error> {
        Recording::read(path, true)
    }

    fn read(path: &Path, is_live: bool) -> Result<Recording, Error> {
        let (file, path) = fs_err::File::open(path)?.into_parts();
        let mut header = [0; frame::FILE_HEADER_BYTES as usize];
        if file.read_exact_at(&mut header, 0).is_err() || !header.starts_with(frame::MAGIC) {
            return Err(Error::NotARecording(path.display().to_string()));
        }
        let version = header.last_chunk().copied().map_or(0, u32::from_le_bytes);
        if version > frame::VERSION {
            return Err(Error::NewerVersion(path.display().to_string(), version));
        }
        let (
            info,
            catalog,
            launches,
            launch_of_grid,
            allocations,
            lifetimes,
            transfers,
            variables,
            frames,
            gaps,
        ) = Default::default();
        let mut recording = Recording {
            file,
            counts: Vec::new(),
            checking: Checking::default(),
            info,
            catalog,
            launches,
            launch_of_grid,
            allocations,
            lifetimes,
            transfers,
            variables,
            frames,
            gaps,
        };
        let pending = recording.scan(Pending { is_live, ..Pending::default() })?;
        recording.assemble(pending);
        Ok(recording)
    }

    pub fn info(&self) -> &RunInfo {
        &self.info
    }

    pub fn sites(&self) -> &[SiteInfo] {
        &self.catalog.sites
    }

    pub fn launches(&self) -> &[Launch] {
        &self.launches
    }

    pub fn allocations(&self) -> &[Allocation] {
        &self.allocations
    }

    pub fn transfers(&self) -> &[HostCopy] {
        &self.transfers
    }

    /// The text of a line, as it was when the program was built.
    pub fn source_line(&self, file: &str, line: u32) -> Option<&str> {
        Some(self.catalog.sources.get(file)?.get((line as usize).checked_sub(1)?)?)
    }

    /// What is missing and why, a sentence each. Reading the accesses may find more.
    pub fn gaps(&self) -> Vec<String> {
        self.gaps.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }

    /// The allocation or variable that held `address` during `launch`.
    pub fn object_at(&self, launch: &Launch, space: Space, address: u64) -> Option<Object<'_>> {
        let places = self.variables.get(&launch.id).into_iter().flatten();
        let mut variables = places.filter(|place| place.space == space).filter_map(|place| {
            let variable = self.catalog.variables.get(&place.variable)?;
            let size = variable.size.or(launch.shared_bytes).unwrap_or(u64::MAX);
            Some(Object::Variable { name: &variable.name, address: place.address, size })
        });
        variables.find(|object| object.range().contains(&address)).or_else(|| {
            Some(
                self.allocations[self.find_allocation(launch, address).filter(|_| space == Space::Global)?]
                    .as_object(),
            )
        })
    }

    /// Visits every access, in bounded memory. Each warp's come in the order that it made them.
    pub fn for_each_access<'r, E>(
        &'r self,
        mut visit: impl FnMut(Access<'r, '_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut only_shown =
            |access: Access<'r, '_>| if access.site.is_shown() { visit(access) } else { Ok(()) };
        (0..self.access_frames()).try_for_each(|index| self.read_frame(index, &mut only_shown))
    }

    /// Visits the accesses of the launches that are wanted.
    pub(crate) fn visit_launches<'r>(
        &'r self,
        is_wanted: impl Fn(&Launch) -> bool,
        mut visit: impl FnMut(Access<'r, '_>),
    ) {
        let Ok(()) = self.for_each_access::<std::convert::Infallible>(|access| {
            Ok(if is_wanted(access.launch) {
                visit(access)
            })
        });
    }

    /// A debugger shows a graph's kernel under a number that is not its key, and that kernel is the latest to start.
    pub(crate) fn launch_of_running_grid(&self, number: u32) -> Option<&Launch> {
        let exact = self.launch_of_grid.iter().filter(|((_, key), _)| *key == number).max();
        exact.or(self.launch_of_grid.iter().max_by_key(|&(_, id)| id)).map(|(_, &id)| &self.launches[id])
    }

    /// What `profile` summed, by kernel and site.
    pub(crate) fn counts(&self) -> impl Iterator<Item = (&str, &SiteInfo, &SiteCounts)> {
        let rows =
            self.counts.iter().flat_map(|(kernel, counts)| counts.sites.iter().map(move |row| (kernel, row)));
        let is_whole = |row: &SiteCounts| {
            row.sample.as_ref().is_none_or(|sample| {
                sample.mask != 0 && sample.addresses.len() == sample.mask.count_ones() as usize
            })
        };
        rows.filter(move |(_, row)| is_whole(row))
            .filter_map(|(kernel, row)| Some((&kernel[..], self.site(row.site)?, row)))
    }

    pub(crate) fn checking(&self) -> &Checking {
        &self.checking
    }

    /// By the number that the hooks know it by.
    pub(crate) fn site(&self, number: u64) -> Option<&SiteInfo> {
        Some(&self.catalog.sites[*self.catalog.site_indices.get(&number)?])
    }

    pub(crate) fn variable(&self, number: u64) -> Option<&Variable> {
        self.catalog.variables.get(&number)
    }

    /// The frames that hold accesses. Those of `check` hold findings.
    pub(crate) fn access_frames(&self) -> usize {
        if self.info.mode == Mode::Trace { self.frames.len() } else { 0 }
    }

    pub(crate) fn recorded_launches(&self) -> u64 {
        let traced = self.launches.iter().filter(|launch| launch.recorded).count() as u64;
        self.counts.iter().fold(traced, |sum, (_, counts)| sum.saturating_add(counts.launches))
    }

    pub(crate) fn has_fault(&self) -> bool {
        self.gaps().iter().any(|reason| reason.starts_with("the GPU stopped with a fault"))
    }

    fn find_allocation(&self, launch: &Launch, address: u64) -> Option<usize> {
        match launch.moment {
            Some(moment) => self.lifetimes.find(address, moment as u64),
            // When such a grid ran is not known, so only an address that had one owner ever has an answer.
            None => self.lifetimes.sole_owner(address),
        }
    }

    pub(crate) fn frame_count(&self) -> usize {
        self.frames.len()
    }

    pub(crate) fn read_frame<'r, E>(
        &'r self,
        index: usize,
        mut visit: impl FnMut(Access<'r, '_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let header = &self.frames[index];
        let damaged = || Ok(self.add_gap("the file is damaged, and some requests cannot be read"));
        let Some(contents) = header.unpack(&self.file) else { return damaged() };
        let Some(mut decoder) = Decoder::new(&contents) else { return damaged() };
        let context = decoder.context;
        let (mut owners, mut numbers_used, mut buffer) = (Vec::new(), 0, [0; 32]);
        for _ in 0..header.items {
            let Some((origin_number, request)) = decoder.next_request() else { return damaged() };
            if origin_number == owners.len() {
                let owner = self.owner(context, request.origin);
                owners.push(owner.map(|(launch, site)| (launch, site, numbers_used)));
                numbers_used += owner.map_or(0, |(_, site)| 1 + site.followers.len());
            }
            let Some((launch, site, origin_number)) = owners[origin_number] else { continue };
            visit(Access { launch, site, request, origin_number })?;
            for (origin_number, &(site, distance)) in (origin_number + 1..).zip(&site.followers) {
                visit(Access {
                    launch,
                    site: &self.catalog.sites[site],
                    request: request.moved(distance, &mut buffer),
                    origin_number,
                })?;
            }
        }
        Ok(())
    }

    pub(crate) fn add_gap(&self, reason: impl Into<String>) {
        self.gaps.lock().unwrap_or_else(PoisonError::into_inner).insert(reason.into());
    }

    fn owner(&self, context: u32, origin: Origin) -> Option<(&Launch, &SiteInfo)> {
        let launch = self.launch_of_grid.get(&(context, origin.grid)).map(|&id| &self.launches[id]);
        let owner =
            launch.zip(self.catalog.site_indices.get(&origin.site).map(|&id| &self.catalog.sites[id]));
        if owner.is_none() {
            self.add_gap("some requests are left out, because their launch or site is not in the recording");
        }
        owner.filter(|(launch, _)| launch.recorded)
    }

    fn scan(&mut self, mut pending: Pending) -> std::io::Result<Pending> {
        let length = self.file.metadata()?.len();
        let mut position = frame::FILE_HEADER_BYTES;
        while let Some(header) = Header::read(&self.file, position).filter(|header| header.end() <= length) {
            position = header.end();
            if header.kind == Kind::Requests {
                self.frames.push(header);
                continue;
            }
            let lines = header.unpack(&self.file).unwrap_or_default();
            let events = serde_json::Deserializer::from_slice(&lines).into_iter().map_while(Result::ok);
            if events.map(|event| self.apply(event, &mut pending)).count() != header.items as usize {
                self.add_gap("the file is damaged, and some launches, allocations or sites cannot be read");
            }
        }
        if !pending.is_live
            && pending.declared_requests != Some(self.frames.iter().map(|frame| u64::from(frame.items)).sum())
        {
            self.add_gap(
                "the file ends early: it was cut short or damaged, or cudainstr was stopped while writing it",
            );
        }
        Ok(pending)
    }

    fn apply(&mut self, event: Event, pending: &mut Pending) {
        let now = pending.calls.len();
        let directory = &self.info.directory;
        let shown = |at: Option<HostLine>| {
            at.map(|at| HostLine { file: shown_path(&at.file, directory).to_owned(), ..at })
        };
        match event {
            Event::Start(info) => self.info = info,
            Event::Unit(unit) => {
                if !self.catalog.add(unit, directory) {
                    self.add_gap(
                        "a table of sites is damaged or collides with another, so some lines may be wrong",
                    );
                }
            }
            Event::Launch(call) => {
                let stream = pending.number_stream(call.stream);
                pending.calls.push(HostLaunch { stream, at: shown(call.at), ..call });
            }
            Event::GridStart(start) => pending.starts.push(start),
            Event::Variable(place) => pending.places.push(place),
            Event::Allocation(NewAllocation { device, address, size, kind, symbol, at }) => {
                let (id, name) = (self.allocations.len(), symbol.as_deref().map(demangle));
                // An address that comes back was freed in a way that the shim did not see.
                if let Some(earlier) = pending.live.insert(address, id) {
                    self.allocations[earlier].freed_before_launch = Some(now);
                }
                self.allocations.push(Allocation {
                    id,
                    kind,
                    name,
                    device,
                    address,
                    size,
                    at: shown(at),
                    before_launch: now,
                    freed_before_launch: None,
                    freed_at: None,
                });
            }
            Event::Free { address, at } => {
                if let Some(id) = pending.live.remove(&address) {
                    (self.allocations[id].freed_before_launch, self.allocations[id].freed_at) =
                        (Some(now), shown(at));
                }
            }
            Event::Reset { device } => pending.live.retain(|_, &mut id| {
                let allocation = &mut self.allocations[id];
                allocation.freed_before_launch = Some(now).filter(|_| allocation.device == device);
                allocation.freed_before_launch.is_none()
            }),
            Event::Copy(transfer) => {
                let stream = pending.number_stream(transfer.stream);
                let [destination_allocation, source_allocation] = [transfer.destination, transfer.source]
                    .map(|address| {
                        let (_, &id) = pending.live.range(..=address?).next_back()?;
                        self.allocations[id].as_object().range().contains(&address?).then_some(id)
                    });
                let transfer = Transfer { stream, at: shown(transfer.at), ..transfer };
                self.transfers.push(HostCopy {
                    before_launch: now,
                    transfer,
                    destination_allocation,
                    source_allocation,
                });
            }
            Event::Counts(counts) => {
                let kernel = self
                    .catalog
                    .kernels
                    .get(&counts.kernel)
                    .map_or("<unknown kernel>".into(), |symbol| short_name(symbol));
                self.counts.push((kernel, counts));
            }
            Event::Note { number, at, symbol } => _ = self.checking.notes.insert(number, (shown(at), symbol)),
            Event::HostFinding { evidence, at } => self.checking.by_host.push((evidence, shown(at))),
            Event::FindingCount { context, index, count } => {
                _ = self.checking.counts.insert((context, index), count)
            }
            Event::Gap { reason } => self.add_gap(reason),
            Event::End { requests } => pending.declared_requests = Some(requests),
        }
    }

    fn assemble(&mut self, pending: Pending) {
        self.catalog.resolve_calls();
        (self.launches, self.launch_of_grid) =
            launches::pair(pending.calls, pending.starts, &self.catalog.kernels);
        for place in pending.places {
            if let Some(&launch) = self.launch_of_grid.get(&(place.context, place.key)) {
                self.variables.entry(launch).or_default().push(place);
            }
        }
        let end = self.launches.len();
        self.lifetimes = Lifetimes::new(self.allocations.iter().map(|allocation| {
            let launches =
                allocation.before_launch as u64..allocation.freed_before_launch.unwrap_or(end) as u64;
            (Object::Allocation(allocation).range(), launches)
        }));
        let foreign: BTreeSet<_> =
            self.launches.iter().filter(|launch| !launch.instrumented).map(|launch| &launch.kernel).collect();
        for kernel in foreign {
            self.add_gap(format!(
                "the kernel {kernel} ran, but is not instrumented; build its file with cudainstr"
            ));
        }
        let unstarted = self.launches.iter().filter(|launch| launch.instrumented && !launch.started).count();
        if unstarted > 0 && !pending.is_live {
            self.add_gap(format!("{unstarted} of {end} launches did not start while recording was on"));
        }
    }
}
