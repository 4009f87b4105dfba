//! From sources to an instrumented program: clang, the pass, ptxas, nvlink and the host linker, cached.
//!
//! `choice` settles whether clang builds, or `nvcc`, whose programs are instrumented when they are loaded.
//! `Builder` only orders the steps. `compile` makes an object of each source, `hook_libraries` the device code that
//! hooks call, and `link` joins them. `host_libraries` makes what is loaded into a program when it runs, and is the
//! one part that needs neither clang nor libLLVM.

mod bitcode;
mod choice;
mod compile;
mod compiler;
mod debug_info;
mod device_half;
mod driver;
mod explanations;
mod flag_table;
mod flag_values;
mod flags;
mod hook_libraries;
mod host_half;
pub mod host_libraries;
mod jobs;
mod link;
mod nvcc;
mod ptx_edits;
mod shadowing;
mod target;

pub use bitcode::{adopt_device_code, instrument_file};
pub use choice::{Build, CompilerChoice};
pub use compiler::Compiler;
pub use flags::{Action, Flags, Input};
pub use hook_libraries::HookLibraries;
pub use target::Target;

use crate::support::{makefile, output};
use crate::toolchain::{self, Workshop};
use anyhow::{Context, Result};
use flags::Language;
use link::Linker;
use nvcc::Nvcc;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Makes what one command line asks for.
pub struct Builder<'a> {
    workshop: &'a Workshop,
    tools: Tools<'a>,
    flags: &'a Flags,
}

enum Tools<'a> {
    Clang(Compiler<'a>),
    Nvcc(Nvcc<'a>),
}

impl<'a> Builder<'a> {
    fn with_clang(compiler: Compiler<'a>, flags: &'a Flags) -> Builder<'a> {
        Builder { workshop: compiler.workshop, tools: Tools::Clang(compiler), flags }
    }

    fn with_nvcc(workshop: &'a Workshop, flags: &'a Flags, target: Target) -> Result<Builder<'a>> {
        Ok(Builder { workshop, tools: Tools::Nvcc(Nvcc::new(workshop, flags, target)?), flags })
    }

    /// Whether what it makes has hooks in it. Otherwise they go in when the code is loaded.
    pub fn instruments(&self) -> bool {
        matches!(self.tools, Tools::Clang(_))
    }

    /// Code below these is not the user's own.
    pub fn library_directories(&self) -> Vec<PathBuf> {
        match &self.tools {
            Tools::Clang(compiler) => compiler.library_directories(),
            Tools::Nvcc(_) => toolchain::library_directories(Some(&self.workshop.toolkit), None),
        }
    }

    /// Builds the program, and returns where it is in the cache.
    pub fn program(&self) -> Result<PathBuf> {
        let name =
            self.flags.files().next().and_then(Path::file_stem).context("there is nothing to build")?;
        let link_line = self.link_line()?;
        match &self.tools {
            Tools::Clang(compiler) => Linker { compiler, flags: self.flags }.program(&link_line, name),
            Tools::Nvcc(nvcc) => nvcc.program(&link_line, name),
        }
    }

    /// Compiles the sources, and returns where their objects are in the cache.
    pub fn objects(&self) -> Result<Vec<PathBuf>> {
        let sources = Vec::from_iter(self.flags.sources());
        let objects = citrace::parallel::map(sources.len(), |index| {
            let (source, language) = sources[index];
            self.object(source, language)
        });
        objects.into_iter().collect()
    }

    /// `-dlink`.
    pub fn device_link(&self, destination: &Path) -> Result<()> {
        let scratch = tempfile::tempdir()?;
        let link_line = self.link_line()?;
        let object = match &self.tools {
            Tools::Clang(compiler) => {
                Linker { compiler, flags: self.flags }.device_code(&link_line, scratch.path())?
            }
            Tools::Nvcc(nvcc) => nvcc.device_code(&link_line, scratch.path())?,
        };
        output::copy_file(&object, destination)
    }

    /// `-lib`.
    pub fn archive(&self, destination: &Path) -> Result<()> {
        let scratch = tempfile::tempdir()?;
        let archive = scratch.path().join("library.a");
        let objects = self.link_line()?.into_iter().filter(|word| !word.as_encoded_bytes().starts_with(b"-"));
        self.workshop.progress.run(Command::new("ar").arg("qcs").arg(&archive).args(objects))?;
        output::copy_file(&archive, destination)
    }

    /// A Makefile rule that makes `target` depend on the user's files that `object` was made from.
    pub fn dependency_rule(&self, object: &Path, target: &Path) -> Result<Vec<u8>> {
        let libraries = self.library_directories();
        let is_users = |file: &&Path| {
            let cleaned = path_clean::clean(file);
            file.is_file() && !libraries.iter().any(|directory| cleaned.starts_with(directory))
        };
        let files = compile::files_behind(object)?;
        let users = BTreeSet::from_iter(files.iter().map(PathBuf::as_path).filter(is_users));
        Ok(makefile::rule(target, &users, self.flags.dependencies.phony_targets))
    }

    fn object(&self, source: &Path, language: Language) -> Result<PathBuf> {
        match &self.tools {
            Tools::Clang(compiler) => {
                compile::Compilation { compiler, flags: &self.flags.compile, source, language }.object()
            }
            Tools::Nvcc(nvcc) => nvcc.object(source, language),
        }
    }

    /// The inputs in their order, with objects for sources, and the user's hook last.
    fn link_line(&self) -> Result<Vec<OsString>> {
        let mut objects = self.objects()?.into_iter();
        let mut words = Vec::new();
        for input in &self.flags.inputs {
            words.push(match input {
                Input::Source(..) => objects.next().expect("each source has an object").into(),
                Input::Binary(path) => path.into(),
                Input::LinkerFlag(flag) => flag.clone(),
            });
        }
        if let Some(hook) = &self.flags.compile.hooks {
            words.push(self.object(hook, Language::Cuda)?.into());
        }
        Ok(words)
    }
}
