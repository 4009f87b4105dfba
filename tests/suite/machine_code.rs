//! Kernels that have no PTX, and are patched through Compute Sanitizer's library. That needs a GPU.

use crate::harness::{Outcome, Sandbox, Suite, line_of, list, repository};
use crate::python::has_packages;
use crate::register;
use serde_json::{Value, json};

const PROGRAM: &str = "testdata/programs/machine_code.cu";
const GEMM: &str = "testdata/programs/short_gemm.cu";
const EAGER: &str = "testdata/python/eager.py";

pub fn add(suite: &mut Suite) {
    register!(suite.on_cpu: the_cpu_device_refuses);
    register!(suite.test: setup_provides_the_library);
    register!(suite.on_gpu: accesses_are_counted, graphs_are_counted, bad_accesses_are_found, a_short_output_of_cublas_is_found);
    suite.only_if(has_packages(&["torch"]), |suite| {
        register!(suite.on_gpu: an_eager_step_is_quiet, freed_storage_is_found);
    });
}

/// Returns the program's path, quoted.
fn build(sandbox: &Sandbox, source: &str, libraries: &[&str]) -> String {
    let mut nvcc = sandbox.plain_nvcc();
    nvcc.args(["-arch=native", "-g", "-o", "app"]).arg(repository(source)).args(libraries);
    Outcome::of(&mut nvcc).exits(0);
    shlex::try_quote(sandbox.path("app").to_str().unwrap()).unwrap().into_owned()
}

fn patched(sandbox: &Sandbox, command: &str, line: &str) -> Outcome {
    Outcome::of(&mut sandbox.recording(command, &format!("--machine-code on {line}")))
}

/// Each as its kernel, its operation, its requests, its bytes and its sectors.
fn costs(report: &Value) -> Vec<Value> {
    let brief = |row: &Value| json!(["kernel", "op", "requests", "bytes", "sectors"].map(|name| &row[name]));
    let mut rows = Vec::from_iter(list(&report["lines"]).iter().map(brief));
    rows.sort_by_key(Value::to_string);
    rows
}

fn assert_counts(sandbox: &Sandbox, app: &str, task: &str, copies: u64) {
    for command in ["run", "profile"] {
        let outcome = patched(sandbox, command, &format!("{app} -- {task}")).exits(0);
        assert_eq!(outcome.stdout, format!("{copies}\n"));
        let report = sandbox.report();
        // 1,000 threads are 32 warps, and each of their loads has a sector to itself.
        let expected = [
            json!(["copy_and_add", "atomic", 2 * copies, 256 * copies, 8 * copies]),
            json!(["copy_and_add", "load", 2 * copies, 1024 * copies, 32 * copies]),
            json!(["gather", "load", 32, 4000, 1000]),
            json!(["gather", "store", 32, 8000, 250]),
        ];
        assert_eq!(costs(&report), expected, "{}", outcome.stderr);
        let runs = Vec::from_iter(
            list(&report["kernels"]).iter().map(|kernel| json!([kernel["route"], kernel["launches"]])),
        );
        assert_eq!(runs, [json!(["machine-code", copies]), json!(["machine-code", 1])]);
    }
}

fn accesses_are_counted(sandbox: &Sandbox) {
    let app = build(sandbox, PROGRAM, &[]);
    assert_counts(sandbox, &app, "direct", 1);
    patched(sandbox, "run", &format!("--kernel gather --block 3 {app} -- direct")).exits(0);
    // The last block has 232 threads with work.
    let expected = [json!(["gather", "load", 8, 4 * 232, 232]), json!(["gather", "store", 8, 8 * 232, 58])];
    assert_eq!(costs(&sandbox.report()), expected);
}

fn graphs_are_counted(sandbox: &Sandbox) {
    assert_counts(sandbox, &build(sandbox, PROGRAM, &[]), "graph", 2);
}

fn bad_accesses_are_found(sandbox: &Sandbox) {
    let app = build(sandbox, PROGRAM, &[]);
    patched(sandbox, "check", &format!("{app} -- direct"))
        .exits(0)
        .says("0 errors")
        .says("bounds and lifetime");
    for (task, kind, count) in [("overrun", "out-of-bounds", 3), ("stale", "use-after-free", 1000)] {
        let launch = format!("--> {PROGRAM}:{}", line_of(PROGRAM, "gather"));
        patched(sandbox, "check", &format!("{app} -- {task}")).exits(1).says(&launch);
        let report = sandbox.report();
        let [finding] = list(&report["findings"]) else { panic!("{report}") };
        assert_eq!(json!([finding["kind"], finding["count"]]), json!([kind, count]));
    }
}

fn a_short_output_of_cublas_is_found(sandbox: &Sandbox) {
    let app = build(sandbox, GEMM, &["-lcublas"]);
    patched(sandbox, "check", &app).exits(0).says("0 errors");
    patched(sandbox, "check", &format!("{app} -- short"))
        .exits(1)
        .says(&format!("--> {GEMM}:{}", line_of(GEMM, "product")))
        .says(&format!("allocated at {GEMM}:{}", line_of(GEMM, "output")));
}

fn an_eager_step_is_quiet(sandbox: &Sandbox) {
    patched(sandbox, "check", EAGER).exits(0).says("0 errors, 0 warnings");
    let report = sandbox.report();
    let kernels = list(&report["kernels"]);
    assert!(kernels.len() > 20 && kernels.iter().all(|kernel| kernel["route"] != "none"), "{kernels:?}");
}

fn freed_storage_is_found(sandbox: &Sandbox) {
    patched(sandbox, "check", &format!("{EAGER} -- stale"))
        .exits(1)
        .says("use-after-free")
        .says(&format!("--> {EAGER}:{}", line_of(EAGER, "use")))
        .says(&format!("freed at {EAGER}:{}", line_of(EAGER, "free")));
}

/// `doctor` also assembles the callbacks, for which ptxas has rules of their own.
fn setup_provides_the_library(sandbox: &Sandbox) {
    sandbox.cudainstr("setup").exits(0).says("Compute Sanitizer's library is at");
    sandbox.cudainstr("doctor").exits(0).says("ok       machine code");
}

fn the_cpu_device_refuses(sandbox: &Sandbox) {
    patched(sandbox, "run", "examples/transpose.cu").exits(125).says("the CPU device runs no machine code");
    sandbox.cudainstr("debug --machine-code on a.cu").exits(2).says("does not patch machine code");
    Outcome::of(&mut sandbox.recording("run", "--machine-code auto examples/transpose.cu")).exits(0);
}
