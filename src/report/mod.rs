//! What users read: the per-line report in each format, differences between reports, and exports.

pub mod diff;
pub mod export;
pub mod findings;
pub mod html;
pub mod inspection;
mod summary;
mod tally;
pub mod text;
mod waste;

pub use summary::Report;
