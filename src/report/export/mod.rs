//! Whole recordings, in formats that other tools read.

pub mod json;
mod objects;
pub mod parquet;
pub mod perfetto;
mod values;
