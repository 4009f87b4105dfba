//! What every kind of build needs, whichever compiler it uses.

use super::{Toolkit, sources};
use crate::support::cache::{self, Cache};
use crate::support::progress::Progress;
use anyhow::{Context, Result};
use std::hash::Hash;
use std::path::{Path, PathBuf};

/// The toolkit, the cache, and the place where tools' messages are shown. It needs neither clang nor libLLVM.
pub struct Workshop {
    pub toolkit: Toolkit,
    pub cache: Cache,
    pub progress: Progress,
    /// Stands for this cudainstr and this toolkit in the cache's keys.
    pub key: String,
}

impl Workshop {
    pub fn open(cuda_path: Option<&Path>, quiet: bool) -> Result<Workshop> {
        let toolkit = Toolkit::find(cuda_path)?;
        let ptxas = cache::stamp(&toolkit.tool("ptxas"));
        let key = cache::digest((env!("CARGO_PKG_VERSION"), ptxas, toolkit.version));
        Ok(Workshop { toolkit, cache: Cache::open()?, progress: Progress::new(quiet), key })
    }

    /// The directory in which `hooks/`, `runtime/` and `python/` lie unpacked.
    pub fn own_sources(&self) -> Result<PathBuf> {
        self.cache.step(sources::FILES, |out| {
            sources::unpack(out)?;
            Ok(Vec::new())
        })
    }

    /// The directory that holds `what`, which is built from cudainstr's own sources. If the cache lacks it, `make`
    /// is given those sources and an empty directory to fill.
    pub fn build_once(
        &self,
        what: &str,
        key: impl Hash,
        make: impl FnOnce(&Path, &Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let sources = self.own_sources()?;
        self.cache.step((what, key, &sources, &self.key), |out| {
            let _task = self.progress.task(format!("building {what}, once"));
            make(&sources, out).with_context(|| format!("cannot build {what}"))?;
            Ok(Vec::new())
        })
    }
}
