//! A file that has no name until it is whole, so that nothing is left behind however cudainstr ends.

use super::{behind_links, folder_of};
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::sys::signal::{SigSet, SigmaskHow};
use std::fs::{File, Permissions};
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

/// Before the umask.
pub const PLAIN_MODE: u32 = 0o666;

/// A file that takes the place of another, or of what a link leads to, only once it is committed.
pub struct Staged {
    file: File,
    destination: PathBuf,
    mode: u32,
}

impl Staged {
    pub fn new(path: &Path) -> io::Result<Staged> {
        Staged::with_mode(path, PLAIN_MODE)
    }

    /// `mode` is for a new file. One that is replaced keeps its own.
    pub(super) fn with_mode(path: &Path, mode: u32) -> io::Result<Staged> {
        let destination = behind_links(path);
        let folder = folder_of(&destination);
        let unnamed =
            File::options().read(true).write(true).mode(mode).custom_flags(libc::O_TMPFILE).open(folder);
        // NFS has no O_TMPFILE. There the file is made with a name, which it loses at once.
        let file = unnamed.or_else(|_| tempfile::tempfile_in(folder))?;
        Ok(Staged { file, destination, mode })
    }

    /// Returns the file, which stays this process's own even if another takes its name.
    pub fn commit(self) -> io::Result<File> {
        // Only a rename replaces a file in one step, so this one needs a temporary name for a moment.
        let _held = HeldSignals::new()?;
        let named = self.link().or_else(|_| self.copy())?;
        self.inherit_access(named.as_file())?;
        Ok(named.persist(&self.destination)?)
    }

    fn link(&self) -> io::Result<NamedTempFile> {
        let own_path = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        tempfile::Builder::new().make_in(folder_of(&self.destination), |name| {
            let file = self.file.try_clone()?;
            nix::unistd::linkat(AT_FDCWD, own_path.as_str(), AT_FDCWD, name, AtFlags::AT_SYMLINK_FOLLOW)?;
            Ok(file)
        })
    }

    /// For a file that once had a name, since that cannot be given another.
    fn copy(&self) -> io::Result<NamedTempFile> {
        let mut named = tempfile::Builder::new()
            .permissions(Permissions::from_mode(self.mode))
            .tempfile_in(folder_of(&self.destination))?;
        self.inherit_access(named.as_file())?;
        let mut source = &self.file;
        source.rewind()?;
        io::copy(&mut source, named.as_file_mut())?;
        Ok(named)
    }

    fn inherit_access(&self, successor: &File) -> io::Result<()> {
        let Ok(old) = self.destination.metadata() else { return Ok(()) };
        // Only root may give a file away, and others only to a group of their own.
        _ = fchown(successor, None, Some(old.gid()));
        _ = fchown(successor, Some(old.uid()), None);
        let mut mode = old.mode() & 0o777;
        let is_program = self.mode & 0o100 != 0;
        if is_program && mode & 0o100 == 0 {
            // Whoever may read it may run it.
            mode |= (mode & 0o444) >> 2;
        }
        // A file system without modes refuses any change, so none is asked for needlessly.
        if successor.metadata()?.mode() & 0o777 == mode {
            return Ok(());
        }
        successor.set_permissions(Permissions::from_mode(mode))
    }
}

impl Write for Staged {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Makes Ctrl-C and its like wait until this is dropped.
struct HeldSignals {
    before: SigSet,
}

impl HeldSignals {
    fn new() -> io::Result<HeldSignals> {
        Ok(HeldSignals { before: SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)? })
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        _ = self.before.thread_set_mask();
    }
}

#[test]
fn a_file_that_cannot_be_linked_is_copied() {
    let folder = tempfile::tempdir().unwrap();
    let destination = folder.path().join("out");
    std::fs::write(&destination, "old").unwrap();
    std::fs::set_permissions(&destination, Permissions::from_mode(0o640)).unwrap();
    let unlinked = NamedTempFile::new_in(&folder).unwrap().into_file();
    let mut staged = Staged { file: unlinked, destination: destination.clone(), mode: PLAIN_MODE };
    staged.write_all(b"new").unwrap();
    staged.commit().unwrap().write_all(b" and more").unwrap();
    assert_eq!(std::fs::read_to_string(&destination).unwrap(), "new and more");
    assert_eq!(destination.metadata().unwrap().mode() & 0o777, 0o640);
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
}
