//! `check`: the labelled bugs of `testdata/checked`, what a finding says, and when a run passes.

use crate::building::{KERNEL, MAIN};
use crate::harness::{Outcome, Sandbox, Suite, list, read};
use crate::register;
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// The topics that need sm_90.
pub const OF_HOPPER: [&str; 3] = ["asynchrony", "clusters", "model"];

pub fn add(suite: &mut Suite) {
    for (topic, level) in
        ["bounds", "init", "races"].into_iter().flat_map(|topic| [(topic, "O2"), (topic, "G")])
    {
        suite.on_each_device(&format!("checking::labelled::{topic}::{level}"), move |sandbox| {
            labelled(sandbox, topic, &format!("-{level}"))
        });
    }
    suite.on_each_device("checking::labelled::shortcuts", |sandbox| labelled(sandbox, "shortcuts", "-O2"));
    // Built alone, these checks take other paths.
    for topic in ["bounds", "init"] {
        suite.on_each_device(&format!("checking::labelled::{topic}::alone"), move |sandbox| {
            labelled(sandbox, topic, &format!("--checks {topic}"))
        });
    }
    // The hooks and libcu++ have other code for these. sm_75 is nvcc's default, which any later GPU runs too.
    for topic in ["bounds", "init", "races"] {
        suite.on_each_device(&format!("checking::labelled::{topic}::built_for_sm_75"), move |sandbox| {
            labelled(sandbox, topic, "-arch=sm_75")
        });
        suite.on_gpu(&format!("checking::labelled::{topic}::built_for_sm_80"), move |sandbox| {
            labelled(sandbox, topic, "-arch=sm_80")
        });
        for architecture in ["sm_75", "sm_80", "sm_100"] {
            suite.on_simulated(architecture, &format!("checking::labelled::{topic}"), move |sandbox| {
                labelled(sandbox, topic, &format!("-arch={architecture}"))
            });
        }
    }
    for topic in OF_HOPPER {
        suite.on_each_device(&format!("checking::labelled::{topic}"), move |sandbox| {
            labelled(sandbox, topic, "-arch=sm_90")
        });
    }
    for topic in ["asynchrony", "clusters"] {
        suite.on_each_device(&format!("checking::labelled::{topic}::G"), move |sandbox| {
            labelled(sandbox, topic, "-arch=sm_90 -G")
        });
    }
    // Under -G a GPU faults on a mask that leaves its caller out, which ends the program before its other cases.
    suite.on_cpu("checking::labelled::model::G", |sandbox| labelled(sandbox, "model", "-arch=sm_90 -G"));
    suite.on_gpu("checking::labelled::products", |sandbox| labelled(sandbox, "products", "-arch=sm_90a"));
    register!(suite.on_each_device: a_wait_for_a_skipped_access_ends, an_argument_is_named);
    register!(suite.on_each_device: a_finding_tells_its_story, results_are_kept, what_is_not_checked_never_passes, leaks_are_reported_on_request);
    register!(suite.on_each_device: a_mask_that_names_lanes_at_a_barrier_is_found);
    register!(suite.on_cpu: stores_of_one_value_only_warn_in_any_order, wide_stores_are_compared_whole,
        lanes_that_agree_hide_no_race, a_whole_grid_may_store_one_value, a_dead_comparison_draws_no_ticket);
    register!(suite.alone_on_gpu: no_room_for_shadow_fails);
    register!(suite.on_gpu: libraries_raise_no_alarm, a_fault_is_blamed_on_its_line,  debug_stops_at_a_finding);
}

fn check(sandbox: &Sandbox, line: &str) -> Outcome {
    Outcome::of(&mut sandbox.recording("check", line))
}

/// The kind and the line of each finding.
pub fn findings(report: &Value) -> Vec<(&str, u64)> {
    let found = list(&report["findings"]).iter();
    found.map(|finding| (finding["kind"].as_str().unwrap(), finding["line"].as_u64().unwrap())).collect()
}

pub fn named_lines(report: &Value) -> BTreeSet<String> {
    let lines = |finding: &Value| {
        [finding, &finding["other"]]
            .map(|at| Some(format!("{} {}", at["line"].as_u64()?, finding["kind"].as_str()?)))
    };
    list(&report["findings"]).iter().chain(list(&report["warnings"])).flat_map(lines).flatten().collect()
}

fn labelled(sandbox: &Sandbox, topic: &str, flags: &str) {
    let file = format!("testdata/checked/{topic}.cu");
    let (mut text, mut flags) = (read(&file), flags.to_owned());
    if !flags.contains("-arch") {
        (text, flags) = (text.replace(", with clusters", ""), flags + " -DWITH_CLUSTERS");
    }
    if !flags.contains("sm_75") {
        text = text.replace(", with cp.async", "");
    }
    finds_what_is_labelled(sandbox, &format!("{file} {flags}"), &text);
}

/// `text` is the source of `program`. Its labels that still name a feature do not count.
pub fn finds_what_is_labelled(sandbox: &Sandbox, program: &str, text: &str) {
    let expected: BTreeSet<_> = (1..)
        .zip(text.lines())
        .filter(|(_, line)| !line.contains(", with "))
        .filter_map(|(number, line)| Some(format!("{number} {}", line.split_once("//= ")?.1)))
        .collect();
    let [twins, bugs] = ["fixed", "bugs"].map(|which| {
        let outcome = check(sandbox, &format!("{program} -- {which}"));
        assert!(
            outcome.status == Some((which == "bugs").into()) && sandbox.report()["complete"] == true,
            "{}{}",
            outcome.stdout,
            outcome.stderr
        );
        sandbox.report()
    });
    assert_eq!(named_lines(&twins), BTreeSet::new());
    // A racing read may come first, and then finds nothing written.
    let mut found = named_lines(&bugs);
    found.retain(|line| {
        !expected.contains(&line.replace("uninitialized-read", "race")) || expected.contains(line)
    });
    crate::programs::assert_same_lines(&Vec::from_iter(found), &Vec::from_iter(expected));
}

fn stores_of_one_value_only_warn_in_any_order(sandbox: &Sandbox) {
    let program = "__global__ void k(int *found, int value, int step) {\n\
        *found = value + step * (threadIdx.x / 32); }\n\
        int main(int count, char **) { int *p; cudaMalloc(&p, 4 * 40);\n\
        for (int i = 0; i < 40; i++) k<<<2, 64>>>(p + i, i + 1, count - 1); return cudaDeviceSynchronize(); }";
    sandbox.write("a.cu", program);
    for seed in 1..=3 {
        sandbox.cudainstr(&format!("check a.cu --json report.json --shuffle {seed}")).exits(0);
        assert_eq!(named_lines(&sandbox.report()), ["2 same-value".to_owned()].into());
        sandbox.cudainstr(&format!("check a.cu --json report.json --shuffle {seed} -- differ")).exits(1);
        assert!(named_lines(&sandbox.report()).contains("2 race"));
    }
}

/// Each line has one word, to which all of a warp's lanes store one value, and the next warp's another. The first launch
/// has no race, and lets the second take the quick hooks.
fn lanes_that_agree_hide_no_race(sandbox: &Sandbox) {
    let program = "template <class T> __device__ T of_warp(int step) { T all{}; all.x = threadIdx.x / 32 * step; return all; }
__global__ void k(int1 *word, int4 *four, char1 *byte, int step) { __shared__ int1 s_word; __shared__ int4 s_four; __shared__ char1 s_byte;
  *word = of_warp<int1>(step);
  *four = of_warp<int4>(step);
  *byte = of_warp<char1>(step);
  s_word = of_warp<int1>(step);
  s_four = of_warp<int4>(step);
  s_byte = of_warp<char1>(step);
  __syncthreads();
  if (threadIdx.x == 0) word[1].x = s_word.x + s_four.x + s_four.y + s_four.z + s_four.w + s_byte.x;
}
int main() {
  int4 *p;
  cudaMalloc(&p, 48);
  for (int step : {0, 1}) k<<<1, 64>>>((int1 *)p, p + 1, (char1 *)(p + 2), step);
  return cudaDeviceSynchronize();
}";
    sandbox.write("a.cu", format!("#include <initializer_list>\n{program}"));
    for compiler in ["clang", "nvcc"] {
        sandbox
            .cudainstr(&format!("check a.cu --compiler {compiler} --no-warnings --json report.json"))
            .exits(1);
        assert_eq!(named_lines(&sandbox.report()), (4..=9).map(|line| format!("{line} race")).collect());
    }
}

fn a_whole_grid_may_store_one_value(sandbox: &Sandbox) {
    let program = "__global__ void k(int *found, int value) { __shared__ int seen;\n\
        seen = value; __syncthreads();\n\
        *found = seen; }\n\
        int main(int, char **words) { int *p; cudaMalloc(&p, 4);\n\
        for (int i = 1; i < 9; i++) k<<<atoi(words[1]), 256>>>(p, i); return cudaDeviceSynchronize(); }";
    sandbox.write("a.cu", program);
    let blocks = if sandbox.device == "gpu" { 4000 } else { 4 };
    sandbox.cudainstr(&format!("check a.cu --json report.json -- {blocks}")).exits(0);
    assert_eq!(named_lines(&sandbox.report()), ["2 same-value", "3 same-value"].map(String::from).into());
}

/// The arguments are what the second warp stores.
fn wide_stores_are_compared_whole(sandbox: &Sandbox) {
    let program = "__global__ void k(double2 *out, double first, double second) {\n\
        *out = threadIdx.x < 32 ? double2{1, 2} : double2{first, second}; }\n\
        int main(int, char **words) { double2 *p; cudaMalloc(&p, 16);\n\
        k<<<1, 64>>>(p, atof(words[1]), atof(words[2])); return cudaDeviceSynchronize(); }";
    sandbox.write("a.cu", program);
    for compiler in ["clang", "nvcc"] {
        let line = format!("check a.cu --compiler {compiler} --json report.json --");
        sandbox.cudainstr(&format!("{line} 1 2")).exits(0);
        assert_eq!(named_lines(&sandbox.report()), ["2 same-value".to_owned()].into());
        for other in ["1 3", "-1 -2"] {
            sandbox.cudainstr(&format!("{line} {other}")).exits(1);
            assert!(named_lines(&sandbox.report()).contains("2 race"));
        }
    }
}

/// The wait puts the reset after both atomics, and has no fence to order them.
fn a_dead_comparison_draws_no_ticket(sandbox: &Sandbox) {
    let program = "template <bool by_last> __global__ void k(unsigned *done, volatile unsigned *flag) {\n\
        unsigned ticket = atomicAdd(done, 1);\n\
        if (blockIdx.x == 1) *flag = 1; else while (!*flag) {}\n\
        if (by_last ? ticket == 1 : blockIdx.x == 0) *done = 0; }\n\
        int main() { unsigned *p; cudaMalloc(&p, 8); cudaMemset(p, 0, 8); k<false><<<2, 1>>>(p, p + 1); }";
    sandbox.write("a.cu", program);
    sandbox.cudainstr("check a.cu -G --json report.json").exits(1);
    assert_eq!(named_lines(&sandbox.report()), ["2 race", "4 race"].map(String::from).into());
}

/// Unchecked, the first load faults.
fn a_wait_for_a_skipped_access_ends(sandbox: &Sandbox) {
    let program = "#include <cstdio>\n__global__ void k(volatile int *flag) { while (!*flag) {} }\n\
        int main() { k<<<1, 1>>>(nullptr); cudaDeviceSynchronize(); puts(\"the end\"); }";
    sandbox.write("a.cu", program);
    sandbox
        .cudainstr("check a.cu")
        .exits(1)
        .says("error[out-of-bounds]")
        .says("a warp kept repeating the bad access at a.cu:2")
        .says("the end");
}

/// Neither the shuffle nor the barrier can go on, so this ends its launch.
fn a_mask_that_names_lanes_at_a_barrier_is_found(sandbox: &Sandbox) {
    let program = "__global__ void k(int *out, int count) { int v = threadIdx.x;\n\
        if (threadIdx.x < count) v += __shfl_down_sync(~0u, v, 1);\n\
        __syncthreads(); out[threadIdx.x] = v; }\n\
        int main() { int *p; cudaMalloc(&p, 256); k<<<1, 64>>>(p, 20); cudaDeviceSynchronize(); }";
    sandbox.write("a.cu", program);
    sandbox.cudainstr("check a.cu --json report.json").exits(1).says("the lanes 0xfff00000");
    assert!(findings(&sandbox.report()).contains(&("invalid-mask", 2)));
}

fn an_argument_is_named(sandbox: &Sandbox) {
    let program = "struct Shape { int sizes[4]; };\n\
        __global__ void k(int *out, Shape shape) { out[threadIdx.x] = shape.sizes[threadIdx.x]; }\n\
        int main() { int *p; cudaMalloc(&p, 20); k<<<1, 5>>>(p, {}); }";
    sandbox.write("a.cu", program);
    sandbox
        .cudainstr("check a.cu")
        .exits(1)
        .says("load of 4 bytes just past the end of a by-value argument of 16 bytes");
}

const OVERRUN: &str = "__device__ void put(int *p, int i) {\n  p[i] = 1; }\n__global__ void k(int *p) { put(p, blockIdx.x * 64 + threadIdx.x); }\n\
    int main() { int *p;\ncudaMalloc(&p, 4 * 127);\nfor (int i = 0; i < 3; i++) k<<<2, 64>>>(p);\nreturn cudaDeviceSynchronize(); }";

fn a_finding_tells_its_story(sandbox: &Sandbox) {
    sandbox.write("a b.cu", OVERRUN);
    sandbox
        .cudainstr("check 'a b.cu' -o t.citrace --sarif found.sarif")
        .exits(1)
        .says(
            "error[out-of-bounds]: a global store of 4 bytes just past the end of an allocation of 508 bytes",
        )
        .says("2 |   p[i] = 1; }")
        .says("inlined into k at a b.cu:3")
        .says("3 times, first in k, launch 0, block 1, thread 63")
        .says("allocated at a b.cu:5")
        .says("cudainstr debug 'a b.cu' --stop-at 'finding=out-of-bounds,line=a b.cu:2'");
    let finding = &crate::formats::check_report_schema(sandbox)["findings"][0];
    assert_eq!(
        json!([finding["kind"], finding["file"], finding["line"], finding["kernel"], finding["count"]]),
        json!(["out-of-bounds", "a b.cu", 2, "k", 3])
    );
    let result = &sandbox.json("found.sarif")["runs"][0]["results"][0];
    assert_eq!(result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"], "a%20b.cu");

    sandbox.cudainstr("check 'a b.cu' --error-exitcode 7").exits(7);
    sandbox.cudainstr("check 'a b.cu' --block 0").exits(0);
    sandbox.write("known", "\u{feff}# by design\r\nout-of-bounds a b.cu:3\r\n");
    sandbox.cudainstr("check 'a b.cu' --suppressions known").exits(0).says("1 suppressed");
    sandbox.cudainstr("check 'a b.cu' --suppress '* kernel=k*'").exits(0);
    sandbox.cudainstr("check 'a b.cu' --suppress 'race *.cu'").exits(1);
    sandbox
        .cudainstr("check 'a b.cu' --suppress 'races *.cu'")
        .exits(2)
        .says("`races` is no kind of finding");
}

fn results_are_kept(sandbox: &Sandbox) {
    let on_gpu = [
        "compared/thrust",
        "compared/arithmetic",
        "counted/matrices",
        "counted/assembly",
        "counted/widths",
        "compared/progress",
    ];
    for name in ["compared/control", "counted/rounding"]
        .into_iter()
        .chain(on_gpu.into_iter().filter(|_| sandbox.device == "gpu"))
    {
        assert_eq!(
            check(sandbox, &format!("testdata/{name}.cu")).stdout,
            read(format!("testdata/{name}.O2.out")),
            "{name}"
        );
    }
}

fn what_is_not_checked_never_passes(sandbox: &Sandbox) {
    sandbox.write(
        "a.cu",
        format!("{KERNEL}{}", MAIN.replace("return", "if (getenv(\"KILL\")) _Exit(0); return")),
    );
    sandbox.cudainstr("build a.cu --mode check --checks bounds -o a").exits(0);
    sandbox.cudainstr("check a").exits(0).says("checked 1 launch for bounds on").says("0 errors");
    sandbox.cudainstr("check a --kernel other").exits(125).says("no kernel was checked");
    sandbox.cudainstr("check a --block 999").exits(125).says("no kernel was checked");
    sandbox.cudainstr("check a --checks race").exits(125).says("built without the checks race");
    Outcome::of(sandbox.command("check a").env("KILL", "1"))
        .exits(125)
        .says("left without its exit handlers");
}

fn leaks_are_reported_on_request(sandbox: &Sandbox) {
    let program = "struct Late { int *p; ~Late() { cudaFree(p); } } late;\nint main() { int *p; cudaMalloc(&late.p, 128);\nfor (int i = 0; i < 3; i++) cudaMalloc(&p, 128);\nk<<<1, 32>>>(p); cudaFree(p); }";
    sandbox.write("a.cu", format!("{KERNEL}{program}"));
    sandbox.cudainstr("check a.cu").exits(0);
    sandbox
        .cudainstr("check a.cu --checks bounds,init,race,sync,leak")
        .exits(1)
        .says("256 bytes in 2 allocations are never freed")
        .says("a.cu:4")
        .says("1 error,");
}

fn libraries_raise_no_alarm(sandbox: &Sandbox) {
    check(sandbox, "testdata/compared/thrust.cu").exits(0);
    check(sandbox, "testdata/programs/thrust_spares.cu").exits(0);
    check(sandbox, "testdata/programs/hopper.cu").exits(0);
    let edge_tile = "__global__ void k(int *out, int rows) { __shared__ alignas(16) int tile[8][4];\n\
        if (threadIdx.x / 4 < rows) tile[threadIdx.x / 4][threadIdx.x % 4] = 1; __syncthreads();\n\
        int part; unsigned row = __cvta_generic_to_shared(tile[threadIdx.x % 8]);\n\
        asm volatile(\"ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];\" : \"=r\"(part) : \"r\"(row) : \"memory\");\n\
        if (threadIdx.x / 4 < rows) out[threadIdx.x] = part; }\n\
        int main() { int *p; cudaMalloc(&p, 128); k<<<1, 32>>>(p, 5); return cudaDeviceSynchronize(); }";
    sandbox.write("a.cu", edge_tile);
    sandbox.cudainstr("check a.cu").exits(0);
    let program = "#include <cublas_v2.h>\n__global__ void k(float *p) { p[threadIdx.x]++; }\n\
        int main() { float *p, *q; cudaMalloc(&p, 128); cudaMalloc(&q, 128); cudaMemset(p, 0, 128); cublasHandle_t h; cublasCreate(&h); cublasScopy(h, 32, p, 1, q, 1); k<<<1, 32>>>(q); }";
    sandbox.write("a.cu", program);
    sandbox.cudainstr("check a.cu -lcublas").exits(0).says("checked 2 launches");
    sandbox.cudainstr("check --machine-code off a.cu -lcublas").exits(0).says("libcublas");
}

fn a_fault_is_blamed_on_its_line(sandbox: &Sandbox) {
    sandbox.write(
        "a.cu",
        format!("{KERNEL}int main() {{ k<<<1, 1>>>((int *)0x123400000000); cudaDeviceSynchronize(); }}"),
    );
    sandbox
        .cudainstr("check a.cu")
        .exits(1)
        .says("at 0x123400000000, outside all known memory")
        .says("a.cu:1");
}

fn no_room_for_shadow_fails(sandbox: &Sandbox) {
    sandbox.write("a.cu", format!("{KERNEL}int main() {{ size_t free, total; int *p; cudaMemGetInfo(&free, &total); cudaMalloc(&p, total / 4); k<<<1, 1>>>(p); }}"));
    sandbox.cudainstr("check a.cu").exits(125).says("cannot allocate shadow memory");
}

fn debug_stops_at_a_finding(sandbox: &Sandbox) {
    sandbox.write("a.cu", OVERRUN);
    sandbox
        .cudainstr(
            "debug a.cu --stop-at finding=out-of-bounds,line=a.cu:2 -batch -ex 'print i' -ex backtrace",
        )
        .says("$1 = 127")
        .says("#0  ")
        .says("at its out-of-bounds");
}
