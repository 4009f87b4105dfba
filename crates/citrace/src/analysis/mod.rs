//! What requests cost and why, and which work races with which. No I/O.

pub mod advice;
pub mod caches;
pub mod costs;
pub mod occupancy;
pub mod streams;
pub mod trials;
