//! Checks each thing that `run` needs, and then tries it.

use crate::report::Report;
use crate::toolchain::gpu::Gpu;
use crate::toolchain::{self, Clang, Toolkit};
use anyhow::{Result, bail, ensure};
use citrace::trace::Recording;
use std::process::Command;

#[derive(Default)]
struct Checklist {
    problems: usize,
}

impl Checklist {
    fn item<T>(&mut self, name: &str, check: Result<T>, describe: impl FnOnce(&T) -> String) -> Option<T> {
        match &check {
            Ok(found) => println!("ok       {name}: {}", describe(found)),
            Err(error) => println!("problem  {name}: {error:#}"),
        }
        self.problems += usize::from(check.is_err());
        check.ok()
    }
}

pub fn run() -> Result<()> {
    let mut list = Checklist::default();
    list.item("LLVM", crate::llvm::version(), |(major, minor, patch)| format!("{major}.{minor}.{patch}"));
    let clang = Clang::find().and_then(|clang| Ok((clang.check()?, clang)));
    list.item("clang", clang, |(version, clang)| format!("{version} at {}", clang.path.display()));
    let toolkit = list.item("toolkit", Toolkit::find(None), |toolkit| {
        format!("CUDA {} at {}", toolkit.version, toolkit.root.display())
    });
    if let Some(warning) = toolkit.as_ref().and_then(Toolkit::nvcc_mismatch) {
        println!("warning  nvcc: {warning}");
    }
    list.item("cache", toolchain::cache_directory(), |cache| cache.display().to_string());
    match Gpu::find() {
        Ok(gpu) => {
            let usable = toolkit.map_or(Ok(()), |toolkit| {
                gpu.check_driver(toolkit.version).and_then(|()| toolkit.check_supports(gpu.architecture))
            });
            list.item("GPU", usable, |()| {
                format!("{} ({}), driver for CUDA {}", gpu.name, gpu.architecture, gpu.driver)
            });
        }
        Err(reason) => println!("warning  GPU: {reason}"),
    }
    if list.problems == 0 {
        list.item("self-test", self_test(), String::clone);
    }
    ensure!(list.problems == 0, "the problems above must be cured before cudainstr can work");
    Ok(())
}

fn self_test() -> Result<String> {
    let directory = tempfile::tempdir()?;
    fs_err::write(directory.path().join("self_test.cu"), include_str!("self_test.cu"))?;
    let mut command = Command::new(std::env::current_exe()?);
    command.current_dir(directory.path()).args(["run", "--quiet", "self_test.cu", "-o", "result"]);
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
