//! The recording: its file format, writing it, and reading it back. `docs/trace-format.md` describes it.

pub mod codec;
mod filter;
pub mod frame;
mod import;
mod index;
mod input;
mod items;
mod kernels;
mod launches;
mod lifetimes;
mod reader;
mod requests;
mod scan;
mod sites;
mod specimen;
pub mod writer;

pub use items::{Access, Allocation, HostCopy, Object};
pub use launches::Launch;
pub use reader::Recording;
pub use sites::{SiteInfo, SourceLocation, is_ptx_file};
pub use {
    filter::Filter,
    input::Input,
    items::{Call, HostOrdering, Step},
    launches::Place,
    scan::uninstrumented_kernel_gap,
    specimen::{PackedSpecimen, SPECIMEN_TURNS, Specimen, Taken},
};

/// Why a file cannot be read as a recording. Damage past the header is no error: see [`Recording::gaps`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("{0} is not a cudainstr recording; make one with `cudainstr run`")]
    NotARecording(String),
    #[error("{0} has format version {1}, and this cudainstr reads up to {max}; upgrade cudainstr", max = frame::VERSION)]
    NewerVersion(String, u32),
    #[error("{0} is not a cudainstr recording, nor an export of one: {1}")]
    NotAnExport(String, String),
}
