//! Questions about addresses, threads and allocations. Each answer is data, which prints as text and as JSON.

mod faults;
mod history;
mod last_write;
mod races;
pub mod usage;
mod whereabouts;

pub use faults::{MOST_STRAY_LINES, Stray, strays};
pub use history::history;
pub use last_write::last_write;
pub use races::stream_races;
pub use whereabouts::{Whereabouts, whereabouts};

use crate::model::{Op, Space, lanes};
use crate::trace::{Access, Launch, Recording};
use crate::words::{place, printable};
use serde::Serialize;
use std::fmt;

/// From where a question is asked.
#[derive(Clone, Copy)]
pub struct Viewpoint<'r> {
    pub recording: &'r Recording,
    /// None for the end of the recording.
    pub launch: Option<&'r Launch>,
    pub block: Option<u32>,
    pub thread: Option<u32>,
    pub space: Space,
}

/// One lane's part of a request.
#[derive(Clone, Serialize)]
pub struct ThreadAccess<'r> {
    pub launch: usize,
    pub kernel: &'r str,
    pub block: u32,
    pub thread: u32,
    pub file: &'r str,
    pub line: u32,
    pub op: Op,
    pub space: Space,
    pub address: u64,
    pub size: u32,
}

/// The lanes of a request that has addresses.
fn each_thread<'r>(access: &Access<'r, '_>, mut visit: impl FnMut(ThreadAccess<'r>)) {
    let Access { launch, site, .. } = *access;
    let Some(op) = site.op else { return };
    for (lane, &address) in lanes(access.mask()).zip(access.addresses(&mut [0; 32])) {
        visit(ThreadAccess {
            launch: launch.id,
            kernel: &launch.kernel,
            block: access.block(),
            thread: access.warp() * 32 + lane as u32,
            file: &site.location.file,
            line: site.location.line,
            op,
            space: access.space(),
            address,
            size: site.size,
        });
    }
}

impl fmt::Display for ThreadAccess<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let ThreadAccess { launch, block, thread, address, size, .. } = self;
        write!(
            out,
            "{}: {} {} of {size} bytes at {address:#x}, ",
            place(self.file, self.line),
            self.space.name(),
            self.op.name()
        )?;
        write!(out, "by {} in launch {launch}, block {block}, thread {thread}", printable(self.kernel, 80))
    }
}
