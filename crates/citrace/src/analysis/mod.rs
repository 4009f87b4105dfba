//! What requests cost, and why. No I/O.

pub mod advice;
pub mod costs;
