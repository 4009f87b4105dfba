//! Compiler flags, in nvcc's and clang's spellings. Each is handled, passed on, or refused with a reason.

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
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Flags {
    pub inputs: Vec<Input>,
    pub compile: CompileFlags,
    pub architectures: Vec<Architecture>,
    pub cuda_path: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Nothing,
    /// `-flag value` or `-flag=value`.
    Value,
    /// Those, or `-Fvalue`.
    Attached,
}

type Handler = fn(&mut Flags, &OsStr) -> Result<(), String>;

/// The last entries are prefixes of earlier ones, so the order matters.
#[rustfmt::skip]
const TABLE: &[(&[&str], Takes, Handler)] = {
    use Takes::*;
    &[
        (&["-G", "--device-debug"], Nothing, |flags, _| Ok(flags.compile.device_debug = true)),
        (&["-g", "--debug", "-lineinfo", "--generate-line-info"], Nothing, always_so),
        (&["-arch", "--gpu-architecture", "--cuda-gpu-arch", "--offload-arch"], Value, add_architectures),
        (&["--cuda-path"], Value, |flags, path| Ok(flags.cuda_path = Some(path.into()))),
        (&["-rdc", "--relocatable-device-code"], Value, |flags, on| Ok(flags.compile.relocatable = boolean(on)?)),
        (&["-fgpu-rdc"], Nothing, |flags, _| Ok(flags.compile.relocatable = true)),
        (&["-std", "--std"], Value, |flags, name| Ok(flags.compile.common.push(joined("-std=", name)))),
        (&["-isystem", "--system-include"], Attached, |flags, path| Ok(flags.compile.common.push(joined("-isystem", path)))),
        (&["-include", "--pre-include"], Value, |flags, path| Ok(flags.compile.common.extend(["-include".into(), path.into()]))),
        (&["-pthread"], Nothing, always_so),
        (&["-I", "--include-path"], Attached, |flags, path| Ok(flags.compile.include_directories.push(path.into()))),
        (&["-D", "--define-macro"], Attached, |flags, definition| Ok(flags.compile.defines.push(definition.into()))),
        (&["-U", "--undefine-macro"], Attached, |flags, name| Ok(flags.compile.common.push(joined("-U", name)))),
        (&["-O", "--optimize"], Attached, |flags, level| Ok(flags.compile.optimisation = Some(joined("-O", level)))),
        (&["-L", "--library-path"], Attached, |flags, path| Ok(flags.inputs.push(Input::LinkerFlag(joined("-L", path))))),
        (&["-l", "--library"], Attached, |flags, name| Ok(flags.inputs.push(Input::LinkerFlag(joined("-l", name))))),
    ]
};

impl Flags {
    pub fn parse(words: impl IntoIterator<Item = OsString>) -> Result<Flags, String> {
        let mut flags = Flags::default();
        let mut words: VecDeque<_> = words.into_iter().collect();
        while let Some(word) = words.pop_front() {
            if !word.as_bytes().starts_with(b"-") {
                flags.add_file(word.into());
            } else if let Some((takes, handler, attached)) = look_up(&word) {
                let value = match (takes, attached) {
                    (Takes::Nothing, _) => OsString::new(),
                    (_, Some(value)) => value.into(),
                    (_, None) => {
                        words.pop_front().ok_or_else(|| format!("{} needs a value", word.display()))?
                    }
                };
                handler(&mut flags, &value)?;
            } else {
                flags.pass_on(word)?;
            }
        }
        Ok(flags)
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
            _ => Input::Binary(path),
        });
    }

    /// Families of clang flags, which clang itself checks.
    fn pass_on(&mut self, word: OsString) -> Result<(), String> {
        let is =
            |prefixes: &[&str]| prefixes.iter().any(|prefix| word.as_bytes().starts_with(prefix.as_bytes()));
        if is(&["-Wl,"]) {
            self.inputs.push(Input::LinkerFlag(word));
        } else if is(&["-W", "-w", "-f", "-pedantic", "--gcc-", "-stdlib"]) {
            self.compile.common.push(word);
        } else if is(&["-m"]) {
            self.compile.host.push(word);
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

/// For flags that ask for what cudainstr does anyway.
fn always_so(_: &mut Flags, _: &OsStr) -> Result<(), String> {
    Ok(())
}

fn boolean(value: &OsStr) -> Result<bool, String> {
    value.to_string_lossy().parse().map_err(|_| format!("`{}` must be true or false", value.display()))
}

fn add_architectures(flags: &mut Flags, list: &OsStr) -> Result<(), String> {
    // Without an architecture, cudainstr builds for the GPU that is there.
    for name in
        list.to_string_lossy().split(',').filter(|name| !["native", "all", "all-major"].contains(name))
    {
        flags.architectures.push(name.parse()?);
    }
    Ok(())
}
