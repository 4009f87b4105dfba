//! What one thread did.

use super::{ThreadAccess, Viewpoint, Whereabouts, each_thread, whereabouts};
use crate::trace::Access;
use crate::words::{place, table_text};
use serde::Serialize;
use std::collections::VecDeque;
use std::fmt;

#[derive(Serialize)]
pub struct History<'r> {
    accesses: Vec<Entry<'r>>,
}

#[derive(Serialize)]
struct Entry<'r> {
    /// Among all the thread's accesses, from 1, as `--stop-at` counts them.
    occurrence: u64,
    #[serde(flatten)]
    access: ThreadAccess<'r>,
    object: Whereabouts<'r>,
}

pub fn history<'r>(view: &Viewpoint<'r>, most: usize) -> Result<History<'r>, String> {
    let (Some(launch), Some(block), Some(thread)) = (view.launch, view.block, view.thread) else {
        return Err("name a thread with --launch, --block and --thread".into());
    };
    let mut latest = VecDeque::new();
    let mut count = 0;
    let look_at = |request: Access<'r, '_>| {
        if request.block() != block || request.warp() != thread / 32 {
            return;
        }
        each_thread(&request, |access| {
            if access.thread == thread {
                count += 1;
                latest.push_back((count, access));
                if latest.len() > most {
                    latest.pop_front();
                }
            }
        });
    };
    view.recording.visit_launches(|other| other.id == launch.id, look_at);
    let entry = |(occurrence, access): (u64, ThreadAccess<'r>)| Entry {
        occurrence,
        object: whereabouts(&Viewpoint { space: access.space, ..*view }, access.address),
        access,
    };
    Ok(History { accesses: latest.into_iter().map(entry).collect() })
}

impl fmt::Display for History<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.accesses.is_empty() {
            return writeln!(out, "no access of this thread is recorded");
        }
        let row = |Entry { occurrence, access, object }: &Entry| {
            let (space, op) = (access.space.name().into(), access.op.name().into());
            vec![
                occurrence.to_string(),
                place(access.file, access.line),
                space,
                op,
                access.size.to_string(),
                format!("{:#x}", access.address),
                object.brief(),
            ]
        };
        let headings = [">occurrence", "line", "space", "op", ">size", "address", "in"];
        out.write_str(&table_text(&headings, self.accesses.iter().map(row)))
    }
}
