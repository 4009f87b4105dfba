//! Installs NVIDIA's wheels into folders of the cache.

use crate::support::cache;
use anyhow::{Result, ensure};
use std::path::PathBuf;
use std::process::Command;

/// It is laid out like a toolkit.
pub fn root_in_cache(folder: &str) -> Result<PathBuf> {
    Ok(cache::directory()?.join(folder).join("nvidia/cu13"))
}

/// Replaces whatever the folder holds.
pub fn install(requirement: &str, folder: &str) -> Result<()> {
    let cache = cache::directory()?;
    let staging = tempfile::tempdir_in(&cache)?;
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "install", "--disable-pip-version-check", "--only-binary=:all:", requirement]);
    pip.arg("--target").arg(staging.path()).stdout(std::io::stderr());
    ensure!(
        pip.status().is_ok_and(|status| status.success()),
        "pip could not fetch {requirement}; check the network, and that pip is installed (apt install python3-pip)"
    );
    let destination = cache.join(folder);
    _ = fs_err::remove_dir_all(&destination);
    Ok(fs_err::rename(staging.path(), &destination)?)
}
