//! After a GPU fault: the accesses that can have caused it.

use super::{ThreadAccess, Viewpoint, Whereabouts, each_thread, whereabouts};
use crate::model::{Space, Stop};
use crate::trace::Recording;
use serde::Serialize;
use std::collections::BTreeMap;

const MOST_LINES: usize = 10;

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
    let (mut last_launch, mut by_line) = (0, BTreeMap::new());
    recording.visit_launches(
        |_| true,
        |request| {
            let mut known = 0..0;
            each_thread(&request, |access| {
                if access.space != Space::Local && !known.contains(&access.address) {
                    known = recording
                        .object_at(request.launch, access.space, access.address)
                        .map_or(0..0, |object| object.range());
                }
                let is_misaligned =
                    access.size.is_power_of_two() && access.address % u64::from(access.size.min(16)) != 0;
                if access.launch < last_launch
                    || !is_misaligned && (access.space == Space::Local || known.contains(&access.address))
                {
                    return;
                }
                if std::mem::replace(&mut last_launch, access.launch) < access.launch {
                    by_line.clear();
                }
                let (first, count) =
                    by_line.entry((access.file, access.line, access.op)).or_insert((access.clone(), 0));
                *count += 1;
                if (access.block, access.thread) < (first.block, first.thread) {
                    *first = access;
                }
            });
        },
    );
    let describe = |(access, count): (ThreadAccess<'r>, u64)| {
        let view = Viewpoint {
            recording,
            launch: recording.launch(access.launch),
            block: None,
            thread: None,
            space: access.space,
        };
        let debug = recording.info().debug_command(&["--stop-at", &stop_at(recording, &access).to_string()]);
        Stray { object: whereabouts(&view, access.address), access, count, debug }
    };
    by_line.into_values().take(MOST_LINES).map(describe).collect()
}

/// Counts within the line, which -G changes least. A grid that a kernel launched has no number to stop by.
fn stop_at(recording: &Recording, wanted: &ThreadAccess) -> Stop {
    let is_numbered = recording.launch(wanted.launch).is_some_and(|launch| launch.moment.is_some());
    let (mut occurrence, mut is_found) = (0, false);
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
