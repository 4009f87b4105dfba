//! What the Rust side shares with the device code in `hooks/` and the host code in `runtime/`.
//!
//! Each layout and constant is defined here, once. `sources::unpack` writes a C++ header for each module into
//! `abi/`, beside those two folders. Layouts that only C++ uses stay in C++.

pub mod channel;
pub mod checks;
pub mod counters;
pub mod debugger;
pub mod framing;
mod header;
pub mod message;
pub mod request;
pub mod sources;
pub mod symbols;
