//! What is particular to the CPU device, and the faults that it must share with a GPU.

use crate::building::{KERNEL, MAIN};
use crate::harness::{Outcome, Sandbox, Suite, line_of, rows};
use crate::register;

const TROUBLE: &str = "testdata/programs/trouble.cu";
const COPIES: &str = "testdata/programs/bulk_copies.cu";

pub fn add(suite: &mut Suite) {
    register!(suite.on_cpu: what_it_lacks_is_named, a_deadlock_names_its_lines, runs_are_reproducible, a_seed_picks_the_order, the_audit_notices_a_missed_access, sm_80_code_runs);
    register!(suite.on_each_device: faults_become_cuda_errors, every_hook_takes_every_type);
    register!(suite.on_each_device: hoppers_copies_give_their_results, warps_that_trade_registers_are_followed);
    register!(suite.on_cpu: hoppers_dead_ends_are_named, graphs_follow_their_edges);
    suite.on_simulated("sm_100", "cpu_device::a_wide_vector_is_one_request", a_wide_vector_is_one_request);
    suite.without_gpu("cpu_device::auto_falls_back_and_says_so", |sandbox| {
        sandbox
            .trace("examples/transpose.cu")
            .exits(0)
            .says("simulating on the CPU device, because")
            .says("on the CPU device (simulated)");
    });
}

fn trouble(sandbox: &Sandbox, kind: &str) -> Outcome {
    sandbox.trace(&format!("{TROUBLE} -- {kind}"))
}

fn at(label: &str) -> String {
    format!("{TROUBLE}:{}", line_of(TROUBLE, label))
}

fn faults_become_cuda_errors(sandbox: &Sandbox) {
    let faults = [
        ("null", "IllegalAddress"),
        ("far", "IllegalAddress"),
        ("shared", "IllegalAddress"),
        ("misaligned", "MisalignedAddress"),
        ("trap", "LaunchFailure"),
    ];
    for (kind, error) in faults {
        assert_eq!(
            trouble(sandbox, kind).exits(0).stdout,
            format!("cudaError{error} cudaError{error}\n"),
            "{kind}"
        );
        assert_eq!(sandbox.report()["complete"], false);
    }
    trouble(sandbox, "assert")
        .exits(0)
        .says("cudaErrorAssert")
        .says("block: [1,0,0], thread: [5,0,0] Assertion `t != 69` failed.");
}

fn what_it_lacks_is_named(sandbox: &Sandbox) {
    trouble(sandbox, "tensor")
        .exits(125)
        .says(&format!("{}: the CPU device lacks the PTX instruction `mma.sync", at("tensor")))
        .says("on a GPU");
    trouble(sandbox, "texture")
        .exits(125)
        .says(&format!("{}: the CPU device lacks cudaCreateTextureObject", at("texture")));
    trouble(sandbox, "cublas")
        .exits(125)
        .says(&format!("{}: the CPU device lacks cublasCreate", at("cublas")));
    assert_eq!(sandbox.report()["complete"], false);
}

fn a_deadlock_names_its_lines(sandbox: &Sandbox) {
    let stuck = trouble(sandbox, "barriers").exits(125).says("deadlock");
    stuck
        .says(&format!("{}: 1 warp waits at a barrier", at("barrier 1")))
        .says(&format!("{}: 1 warp waits at a barrier", at("barrier 2")));
    trouble(sandbox, "spin").exits(125).says(&format!("{}: 4 warps wait in a loop", at("spin")));
}

fn warps_that_trade_registers_are_followed(sandbox: &Sandbox) {
    for compiler in ["clang", "nvcc"] {
        for command in ["run", "profile", "check"] {
            let line = format!("testdata/programs/specialised.cu -arch=sm_90a --compiler {compiler}");
            let outcome = crate::harness::Outcome::of(&mut sandbox.recording(command, &line)).exits(0);
            assert_eq!(outcome.stdout, "32640\n");
            assert!(
                sandbox.report()["complete"] == true && !outcome.stderr.contains("fatal"),
                "{}",
                outcome.stderr
            );
        }
    }
}

fn hoppers_copies_give_their_results(sandbox: &Sandbox) {
    if sandbox.device == "gpu" {
        return assert_eq!(sandbox.trace(&format!("{COPIES} -arch=sm_90a")).exits(0).stdout, "0 wrong\n");
    }
    for options in ["", "--shuffle 1"] {
        let outcome = sandbox.trace(&format!("{COPIES} -arch=sm_90a --audit {options}"));
        assert_eq!(outcome.exits(0).stdout, "0 wrong\n");
    }
    assert_eq!(sandbox.trace("testdata/programs/hopper.cu --audit").exits(0).stdout, "5 9 1\n");
}

fn hoppers_dead_ends_are_named(sandbox: &Sandbox) {
    let dead_ends = [
        ("bytes", "1 warp waits in a loop"),
        ("cluster", "3 warps wait at the cluster's barrier"),
        ("box", "the CPU device lacks tensor maps whose rows are not as wide as their swizzle"),
    ];
    for (kind, message) in dead_ends {
        let outcome = sandbox.trace(&format!("{COPIES} -arch=sm_90a -- {kind}"));
        outcome.exits(125).says(&format!("{COPIES}:{}: {message}", line_of(COPIES, kind)));
    }
}

fn graphs_follow_their_edges(sandbox: &Sandbox) {
    let expected = [
        // A fill, two kernels of which the second may start early, a kernel in a forked stream, and a copy.
        "0>1 0>3 1~2 2>4 3>4 give 12 3",
        "fills 8",
        "copies 8",
        "cudaErrorStreamCaptureUnjoined",
        // A wait (4), a kernel (2), an empty node (3), a child of two kernels (1), a copy (0) and a record (5).
        "0>5 1>0 2>3 3>1 4>2 give 123",
        "1>0 and both events",
        "45 cudaErrorGraphExecUpdateFailure",
    ];
    let outcome = sandbox.trace("testdata/programs/graph_edges.cu -arch=sm_90 --default-stream per-thread");
    assert_eq!(Vec::from_iter(outcome.exits(0).stdout.lines()), expected);
}

fn a_seed_picks_the_order(sandbox: &Sandbox) {
    let program = "#include <cstdio>\n__global__ void k() { __shared__ volatile int s; s = 1; printf(\"%c\", 'a' + blockIdx.x); }\n\
        int main() { k<<<26, 1>>>(); cudaDeviceSynchronize(); }";
    sandbox.write("a.cu", program);
    let [plain, first, again, second] = ["", "--shuffle 1", "--shuffle 1", "--shuffle 2"]
        .map(|option| sandbox.cudainstr(&format!("run a.cu {option} --audit")).exits(0).stdout);
    assert_eq!(plain, String::from_iter('a'..='z'));
    assert!(first == again && first != second && first != plain, "{first} {again} {second}");
    assert!(first.len() == 26 && plain.chars().all(|letter| first.contains(letter)), "{first}");
    sandbox.cudainstr("run a.cu --device auto --shuffle 1").exits(2).says("--shuffle needs --device cpu");
}

fn runs_are_reproducible(sandbox: &Sandbox) {
    // The ring's size changes when warps wait for the collector, which must change nothing else.
    let [first, second] = ["1K", "1M"].map(|ring| {
        sandbox.trace(&format!("testdata/compared/progress.cu --ring-size {ring} --kernel lock")).exits(0);
        let mut accesses: Vec<_> =
            crate::harness::list(&sandbox.export()["accesses"]).iter().map(ToString::to_string).collect();
        accesses.sort();
        accesses
    });
    assert!(first == second && first.len() > 100);
}

fn the_audit_notices_a_missed_access(sandbox: &Sandbox) {
    sandbox.trace(&format!("{TROUBLE} --audit -- hidden")).exits(125).says(&format!(
        "{}: 4 global store requests of 4 bytes were executed but not recorded",
        at("hidden")
    ));
}

fn every_hook_takes_every_type(sandbox: &Sandbox) {
    let audit = if sandbox.device == "cpu" { "--audit" } else { "" };
    let ways = [("check", ""), ("check", "-G"), ("profile", ""), ("run", audit), ("run", "--values")];
    for (command, options) in ways {
        let line = format!("testdata/programs/constants.cu {options}");
        assert_eq!(Outcome::of(&mut sandbox.recording(command, &line)).exits(0).stdout, "0 wrong\n");
    }
}

/// From sm_100 on, one instruction moves 32 bytes of global memory. A warp's 1,024 bytes are 32 sectors.
fn a_wide_vector_is_one_request(sandbox: &Sandbox) {
    let program = "__global__ void k(double4_32a *to, const double4_32a *from) { to[threadIdx.x] = from[threadIdx.x]; }\n\
        int main() { double4_32a *p; cudaMalloc(&p, 2048); k<<<1, 32>>>(p, p + 32); return cudaDeviceSynchronize(); }";
    sandbox.write("a.cu", program);
    for command in ["run --audit", "profile"] {
        sandbox.cudainstr(&format!("{command} a.cu --json report.json")).exits(0);
        let report = sandbox.report();
        assert_eq!(rows(&report), ["a.cu:1 k global load 1 32 1024", "a.cu:1 k global store 1 32 1024"]);
        assert_eq!(report["lines"][0]["sectors"], 32);
    }
}

fn sm_80_code_runs(sandbox: &Sandbox) {
    sandbox.write("a.cu", format!("{KERNEL}{MAIN}"));
    sandbox.cudainstr("build a.cu -arch=sm_80 -o a").exits(0);
    sandbox.cudainstr("run a --audit").exits(0).says("1 request in 1 launch");
}
