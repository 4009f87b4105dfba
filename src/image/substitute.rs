//! The file that is loaded in place of a program's own image.
//!
//! It is a fat binary, followed by what a built program keeps in its section of units. The shim maps it and hands its
//! start to CUDA, which reads no further than the fat binary goes.

use super::embedded::Entry;
use super::fatbin;
use anyhow::Result;

pub fn lay_out(fatbin: &[u8], entries: &[Entry]) -> Result<Vec<u8>> {
    let mut file = fatbin.to_vec();
    for entry in entries {
        file.extend(entry.to_bytes()?);
    }
    Ok(file)
}

/// The fat binary and the units, if the file is a substitute.
pub fn parts_of(file: &[u8]) -> Option<(&[u8], &[u8])> {
    file.split_at_checked(fatbin::at_start(file)?.end)
}
