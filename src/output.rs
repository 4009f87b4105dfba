//! Writing results so that a failure leaves an existing file as it was.

use anyhow::{Context, Result};
use std::fs::Permissions;
use std::io::{BufWriter, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const BUFFER_BYTES: usize = 1 << 20;

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Writes to the file, or to stdout. A reader that has closed its pipe has what it wanted, which is no error.
pub fn write_to(path: Option<&Path>, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let result = match path.filter(|&path| path != Path::new("-")) {
        Some(path) => replace_file(path, write),
        None => buffered(std::io::stdout().lock(), write),
    };
    let closed_pipe = |error: &anyhow::Error| {
        error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    };
    result.or_else(|error| if closed_pipe(&error) { Ok(()) } else { Err(error) })
}

pub fn json(value: &impl serde::Serialize, out: &mut dyn Write) -> Result<()> {
    serde_json::to_writer_pretty(&mut *out, value).map_err(std::io::Error::from)?;
    Ok(writeln!(out)?)
}

pub fn replace_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    replace(path, 0o666, write)
}

/// Copies a file with its permissions. A program that is running from `to` is not disturbed.
pub fn copy_file(from: &Path, to: &Path) -> Result<()> {
    let mut source = fs_err::File::open(from)?;
    replace(to, source.metadata()?.permissions().mode(), |out| Ok(std::io::copy(&mut source, out).map(drop)?))
}

/// A file that takes the place of another, or of what a link leads to, only once it is committed.
pub struct Staged(tempfile::NamedTempFile, std::path::PathBuf);

impl Staged {
    pub fn new(path: &Path) -> Result<Staged> {
        Staged::with_mode(path, 0o666)
    }

    fn with_mode(path: &Path, mode: u32) -> Result<Staged> {
        let path = path.canonicalize().unwrap_or(path.into());
        Ok(Staged(
            tempfile::Builder::new()
                .permissions(Permissions::from_mode(mode))
                .tempfile_in(folder_of(&path))?,
            path,
        ))
    }

    pub fn commit(self) -> Result<()> {
        Ok(self.0.persist(self.1).map(drop)?)
    }
}

impl Write for Staged {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.as_file().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

fn replace(path: &Path, mode: u32, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let attempt = || {
        // A device, a pipe or a link to one, such as /dev/stdout, must stay what it is.
        let is_special = path.metadata().is_ok_and(|existing| !existing.is_file())
            || path.is_symlink() && path.starts_with("/dev");
        if is_special {
            return buffered(std::fs::File::create(path)?, write);
        }
        let mut staged = Staged::with_mode(path, mode)?;
        buffered(&mut staged, write)?;
        staged.commit()
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

fn buffered(sink: impl Write, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, sink);
    write(&mut out)?;
    Ok(out.flush()?)
}
