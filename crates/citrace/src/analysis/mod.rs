//! What requests cost and why, and which work races with which. No I/O.

pub mod advice;
pub mod costs;
pub mod streams;
