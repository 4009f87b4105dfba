//! After a GPU fault: the accesses that can have caused it.
//!
//! The GPU does not say which access faulted, so every one that is misaligned or in no known object is a suspect.
//! Memory that the shim did not see allocated makes false suspects, and local memory is judged by alignment alone.

use super::{ThreadAccess, Viewpoint, Whereabouts, each_thread, whereabouts};
use crate::model::{Space, Stop};
use crate::trace::{Access, Recording};
use serde::Serialize;
use std::collections::BTreeMap;

pub const MOST_STRAY_LINES: usize = 10;
/// No access needs more alignment than this.
const WIDEST_ALIGNMENT: u32 = 16;

/// The accesses of one line that were misaligned or fell outside all known memory, shown by one of them.
#[derive(Serialize)]
pub struct Stray<'r> {
    #[serde(flatten)]
    pub access: ThreadAccess<'r>,
    pub count: u64,
    pub object: Whereabouts<'r>,
    /// The command that stops there.
    pub debug: String,
}

/// Those of the last launch that has any. Earlier ones did not fault, or no later launch would have run.
pub fn strays<'r>(recording: &'r Recording) -> Vec<Stray<'r>> {
    let mut last_launch = 0;
    let mut by_line = BTreeMap::new();
    let look_at = |request: Access<'r, '_>| {
        // The object of the lane before, which is mostly this lane's too.
        let mut known = 0..0;
        each_thread(&request, |access| {
            if access.space != Space::Local && !known.contains(&access.address) {
                let object = recording.object_at(request.launch, access.space, access.address);
                known = object.map_or(0..0, |object| object.range());
            }
            let is_outside = access.space != Space::Local && !known.contains(&access.address);
            let is_suspect = is_outside || is_misaligned(&access);
            if !is_suspect || access.launch < last_launch {
                return;
            }
            if access.launch > last_launch {
                last_launch = access.launch;
                by_line.clear();
            }
            let (first, count) =
                by_line.entry((access.file, access.line, access.op)).or_insert((access.clone(), 0));
            *count += 1;
            if (access.block, access.thread) < (first.block, first.thread) {
                *first = access;
            }
        });
    };
    recording.visit_launches(|_| true, look_at);
    by_line
        .into_values()
        .take(MOST_STRAY_LINES)
        .map(|(access, count)| describe(recording, access, count))
        .collect()
}

fn is_misaligned(access: &ThreadAccess) -> bool {
    access.size.is_power_of_two() && !access.address.is_multiple_of(access.size.min(WIDEST_ALIGNMENT).into())
}

fn describe<'r>(recording: &'r Recording, access: ThreadAccess<'r>, count: u64) -> Stray<'r> {
    let launch = recording.launch(access.launch);
    let view = Viewpoint { recording, launch, block: None, thread: None, space: access.space };
    let debug = recording.info().debug_command(&["--stop-at", &stop_at(recording, &access).to_string()]);
    Stray { object: whereabouts(&view, access.address), access, count, debug }
}

/// Counts within the line, which -G changes least. A grid that a kernel launched has no number to stop by.
fn stop_at(recording: &Recording, wanted: &ThreadAccess) -> Stop {
    let is_numbered = recording.launch(wanted.launch).is_some_and(|launch| launch.moment.is_some());
    let mut occurrence = 0;
    let mut is_found = false;
    recording.visit_launches(
        |launch| launch.id == wanted.launch || !is_numbered,
        |request| {
            each_thread(&request, |access| {
                let key = |access: &ThreadAccess| {
                    (access.block, access.thread, access.line, access.op, access.space)
                };
                if !is_found && key(&access) == key(wanted) && access.file == wanted.file {
                    occurrence += 1;
                    is_found = (access.launch, access.address) == (wanted.launch, wanted.address);
                }
            });
        },
    );
    Stop {
        launch: is_numbered.then_some(wanted.launch as u64),
        block: Some(wanted.block.into()),
        thread: Some(wanted.thread.into()),
        occurrence: Some(occurrence),
        ops: vec![wanted.op],
        space: Some(wanted.space),
        line: Some((wanted.file.into(), wanted.line)),
        ..Stop::default()
    }
}
