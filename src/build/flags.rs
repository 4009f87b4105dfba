//! Compiler flags, in nvcc's and clang's spellings. Each is handled, passed on, or refused with a reason.

use super::flag_table::{Handler, TABLE, Takes};
use crate::toolchain::Architecture;
use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Something for the link line, whose order matters.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Input {
    Source(PathBuf, Language),
    /// An object, an archive, a library or an executable.
    Binary(PathBuf),
    LinkerFlag(OsString),
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Language {
    Cuda,
    Cxx,
    C,
}

/// The flags that decide what a source compiles to.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct CompileFlags {
    /// For both the host and the device.
    pub common: Vec<OsString>,
    pub host: Vec<OsString>,
    /// For CUDA sources alone.
    pub cuda: Vec<OsString>,
    pub ptxas: Vec<OsString>,
    pub include_directories: Vec<PathBuf>,
    pub defines: Vec<OsString>,
    pub optimisation: Option<OsString>,
    /// `-G`.
    pub device_debug: bool,
    pub relocatable: bool,
    pub max_registers: Option<u32>,
    pub stack_slots: bool,
    pub values: bool,
    pub mode: crate::model::Mode,
    pub checks: crate::model::Checks,
    /// The user's own hook, as a CUDA source.
    pub hooks: Option<PathBuf>,
    /// `-ccbin`.
    pub host_compiler: Option<PathBuf>,
    /// Bitcode to take in place of the device code of the source with the same name.
    pub device_code: Vec<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Flags {
    pub inputs: Vec<Input>,
    pub compile: CompileFlags,
    pub architectures: Vec<Architecture>,
    pub cuda_path: Option<PathBuf>,
    pub action: Action,
    pub output: Option<PathBuf>,
    pub dependencies: DependencyFlags,
    /// `-x`, which as in nvcc holds for every source.
    pub language: Option<Language>,
    option_files_read: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Action {
    #[default]
    Link,
    Compile,
    DeviceLink,
    Archive,
    ListDependencies,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DependencyFlags {
    pub wanted: bool,
    pub file: Option<PathBuf>,
    pub target: Option<PathBuf>,
    pub phony_targets: bool,
}

/// Option files may name each other, which must end somewhere.
const MAX_OPTION_FILES: u32 = 100;

impl Flags {
    pub fn parse(words: impl IntoIterator<Item = OsString>) -> Result<Flags, String> {
        let mut flags = Flags::default();
        flags.read(words.into_iter().collect())?;
        for input in &mut flags.inputs {
            if let Input::Source(_, language) = input {
                *language = flags.language.unwrap_or(*language);
            }
        }
        Ok(flags)
    }

    fn read(&mut self, mut words: VecDeque<OsString>) -> Result<(), String> {
        while let Some(word) = words.pop_front() {
            if let Some(file) = word.as_bytes().strip_prefix(b"@") {
                self.read_option_file(OsStr::from_bytes(file).as_ref())?;
            } else if !word.as_bytes().starts_with(b"-") {
                self.add_file(word.into());
            } else if let Some((takes, handler, attached)) = look_up(&word) {
                let value = match (takes, attached) {
                    (Takes::Nothing, _) => OsString::new(),
                    (_, Some(value)) => value.into(),
                    (_, None) => {
                        words.pop_front().ok_or_else(|| format!("{} needs a value", word.display()))?
                    }
                };
                handler(self, &value)?;
            } else if word == "-Werror"
                && words.front().is_some_and(|kind| {
                    kind.to_string_lossy().contains('-')
                        && !kind.as_bytes().starts_with(b"-")
                        && !Path::new(kind).exists()
                })
            {
                // nvcc's form names kinds of its own warnings, such as all-warnings.
                words.pop_front();
            } else {
                self.pass_on(word)?;
            }
        }
        Ok(())
    }

    pub(super) fn read_option_file(&mut self, path: &Path) -> Result<(), String> {
        self.option_files_read += 1;
        if self.option_files_read > MAX_OPTION_FILES {
            return Err(format!(
                "more than {MAX_OPTION_FILES} option files; check that {} does not name itself",
                path.display()
            ));
        }
        let text = fs_err::read(path).map_err(|error| error.to_string())?;
        let text: Vec<_> = text
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&text)
            .iter()
            .copied()
            .filter(|&byte| byte != b'\r')
            .collect();
        let words = shlex::bytes::split(&text)
            .ok_or_else(|| format!("{} has a quotation mark that is not closed", path.display()))?;
        self.read(words.iter().map(|word| OsStr::from_bytes(word).into()).collect())
    }

    /// A flag for the host compiler, which may also matter to the link.
    pub(super) fn add_host_flag(&mut self, word: OsString) {
        let is =
            |prefixes: &[&str]| prefixes.iter().any(|prefix| word.as_bytes().starts_with(prefix.as_bytes()));
        if is(&["-fopenmp", "-fsanitize", "-Wl,", "-shared", "-rdynamic", "--coverage"]) {
            self.inputs.push(Input::LinkerFlag(word.clone()));
        }
        if !is(&["-Wl,", "-shared", "-rdynamic", "-fPIE"]) {
            self.compile.host.push(word);
        }
    }

    pub fn sources(&self) -> impl Iterator<Item = (&Path, Language)> {
        self.inputs.iter().filter_map(|input| match input {
            Input::Source(path, language) => Some((path.as_path(), *language)),
            _ => None,
        })
    }

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.inputs.iter().filter_map(|input| match input {
            Input::Source(path, _) | Input::Binary(path) => Some(path.as_path()),
            Input::LinkerFlag(_) => None,
        })
    }

    fn add_file(&mut self, path: PathBuf) {
        self.inputs.push(match path.extension().and_then(OsStr::to_str) {
            Some("cu") => Input::Source(path, Language::Cuda),
            Some("cpp" | "cc" | "cxx" | "C") => Input::Source(path, Language::Cxx),
            Some("c") => Input::Source(path, Language::C),
            Some("bc" | "ll") => return self.compile.device_code.push(path),
            _ => Input::Binary(path),
        });
    }

    /// Families of clang flags, which clang itself checks.
    fn pass_on(&mut self, word: OsString) -> Result<(), String> {
        let is =
            |prefixes: &[&str]| prefixes.iter().any(|prefix| word.as_bytes().starts_with(prefix.as_bytes()));
        if is(&["-Wl,", "-m", "-rdynamic", "-fsanitize", "-fPI"]) {
            self.add_host_flag(word);
        } else if is(&["-W", "-w", "-f", "-pedantic", "--gcc-", "-stdlib"]) {
            self.compile.common.push(word);
        } else {
            return Err(format!(
                "`{}` is not an option or a compiler flag that cudainstr knows; see --help",
                word.display()
            ));
        }
        Ok(())
    }
}

fn look_up(word: &OsStr) -> Option<(Takes, Handler, Option<&OsStr>)> {
    TABLE.iter().find_map(|&(names, takes, handler)| {
        names.iter().find_map(|name| {
            let value = match word.as_bytes().strip_prefix(name.as_bytes())? {
                [] => None,
                [b'=', value @ ..] if takes != Takes::Nothing => Some(value),
                value if takes == Takes::Attached && !name.starts_with("--") => Some(value),
                _ => return None,
            };
            Some((takes, handler, value.map(OsStr::from_bytes)))
        })
    })
}

pub fn joined(prefix: &str, value: impl AsRef<OsStr>) -> OsString {
    let mut word = OsString::from(prefix);
    word.push(value);
    word
}
