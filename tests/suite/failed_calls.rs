//! What `check` says of the launches and other calls that the CUDA runtime refuses.

use crate::harness::{Outcome, Sandbox, Suite, line_of, list};
use crate::register;
use serde_json::Value;

const PROGRAM: &str = "testdata/programs/refusals.cu";

pub fn add(suite: &mut Suite) {
    register!(suite.on_each_device:
        a_refused_launch_is_an_error, another_failed_call_is_a_warning, a_fault_is_told_once,
    );
}

fn check(sandbox: &Sandbox, words: &str) -> Outcome {
    Outcome::of(&mut sandbox.recording("check", &format!("{PROGRAM} {words}")))
}

/// Each of `expected` is the label of a line, and words of the one finding there.
#[track_caller]
fn assert_findings(findings: &Value, kind: &str, expected: &[(&str, &str)]) {
    assert_eq!(list(findings).len(), expected.len(), "{findings:#}");
    for (finding, (label, words)) in list(findings).iter().zip(expected) {
        assert_eq!(finding["kind"], kind, "{finding:#}");
        assert_eq!(finding["line"], line_of(PROGRAM, label), "{finding:#}");
        assert!(finding["message"].as_str().unwrap().contains(words), "no `{words}` in {finding:#}");
    }
}

fn a_refused_launch_is_an_error(sandbox: &Sandbox) {
    let outcome = check(sandbox, "-- launches").exits(1).says("error[failed-launch]: fill never ran");
    assert_eq!(outcome.stdout, "cudaErrorInvalidValue\ncudaSuccess\ncudaErrorCooperativeLaunchTooLarge\n");
    let report = crate::formats::check_report_schema(sandbox);
    let expected = [
        ("tall grid", "gridDim.y is 65536, and the device allows 65535"),
        ("empty grid", "gridDim.x is 0"),
        ("deep block", "blockDim.z is 65, and the device allows 64"),
        ("large block", "a block has 2048 threads, and the device allows 1024"),
        ("launch bounds", "a block has 128 threads, and the kernel's launch bounds or registers allow 64"),
        ("no opt-in", "raise cudaFuncAttributeMaxDynamicSharedMemorySize"),
        ("no room", "1048576 bytes of dynamic shared memory, and the device has room for"),
        ("extended", "gridDim.z is 70000"),
        ("cooperative", "too many blocks in cooperative launch"),
        ("node", "blockDim.x is 2048"),
        ("no graph", "cudaGraphLaunch failed"),
        ("forgot the stream", "cudaErrorStreamCaptureImplicit"),
    ];
    assert_findings(&report["findings"], "failed-launch", &expected);
    assert_findings(&report["warnings"], "failed-call", &[("spoilt capture", "cudaStreamEndCapture")]);
    assert_eq!(report["findings"][4]["kernel"], "narrow");
    check(sandbox, "--suppress failed-launch -- launches").exits(0);
}

fn another_failed_call_is_a_warning(sandbox: &Sandbox) {
    let outcome = check(sandbox, "-- calls").exits(0);
    assert_eq!(
        outcome.stdout,
        "cudaErrorInvalidDevice\ncudaSuccess\ncudaErrorInvalidValue\ncudaErrorNotReady\n"
    );
    let expected = [
        ("no such device", "cudaSetDevice failed with cudaErrorInvalidDevice: invalid device ordinal"),
        ("no memory", "cudaMalloc failed with cudaErrorMemoryAllocation"),
        ("no symbol", "cudaMemcpyToSymbol failed with cudaErrorInvalidSymbol"),
        ("attribute", "cudaFuncSetAttribute failed with cudaErrorInvalidValue"),
    ];
    assert_findings(&sandbox.report()["warnings"], "failed-call", &expected);
    assert_eq!(sandbox.report()["warnings"][1]["count"], 3);
    check(sandbox, "--no-warnings -- calls").exits(0);
    assert_findings(&sandbox.report()["warnings"], "failed-call", &[]);
}

fn a_fault_is_told_once(sandbox: &Sandbox) {
    check(sandbox, "-- fault").exits(125);
    let report = sandbox.report();
    assert_findings(&report["findings"], "failed-launch", &[]);
    assert_findings(&report["warnings"], "failed-call", &[("first to notice", "an earlier kernel stopped")]);
}
