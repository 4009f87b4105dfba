//! Finds or fetches Compute Sanitizer's public library, which patches machine code. It may not be redistributed.

use super::{Toolkit, wheels};
use anyhow::{Context, Result};
use std::path::PathBuf;

const LIBRARY: &str = "libsanitizer-public.so";
const WHEEL: &str = "nvidia-cuda-sanitizer-api==13.0.*";
const FETCHED: &str = "sanitizer-13.0";

pub fn find(toolkit: &Toolkit) -> Result<PathBuf> {
    let folders = [
        toolkit.root.join("compute-sanitizer"),
        toolkit.libraries(),
        wheels::root_in_cache(FETCHED)?.join("lib"),
    ];
    folders.iter().map(|folder| folder.join(LIBRARY)).find(|path| path.exists()).with_context(|| {
        format!(
            "patching machine code needs {LIBRARY}, which the toolkit at {} lacks; run `cudainstr setup` to fetch it",
            toolkit.root.display()
        )
    })
}

pub fn fetch(toolkit: &Toolkit) -> Result<PathBuf> {
    wheels::install(WHEEL, FETCHED)?;
    find(toolkit)
}
