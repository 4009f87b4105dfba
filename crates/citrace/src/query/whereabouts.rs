//! What holds an address.

use super::Viewpoint;
use crate::model::Space;
use crate::trace::{Allocation, Object};
use crate::words::{host_line, printable};
use serde::Serialize;
use std::fmt;

#[derive(Serialize)]
pub struct Whereabouts<'r> {
    address: u64,
    /// If false, the rest describes the nearest allocation, or one that was freed.
    pub is_inside: bool,
    allocation: Option<&'r Allocation>,
    variable: Option<&'r str>,
    offset: Option<i64>,
    size: Option<u64>,
}

/// Further away than this, an allocation has nothing to do with an address.
const NEAR: u64 = 1 << 20;

pub fn whereabouts<'r>(view: &Viewpoint<'r>, address: u64) -> Whereabouts<'r> {
    let (object, is_inside) = match holder(view, address) {
        Some(object) => (Some(object), true),
        None => match nearest(view, address) {
            Some(near) => (Some(near.as_object()), distance(near, address) == 0 && !is_freed(view, near)),
            None => (None, false),
        },
    };
    let (allocation, variable) = match object {
        Some(Object::Allocation(allocation)) => (Some(allocation), None),
        Some(Object::Variable { name, .. }) => (None, Some(name)),
        None => (None, None),
    };
    let range = object.map(|object| object.range());
    let offset = range.as_ref().map(|range| address.wrapping_sub(range.start) as i64);
    let size = range.map(|range| range.end - range.start);
    Whereabouts { address, is_inside, allocation, variable, offset, size }
}

fn holder<'r>(view: &Viewpoint<'r>, address: u64) -> Option<Object<'r>> {
    if let Some(launch) = view.launch {
        return view.recording.object_at(launch, view.space, address);
    }
    // At the end, variables lie where the last launch had them. An allocation may have been freed since.
    let object = view.recording.object_at(view.recording.launches().last()?, view.space, address);
    object.filter(|object| matches!(object, Object::Variable { .. }))
}

/// A freed allocation counts only if it held the address. Of equals, a live one wins, and then the latest.
fn nearest<'r>(view: &Viewpoint<'r>, address: u64) -> Option<&'r Allocation> {
    if view.space != Space::Global {
        return None;
    }
    let is_near = |allocation: &&Allocation| {
        let reach = if is_freed(view, allocation) { 0 } else { NEAR };
        allocation.before_launch <= now(view) && distance(allocation, address) <= reach
    };
    let near = view.recording.allocations().iter().rev().filter(is_near);
    near.min_by_key(|allocation| (distance(allocation, address), is_freed(view, allocation)))
}

fn now(view: &Viewpoint) -> usize {
    view.launch.map_or(usize::MAX, |launch| launch.id)
}

fn is_freed(view: &Viewpoint, allocation: &Allocation) -> bool {
    allocation.freed_before_launch.is_some_and(|then| then <= now(view))
}

/// Zero inside it.
fn distance(allocation: &Allocation, address: u64) -> u64 {
    let range = allocation.as_object().range();
    let before = range.start.saturating_sub(address);
    let past = address.saturating_add(1).saturating_sub(range.end);
    before.max(past)
}

impl Whereabouts<'_> {
    fn name(&self) -> Option<String> {
        self.variable
            .map(|name| printable(name, 80))
            .or(self.allocation.map(|allocation| format!("allocation {}", allocation.id)))
    }

    /// `tile + 128`, or nothing.
    pub fn brief(&self) -> String {
        match (self.name(), self.offset) {
            (Some(name), Some(offset)) if self.is_inside => format!("{name} + {offset}"),
            _ => String::new(),
        }
    }
}

impl fmt::Display for Whereabouts<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (Some(name), Some(offset), Some(size)) = (self.name(), self.offset, self.size) else {
            return writeln!(out, "{:#x} is in no known allocation or variable", self.address);
        };
        let position = match u64::try_from(offset) {
            Err(_) => format!("{} bytes before", offset.unsigned_abs()),
            Ok(offset) if offset >= size => format!("{} bytes past the end of", offset - size),
            Ok(offset) => format!("{offset} bytes into"),
        };
        write!(out, "{:#x} is {position} {name}, of {size} bytes", self.address)?;
        if let Some(allocation) = self.allocation {
            write!(out, ", allocated{}", host_line(&allocation.at))?;
            if allocation.freed_before_launch.is_some() && !self.is_inside {
                write!(out, " and freed{}", host_line(&allocation.freed_at))?;
            }
        }
        writeln!(out)
    }
}
