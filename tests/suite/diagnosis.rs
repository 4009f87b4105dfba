//! A broken installation is explained in the same words by `doctor` and by `run`.

use crate::building::{KERNEL, MAIN};
use crate::harness::{Outcome, Sandbox, Suite};
use crate::register;
use std::path::{Path, PathBuf};

pub fn add(suite: &mut Suite) {
    register!(suite.test:
        a_sound_installation_passes, no_clang, clang_without_nvptx, clang_newer_than_llvm, no_toolkit, no_libdevice,
        nvcc_from_another_toolkit, only_the_stub_driver, no_device, a_driver_older_than_the_toolkit, setup_without_pip,
    );
    suite.without_gpu("diagnosis::no_driver", |sandbox| {
        both_explain(sandbox, &[], "no NVIDIA driver is installed")
    });
}

fn both_explain(sandbox: &Sandbox, environment: &[(&str, &Path)], words: &str) {
    sandbox.write("a.cu", format!("{KERNEL}{MAIN}"));
    Outcome::of(sandbox.command("doctor").envs(environment.iter().copied())).says(words);
    Outcome::of(sandbox.command("run a.cu --device gpu").envs(environment.iter().copied()))
        .exits(125)
        .says(words);
}

/// A directory with a libcuda that gives these answers.
fn fake_driver(sandbox: &Sandbox, init_status: u32, version: u32) -> PathBuf {
    let source = format!(
        "int cuInit() {{ return {init_status}; }}\n\
         int cuDeviceGet(int *device) {{ return *device = 0; }}\n\
         int cuDriverGetVersion(int *version) {{ *version = {version}; return 0; }}\n\
         int cuDeviceGetAttribute(int *value, int which) {{ *value = which == 75 ? 9 : 0; return 0; }}\n\
         int cuDeviceGetName(char *name) {{ return *name = 0; }}\n"
    );
    sandbox.write("driver/fake.c", source);
    Outcome::of(sandbox.tool("cc").args(["-shared", "-fPIC", "driver/fake.c", "-o", "driver/libcuda.so"]))
        .exits(0);
    let inherited = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
    format!("{}:{inherited}", sandbox.path("driver").display()).into()
}

fn a_sound_installation_passes(sandbox: &Sandbox) {
    sandbox.cudainstr("doctor").exits(0).says("ok       self-test");
}

fn no_clang(sandbox: &Sandbox) {
    both_explain(
        sandbox,
        &[("CUDAINSTR_CLANG", &sandbox.path("absent")), ("LD_LIBRARY_PATH", &fake_driver(sandbox, 0, 13000))],
        "apt install clang-22",
    );
}

fn with_fake_clang(sandbox: &Sandbox, version: &str, words: &str) {
    let clang =
        sandbox.script("clang", &format!("case $2 in -dumpversion) echo {version};; *) echo x86-64;; esac"));
    both_explain(
        sandbox,
        &[("CUDAINSTR_CLANG", &clang), ("LD_LIBRARY_PATH", &fake_driver(sandbox, 0, 13000))],
        words,
    );
}

fn clang_without_nvptx(sandbox: &Sandbox) {
    with_fake_clang(sandbox, "22.1.0", "was built without the NVPTX target");
}

fn clang_newer_than_llvm(sandbox: &Sandbox) {
    with_fake_clang(sandbox, "24.0.0", "whose bitcode is newer than cudainstr's LLVM 22 can read");
}

fn no_toolkit(sandbox: &Sandbox) {
    both_explain(
        sandbox,
        &[("CUDA_PATH", &sandbox.path("")), ("LD_LIBRARY_PATH", &fake_driver(sandbox, 0, 13000))],
        "run `cudainstr setup`",
    );
}

fn no_libdevice(sandbox: &Sandbox) {
    sandbox.write("cuda/include/cuda.h", "#define CUDA_VERSION 13000\n");
    both_explain(
        sandbox,
        &[("CUDA_PATH", &sandbox.path("cuda")), ("LD_LIBRARY_PATH", &fake_driver(sandbox, 0, 13000))],
        "has no libdevice",
    );
}

fn nvcc_from_another_toolkit(sandbox: &Sandbox) {
    sandbox.script("old/bin/nvcc", "true");
    let path =
        PathBuf::from(format!("{}:{}", sandbox.path("old/bin").display(), std::env::var("PATH").unwrap()));
    let environment = [
        ("PATH", &*path),
        ("CUDA_PATH", &sandbox.location_of("toolkit")),
        ("LD_LIBRARY_PATH", &fake_driver(sandbox, 0, 11080)),
    ];
    both_explain(sandbox, &environment, "the nvcc on PATH is from the toolkit at");
}

fn only_the_stub_driver(sandbox: &Sandbox) {
    both_explain(
        sandbox,
        &[("LD_LIBRARY_PATH", &fake_driver(sandbox, 34, 0))],
        "the toolkit's stub, not a driver",
    );
}

fn no_device(sandbox: &Sandbox) {
    both_explain(
        sandbox,
        &[("LD_LIBRARY_PATH", &fake_driver(sandbox, 100, 0))],
        "the NVIDIA driver sees no GPU",
    );
}

fn a_driver_older_than_the_toolkit(sandbox: &Sandbox) {
    both_explain(
        sandbox,
        &[("LD_LIBRARY_PATH", &fake_driver(sandbox, 0, 11080))],
        "supports CUDA 11.8, which is older than the toolkit's",
    );
}

fn setup_without_pip(sandbox: &Sandbox) {
    let nowhere = ["PATH", "CUDA_PATH", "CUDAINSTR_CACHE"].map(|name| (name, sandbox.path("empty")));
    Outcome::of(sandbox.command("setup").envs(nowhere)).exits(125).says("apt install python3-pip");
}
