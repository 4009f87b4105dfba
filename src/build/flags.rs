//! Compiler flags, in nvcc's and clang's spellings. Each is handled, passed on, or refused with a reason.

use super::flag_table::{Effect, Known, QUESTIONS, Takes, is_clangs_werror, look_up};
use super::flag_values::{as_one_option, macro_name};
use crate::support::command::joined;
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
    /// `-include`.
    pub forced_headers: Vec<PathBuf>,
    /// `-O`, which says nothing about device code.
    pub host_optimisation: Option<OsString>,
    /// `-G`.
    pub device_debug: bool,
    pub relocatable: bool,
    pub max_registers: Option<u32>,
    pub stack_slots: bool,
    pub values: bool,
    pub mode: citrace::model::Mode,
    pub checks: citrace::model::Checks,
    /// Those may ask for fewer checks.
    pub serves_later_runs: bool,
    /// The user's own hook, as a CUDA source.
    pub hooks: Option<PathBuf>,
    /// `-ccbin`.
    pub host_compiler: Option<PathBuf>,
    /// Bitcode to take in place of the device code of the source with the same name.
    pub device_code: Vec<PathBuf>,
}

impl CompileFlags {
    /// What `-ccbin` names.
    pub(super) fn chosen_host_compiler(&self) -> Option<PathBuf> {
        let named = self.host_compiler.as_ref()?;
        Some(if named.is_dir() { named.join("g++") } else { named.clone() })
    }

    pub(super) fn undefine(&mut self, name: &OsStr) {
        self.defines.retain(|definition| macro_name(definition.as_bytes()) != name.as_bytes());
        self.common.push(joined("-U", name));
    }

    /// nvcc runs the host's preprocessor over device code too, so what steers that must reach both halves.
    fn share_preprocessor_flags(&mut self) -> Result<(), String> {
        const WITH_VALUE: [&str; 8] =
            ["-D", "-U", "-I", "-include", "-isystem", "-iquote", "-idirafter", "-imacros"];
        let mut words = std::mem::take(&mut self.host).into_iter();
        while let Some(word) = words.next() {
            let starts_word = |flag: &&str| word.as_bytes().starts_with(flag.as_bytes());
            if starts_word(&"-std=") {
                self.common.push(word);
                continue;
            }
            let Some(flag) = WITH_VALUE.into_iter().find(starts_word) else {
                self.host.push(word);
                continue;
            };
            let value = match &word.as_bytes()[flag.len()..] {
                [] => words.next().ok_or_else(|| format!("-Xcompiler {flag} needs a value"))?,
                attached => OsStr::from_bytes(attached).into(),
            };
            match flag {
                "-D" => self.defines.push(value),
                "-U" => self.undefine(&value),
                "-I" => self.include_directories.push(value.into()),
                "-include" => self.forced_headers.push(value.into()),
                _ => self.common.push(joined(flag, value)),
            }
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Flags {
    pub inputs: Vec<Input>,
    pub compile: CompileFlags,
    pub architectures: Vec<Architecture>,
    pub cuda_path: Option<PathBuf>,
    pub action: Action,
    pub output: Option<PathBuf>,
    /// Where an output goes that `-o` does not name.
    pub output_directory: PathBuf,
    pub dependencies: DependencyFlags,
    /// `-x`, which as in nvcc holds for every source.
    pub language: Option<Language>,
    /// For nvcc: each flag by its name, with its value. Those that the table lacks are values of `-Xcompiler`.
    pub(super) as_typed: Vec<(&'static str, Option<OsString>)>,
    /// `-dopt=on`.
    pub(super) optimise_despite_debug: bool,
    /// Whether the flags in `unknown` are for the host's compiler and linker. CMake always says so.
    pub(super) forwards_unknown: bool,
    unknown: Vec<OsString>,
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
        flags.settle_unknown()?;
        flags.compile.share_preprocessor_flags()?;
        flags.compile.device_debug &= !flags.optimise_despite_debug;
        Ok(flags)
    }

    /// Whether the word after `word` is its value.
    pub fn awaits_value(word: &OsStr) -> bool {
        look_up(word).is_some_and(|known| {
            known.takes != Takes::Nothing && known.attached.is_none() && !is_clangs_werror(&known, None)
        })
    }

    /// Whether `word` asks nvcc about itself.
    pub fn is_question(word: &OsStr) -> bool {
        QUESTIONS.split(' ').any(|question| word == question)
    }

    fn read(&mut self, mut words: VecDeque<OsString>) -> Result<(), String> {
        while let Some(word) = words.pop_front() {
            let next_word = words.front().map(OsString::as_os_str);
            if let Some(file) = word.as_bytes().strip_prefix(b"@") {
                self.read_option_file(OsStr::from_bytes(file).as_ref())?;
            } else if !word.as_bytes().starts_with(b"-") {
                self.add_file(word.into());
            } else if let Some(known) = look_up(&word).filter(|known| !is_clangs_werror(known, next_word)) {
                self.apply(known, &mut words)?;
            } else {
                self.pass_on(word);
            }
        }
        Ok(())
    }

    fn apply(&mut self, flag: Known, rest: &mut VecDeque<OsString>) -> Result<(), String> {
        let value = match (flag.takes, flag.attached) {
            (Takes::Nothing, _) => OsString::new(),
            (_, Some(value)) => value.into(),
            (_, None) => rest.pop_front().ok_or_else(|| format!("{} needs a value", flag.name))?,
        };
        self.as_typed.push((flag.name, (flag.takes != Takes::Nothing).then(|| value.clone())));
        match flag.effect {
            Effect::Applies(apply) => apply(self, &value),
            Effect::Checks(apply) => apply(self, &value)?,
            Effect::Ignored => {}
            Effect::Refused(reason) => return Err(format!("cannot take {}: {reason}", flag.name)),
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
        let bytes = fs_err::read(path).map_err(|error| error.to_string())?;
        // Editors on Windows leave a byte order mark and carriage returns.
        let mut text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec();
        text.retain(|&byte| byte != b'\r');
        let words = shlex::bytes::split(&text)
            .ok_or_else(|| format!("{} has a quotation mark that is not closed", path.display()))?;
        self.read(words.iter().map(|word| OsStr::from_bytes(word).into()).collect())
    }

    /// A flag for the host compiler, which may also matter to the link.
    pub(super) fn add_host_flag(&mut self, word: OsString) {
        if starts_with_any(
            &word,
            &["-fopenmp", "-fsanitize", "-Wl,", "-shared", "-rdynamic", "--coverage", "-pg"],
        ) {
            self.add_linker_flag(word.clone());
        }
        if !starts_with_any(&word, &["-Wl,", "-shared", "-rdynamic", "-fPIE"]) {
            self.compile.host.push(word);
        }
    }

    pub(super) fn add_linker_flag(&mut self, word: OsString) {
        self.inputs.push(Input::LinkerFlag(word));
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

    /// All files that a build is known to read before it starts.
    pub fn files_read(&self) -> Vec<&Path> {
        let bitcode = self.compile.device_code.iter().map(PathBuf::as_path);
        self.files().chain(bitcode).chain(self.compile.hooks.as_deref()).collect()
    }

    fn add_file(&mut self, path: PathBuf) {
        match path.extension().and_then(OsStr::to_str) {
            Some("cu") => self.inputs.push(Input::Source(path, Language::Cuda)),
            Some("cpp" | "cc" | "cxx" | "C") => self.inputs.push(Input::Source(path, Language::Cxx)),
            Some("c") => self.inputs.push(Input::Source(path, Language::C)),
            Some("bc" | "ll") => self.compile.device_code.push(path),
            _ => self.inputs.push(Input::Binary(path)),
        }
    }

    /// Families of clang flags, which clang itself checks.
    fn pass_on(&mut self, word: OsString) {
        self.as_typed.push(("-Xcompiler", Some(as_one_option(&word))));
        if starts_with_any(&word, &["-Wl,", "-m", "-rdynamic", "-fsanitize", "-fPI"]) {
            self.add_host_flag(word);
        } else if starts_with_any(&word, &["-W", "-w", "-f", "-pedantic", "--gcc-", "-stdlib"]) {
            self.compile.common.push(word);
        } else {
            self.unknown.push(word);
        }
    }

    fn settle_unknown(&mut self) -> Result<(), String> {
        for word in std::mem::take(&mut self.unknown) {
            if !self.forwards_unknown {
                return Err(format!(
                    "`{}` is not an option or a compiler flag that cudainstr knows; see --help",
                    word.display()
                ));
            }
            self.compile.host.push(word.clone());
            self.add_linker_flag(word);
        }
        Ok(())
    }
}

fn starts_with_any(word: &OsStr, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| word.as_bytes().starts_with(prefix.as_bytes()))
}
