//! What users read: the per-line report as text and JSON, and the whole trace as JSON and JSON Lines.

pub mod export;
pub mod findings;
pub mod inspection;
mod summary;
mod tally;
pub mod text;
mod values;
mod waste;

pub use summary::Report;
