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
    let Viewpoint { recording, launch, space, .. } = *view;
    let now = launch.map_or(usize::MAX, |launch| launch.id);
    let in_launch =
        launch.or(recording.launches().last()).and_then(|launch| recording.object_at(launch, space, address));
    let holder = in_launch.filter(|object| launch.is_some() || matches!(object, Object::Variable { .. }));
    let is_freed = |allocation: &Allocation| allocation.freed_before_launch.is_some_and(|then| then <= now);
    let distance = |allocation: &Allocation| {
        let range = allocation.as_object().range();
        range.start.saturating_sub(address).max(address.saturating_add(1).saturating_sub(range.end))
    };
    let nearest = || {
        let known = recording
            .allocations()
            .iter()
            .rev()
            .filter(|allocation| space == Space::Global && allocation.before_launch <= now);
        let near =
            known.filter(|allocation| distance(allocation) <= if is_freed(allocation) { 0 } else { NEAR });
        near.min_by_key(|allocation| (distance(allocation), is_freed(allocation)))
    };
    let (object, is_inside) = match holder {
        Some(object) => (Some(object), true),
        None => nearest()
            .map_or((None, false), |near| (Some(near.as_object()), distance(near) == 0 && !is_freed(near))),
    };
    let (allocation, variable) = match object {
        Some(Object::Allocation(allocation)) => (Some(allocation), None),
        Some(Object::Variable { name, .. }) => (None, Some(name)),
        None => (None, None),
    };
    let range = object.map(|object| object.range());
    let (offset, size) =
        range.map(|range| (address.wrapping_sub(range.start) as i64, range.end - range.start)).unzip();
    Whereabouts { address, is_inside, allocation, variable, offset, size }
}

impl Whereabouts<'_> {
    fn name(&self) -> Option<String> {
        self.variable
            .map(|name| printable(name, 80))
            .or(self.allocation.map(|allocation| format!("allocation {}", allocation.id)))
    }

    pub fn brief(&self) -> String {
        self.name()
            .zip(self.offset)
            .filter(|_| self.is_inside)
            .map_or(String::new(), |(name, offset)| format!("{name} + {offset}"))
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
