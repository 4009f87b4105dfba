//! What the shim sees at the driver: programs with no runtime or a static one, and every kind of copy.

use crate::harness::{Outcome, Sandbox, Suite, line_of, list, repository};
use crate::register;
use serde_json::Value;

const DRIVER_API: &str = "testdata/programs/driver_api.cpp";
const DRIVER_KERNEL: &str = "testdata/programs/driver_kernel.cu";
const TRANSFERS: &str = "testdata/programs/transfers.cu";

/// Each sum is of 256 bytes of 0xa7.
const ARRIVED: &str = "2D 42752\nfill 42752\n3D 42752\npeer 42752\nsymbol 42752\nattach cudaSuccess\n";
const REFUSED: &str = "tall cudaErrorInvalidValue\nfreed cudaErrorInvalidValue\npeer cudaErrorInvalidValue\n";

pub fn add(suite: &mut Suite) {
    register!(suite.on_each_device: a_program_without_a_runtime_is_seen, every_kind_of_copy_is_checked);
    register!(suite.on_gpu: a_static_runtime_is_seen, mappings_that_touch_are_one_object);
    register!(suite.on_cpu: a_static_runtime_is_told_the_cure);
}

fn nvcc(sandbox: &Sandbox, source: &str, options: &str) {
    let toolkit = sandbox.location_of("toolkit");
    let mut nvcc = sandbox.tool(toolkit.join("bin/nvcc"));
    nvcc.args(["-arch=sm_90", "-g", "-lineinfo"]).arg(repository(source)).args(options.split(' '));
    Outcome::of(nvcc.arg(format!("-L{}/lib", toolkit.display()))).exits(0);
}

/// The kind and the line of each finding.
fn findings(report: &Value) -> Vec<(&str, u64)> {
    let found = list(&report["findings"]).iter();
    found.map(|finding| (finding["kind"].as_str().unwrap(), finding["line"].as_u64().unwrap())).collect()
}

fn launch_lines(sandbox: &Sandbox) -> Vec<u64> {
    list(&sandbox.export()["launches"]).iter().map(|launch| launch["at"]["line"].as_u64().unwrap()).collect()
}

fn a_program_without_a_runtime_is_seen(sandbox: &Sandbox) {
    nvcc(sandbox, DRIVER_KERNEL, "-ptx -o count.ptx");
    // A machine without a driver has none to link with, and only a library may leave its functions to the loader.
    let mut compiler = sandbox.tool("c++");
    compiler.args(["-g", "-shared", "-fPIC", "-o", "libapp.so"]).arg(repository(DRIVER_API));
    Outcome::of(compiler.arg("-isystem").arg(sandbox.location_of("toolkit").join("include"))).exits(0);
    Outcome::of(sandbox.tool("c++").args(["-o", "app", "./libapp.so", "-Wl,--allow-shlib-undefined"]))
        .exits(0);

    // Thread 31 stores 31 times the step, which is 1, 2 and 3. Each launch is one warp's load and store.
    for command in ["profile", "run"] {
        let outcome = sandbox.cudainstr(&format!("{command} ./app -o t.citrace -- count.ptx 32")).exits(0);
        assert_eq!(outcome.says("6 requests in 3 launches").stdout, "31\n62\n93\n");
    }
    assert_eq!(launch_lines(sandbox), [line_of(DRIVER_API, "launch"); 3]);

    sandbox.cudainstr("check ./app --json report.json -- count.ptx 33").exits(1).says("3 times");
    assert_eq!(findings(&sandbox.report()), [("out-of-bounds", line_of(DRIVER_KERNEL, "store"))]);
    sandbox
        .cudainstr("check ./app -- count.ptx 2048")
        .says("error[failed-launch]: count never ran")
        .says("blockDim.x is 2048");
}

/// `check` runs one case of the program.
fn assert_copies_are_checked(sandbox: &Sandbox, check: impl Fn(&str) -> Outcome) {
    assert_eq!(check("arrivals").exits(0).stdout, ARRIVED);
    check("gaps").exits(1);
    assert_eq!(findings(&sandbox.report()), [("uninitialized-read", line_of(TRANSFERS, "read"))]);
    assert_eq!(check("refusals").exits(1).stdout, REFUSED);
    let expected = [("out-of-bounds", "tall"), ("use-after-free", "freed"), ("use-after-free", "peer")];
    assert_eq!(findings(&sandbox.report()), expected.map(|(kind, label)| (kind, line_of(TRANSFERS, label))));
}

fn every_kind_of_copy_is_checked(sandbox: &Sandbox) {
    assert_copies_are_checked(sandbox, |case| {
        Outcome::of(&mut sandbox.recording("check", &format!("{TRANSFERS} -- {case}")))
    });
}

fn a_static_runtime_is_seen(sandbox: &Sandbox) {
    nvcc(sandbox, TRANSFERS, "-o app");
    for (case, printed) in [("arrivals", ARRIVED), ("refusals", REFUSED)] {
        assert_eq!(Outcome::of(sandbox.tool(sandbox.path("app")).arg(case)).exits(0).stdout, printed);
    }
    assert_copies_are_checked(sandbox, |case| {
        sandbox.cudainstr(&format!("check ./app --json report.json -- {case}"))
    });
    // A launch has 4 blocks of 2 warps, and each warp loads once and adds once.
    for command in ["profile", "run"] {
        let outcome = sandbox.cudainstr(&format!("{command} ./app -o t.citrace -- arrivals")).exits(0);
        assert_eq!(outcome.says("80 requests in 5 launches").stdout, ARRIVED);
    }
    assert_eq!(launch_lines(sandbox), [line_of(TRANSFERS, "launch"); 5]);
}

fn a_static_runtime_is_told_the_cure(sandbox: &Sandbox) {
    nvcc(sandbox, TRANSFERS, "-o app");
    sandbox.cudainstr("run ./app -- arrivals").exits(125).says("`nvcc -cudart shared`");
}

fn mappings_that_touch_are_one_object(sandbox: &Sandbox) {
    const MAPPED: &str = "testdata/programs/mapped.cu";
    nvcc(sandbox, MAPPED, "-lcuda -o app");
    sandbox.cudainstr("check ./app --json report.json").exits(1).says("checked 3 launches");
    assert_eq!(findings(&sandbox.report()), [("out-of-bounds", line_of(MAPPED, "past the end"))]);
}
