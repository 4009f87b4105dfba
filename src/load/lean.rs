//! Gives a program that was built for more checks than a run asks the leanest of the forms that its build kept.

use super::{Loader, SUBSTITUTE};
use crate::image::embedded::{self, LeanForm};
use crate::instrument::ptx::Instrumented;
use crate::support::cache;
use crate::toolchain::Architecture;
use anyhow::{Context, Result, anyhow};
use std::path::{Path, PathBuf};

impl Loader {
    /// The file that takes the place of the unit's fat binary in the executable or library at `path`.
    pub fn lean_substitute_for(&self, path: &Path, unit: u64) -> Result<PathBuf> {
        let entry = embedded::read(path, |id| id == unit)?.pop().context("it has no such unit")?;
        let covers_run = |form: &LeanForm| self.checks.0 & !form.unit.checks.0 == 0;
        let form = entry.lean_forms.into_iter().find(covers_run).context("it has no leaner form")?;
        let [source, machine] = [&form.source_architecture, &entry.architecture]
            .map(|name| name.parse::<Architecture>().map_err(|_| anyhow!("{name} is no architecture")));
        let (source, machine) = (source?, machine?);

        let version = (&self.workshop.key, cache::stamp(&std::env::current_exe()?));
        let key =
            (SUBSTITUTE, version, machine, &form.ptx, &form.ptxas_options, serde_json::to_vec(&form.unit)?);
        let directory = self.workshop.cache.step(key, |out| {
            let module = Instrumented {
                ptx: form.ptx.clone(),
                unit: form.unit.clone(),
                register_limit: form.register_limit,
                is_debug: false,
                is_better_whole: false,
                ptxas_options: form.ptxas_options.clone(),
            };
            self.write_substitute(vec![module], machine, &(self.hooks)(source, machine)?, false, out)?;
            Ok(Vec::new())
        })?;
        Ok(directory.join(SUBSTITUTE))
    }
}
