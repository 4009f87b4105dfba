//! Compiled code: cubins, fat binaries, their debug info, and what cudainstr stores beside them.

pub mod convergence;
pub mod dwarf;
pub mod embedded;
pub mod fatbin;
pub mod units;
