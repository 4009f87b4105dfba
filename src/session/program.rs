//! From what the user named to a program that can start: building it, or seeing what it was built for.

use super::building::open_workshop;
use super::device::Device;
use super::{Audience, Recipe, Request, python};
use crate::build::host_libraries::HostLibrary;
use crate::build::{Flags, Input, Target};
use crate::image::embedded::{self, Entry};
use crate::support::Usage;
use crate::toolchain::{self, Clang, Workshop};
use anyhow::{Context, Result, anyhow, bail};
use citrace::model::{Checks, Mode};
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

const NVTX_VARIABLE: &str = "NVTX_INJECTION64_PATH";

/// Where the program comes from.
pub enum Origin {
    /// With the first of the files.
    Sources(PathBuf),
    Built(PathBuf),
    Script(PathBuf),
    Launcher(PathBuf),
}

impl Origin {
    pub fn of(request: &Request) -> Result<(Origin, Flags)> {
        if let Some(name) = &request.launcher {
            let path = which::which(name).with_context(|| format!("cannot start {}", name.display()))?;
            return Ok((Origin::Launcher(path), Flags::default()));
        }
        if let [first, rest @ ..] = &request.recipe.words[..]
            && python::is_script(first.as_ref())
        {
            if let Some(word) = rest.first() {
                let (script, word) = (first.display(), word.display());
                bail!(Usage(format!("put a script's own arguments after `--`, as in `{script} -- {word}`")));
            }
            return Ok((Origin::Script(first.into()), Flags::default()));
        }
        let flags = request.recipe.flags_for_program()?;
        if let [Input::Binary(path)] = &flags.inputs[..]
            && !is_linkable(path)
        {
            return Ok((Origin::Built(path.clone()), flags));
        }
        let first = flags.files().next().context("there is nothing to build")?;
        Ok((Origin::Sources(first.into()), flags))
    }

    pub fn path(&self) -> &Path {
        let (Origin::Sources(path) | Origin::Built(path) | Origin::Script(path) | Origin::Launcher(path)) =
            self;
        path
    }

    /// What the program and its recording are named after.
    pub fn stem(&self) -> &OsStr {
        self.path().file_stem().unwrap_or_default()
    }
}

pub struct Program {
    pub workshop: Arc<Workshop>,
    /// What a build for the device would be for.
    pub target: Target,
    pub mode: Mode,
    pub checks: Checks,
    /// Not built with `-G`.
    pub is_optimised: bool,
    /// Its code has stops for a debugger, or gets them when it is loaded.
    pub can_stop: bool,
    pub has_hooks_built_in: bool,
    /// Code below these is not the user's own.
    pub library_directories: Vec<PathBuf>,
    executable: PathBuf,
    /// Its `argv[0]`, which never shows the cache.
    name: PathBuf,
    /// What the executable interprets.
    script: Option<PathBuf>,
    /// In the order in which they are preloaded. The shim is the first.
    libraries: Vec<HostLibrary>,
}

impl Program {
    pub fn prepare(
        origin: &Origin,
        flags: &Flags,
        recipe: &Recipe,
        device: &Device,
        audience: &dyn Audience,
    ) -> Result<Program> {
        let workshop = Arc::new(open_workshop(flags, recipe.quiet, audience)?);
        device.check_driver(&workshop.toolkit)?;
        let target = Target::choose(&flags.architectures, Some(device.architecture()));
        let mut mode = recipe.mode;
        let mut checks = recipe.checks();
        let mut is_optimised = !flags.compile.device_debug;
        let mut can_stop = true;
        let mut name = origin.path().to_owned();
        let mut script = None;
        let entry = if let Origin::Built(path) = origin { first_entry(path, device)? } else { None };
        let mut has_hooks_built_in = entry.is_some();

        let (executable, libraries, library_directories) = match (origin, entry) {
            (Origin::Sources(_), _) => {
                let (built, libraries) = std::thread::scope(|scope| {
                    let libraries = scope.spawn(|| device.libraries(&workshop));
                    let built = recipe.with_builder(&workshop, flags, target, audience, |builder| {
                        Ok((builder.program()?, builder.library_directories(), builder.instruments()))
                    });
                    (built, citrace::parallel::join(libraries))
                });
                let (executable, library_directories, instruments) = built?;
                has_hooks_built_in = instruments;
                device.check_runs("the program", target.machine)?;
                name = Path::new(".").join(origin.stem());
                (executable, libraries?, library_directories)
            }
            (Origin::Built(path), Some(Entry { unit, library_directories, .. })) => {
                recipe.refuse_for_built_program()?;
                is_optimised = !unit.has_stops;
                can_stop = unit.has_stops;
                if let Some(built_for) = unit.mode {
                    check_mode(path, built_for, recipe.mode, audience)?;
                    mode = built_for;
                    if recipe.checks.is_empty() {
                        checks = unit.checks;
                    }
                }
                (
                    path.clone(),
                    device.libraries(&workshop)?,
                    directories_of_built(&library_directories, &workshop),
                )
            }
            (Origin::Script(path), _) => {
                recipe.refuse_for_unknown_program()?;
                // Python finds its virtual environment by its `argv[0]`.
                name = python::interpreter_for(path)?;
                script = Some(path.clone());
                (name.clone(), device.libraries(&workshop)?, directories_of_built(&[], &workshop))
            }
            (Origin::Built(path) | Origin::Launcher(path), _) => {
                recipe.refuse_for_unknown_program()?;
                if recipe.values && matches!(origin, Origin::Launcher(_)) {
                    audience.note("code that cudainstr compiled with clang has values only if it was built with --values");
                }
                (path.clone(), device.libraries(&workshop)?, directories_of_built(&[], &workshop))
            }
        };
        Ok(Program {
            workshop,
            target,
            mode,
            checks,
            is_optimised,
            can_stop,
            has_hooks_built_in,
            library_directories,
            executable,
            name,
            script,
            libraries,
        })
    }

    pub fn command(&self, request: &Request) -> Result<Command> {
        let mut command = Command::new(std::path::absolute(&self.executable)?);
        command.arg0(&self.name).args(&self.script).args(&request.arguments);

        // Libraries are named without their directories, since `LD_PRELOAD` cannot hold a path with a space.
        let mut directories = Vec::from_iter(self.libraries.iter().map(|library| library.directory.clone()));
        directories.extend(inherited_list("LD_LIBRARY_PATH"));
        // Python's packages bring their own copies of the toolkit's libraries, which must not be hidden.
        if self.script.is_none() {
            directories.push(self.workshop.toolkit.libraries());
        }
        command.env("LD_LIBRARY_PATH", list_for_loader(&directories)?);
        let mut preloaded = inherited_list("LD_PRELOAD");
        preloaded.extend(self.libraries.iter().map(|library| PathBuf::from(&library.name)));
        command.env("LD_PRELOAD", list_for_loader(&preloaded)?);
        // NVTX opens the tool that this names, and tells it of an allocator's parts.
        if std::env::var_os(NVTX_VARIABLE).is_none() {
            command.env(NVTX_VARIABLE, &self.libraries[0].name);
        }
        python::prepare_environment(&mut command, &self.workshop, &request.regions)?;
        Ok(command)
    }
}

fn is_linkable(path: &Path) -> bool {
    matches!(path.extension().and_then(OsStr::to_str), Some("o" | "a" | "so"))
}

/// What a program that cudainstr built says of its first unit, which speaks for all. None for any other program.
/// It is an error if it cannot run on `device`.
fn first_entry(path: &Path, device: &Device) -> Result<Option<Entry>> {
    let name = path.display().to_string();
    if !path.metadata().is_ok_and(|file| file.permissions().mode() & 0o111 != 0) {
        bail!("{name} is neither a CUDA source nor a program; name the .cu files, or an executable");
    }
    let mut is_first = true;
    let Some(entry) = embedded::read(path, |_| std::mem::take(&mut is_first))?.pop() else { return Ok(None) };
    device.check_runs(&name, entry.architecture.parse().map_err(|error: String| anyhow!(error))?)?;
    Ok(Some(entry))
}

fn check_mode(program: &Path, built_for: Mode, wanted: Mode, audience: &dyn Audience) -> Result<()> {
    let program = program.display();
    let cure = format!("build it with --mode {}", wanted.name());
    if (built_for, wanted) == (Mode::Trace, Mode::Profile) {
        audience.note(&format!(
            "{program} is built for tracing, which gives the same figures more slowly; for speed, {cure}"
        ));
    } else if built_for != wanted {
        bail!("{program} is built with --mode {}; {cure}", built_for.name());
    }
    Ok(())
}

/// This machine's library directories, and those that a program says it was built with. An older program says
/// nothing, and a launcher's programs are not known yet. Those were most likely built by the clang here, if any.
fn directories_of_built(said: &[String], workshop: &Workshop) -> Vec<PathBuf> {
    let clang = if said.is_empty() { Clang::find().ok() } else { None };
    let mut directories = toolchain::library_directories(Some(&workshop.toolkit), clang.as_ref());
    directories.extend(said.iter().map(PathBuf::from));
    directories
}

pub fn inherited_list(variable: &str) -> Vec<PathBuf> {
    match std::env::var_os(variable) {
        Some(list) if !list.is_empty() => std::env::split_paths(&list).collect(),
        _ => Vec::new(),
    }
}

pub fn list_for_loader(paths: &[PathBuf]) -> Result<OsString> {
    std::env::join_paths(paths).map_err(|_| {
        anyhow!("the path of the cache or the toolkit has a colon, which the loader cannot take; move it")
    })
}
