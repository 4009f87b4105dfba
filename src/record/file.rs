//! The file of one process's recording.
//!
//! It takes its name as soon as it can be read, so a run that is killed leaves it behind. From then on it is only
//! reached through its descriptor: a parallel run may take the name, and must not change what this one judges.

use crate::support::output::{self, Staged};
use citrace::model::RunInfo;
use citrace::trace::writer::Writer;
use citrace::trace::{Error, Recording};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

pub struct RecordingFile {
    file: File,
    /// The name that it was given, if any.
    path: Option<PathBuf>,
}

impl RecordingFile {
    /// Starts a recording in place of whatever has this path. Without a path, it is gone when cudainstr ends.
    pub(super) fn create(path: Option<PathBuf>, info: RunInfo) -> io::Result<RecordingFile> {
        let opening = Writer::opening(info)?;
        let file = match &path {
            Some(path) => {
                let mut staged = Staged::new(path)?;
                staged.write_all(&opening)?;
                staged.commit()?
            }
            None => {
                let mut file = tempfile::tempfile()?;
                file.write_all(&opening)?;
                file
            }
        };
        Ok(RecordingFile { file, path })
    }

    pub(super) fn writer(&self, max_bytes: u64) -> io::Result<Writer> {
        Writer::after_opening(self.file.try_clone()?, max_bytes)
    }

    /// `name` is what reports call it.
    pub(super) fn open(&self, name: &str) -> Result<Recording, Error> {
        Recording::of_file(self.file.try_clone()?, Path::new(name), name, false)
    }

    /// What has been written so far.
    pub(super) fn open_live(&self) -> Result<Recording, Error> {
        Recording::of_file(self.file.try_clone()?, Path::new("the recording"), "", true)
    }

    /// A path by which another process reaches this very file, for as long as cudainstr runs.
    pub(super) fn path_of_descriptor(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd()).into()
    }

    pub fn bytes(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    pub fn was_named(&self) -> bool {
        self.path.is_some()
    }

    /// Its path, unless it has none, or something else has replaced or removed it since.
    pub fn current_path(&self) -> Option<&Path> {
        let path = self.path.as_deref()?;
        let is_own = output::is_same_file(&path.metadata().ok()?, &self.file.metadata().ok()?);
        is_own.then_some(path)
    }

    pub fn copy_to(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut file = &self.file;
        file.rewind()?;
        io::copy(&mut file, out)?;
        Ok(())
    }
}
