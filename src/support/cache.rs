//! Keeps the results of build steps, by the content of everything that went into them.
//!
//! A step's key covers what is known before it runs. The key names a manifest: the files that the step
//! turned out to read or look for. The key and those files' contents together name the directory of results, which never
//! changes once it is there, so any number of commands can share the cache.

use anyhow::{Context, Result};
use std::ffi::OsStr;
use std::hash::{Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const MAX_BYTES: u64 = 2 << 30;
/// Results this fresh may be in use by another command, and are never evicted.
const GRACE: Duration = Duration::from_secs(3600);

/// Where builds and the fetched toolkit are kept. Only its owner can enter it.
pub fn directory() -> Result<PathBuf> {
    let directory = match std::env::var_os("CUDAINSTR_CACHE") {
        Some(named) => PathBuf::from(named),
        None => dirs::cache_dir()
            .context("there is no home directory for the cache; set CUDAINSTR_CACHE")?
            .join("cudainstr"),
    };
    let directory = std::path::absolute(directory)?;
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&directory).with_context(|| {
        format!(
            "cannot create the cache {}; set CUDAINSTR_CACHE to a place you can write",
            directory.display()
        )
    })?;
    Ok(directory)
}

/// The results of all steps lie below this.
pub fn builds_directory() -> Result<PathBuf> {
    Ok(directory()?.join("builds"))
}

/// A directory in the cache, one for each `owner`, that holds these links.
pub fn link_farm(owner: &Path, links: &[(impl AsRef<Path>, PathBuf)]) -> Result<PathBuf> {
    let owner = blake3::hash(owner.as_os_str().as_encoded_bytes()).to_hex();
    let farm = directory()?.join("links").join(&owner[..12]);
    fs_err::create_dir_all(&farm)?;
    for (name, target) in links {
        if let Err(error) = fs_err::os::unix::fs::symlink(target, farm.join(name))
            && error.kind() != std::io::ErrorKind::AlreadyExists
        {
            return Err(error.into());
        }
    }
    Ok(farm)
}

pub struct Cache {
    root: PathBuf,
}

/// Feeds `Hash` values to a hash that is strong enough to stand for them.
struct Digest(blake3::Hasher);

impl Hasher for Digest {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.finalize().as_bytes().first_chunk().copied().map_or(0, u64::from_le_bytes)
    }
}

pub fn digest(value: impl Hash) -> String {
    let mut digest = Digest(blake3::Hasher::new());
    value.hash(&mut digest);
    digest.0.finalize().to_hex()[..32].to_owned()
}

/// Stands for a tool that is too large to read on every run.
pub fn stamp(tool: &Path) -> impl Hash + use<> {
    (tool.to_owned(), tool.metadata().ok().map(|file| (file.len(), file.mtime(), file.mtime_nsec())))
}

/// A path that a step's results depend on.
#[derive(Clone, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub struct Input {
    path: PathBuf,
    /// Otherwise the step only looked for it, and all that matters is whether it is there.
    is_read: bool,
}

/// What is at an input's path, as far as a step can tell.
#[derive(Hash)]
enum State {
    Missing,
    Directory,
    File(Option<blake3::Hash>),
}

impl Input {
    pub fn list(read: Vec<PathBuf>, looked_for: Vec<PathBuf>) -> Vec<Input> {
        let read = read.into_iter().map(|path| Input { path, is_read: true });
        read.chain(looked_for.into_iter().map(|path| Input { path, is_read: false })).collect()
    }

    fn state(&self) -> State {
        match self.path.metadata() {
            Err(_) => State::Missing,
            Ok(found) if found.is_dir() => State::Directory,
            Ok(_) if self.is_read => State::File(hash_file(&self.path).ok()),
            Ok(_) => State::File(None),
        }
    }

    fn was_saved_since(&self, start: SystemTime) -> bool {
        let file = self.path.metadata().ok().filter(|found| found.is_file());
        let saved = file.and_then(|file| file.modified().ok());
        saved.is_some_and(|time| time > start && time <= SystemTime::now())
    }

    /// A manifest is these, each ended by a zero byte.
    fn to_entry(&self) -> Vec<u8> {
        let kind = if self.is_read { b"r" } else { b"l" };
        [kind, self.path.as_os_str().as_bytes(), b"\0"].concat()
    }

    fn from_entry(entry: &[u8]) -> Option<Input> {
        let (&kind, path) = entry.split_first()?;
        Some(Input { path: OsStr::from_bytes(path).into(), is_read: kind == b'r' })
    }
}

fn hash_file(path: &Path) -> std::io::Result<blake3::Hash> {
    Ok(blake3::Hasher::new().update_reader(std::fs::File::open(path)?)?.finalize())
}

impl Cache {
    pub fn open() -> Result<Cache> {
        let root = builds_directory()?;
        // What is in here gets run, and holds the text of sources.
        fs_err::create_dir_all(&root)?;
        let found = fs_err::metadata(&root)?;
        anyhow::ensure!(
            found.uid() == nix::unistd::geteuid().as_raw(),
            "{} belongs to another user; set CUDAINSTR_CACHE to a directory of your own",
            root.display()
        );
        if found.mode() & 0o077 != 0 {
            fs_err::set_permissions(&root, PermissionsExt::from_mode(0o700))?;
        }
        Ok(Cache { root })
    }

    /// The directory of a step's results. On a miss, `make` fills an empty directory, and returns the files
    /// whose content, or absence, the results depend on.
    pub fn step(&self, key: impl Hash, make: impl FnOnce(&Path) -> Result<Vec<Input>>) -> Result<PathBuf> {
        let key = digest(key);
        let manifest = self.manifest_of(&key);
        if let Some(results) = self.look_up(&key, &manifest) {
            return Ok(results);
        }
        let staging = tempfile::tempdir_in(&self.root)?;
        let started = staging.path().metadata()?.modified()?;
        let mut inputs = make(staging.path())?;
        inputs.retain(|input| !input.path.starts_with(staging.path()));
        inputs.sort();
        inputs.dedup();
        let mut results = self.results_of(&key, &inputs);
        // A file that was saved during the step may have been read before that, so nothing may find these results.
        if inputs.iter().any(|input| input.was_saved_since(started)) {
            results = self.root.join(digest(staging.path()));
        }
        // Another command may have made the same results meanwhile, and they are as good.
        if let Err(error) = fs_err::rename(staging.path(), &results)
            && !results.is_dir()
        {
            return Err(error.into());
        }
        let list = Vec::from_iter(inputs.iter().flat_map(Input::to_entry));
        super::output::write_bytes(Some(&manifest), &list)?;
        self.evict();
        Ok(results)
    }

    /// The directory of a step's results, if it has run with the inputs as they are now.
    pub fn find(&self, key: impl Hash) -> Option<PathBuf> {
        let key = digest(key);
        self.look_up(&key, &self.manifest_of(&key))
    }

    fn manifest_of(&self, key: &str) -> PathBuf {
        self.root.join(format!("{key}.inputs"))
    }

    fn look_up(&self, key: &str, manifest: &Path) -> Option<PathBuf> {
        let list = std::fs::read(manifest).ok()?;
        let inputs = Vec::from_iter(list.split(|&byte| byte == 0).filter_map(Input::from_entry));
        let results = self.results_of(key, &inputs);
        // The time tells `evict` that they are in use. A read-only cache serves all the same.
        _ = std::fs::File::open(&results).ok()?.set_modified(SystemTime::now());
        Some(results)
    }

    fn results_of(&self, key: &str, inputs: &[Input]) -> PathBuf {
        let states = Vec::from_iter(inputs.iter().map(|input| (input, input.state())));
        self.root.join(digest((key, states)))
    }

    /// Removes what was used longest ago, until the rest fits.
    fn evict(&self) {
        let mut entries = Vec::from_iter(children(&self.root).filter_map(age_and_size));
        entries.sort();
        let mut total = 0;
        for (age, bytes, path) in entries {
            total += bytes;
            // Renaming first means that no command sees a half-removed directory of results.
            let doomed = path.with_extension("evicted");
            if total > MAX_BYTES && age > GRACE && std::fs::rename(&path, &doomed).is_ok() {
                _ = std::fs::remove_dir_all(&doomed).or_else(|_| std::fs::remove_file(&doomed));
            }
        }
    }
}

/// Other commands add and remove entries meanwhile, so what cannot be read is passed over.
fn children(directory: &Path) -> impl Iterator<Item = std::fs::DirEntry> + use<> {
    std::fs::read_dir(directory).into_iter().flatten().flatten()
}

fn age_and_size(entry: std::fs::DirEntry) -> Option<(Duration, u64, PathBuf)> {
    let own = entry.metadata().ok()?;
    let age = own.modified().ok()?.elapsed().unwrap_or_default();
    let inside: u64 = children(&entry.path()).filter_map(|file| Some(file.metadata().ok()?.len())).sum();
    Some((age, own.len() + inside, entry.path()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_runs_again_only_when_an_input_changes_or_appears() {
        let (root, sources) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let cache = Cache { root: root.path().into() };
        let (header, absent) = (sources.path().join("a.h"), sources.path().join("b.h"));
        let ran_after_writing = |path: &Path, text: &str| {
            std::fs::write(path, text).unwrap();
            let mut ran = false;
            let make = |_: &Path| {
                ran = true;
                Ok(Input::list(vec![header.clone()], vec![absent.clone()]))
            };
            assert!(cache.step("key", make).unwrap().is_dir());
            ran
        };
        assert!(ran_after_writing(&header, "one"));
        assert!(!ran_after_writing(&header, "one"));
        assert!(ran_after_writing(&header, "two"));
        assert!(!ran_after_writing(&header, "one"));
        assert!(ran_after_writing(&absent, ""));
        assert!(!ran_after_writing(&absent, "it was only looked for"));
    }
}
