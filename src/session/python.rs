//! Gets the packages of `python/` into every interpreter that a program starts.

use super::Regions;
use super::program::{inherited_list, list_for_loader};
use crate::toolchain::Workshop;
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::process::Command;

const INTERPRETER: &str = "python3";
/// `python/_cudainstr/regions.py` reads it.
const REGIONS_VARIABLE: &str = "CUDAINSTR_REGIONS";

pub fn is_script(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "py")
}

pub fn interpreter_for(script: &Path) -> Result<PathBuf> {
    ensure!(script.is_file(), "there is no script {}", script.display());
    which::which(INTERPRETER).ok().with_context(|| {
        format!(
            "there is no {INTERPRETER} on PATH to run {0}; activate its environment, or name an interpreter, as in `--exec .venv/bin/python {0}`",
            script.display()
        )
    })
}

/// Python imports the first `sitecustomize` on its path as it starts.
pub fn prepare_environment(command: &mut Command, workshop: &Workshop, regions: &Regions) -> Result<()> {
    let mut path = vec![workshop.own_sources()?.join("python")];
    path.extend(inherited_list("PYTHONPATH"));
    command.env("PYTHONPATH", list_for_loader(&path)?);
    match regions {
        Regions::All => command.env_remove(REGIONS_VARIABLE),
        Regions::Named(names) => command.env(REGIONS_VARIABLE, serde_json::to_string(names)?),
        Regions::Ignored => command.env(REGIONS_VARIABLE, "null"),
    };
    Ok(())
}
