//! Writing results so that a failure leaves an existing file as it was.

mod staged;
mod vetting;

pub use staged::Staged;
pub use vetting::{Content, Output, is_same_file, vet};

use anyhow::{Context, Result};
use std::io::{BufWriter, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const BUFFER_BYTES: usize = 1 << 20;

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// Whether the path is `-`, which stands for stdin or stdout.
pub fn is_dash(path: &Path) -> bool {
    path == Path::new("-")
}

/// Whether the path is a device, a pipe or an open descriptor such as `/dev/stdout`. Those are written into, and
/// never replaced.
pub fn is_stream(path: &Path) -> bool {
    let folder = folder_of(path);
    let is_descriptor = path.is_symlink()
        && (folder == "/dev" || folder == "/dev/fd" || folder.starts_with("/proc") && folder.ends_with("fd"));
    is_descriptor || path.metadata().is_ok_and(|existing| !existing.is_file() && !existing.is_dir())
}

/// Writes to the file, or to stdout. A reader that has closed its pipe has what it wanted, which is no error.
pub fn write_to(path: Option<&Path>, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let result = match path.filter(|path| !is_dash(path)) {
        Some(path) => replace_file(path, write),
        None => buffered(std::io::stdout().lock(), write),
    };
    match result {
        Err(error) if is_closed_pipe(&error) => Ok(()),
        result => result,
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

/// `write_to`, for what is at hand as a whole.
pub fn write_bytes(path: Option<&Path>, bytes: &[u8]) -> Result<()> {
    write_to(path, |out| {
        out.write_all(bytes)?;
        Ok(())
    })
}

pub fn json(value: &impl serde::Serialize, out: &mut dyn Write) -> Result<()> {
    serde_json::to_writer_pretty(&mut *out, value).map_err(std::io::Error::from)?;
    writeln!(out)?;
    Ok(())
}

pub fn replace_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    replace(path, staged::PLAIN_MODE, write)
}

/// Copies a file, so that a program stays one. A program that is running from `to` is not disturbed.
pub fn copy_file(from: &Path, to: &Path) -> Result<()> {
    let mut source = fs_err::File::open(from)?;
    let mode = source.metadata()?.permissions().mode();
    replace(to, mode, |out| {
        std::io::copy(&mut source, out)?;
        Ok(())
    })
}

fn replace(path: &Path, mode: u32, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let result = if is_stream(path) { append(path, write) } else { stage_and_commit(path, mode, write) };
    result.with_context(|| format!("cannot write {}", path.display()))
}

/// Behind /dev/stdout may be a log, which already holds what the program printed.
fn append(stream: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    buffered(std::fs::File::options().append(true).open(stream)?, write)
}

fn stage_and_commit(path: &Path, mode: u32, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut staged = Staged::with_mode(path, mode)?;
    buffered(&mut staged, write)?;
    staged.commit()?;
    Ok(())
}

fn buffered(sink: impl Write, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, sink);
    write(&mut out)?;
    out.flush()?;
    Ok(())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Where a write to `path` lands. Unlike `canonicalize`, this works for a file that is not there yet.
fn behind_links(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        let Ok(target) = path.read_link() else { break };
        path = folder_of(&path).join(target);
    }
    match (folder_of(&path).canonicalize(), path.file_name()) {
        (Ok(folder), Some(name)) => folder.join(name),
        _ => path,
    }
}
