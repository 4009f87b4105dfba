//! Whole recordings, in formats that other tools read.

mod column;
pub mod json;
mod objects;
pub mod parquet;
pub mod perfetto;
mod values;
