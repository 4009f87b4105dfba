//! What users read: the per-line report in each format, differences between reports, and exports.

mod coverage;
pub mod diff;
pub mod export;
pub mod findings;
mod format;
pub mod html;
pub mod inspection;
mod kernels;
mod processes;
mod summary;
mod tally;
pub mod text;
mod waste;

pub use coverage::Coverage;
pub use format::Format;
pub use summary::Report;
