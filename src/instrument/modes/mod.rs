//! What each mode does. A mode first decides, as plain data, and then writes what it decided.

pub mod check;
pub mod profile;
pub mod trace;
