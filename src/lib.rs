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

mod abi;
mod build;
mod cli;
mod debugger;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod image;
mod instrument;
mod llvm;
mod load;
mod ptx;
mod record;
mod report;
mod session;
mod simulator;
mod support;
mod toolchain;

pub use citrace::{
    Access, Allocation, AllocationKind, DeviceInfo, Direction, Error, HostCopy, HostLine, Launch, Object, Op,
    Recording, RunInfo, SiteInfo, SourceLocation, Space, Transfer,
};
#[doc(hidden)]
pub use cli::main;

/// Property tests try the same few cases on every run.
#[cfg(test)]
fn seeded_cases() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
