//! Narrows what a recording hands out.
//!
//! A filter acts as early as it can: on whole frames by their index, then once for each launch and site in a frame,
//! and on single requests and lanes only if it names blocks, threads, an object or addresses.

use super::index::FrameIndex;
use super::{Access, Launch, Object, Recording, SiteInfo};
use crate::model::{Addresses, Op, Request, Space, lanes};
use std::ops::{Range, RangeInclusive};
use std::path::Path;

#[derive(Clone, Default)]
pub struct Filter {
    pub kernel: Option<regex::Regex>,
    pub launches: Option<RangeInclusive<u64>>,
    /// The end of a path, and lines there.
    pub lines: Option<(String, RangeInclusive<u64>)>,
    pub blocks: Option<RangeInclusive<u64>>,
    pub threads: Option<RangeInclusive<u64>>,
    pub spaces: Vec<Space>,
    pub ops: Vec<Op>,
    /// An allocation's id or a variable's name.
    pub object: Option<String>,
    pub addresses: Option<Range<u64>>,
}

fn admits(range: &Option<RangeInclusive<u64>>, value: u64) -> bool {
    range.as_ref().is_none_or(|range| range.contains(&value))
}

impl Filter {
    pub fn takes_kernel(&self, name: &str) -> bool {
        self.kernel.as_ref().is_none_or(|pattern| pattern.is_match(name))
    }

    pub fn takes_launch(&self, launch: &Launch) -> bool {
        admits(&self.launches, launch.id as u64) && self.takes_kernel(&launch.kernel)
    }

    /// A site that carries values goes with its access, which is judged by itself.
    pub fn takes_site(&self, site: &SiteInfo, space: Space) -> bool {
        if site.value_of.is_some() {
            return true;
        }
        let is_there = |(file, lines): &(String, RangeInclusive<u64>)| {
            site.chain
                .iter()
                .any(|frame| lines.contains(&frame.line.into()) && Path::new(&*frame.file).ends_with(file))
        };
        let takes_space = self.spaces.is_empty() || self.spaces.contains(&space);
        let takes_op = self.ops.is_empty() || site.op.is_some_and(|op| self.ops.contains(&op));
        takes_space && takes_op && self.lines.as_ref().is_none_or(is_there)
    }

    pub fn picks_lanes(&self) -> bool {
        self.threads.is_some() || self.object.is_some() || self.addresses.is_some()
    }

    /// Whether it may leave out some of a launch's accesses to global memory.
    pub fn narrows_global_accesses(&self) -> bool {
        let takes_space = self.spaces.is_empty() || self.spaces.contains(&Space::Global);
        !takes_space || self.lines.is_some() || !self.ops.is_empty() || self.picks_requests()
    }

    pub fn picks_requests(&self) -> bool {
        self.blocks.is_some() || self.picks_lanes()
    }

    pub fn names(&self, object: Object) -> bool {
        self.object.as_ref().is_none_or(|wanted| match object {
            Object::Allocation(allocation) => wanted.parse() == Ok(allocation.id),
            Object::Variable { name, .. } => name == wanted,
        })
    }

    /// The request without the lanes that are not wanted, unless none is left.
    pub fn narrow<'b>(
        &self,
        recording: &Recording,
        access: &Access<'_, 'b>,
        kept: &'b mut [u64; 32],
    ) -> Option<Request<'b>> {
        if !admits(&self.blocks, access.block().into()) {
            return None;
        }
        if !self.picks_lanes() || access.site.value_of.is_some() {
            return Some(access.request);
        }
        let size = u64::from(access.site.size.max(1));
        let mut mask = 0u32;
        // The object of the lane before, which is mostly this lane's too.
        let mut known = 0..0;
        let mut takes_object = self.object.is_none();
        for (lane, &address) in lanes(access.mask()).zip(access.request.lane_addresses(&mut [0; 32])) {
            if self.object.is_some() && !known.contains(&address) {
                let object = recording.object_at(access.launch, access.space(), address);
                known = object.map_or(0..0, |object| object.range());
                takes_object = object.is_some_and(|object| self.names(object));
            }
            let overlaps = |range: &Range<u64>| {
                access.site.has_address && address < range.end && address.saturating_add(size) > range.start
            };
            if admits(&self.threads, u64::from(access.warp() * 32) + lane as u64)
                && takes_object
                && self.addresses.as_ref().is_none_or(overlaps)
            {
                kept[mask.count_ones() as usize] = address;
                mask |= 1 << lane;
            }
        }
        if mask == 0 {
            return None;
        }
        let addresses = Addresses::Listed(&kept[..mask.count_ones() as usize]);
        Some(Request { mask, addresses, ..access.request })
    }

    /// Judges all but the launches.
    pub fn may_take_from(&self, recording: &Recording, index: &FrameIndex) -> bool {
        let allocation = self.object.as_ref().and_then(|id| recording.allocation(id.parse().ok()?));
        let ranges = [self.addresses.clone(), allocation.map(|allocation| allocation.as_object().range())];
        let may_take = |site: &SiteInfo, space, [low, high]: [u64; 2]| {
            let overlaps = |range: &Range<u64>| {
                low < range.end && high.saturating_add(site.size.max(1).into()) > range.start
            };
            site.value_of.is_some() || self.takes_site(site, space) && ranges.iter().flatten().all(overlaps)
        };
        let has_site = |&(number, space, bounds): &(u64, Space, [u64; 2])| {
            // A frame with an unknown site is read, so that the gap is noticed.
            let Some(site) = recording.site(number) else { return true };
            let mut members = [(site.id, 0)].into_iter().chain(site.followers.iter().copied());
            members.any(|(id, distance)| {
                let moved = bounds.map(|bound| bound.saturating_add_signed(distance));
                may_take(&recording.sites()[id], space, moved)
            })
        };
        let [first, last] = index.blocks.map(u64::from);
        self.blocks.as_ref().is_none_or(|blocks| first <= *blocks.end() && last >= *blocks.start())
            && index.sites.iter().any(has_site)
    }
}
