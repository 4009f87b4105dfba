//! Plumbing that knows nothing of CUDA.

pub mod listener;
pub mod output;
