//! Finding clang and the CUDA toolkit, and saying what is wrong with them.

mod architecture;
mod clang;
pub mod gpu;
mod toolkit;

pub use architecture::Architecture;
pub use clang::Clang;
pub use toolkit::{Toolkit, Version};

use anyhow::{Context, Result, bail};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Where builds and the fetched toolkit are kept. Only its owner can enter it.
pub fn cache_directory() -> Result<PathBuf> {
    let directory = std::env::var_os("CUDAINSTR_CACHE")
        .map(PathBuf::from)
        .or_else(|| Some(dirs::cache_dir()?.join("cudainstr")));
    let directory = std::path::absolute(
        directory.context("there is no home directory for the cache; set CUDAINSTR_CACHE")?,
    )?;
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&directory).with_context(|| {
        format!(
            "cannot create the cache {}; set CUDAINSTR_CACHE to a place you can write",
            directory.display()
        )
    })?;
    Ok(directory)
}

/// A directory in the cache, one for each `owner`, that holds these links.
pub fn link_farm(owner: &Path, links: &[(impl AsRef<Path>, PathBuf)]) -> Result<PathBuf> {
    let directory = cache_directory()?
        .join("links")
        .join(&blake3::hash(owner.as_os_str().as_encoded_bytes()).to_hex()[..12]);
    fs_err::create_dir_all(&directory)?;
    for (name, target) in links {
        match fs_err::os::unix::fs::symlink(target, directory.join(name)) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => return Err(error.into()),
            _ => {}
        }
    }
    Ok(directory)
}

/// Directories whose files are not the user's own code.
pub fn library_directories(toolkit: Option<&Toolkit>, clang: Option<&Clang>) -> Vec<PathBuf> {
    let system = ["/usr/include", "/usr/lib", "/usr/local/include"].map(PathBuf::from);
    let installed =
        [toolkit.map(|toolkit| toolkit.root.join("include")), clang.map(Clang::library_directory)];
    let ours = cache_directory().ok().map(|cache| cache.join("builds"));
    let named: Vec<_> = system.into_iter().chain(installed.into_iter().flatten()).chain(ours).collect();
    let resolved: Vec<_> = named.iter().filter_map(|directory| directory.canonicalize().ok()).collect();
    [named, resolved].concat()
}

/// What a tool prints when asked a question.
fn answer(command: &mut Command) -> Result<String> {
    let tool = Path::new(command.get_program()).display().to_string();
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {tool}"))?;
    if !output.status.success() {
        bail!("{tool} does not work: {}", String::from_utf8_lossy(&output.stderr).trim());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
