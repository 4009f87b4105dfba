//! Reads a recording's requests, a frame at a time.
//!
//! A record in a frame stands for a request of its site, the leader, and for one of each of that site's followers, at
//! a constant distance. The launch, the site and the filter's verdict are looked up once for each origin in a frame.

use super::codec::Decoder;
use super::filter::Filter;
use super::frame::Header;
use super::index::FrameIndex;
use super::launches::GridKey;
use super::{Access, Launch, Recording, SiteInfo};
use crate::model::{Mode, Origin};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

pub(super) struct Frame {
    pub requests: Header,
    pub index: Option<Header>,
}

/// Who made the requests of one origin.
#[derive(Clone, Copy)]
struct Owner<'r> {
    launch: &'r Launch,
    site: &'r SiteInfo,
    /// `Access::origin_number` for the site. Its followers' come next.
    number: usize,
}

impl Recording {
    /// Visits every access, in bounded memory. Each warp's come in the order that it made them, except that loads
    /// with nothing between them may change places.
    pub fn for_each_access<'r, E>(
        &'r self,
        mut visit: impl FnMut(Access<'r, '_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut only_shown =
            |access: Access<'r, '_>| if access.site.is_shown() { visit(access) } else { Ok(()) };
        (0..self.access_frames()).try_for_each(|frame| self.read_frame(frame, &mut only_shown))
    }

    /// Visits the accesses of the launches that are wanted.
    pub(crate) fn visit_launches<'r>(
        &'r self,
        is_wanted: impl Fn(&Launch) -> bool,
        mut visit: impl FnMut(Access<'r, '_>),
    ) {
        let grids = self.grids_of(&is_wanted);
        for frame in 0..self.access_frames() {
            if self.index_of(&self.frames[frame]).is_some_and(|index| !has_any(&grids, &index)) {
                continue;
            }
            self.visit_frame(frame, |access| {
                if access.site.is_shown() && is_wanted(access.launch) {
                    visit(access)
                }
            });
        }
    }

    /// From now on, only what the filter takes is handed out. `typed` is how reports name it.
    #[doc(hidden)]
    pub fn restrict(&mut self, filter: Filter, typed: &[String]) {
        let grids = self.grids_of(|launch| filter.takes_launch(launch));
        let (frames, others): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.frames).into_iter().partition(|frame| {
                self.index_of(frame)
                    .is_none_or(|index| has_any(&grids, &index) && filter.may_take_from(self, &index))
            });
        self.other_frames.extend(others);
        self.info.filters.extend_from_slice(typed);
        self.frames = frames;
        self.filter = filter;
    }

    #[doc(hidden)]
    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    fn grids_of(&self, is_wanted: impl Fn(&Launch) -> bool) -> BTreeSet<GridKey> {
        self.launch_of_grid
            .iter()
            .filter(|&(_, &position)| is_wanted(&self.launches[position]))
            .map(|(&key, _)| key)
            .collect()
    }

    /// None if it is missing or damaged. The frame must then be read to learn what it holds.
    pub(super) fn index_of(&self, frame: &Frame) -> Option<FrameIndex> {
        let text = frame.index?.unpack(&self.file)?;
        let index: FrameIndex = serde_json::from_slice(&text).ok()?;
        index.keys.is_sorted().then_some(index)
    }

    /// By launch: a frame after which it has no request.
    #[doc(hidden)]
    pub fn last_frames(&self) -> FxHashMap<usize, usize> {
        let mut unseen = BTreeMap::from_iter(self.launch_of_grid.clone());
        let mut last = FxHashMap::default();
        for frame in (0..self.access_frames()).rev() {
            let Some(FrameIndex { context, keys: [low, high], .. }) = self.index_of(&self.frames[frame])
            else {
                self.visit_frame(frame, |access| {
                    last.entry(access.launch.id).or_insert(frame);
                });
                continue;
            };
            for (_, position) in unseen.extract_if((context, low)..=(context, high), |_, _| true) {
                last.entry(self.launches[position].id).or_insert(frame);
            }
        }
        last
    }

    #[doc(hidden)]
    pub fn frame_count(&self) -> usize {
        self.frames.len()
    }

    /// The frames that hold accesses. Those of `check` hold findings.
    #[doc(hidden)]
    pub fn access_frames(&self) -> usize {
        if self.info.mode == Mode::Trace { self.frames.len() } else { 0 }
    }

    #[doc(hidden)]
    pub fn visit_frame<'r>(&'r self, frame: usize, mut visit: impl FnMut(Access<'r, '_>)) {
        let Ok(()) = self.read_frame::<Infallible>(frame, |access| {
            visit(access);
            Ok(())
        });
    }

    #[doc(hidden)]
    pub fn read_frame<'r, E>(
        &'r self,
        frame: usize,
        mut visit: impl FnMut(Access<'r, '_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let header = &self.frames[frame].requests;
        let damaged = || {
            self.add_gap("the file is damaged, and some requests cannot be read");
            Ok(())
        };
        let Some(contents) = header.unpack(&self.file) else { return damaged() };
        let Some(mut decoder) = Decoder::new(&contents) else { return damaged() };
        let context = decoder.context;
        let picks_requests = self.filter.picks_requests();
        // By origin. None for one whose requests are passed over.
        let mut owners = Vec::new();
        // By `Access::origin_number`.
        let mut is_taken = Vec::new();
        // Room for a follower's addresses, and for those that the filter keeps.
        let mut moved = [0; 32];
        let mut kept = [0; 32];
        for _ in 0..header.items {
            let Some((origin, record)) = decoder.next_request() else { return damaged() };
            if origin == owners.len() {
                owners.push(self.owner(context, record.origin, &mut is_taken));
            }
            let Some(Owner { launch, site: leader, number }) = owners[origin] else { continue };
            for member in (0..=leader.followers.len()).filter(|member| is_taken[number + member]) {
                let (site, request) = match member.checked_sub(1).map(|follower| leader.followers[follower]) {
                    Some((site, distance)) => (&self.catalog.sites[site], record.moved(distance, &mut moved)),
                    None => (leader, record),
                };
                let mut access = Access { launch, site, request, origin_number: number + member };
                if picks_requests {
                    let Some(narrowed) = self.filter.narrow(self, &access, &mut kept) else { continue };
                    access.request = narrowed;
                }
                visit(access)?;
            }
        }
        Ok(())
    }

    /// Also notes in `is_taken` whether the filter takes the site and each of its followers.
    fn owner(&self, context: u32, origin: Origin, is_taken: &mut Vec<bool>) -> Option<Owner<'_>> {
        let launch =
            self.launch_of_grid.get(&(context, origin.grid)).map(|&position| &self.launches[position]);
        let Some((launch, site)) = launch.zip(self.site(origin.site)) else {
            self.add_gap("some requests are left out, because their launch or site is not in the recording");
            return None;
        };
        if !launch.recorded || !self.filter.takes_launch(launch) {
            return None;
        }
        let number = is_taken.len();
        let members = [site].into_iter().chain(site.followers.iter().map(|&(id, _)| &self.catalog.sites[id]));
        is_taken.extend(members.map(|member| self.filter.takes_site(member, origin.space)));
        Some(Owner { launch, site, number })
    }
}

fn has_any(grids: &BTreeSet<GridKey>, index: &FrameIndex) -> bool {
    grids.range((index.context, index.keys[0])..=(index.context, index.keys[1])).next().is_some()
}
