#![doc = include_str!("../README.md")]
//!
//! # What a recording holds
//!
//! | type | what it is |
//! | --- | --- |
//! | [`Recording`] | The file, and the way to all the rest. |
//! | [`SiteInfo`] | A site: one operation in the compiled code that touches memory. |
//! | [`Launch`] | One run of a kernel. |
//! | [`Access`] | A request: one execution of a site by a warp, with an address for each active lane. |
//! | [`Allocation`], [`HostCopy`] | What the host allocated, and what it copied or filled. |
//! | [`Object`] | The allocation or variable that an address lies in; see [`Recording::object_at`]. |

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
