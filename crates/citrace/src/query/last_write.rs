//! Who last wrote some memory.

use super::{ThreadAccess, Viewpoint, each_thread};
use crate::model::{Direction, Op, Space, Transfer};
use crate::trace::Launch;
use crate::words::{counted, host_line};
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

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
    let is_private = matches!(space, Space::Shared | Space::Local);
    if is_private
        && (view.launch.is_none() || view.block.is_none() || space == Space::Local && view.thread.is_none())
    {
        return Err("shared memory belongs to a block and local memory to a thread; add --launch, --block and --thread".into());
    }
    let now = view.launch.map_or(usize::MAX, |launch| launch.id);
    let overlaps =
        |start: u64, bytes: u64| start < range.end && start.saturating_add(bytes.max(1)) > range.start;
    // What was written to an earlier allocation at this address is gone.
    let owner = recording.allocations().iter().rfind(|owner| {
        space == Space::Global && owner.before_launch <= now && overlaps(owner.address, owner.size)
    });
    let first = if is_private {
        now
    } else {
        owner.filter(|owner| owner.name.is_none()).map_or(0, |owner| owner.before_launch)
    };
    let is_candidate = |launch: &Launch| (first..=now).contains(&launch.id);
    let (mut latest_launch, mut by_block) = (0, BTreeMap::new());
    recording.visit_launches(is_candidate, |request| {
        let is_elsewhere = request.space() != space || is_private && Some(request.block()) != view.block;
        if is_elsewhere || request.site.op == Some(Op::Load) || request.launch.id < latest_launch {
            return;
        }
        each_thread(&request, |write| {
            if overlaps(write.address, write.size.into())
                && (space != Space::Local || Some(write.thread) == view.thread)
            {
                if std::mem::replace(&mut latest_launch, write.launch) < write.launch {
                    by_block.clear();
                }
                by_block.insert(write.block, write);
            }
        });
    });
    let after = if by_block.is_empty() { first } else { latest_launch + 1 };
    let copy = recording.transfers().iter().rfind(|copy| {
        let is_to_owner = owner.is_none_or(|owner| copy.destination_allocation == Some(owner.id));
        let hits = copy
            .transfer
            .ranges(Op::Store)
            .take_while(|row| row.start < range.end)
            .any(|row| row.end > range.start);
        space == Space::Global && (after..=now).contains(&copy.before_launch) && hits && is_to_owner
    });
    Ok(match copy {
        Some(copy) => LastWrite { copy: Some(&copy.transfer), ..LastWrite::default() },
        None => LastWrite {
            blocks: by_block.len(),
            writes: by_block.into_values().take(MOST_WRITERS).collect(),
            copy: None,
        },
    })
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
