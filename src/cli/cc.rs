//! A compiler driver that make and CMake take for nvcc.

use super::build::BuildOptions;
use super::telling;
use super::words::Words;
use crate::build::Flags;
use crate::session;
use crate::support::{cache, output};
use crate::toolchain::Toolkit;
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::process::Command;

/// Started under this name, the binary is `cudainstr cc`.
pub const PROGRAM_NAME: &str = "cudainstr-cc";

/// The files with which CMake finds out what a compiler is have these in their names.
const CMAKE_PROBES: [&str; 3] = ["__cmake_determine_cuda", "CMakeCUDACompilerId", "CMakeCUDACompilerABI"];

/// Compile and link as nvcc does, with instrumentation. For `make NVCC="cudainstr cc"` and CMake
#[derive(clap::Args)]
#[command(override_usage = "cudainstr cc [NVCC FLAGS] FILES...")]
pub struct Arguments {
    /// Print the path of a program that is `cudainstr cc`, for CUDACXX or CMAKE_CUDA_COMPILER
    #[arg(long)]
    print_path: bool,
    /// What the code is instrumented for
    #[arg(long, env = "CUDAINSTR_MODE", default_value = "trace")]
    mode: citrace::model::Mode,
    #[command(flatten)]
    options: BuildOptions,
}

pub fn run(arguments: Arguments, words: Words) -> Result<u8> {
    if arguments.print_path {
        let binary = std::env::current_exe()?;
        let directory = cache::link_farm(&binary, &[(PROGRAM_NAME, binary.clone())])?;
        telling::answer(&directory.join(PROGRAM_NAME).display().to_string())?;
        return Ok(0);
    }
    if words.compiler.iter().any(is_probe) {
        return answer_as_nvcc(&words.compiler);
    }
    session::compile_like_nvcc(&arguments.options.recipe(words.compiler, arguments.mode), &telling::Stderr)?;
    Ok(0)
}

fn is_probe(word: &OsString) -> bool {
    Flags::is_question(word) || CMAKE_PROBES.iter().any(|name| word.to_string_lossy().contains(name))
}

/// CMake learns what a compiler is from its answers to probes, which the real nvcc gives best. The libraries
/// that it names for linking are changed to the shared runtime, which the shim needs.
fn answer_as_nvcc(words: &[OsString]) -> Result<u8> {
    let toolkit = Toolkit::find(None)?;
    let aliases = format!("-L{}", toolkit.runtime_aliases()?.display());
    let mut nvcc = Command::new(toolkit.tool("nvcc"));
    nvcc.args(["-cudart", "shared"]).args(words);
    nvcc.env("LIBRARIES", format!("\"{aliases}\" \"-L{}\"", toolkit.libraries().display()));
    nvcc.env("LD_RUN_PATH", toolkit.libraries());
    let answer =
        nvcc.output().context("cannot run the toolkit's nvcc, which answers a build system's probes")?;
    output::write_bytes(None, &answer.stdout)?;
    telling::print(&answer.stderr);
    Ok(answer.status.code().unwrap_or(1) as u8)
}
