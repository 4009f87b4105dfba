//! What the shim sees at the driver: programs with a static runtime, and every kind of memory and copy.

use crate::checking::findings;
use crate::harness::{Outcome, Sandbox, Suite, line_of, repository};
use crate::register;

const TRANSFERS: &str = "testdata/programs/transfers.cu";

/// Each sum is of 256 bytes of 0xa7.
const ARRIVED: &str = "2D 42752\nfill 42752\n3D 42752\npeer 42752\nsymbol 42752\nattach cudaSuccess\n";
const REFUSED: &str = "tall cudaErrorInvalidValue\nfreed cudaErrorInvalidValue\npeer cudaErrorInvalidValue\n";

pub fn add(suite: &mut Suite) {
    register!(suite.on_each_device: every_kind_of_copy_is_checked, recursion_has_room_for_hooks);
    register!(suite.on_gpu: a_static_runtime_is_seen, mappings_that_touch_are_one_object, borrowed_memory_has_bounds);
    register!(suite.on_cpu: a_static_runtime_is_told_the_cure);
}

fn nvcc(sandbox: &Sandbox, source: &str, options: &str) {
    let mut nvcc = sandbox.plain_nvcc();
    nvcc.args(["-arch=sm_90", "-g", "-lineinfo"]).arg(repository(source)).args(options.split(' '));
    Outcome::of(&mut nvcc).exits(0);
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
    assert_eq!(sandbox.launch_lines(), [line_of(TRANSFERS, "launch"); 5]);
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

fn borrowed_memory_has_bounds(sandbox: &Sandbox) {
    const BORROWED: &str = "testdata/programs/borrowed.cu";
    nvcc(sandbox, BORROWED, "-o app");
    for owner in ["graph", "process"] {
        let outcome = sandbox.cudainstr(&format!("check ./app --json report.json -- {owner}")).exits(1);
        assert_eq!(
            findings(&sandbox.report()),
            [("out-of-bounds", line_of(BORROWED, "past the end"))],
            "{outcome:?}"
        );
    }
}

/// Without hooks, the 10 frames fit the default of 1 KiB. The hooks of `check` alone nearly fill that.
fn recursion_has_room_for_hooks(sandbox: &Sandbox) {
    let source = "#include <cstdio>\n\
        __device__ __noinline__ int sum(int *p, int n) { if (!n) return 0; int rest = sum(p, n - 1); return p[n] = p[n - 1] + rest + 1; }\n\
        __global__ void k(int *p, int n) { p[0] = sum(p, n); }\n\
        int main() { int *p, total; size_t before, after; cudaMalloc(&p, 64); cudaMemset(p, 0, 64);\n\
        k<<<1, 1>>>(p, 10); cudaMemcpy(&total, p, 4, cudaMemcpyDeviceToHost); cudaDeviceGetLimit(&before, cudaLimitStackSize);\n\
        cudaDeviceSetLimit(cudaLimitStackSize, 2048); cudaDeviceGetLimit(&after, cudaLimitStackSize);\n\
        printf(\"%d %zu %zu\\n\", total, before, after); }";
    sandbox.write("a.cu", source);
    for compiler in ["clang", "nvcc"] {
        // Each call gives twice the one before, plus one.
        assert_eq!(
            sandbox.cudainstr(&format!("check a.cu --compiler {compiler}")).exits(0).stdout,
            "1023 1024 2048\n"
        );
    }
}
