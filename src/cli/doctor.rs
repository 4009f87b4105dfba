//! Checks each thing that `run` needs, and then tries it.

use super::telling;
use crate::build::{HookLibraries, host_libraries};
use crate::report::Report;
use crate::support::cache;
use crate::toolchain::gpu::Gpu;
use crate::toolchain::{self, Architecture, Clang, Toolkit, Workshop, sanitizer};
use anyhow::{Result, bail, ensure};
use citrace::trace::Recording;
use std::process::Command;

#[derive(Default)]
struct Checklist {
    problems: usize,
}

impl Checklist {
    /// Something without which cudainstr cannot work.
    fn needed(&mut self, name: &str, found: Result<String>) -> Result<()> {
        match found {
            Ok(description) => line("ok", name, &description),
            Err(error) => {
                self.problems += 1;
                line("problem", name, &format!("{error:#}"))
            }
        }
    }
}

/// Something without which a part of cudainstr still works. Returns whether it is there.
fn optional(name: &str, found: Result<String>) -> Result<bool> {
    match &found {
        Ok(description) => line("ok", name, description)?,
        Err(error) => line("warning", name, &format!("{error:#}"))?,
    }
    Ok(found.is_ok())
}

fn line(verdict: &str, name: &str, text: &str) -> Result<()> {
    telling::answer(&format!("{verdict:8} {name}: {text}"))
}

pub fn run() -> Result<()> {
    let mut list = Checklist::default();
    let has_llvm = optional("LLVM", toolchain::llvm_version())?;
    let has_clang = optional("clang", describe_clang())?;
    let toolkit = match Toolkit::find(None) {
        Ok(toolkit) => {
            list.needed("toolkit", Ok(format!("CUDA {} at {}", toolkit.version, toolkit.root.display())))?;
            Some(toolkit)
        }
        Err(error) => {
            list.needed("toolkit", Err(error))?;
            None
        }
    };
    if let Some(warning) = toolkit.as_ref().and_then(Toolkit::nvcc_mismatch) {
        line("warning", "nvcc", &warning)?;
    }
    list.needed("cache", cache::directory().map(|cache| cache.display().to_string()))?;
    if list.problems == 0 {
        list.needed("shim", build_shim())?;
    }
    let gpu = Gpu::find();
    match &gpu {
        Ok(gpu) => list.needed("GPU", describe_gpu(gpu, toolkit.as_ref()))?,
        Err(reason) => line("warning", "GPU", &reason.to_string())?,
    }
    if list.problems == 0 {
        optional("machine code", prepare_patching(gpu.ok()))?;
    }
    if list.problems == 0 && has_llvm && has_clang {
        list.needed("self-test", self_test())?;
    } else if list.problems == 0 {
        let what_works = "left out, since instrumenting needs LLVM and clang; \
                          running a program that is instrumented already and reading recordings work without them";
        line("warning", "self-test", what_works)?;
    }
    ensure!(list.problems == 0, "the problems above must be cured before cudainstr can work");
    Ok(())
}

fn describe_clang() -> Result<String> {
    let clang = Clang::find()?;
    Ok(format!("{} at {}", clang.check()?, clang.path.display()))
}

fn build_shim() -> Result<String> {
    let shim = host_libraries::shim(&Workshop::open(None, true)?)?;
    Ok(shim.directory.join(shim.name).display().to_string())
}

fn prepare_patching(gpu: Option<Gpu>) -> Result<String> {
    let workshop = Workshop::open(None, true)?;
    let library = sanitizer::find(&workshop.toolkit)?;
    HookLibraries::patches(&workshop, gpu.map_or(Architecture::plain(90), |gpu| gpu.architecture))?;
    Ok(format!("Compute Sanitizer's library at {}", library.display()))
}

fn describe_gpu(gpu: &Gpu, toolkit: Option<&Toolkit>) -> Result<String> {
    if let Some(toolkit) = toolkit {
        gpu.check_driver(toolkit.version)?;
        toolkit.check_supports(gpu.architecture)?;
    }
    Ok(format!("{} ({}), driver for CUDA {}", gpu.name, gpu.architecture, gpu.driver))
}

fn self_test() -> Result<String> {
    let directory = tempfile::tempdir()?;
    fs_err::write(directory.path().join("self_test.cu"), include_str!("self_test.cu"))?;
    let mut command = Command::new(std::env::current_exe()?);
    command.current_dir(directory.path()).args([
        "run",
        "--quiet",
        "--compiler=clang",
        "self_test.cu",
        "-o",
        "result",
    ]);
    let output = command.output()?;
    if !output.status.success() {
        bail!("{}", String::from_utf8_lossy(&output.stderr).trim());
    }
    let recording = Recording::open(directory.path().join("result"))?;
    let report = Report::of(std::slice::from_ref(&recording));
    ensure!(report.complete, "the trace is incomplete: {}", report.missing.join("; "));
    let counts: Vec<_> =
        report.lines.iter().map(|line| (line.totals.requests, line.totals.accesses)).collect();
    ensure!(
        counts == [(2, 40)],
        "expected 2 requests by 40 threads, and recorded {counts:?}; this is a bug in cudainstr"
    );
    Ok(format!("traced a kernel on {}, with the right counts", report.device.name))
}
