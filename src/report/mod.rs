//! What users read: the per-line report in each format, differences between reports, and exports.

mod caches;
mod coverage;
mod cures;
pub mod diff;
pub mod export;
pub mod findings;
mod footprints;
mod format;
pub mod html;
pub mod inspection;
mod kernel_table;
mod kernels;
#[cfg(test)]
mod measured;
mod processes;
mod spending;
mod summary;
mod tally;
pub mod text;
mod waste;

pub use coverage::{Coverage, SAMPLE_FILTER};
pub use format::Format;
pub use spending::{Amount, Spending};
pub use summary::Report;
