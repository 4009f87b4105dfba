//! Plumbing that knows nothing of CUDA.

pub mod cache;
pub mod command;
pub mod listener;
pub mod makefile;
pub mod output;
pub mod progress;

/// A mistake in what was asked for, as opposed to a failure in doing it. It has an exit status of its own.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);
