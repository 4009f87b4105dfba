//! A recording, and what it knows without reading its requests.

use super::frame;
use super::launches::{GridKey, Launch};
use super::lifetimes::Lifetimes;
use super::requests::Frame;
use super::sites::{Catalog, SiteInfo};
use super::{Allocation, Call, Error, Filter, HostCopy, HostOrdering, Object, Step};
use crate::model::*;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

/// A recording made by `cudainstr run`. It needs neither the sources nor a GPU.
pub struct Recording {
    pub(super) file: std::fs::File,
    pub(super) info: RunInfo,
    pub(super) catalog: Catalog,
    pub(super) launches: Vec<Launch>,
    /// Positions in `launches`.
    pub(super) launch_of_grid: FxHashMap<GridKey, usize>,
    pub(super) allocations: Vec<Allocation>,
    pub(super) lifetimes: Lifetimes,
    pub(super) transfers: Vec<HostCopy>,
    pub(super) orderings: Vec<HostOrdering>,
    pub(super) graphs: Vec<Graph>,
    /// By launch.
    pub(super) variables: FxHashMap<usize, Vec<VariablePlace>>,
    pub(super) frames: Vec<Frame>,
    /// Those in which the filter takes nothing.
    pub(super) other_frames: Vec<Frame>,
    pub(super) checking: Checking,
    /// By `profile`, with the name of each one's kernel.
    pub(super) counts: Vec<(String, FunctionCounts)>,
    /// By `profile --time`, likewise.
    pub(super) times: Vec<(String, KernelTime)>,
    pub(super) gaps: Mutex<BTreeSet<String>>,
    pub(super) notices: Vec<String>,
    pub(super) name: String,
    pub(super) filter: Filter,
    /// It is read from JSON that had values.
    pub(super) lacks_values: bool,
    is_live: bool,
}

/// What `check` recorded beside its requests.
#[derive(Default)]
pub struct Checking {
    /// By number: a host line, and a variable's symbol.
    pub notes: FxHashMap<u64, (Option<HostLine>, Option<String>)>,
    pub by_host: Vec<(Evidence, Option<HostLine>)>,
    pub failures: Vec<(crate::model::Failure, Option<HostLine>)>,
    /// By context and index.
    pub counts: FxHashMap<(u32, u64), u64>,
    pub transitions: Vec<Transition>,
    pub host_accesses: Vec<HostAccess>,
}

impl Recording {
    /// Opens a recording. One that is cut short or damaged opens too, and has [`gaps`](Self::gaps).
    pub fn open(path: impl AsRef<Path>) -> Result<Recording, Error> {
        Recording::read(path.as_ref(), false)
    }

    /// Opens a recording that is still being written, and so has no end yet.
    #[doc(hidden)]
    pub fn open_live(path: &Path) -> Result<Recording, Error> {
        Recording::read(path, true)
    }

    fn read(path: &Path, is_live: bool) -> Result<Recording, Error> {
        let (file, path) = fs_err::File::open(path)?.into_parts();
        Recording::of_file(file, &path, &path.file_stem().unwrap_or_default().to_string_lossy(), is_live)
    }

    /// `path` is only for errors, and `name` is what reports call it.
    #[doc(hidden)]
    pub fn of_file(file: std::fs::File, path: &Path, name: &str, is_live: bool) -> Result<Recording, Error> {
        let mut header = [0; frame::FILE_HEADER_BYTES as usize];
        if file.read_exact_at(&mut header, 0).is_err() || !header.starts_with(frame::MAGIC) {
            return Err(Error::NotARecording(path.display().to_string()));
        }
        let version = header.last_chunk().copied().map_or(0, u32::from_le_bytes);
        if version > frame::VERSION {
            return Err(Error::NewerVersion(path.display().to_string(), version));
        }
        let mut recording = Recording::empty(file, name.into());
        recording.is_live = is_live;
        recording.scan(is_live)?;
        Ok(recording)
    }

    pub(super) fn empty(file: std::fs::File, name: String) -> Recording {
        Recording {
            file,
            name,
            info: RunInfo::default(),
            catalog: Catalog::default(),
            launches: Vec::new(),
            launch_of_grid: FxHashMap::default(),
            allocations: Vec::new(),
            lifetimes: Lifetimes::default(),
            transfers: Vec::new(),
            orderings: Vec::new(),
            graphs: Vec::new(),
            variables: FxHashMap::default(),
            frames: Vec::new(),
            other_frames: Vec::new(),
            times: Vec::new(),
            filter: Filter::default(),
            checking: Checking::default(),
            counts: Vec::new(),
            gaps: Mutex::default(),
            notices: Vec::new(),
            lacks_values: false,
            is_live: false,
        }
    }

    /// Numbers the names that would otherwise be the same.
    #[doc(hidden)]
    pub fn name_apart(recordings: &mut [Recording]) {
        let mut taken = BTreeSet::new();
        for (number, recording) in (1..).zip(recordings) {
            while !taken.insert(recording.name.clone()) {
                recording.name += &format!("-{number}");
            }
        }
    }

    #[doc(hidden)]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What was run, on which device, and with which filters.
    pub fn info(&self) -> &RunInfo {
        &self.info
    }

    /// The operations in the compiled code that touch memory, whether or not they ran.
    pub fn sites(&self) -> &[SiteInfo] {
        &self.catalog.sites
    }

    /// In the order of their ids. A recording by `profile` lists only the few of which it has a specimen.
    pub fn launches(&self) -> &[Launch] {
        &self.launches
    }

    /// In the order in which they were made.
    pub fn allocations(&self) -> &[Allocation] {
        &self.allocations
    }

    /// The host's copies and fills, in the order of its calls.
    pub fn transfers(&self) -> &[HostCopy] {
        &self.transfers
    }

    /// The text of a line, as it was when the program was built.
    pub fn source_line(&self, file: &str, line: u32) -> Option<&str> {
        Some(self.source(file)?.get(&line)?)
    }

    /// What is missing and why, a sentence each. Reading the accesses may find more.
    pub fn gaps(&self) -> Vec<String> {
        self.gaps.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }

    /// What is left out on purpose, such as the launches outside a script's regions, a sentence each.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// The allocation or variable that held `address` during `launch`.
    pub fn object_at(&self, launch: &Launch, space: Space, address: u64) -> Option<Object<'_>> {
        let places = self.variables.get(&launch.id).into_iter().flatten();
        let mut variables = places.filter(|place| place.space == space).filter_map(|place| {
            let variable = self.catalog.variables.get(&place.variable)?;
            let size = variable.size.or(launch.shared_bytes).unwrap_or(u64::MAX);
            Some(Object::Variable { name: &variable.name, address: place.address, size })
        });
        if let Some(variable) = variables.find(|object| object.range().contains(&address)) {
            return Some(variable);
        }
        if space != Space::Global {
            return None;
        }
        Some(self.allocations[self.find_allocation(launch, address)?].as_object())
    }

    /// A debugger shows a graph's kernel under a number that is not its key, and that kernel is the latest to start.
    #[doc(hidden)]
    pub fn launch_of_running_grid(&self, number: u32) -> Option<&Launch> {
        let exact = self.launch_of_grid.iter().filter(|((_, key), _)| *key == number).max();
        exact.or(self.launch_of_grid.iter().max_by_key(|&(_, id)| id)).map(|(_, &id)| &self.launches[id])
    }

    /// What `profile` summed, by kernel and site.
    #[doc(hidden)]
    pub fn counts(&self) -> impl Iterator<Item = (&str, &SiteInfo, &SiteCounts)> {
        let rows =
            self.counts.iter().flat_map(|(kernel, counts)| counts.sites.iter().map(move |row| (kernel, row)));
        let is_whole = |row: &SiteCounts| {
            row.sample.as_ref().is_none_or(|sample| {
                sample.mask != 0 && sample.addresses.len() == sample.mask.count_ones() as usize
            })
        };
        rows.filter(move |(_, row)| is_whole(row))
            .filter_map(|(kernel, row)| Some((&kernel[..], self.site(row.site)?, row)))
            .filter(|(kernel, site, row)| {
                self.filter.takes_kernel(kernel) && self.filter.takes_site(site, row.space)
            })
    }

    #[doc(hidden)]
    pub fn checking(&self) -> &Checking {
        &self.checking
    }

    /// By the number that the hooks know it by.
    #[doc(hidden)]
    pub fn site(&self, number: u64) -> Option<&SiteInfo> {
        Some(&self.catalog.sites[*self.catalog.site_indices.get(&number)?])
    }

    #[doc(hidden)]
    pub fn variable(&self, number: u64) -> Option<&Variable> {
        self.catalog.variables.get(&number)
    }

    #[doc(hidden)]
    pub fn recorded_launches(&self) -> u64 {
        let traced =
            self.launches.iter().filter(|launch| launch.recorded && self.filter.takes_launch(launch));
        let mut sum = if self.info.mode == Mode::Profile { 0 } else { traced.count() as u64 };
        for (kernel, counts) in &self.counts {
            if self.filter.takes_kernel(kernel) {
                sum = sum.saturating_add(counts.launches);
            }
        }
        sum
    }

    #[doc(hidden)]
    pub fn has_fault(&self) -> bool {
        self.gaps().iter().any(|reason| reason.starts_with("the GPU stopped with a fault"))
    }

    fn find_allocation(&self, launch: &Launch, address: u64) -> Option<usize> {
        match launch.moment {
            Some(moment) => self.lifetimes.find(address, moment as u64),
            // When such a grid ran is not known, so only an address that had one owner ever has an answer.
            None => self.lifetimes.sole_owner(address),
        }
    }

    #[doc(hidden)]
    pub fn add_gap(&self, reason: impl Into<String>) {
        self.gaps.lock().unwrap_or_else(PoisonError::into_inner).insert(reason.into());
    }

    /// A gap, if a request of this site is short of something.
    #[doc(hidden)]
    pub fn note_if_partial(&self, site: &SiteInfo) {
        if site.reason.is_some() {
            self.add_gap("operations ran that are not instrumented, or not fully");
        }
    }

    #[doc(hidden)]
    pub fn note_stuck(&self, site: &SiteInfo) {
        let (file, line) = (&site.location.file, site.location.line);
        self.add_gap(format!(
            "a launch was stopped, since a warp kept repeating the bad access at {file}:{line} and might never have ended"
        ));
    }

    /// Whether it is still being written.
    #[doc(hidden)]
    pub fn is_live(&self) -> bool {
        self.is_live
    }

    #[doc(hidden)]
    pub fn lacks_values(&self) -> bool {
        self.lacks_values
    }

    // A filtered export lacks some ids, so an id need not be a position.
    #[doc(hidden)]
    pub fn launch(&self, id: usize) -> Option<&Launch> {
        self.launches.get(self.launches.binary_search_by_key(&id, |launch| launch.id).ok()?)
    }

    #[doc(hidden)]
    pub fn allocation(&self, id: usize) -> Option<&Allocation> {
        self.allocations.get(self.allocations.binary_search_by_key(&id, |allocation| allocation.id).ok()?)
    }

    /// The launches and copies, in the order of the host's calls.
    #[doc(hidden)]
    pub fn steps(&self) -> impl Iterator<Item = Step<'_>> {
        let mut launches = self.launches.iter().peekable();
        let mut copies = self.transfers.iter().peekable();
        std::iter::from_fn(move || {
            let copy =
                copies.next_if(|copy| launches.peek().is_none_or(|launch| copy.before_launch <= launch.id));
            copy.map(Step::Copy).or_else(|| launches.next().map(Step::Launch))
        })
    }

    /// The same with the orderings between them.
    #[doc(hidden)]
    pub fn calls(&self) -> impl Iterator<Item = Call<'_>> {
        let mut steps = self.steps().peekable();
        let mut orderings = self.orderings.iter().enumerate().peekable();
        let mut copies = 0;
        std::iter::from_fn(move || {
            let is_next = |(_, ordering): &(usize, &HostOrdering)| match steps.peek() {
                Some(Step::Launch(launch)) => ordering.before_launch <= launch.id,
                Some(Step::Copy(copy)) => {
                    ordering.before_launch <= copy.before_launch && ordering.before_copy <= copies
                }
                None => true,
            };
            if let Some((index, ordering)) = orderings.next_if(is_next) {
                return Some(Call::Ordering(index, ordering));
            }
            Some(match steps.next()? {
                Step::Launch(launch) => Call::Launch(launch),
                Step::Copy(copy) => {
                    copies += 1;
                    Call::Copy(copies - 1, copy)
                }
            })
        })
    }

    #[doc(hidden)]
    pub fn orderings(&self) -> &[HostOrdering] {
        &self.orderings
    }

    #[doc(hidden)]
    pub fn graphs(&self) -> &[Graph] {
        &self.graphs
    }

    pub(crate) fn launch_of_grid(&self, context: u32, key: u32) -> Option<&Launch> {
        Some(&self.launches[*self.launch_of_grid.get(&(context, key))?])
    }

    /// By line number.
    #[doc(hidden)]
    pub fn source(&self, file: &str) -> Option<&BTreeMap<u32, String>> {
        self.catalog.sources.get(file)
    }

    pub(super) fn index_lifetimes(&mut self) {
        let end = self.launches.last().map_or(0, |launch| launch.id + 1);
        self.lifetimes = Lifetimes::new(self.allocations.iter().map(|allocation| {
            let freed = allocation.freed_before_launch.unwrap_or(end).min(end);
            (Object::Allocation(allocation).range(), allocation.before_launch as u64..freed as u64)
        }));
    }
}
