//! A compiler driver that make and CMake take for nvcc.

use super::Usage;
use super::build::BuildOptions;
use super::words::Words;
use crate::build::{Action, Builder, Flags, Target};
use crate::support::output;
use crate::toolchain::gpu::Gpu;
use crate::toolchain::{self, Toolkit};
use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::io::Write;
use std::process::Command;

/// Started under this name, the binary is `cudainstr cc`.
pub const PROGRAM_NAME: &str = "cudainstr-cc";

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

pub fn run(mut arguments: Arguments, words: Words) -> Result<u8> {
    arguments.options.mode = arguments.mode;
    if arguments.print_path {
        let binary = std::env::current_exe()?;
        println!(
            "{}",
            toolchain::link_farm(&binary, &[(PROGRAM_NAME, binary.clone())])?.join(PROGRAM_NAME).display()
        );
        return Ok(0);
    }
    let is_probe = |word: &OsString| {
        Flags::is_question(word)
            || ["__cmake_determine_cuda", "CMakeCUDACompilerId", "CMakeCUDACompilerABI"]
                .iter()
                .any(|name| word.to_string_lossy().contains(name))
    };
    if words.compiler.iter().any(is_probe) {
        return answer_as_nvcc(&words.compiler);
    }
    let flags = arguments.options.flags(&words)?;
    super::outputs::vet_build(flags.output.as_deref(), &flags)?;
    // Makefiles count on the driver to compile their PTX for a newer GPU, so this one's GPU has a say.
    let target = Target::choose(&flags.architectures, Gpu::recall().ok().map(|gpu| gpu.architecture));
    make(&Builder::new(flags.clone(), target, true)?, &flags).map(|()| 0)
}

fn make(builder: &Builder, flags: &Flags) -> Result<()> {
    let named = |default: &str| flags.output.clone().unwrap_or(flags.output_directory.join(default));
    match flags.action {
        Action::Link => output::copy_file(&builder.program()?, &named("a.out")),
        Action::DeviceLink => builder.device_link(&named("a_dlink.o")),
        Action::Archive => builder.archive(&named("a.a")),
        Action::Compile | Action::ListDependencies => {
            if flags.output.is_some() && flags.sources().count() > 1 {
                bail!(Usage(
                    "-o names one file, and there are several sources; compile them one at a time".into()
                ));
            }
            for ((source, _), object) in flags.sources().zip(builder.objects()?) {
                let usual =
                    flags.output_directory.join(source.file_name().unwrap_or_default()).with_extension("o");
                let listing = flags.action == Action::ListDependencies;
                let destination = flags.output.clone().filter(|_| !listing).unwrap_or(usual);
                if !listing {
                    output::copy_file(&object, &destination)?;
                }
                if listing || flags.dependencies.wanted {
                    let default =
                        if listing { flags.output.clone() } else { Some(destination.with_extension("d")) };
                    let rule = builder.dependency_rule(
                        &object,
                        flags.dependencies.target.as_deref().unwrap_or(&destination),
                    )?;
                    output::write_to(flags.dependencies.file.clone().or(default).as_deref(), |out| {
                        Ok(out.write_all(&rule)?)
                    })?;
                }
            }
            Ok(())
        }
    }
}

/// CMake learns what a compiler is from its answers to probes, which the real nvcc gives best. The libraries
/// that it names for linking are changed to the shared runtime, which the shim needs.
fn answer_as_nvcc(words: &[OsString]) -> Result<u8> {
    let toolkit = Toolkit::find(None)?;
    let aliases = format!("-L{}", toolkit.runtime_aliases()?.display());
    let mut nvcc = Command::new(toolkit.tool("nvcc"));
    nvcc.args(["-cudart", "shared"])
        .args(words)
        .env("LIBRARIES", format!("\"{aliases}\" \"-L{}\"", toolkit.libraries().display()));
    let answer = nvcc
        .env("LD_RUN_PATH", toolkit.libraries())
        .output()
        .context("cannot run the toolkit's nvcc, which answers a build system's probes")?;
    std::io::stdout().write_all(&answer.stdout)?;
    std::io::stderr().write_all(&answer.stderr)?;
    Ok(answer.status.code().unwrap_or(1) as u8)
}
