//! Reads the recordings that `cudainstr run` makes.
//!
//! ```no_run
//! let recording = cudainstr::Recording::open("a.citrace")?;
//! let mut addresses = [0; 32];
//! recording.for_each_access(|access| {
//!     let at = &access.site.location;
//!     println!("{}:{} {:x?}", at.file, at.line, access.addresses(&mut addresses));
//!     Ok::<(), cudainstr::Error>(())
//! })?;
//! for reason in recording.gaps() {
//!     eprintln!("incomplete: {reason}");
//! }
//! # Ok::<(), cudainstr::Error>(())
//! ```

// `Ok(assignment)` keeps table entries and match arms to one line.
#![allow(clippy::unit_arg)]

mod analysis;
mod build;
mod cli;
mod debugger;
mod dwarf;
mod embedded;
mod encoding;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod gpu;
mod instrument;
mod listener;
mod llvm;
mod model;
mod output;
mod parallel;
mod ptx;
mod query;
mod record;
mod report;
mod simulator;
mod toolchain;
mod trace;
mod words;

#[doc(hidden)]
pub use cli::main;
pub use model::{AllocationKind, DeviceInfo, Direction, HostLine, Op, RunInfo, Space, Transfer};
pub use trace::{Access, Allocation, Error, HostCopy, Launch, Object, Recording, SiteInfo, SourceLocation};

/// Property tests try the same few cases on every run.
#[cfg(test)]
fn seeded_cases() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
