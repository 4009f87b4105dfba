//! The command lines for the compilers' drivers: the user's flags, and those that make clang behave as nvcc does.

use super::Compiler;
use super::flag_table::PER_THREAD_STREAMS;
use super::flag_values::macro_name;
use super::flags::{CompileFlags, Language};
use crate::support::cache;
use crate::support::command::joined;
use crate::toolchain::Architecture;
use anyhow::Result;
use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Driver<'a> {
    pub compiler: &'a Compiler<'a>,
    pub flags: &'a CompileFlags,
}

impl Driver<'_> {
    /// Stands for all that decides what these commands make of their inputs.
    pub fn key(&self) -> Result<String> {
        // The pass is part of this binary.
        let pass = cache::stamp(&std::env::current_exe()?);
        // The name after `-ccbin` may come to stand for another compiler.
        let host_compiler = self.flags.chosen_host_compiler().and_then(|name| which::which(name).ok());
        let host_compiler = host_compiler.map(|path| cache::stamp(&path));
        Ok(cache::digest((&self.compiler.key, pass, host_compiler, self.flags, std::env::current_dir()?)))
    }

    /// `-ccbin` if it is given, else clang.
    pub fn host_compiler(&self) -> Command {
        self.flags.chosen_host_compiler().map_or_else(|| self.compiler.clang.command(), Command::new)
    }

    /// For a C or C++ source. The input and the output are still to be named.
    pub fn for_host_source(&self, language: Language) -> Result<Command> {
        let flags = self.flags;
        let mut compiler = self.host_compiler();
        self.add_common_flags(&mut compiler, language);
        compiler.arg(flags.host_optimisation.clone().unwrap_or(self.default_host_level().into()));
        compiler.args(flags.defines.iter().map(|definition| joined("-D", definition))).args(&flags.host);
        compiler.arg(joined("-isystem", self.compiler.workshop.toolkit.root.join("include")));
        compiler.arg(joined("-isystem", self.compiler.workshop.own_sources()?.join("hooks/include")));
        Ok(compiler)
    }

    /// For a CUDA source, likewise. It reads a header that this writes into `out`.
    pub fn for_cuda_source(&self, unit_name: &str, out: &Path) -> Result<Command> {
        let flags = self.flags;
        let own_sources = self.compiler.workshop.own_sources()?;
        let mut clang = self.compiler.cuda_driver();
        // As with nvcc, -O is for the host, and only -G keeps device code from being fully optimised.
        clang.arg(if flags.device_debug { "-O0" } else { "-O3" });
        let host_level = flags.host_optimisation.as_deref().filter(|_| !flags.device_debug);
        clang.arg("-Xarch_host").arg(host_level.unwrap_or(self.default_host_level().as_ref()));
        // These headers wrap those of libraries, so they must be found first.
        clang.arg(joined("-I", own_sources.join("hooks/overlay")));
        self.add_common_flags(&mut clang, Language::Cuda);
        clang.arg(format!("-cuid={unit_name}")).args(&flags.cuda);
        if flags.relocatable {
            // Without the macro, the device's cudaMalloc and its kin are stubs that fail.
            clang.args(["-fgpu-rdc", "-D__CUDACC_RDC__"]);
        }
        // The macro renames the runtime's functions, but not the one that clang itself calls for a launch.
        if flags.defines.iter().any(|definition| definition.to_string_lossy().starts_with(PER_THREAD_STREAMS))
        {
            clang.args(["-Xclang", "-fgpu-default-stream=per-thread"]);
        }
        for definition in feature_macros(self.compiler.target.source) {
            clang.arg("-Xarch_device").arg(format!("-D{definition}"));
        }
        // Two merged instructions then keep one of their lines, rather than none.
        clang.args(["-mllvm", "-pick-merged-source-locations", "-Wno-pass-failed"]);
        // Host code that was only ever built by gcc often counts on signed overflow wrapping.
        clang.args(["-Xarch_host", "-fwrapv"]);

        let (late, early): (Vec<_>, Vec<_>) =
            flags.defines.iter().partition(|definition| is_late(definition));
        let late_header = out.join("defines.h");
        fs_err::write(&late_header, String::from_iter(late.into_iter().map(definition_line)))?;
        clang.args(early.into_iter().map(|definition| joined("-D", definition)));
        clang.arg(joined("-isystem", own_sources.join("hooks/include")));
        clang.arg("-include").arg(own_sources.join("hooks/include/nvcc_compat.h"));
        clang.arg("-include").arg(late_header);
        // The user's own come last, since they may need all of the above.
        add_forced_headers(&mut clang, &flags.forced_headers);

        // nvcc accepts both of these, and gcc's warning options reach here through -Xcompiler.
        clang.args(["-Wno-c++11-narrowing", "-Wno-register", "-Wno-unknown-warning-option"]);
        for flag in &flags.host {
            clang.arg("-Xarch_host").arg(flag);
        }
        Ok(clang)
    }

    fn default_host_level(&self) -> &'static str {
        if self.flags.device_debug { "-O0" } else { "-O2" }
    }

    fn add_common_flags(&self, compiler: &mut Command, language: Language) {
        let flags = self.flags;
        // A tail call would hide the line that allocated or launched.
        compiler.args(["-c", "-g", "-fPIC", "-fno-optimize-sibling-calls", "-x"]).arg(match language {
            Language::Cuda => "cuda",
            Language::Cxx => "c++",
            Language::C => "c",
        });
        if std::io::stderr().is_terminal() {
            compiler.arg("-fdiagnostics-color");
        }
        compiler.args(flags.include_directories.iter().map(|directory| joined("-I", directory)));
        let suits_language =
            |flag: &&OsString| language != Language::C || !flag.as_bytes().starts_with(b"-std=c++");
        compiler.args(flags.common.iter().filter(suits_language));
        compiler.arg(joined("-isystem", self.compiler.workshop.toolkit.root.join("include/cccl")));
        if language != Language::Cuda {
            add_forced_headers(compiler, &flags.forced_headers);
        }
    }
}

fn add_forced_headers(compiler: &mut Command, headers: &[PathBuf]) {
    for header in headers {
        compiler.arg("-include").arg(header);
    }
}

/// What nvcc defines for an `a` or `f` architecture and clang does not. Libraries choose instructions by them.
fn feature_macros(architecture: Architecture) -> Vec<String> {
    let names: &[&str] = match architecture.suffix {
        Some('a') => &["__CUDA_ARCH_FAMILY_SPECIFIC__", "__CUDA_ARCH_SPECIFIC__"],
        Some('f') => &["__CUDA_ARCH_FAMILY_SPECIFIC__"],
        _ => &[],
    };
    names.iter().map(|name| format!("{name}={}0", architecture.number)).collect()
}

/// A macro such as N or X would break the headers that clang includes first, so it is defined after them. The same
/// goes for those that announce nvcc's extensions, which make the toolkit include more.
fn is_late(definition: &OsStr) -> bool {
    let name = macro_name(definition.as_bytes());
    name.len() <= 3 || name.starts_with(b"__CUDACC_")
}

fn definition_line(definition: &OsString) -> String {
    let definition = definition.to_string_lossy();
    let (name, value) = definition.split_once('=').unwrap_or((&definition, "1"));
    format!("#define {name} {value}\n")
}
