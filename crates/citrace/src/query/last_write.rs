//! Who last wrote some memory.
//!
//! It finds the last launch that wrote there since the memory was allocated, and then looks for a later copy or fill.
//! Writes by the host through a pointer, and by kernels that were not recorded, are not seen.

use super::{ThreadAccess, Viewpoint, each_thread};
use crate::model::{Direction, Op, Space, Transfer};
use crate::trace::Access;
use crate::words::{counted, host_line};
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Range, RangeInclusive};

const MOST_WRITERS: usize = 8;

#[derive(Default, Serialize)]
pub struct LastWrite<'r> {
    /// The latest write of each block, in the last launch that wrote. A recording does not order blocks.
    writes: Vec<ThreadAccess<'r>>,
    blocks: usize,
    /// The host's copy or fill, if that came last.
    copy: Option<&'r Transfer>,
}

pub fn last_write<'r>(view: &Viewpoint<'r>, range: Range<u64>) -> Result<LastWrite<'r>, String> {
    let Viewpoint { recording, space, .. } = *view;
    let names_block = view.launch.is_some() && view.block.is_some();
    let names_owner = match space {
        Space::Shared => names_block,
        Space::Local => names_block && view.thread.is_some(),
        _ => true,
    };
    if !names_owner {
        return Err("shared memory belongs to a block and local memory to a thread; add --launch, --block and --thread".into());
    }
    let now = view.launch.map_or(usize::MAX, |launch| launch.id);
    let owner = recording.allocations().iter().rfind(|owner| {
        space == Space::Global && owner.before_launch <= now && overlaps(&range, owner.address, owner.size)
    });
    let first = match owner {
        _ if is_private(space) => now,
        // What was written to an earlier allocation at this address is gone. A variable was always there.
        Some(owner) if owner.name.is_none() => owner.before_launch,
        _ => 0,
    };
    let by_block = writes_of_last_launch(view, &range, first..=now);
    let after = by_block.values().next().map_or(first, |write| write.launch + 1);
    let later_copy = recording.transfers().iter().rfind(|copy| {
        let is_to_owner = owner.is_none_or(|owner| copy.destination_allocation == Some(owner.id));
        let mut rows = copy.transfer.ranges(Op::Store).take_while(|row| row.start < range.end);
        space == Space::Global
            && (after..=now).contains(&copy.before_launch)
            && is_to_owner
            && rows.any(|row| row.end > range.start)
    });
    if let Some(copy) = later_copy {
        return Ok(LastWrite { copy: Some(&copy.transfer), ..LastWrite::default() });
    }
    Ok(LastWrite {
        blocks: by_block.len(),
        writes: by_block.into_values().take(MOST_WRITERS).collect(),
        copy: None,
    })
}

/// Such memory lasts for one block.
fn is_private(space: Space) -> bool {
    matches!(space, Space::Shared | Space::Local)
}

fn overlaps(range: &Range<u64>, start: u64, bytes: u64) -> bool {
    start < range.end && start.saturating_add(bytes.max(1)) > range.start
}

/// By block: its latest write to `range`, in the last of these launches that has any.
fn writes_of_last_launch<'r>(
    view: &Viewpoint<'r>,
    range: &Range<u64>,
    launches: RangeInclusive<usize>,
) -> BTreeMap<u32, ThreadAccess<'r>> {
    let space = view.space;
    let mut latest_launch = 0;
    let mut by_block = BTreeMap::new();
    let look_at = |request: Access<'r, '_>| {
        let is_other_blocks = is_private(space) && Some(request.block()) != view.block;
        let is_elsewhere = request.space() != space || is_other_blocks;
        if is_elsewhere || request.site.op == Some(Op::Load) || request.launch.id < latest_launch {
            return;
        }
        each_thread(&request, |write| {
            let is_other_threads = space == Space::Local && Some(write.thread) != view.thread;
            if is_other_threads || !overlaps(range, write.address, write.size.into()) {
                return;
            }
            if write.launch > latest_launch {
                latest_launch = write.launch;
                by_block.clear();
            }
            by_block.insert(write.block, write);
        });
    };
    view.recording.visit_launches(|launch| launches.contains(&launch.id), look_at);
    by_block
}

impl fmt::Display for LastWrite<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (self.copy, self.blocks) {
            (Some(copy), _) => {
                let kind = if copy.direction == Direction::Fill { "fill" } else { "copy" };
                writeln!(out, "the host's {kind} of {} bytes{}", copy.bytes, host_line(&copy.at))?
            }
            (None, 0) => writeln!(out, "no recorded kernel, copy or fill wrote there")?,
            (None, 1) => {}
            (None, blocks) => writeln!(
                out,
                "{} wrote there in one launch, in an order that is not known:",
                counted(blocks as u64, "block", "blocks")
            )?,
        }
        self.writes.iter().try_for_each(|write| writeln!(out, "{write}"))
    }
}
