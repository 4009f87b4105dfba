//! Reads the recordings that `cudainstr run` makes.
//!
//! ```no_run
//! let recording = citrace::Recording::open("a.citrace")?;
//! let mut addresses = [0; 32];
//! recording.for_each_access(|access| {
//!     let at = &access.site.location;
//!     println!("{}:{} {:x?}", at.file, at.line, access.addresses(&mut addresses));
//!     Ok::<(), citrace::Error>(())
//! })?;
//! for reason in recording.gaps() {
//!     eprintln!("incomplete: {reason}");
//! }
//! # Ok::<(), citrace::Error>(())
//! ```

#![allow(clippy::unit_arg)]

// The modules are open to the cudainstr command, which is released with this crate. They are not its API.
#[doc(hidden)]
pub mod analysis;
#[doc(hidden)]
pub mod encoding;
#[doc(hidden)]
pub mod model;
#[doc(hidden)]
pub mod parallel;
#[doc(hidden)]
pub mod query;
#[doc(hidden)]
pub mod trace;
#[doc(hidden)]
pub mod words;

pub use model::{AllocationKind, DeviceInfo, Direction, HostLine, Op, RunInfo, Space, Transfer};
pub use trace::{Access, Allocation, Error, HostCopy, Launch, Object, Recording, SiteInfo, SourceLocation};

/// Property tests try the same few cases on every run.
#[cfg(test)]
fn seeded_cases() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
