//! A run pays only for the checks, kernels, launches and blocks that it asks for, and loses nothing else by that.

use crate::harness::{Sandbox, Suite, list};
use crate::register;
use serde_json::{Value, json};

pub fn add(suite: &mut Suite) {
    register!(suite.on_each_device:
        a_sample_is_an_even_share_of_blocks,
        a_built_program_takes_the_leanest_form,
        a_filter_checks_only_its_blocks, what_a_filter_leaves_out_still_works,
        what_is_left_out_runs_without_hooks, what_is_left_out_still_notes_its_first_writes,
        assembly_with_lasting_names_is_not_copied, a_filter_may_take_part_of_a_cluster,
        a_long_kernel_gets_every_check,
        a_pointer_plus_a_stride_is_checked, a_shared_address_in_assembly_is_held_to_its_array,
    );
    register!(suite.on_gpu: bounds_alone_cover_a_products_operands);
}

/// It exits with 0 if both kernels did their work. With an argument, `fill` goes one element too far.
const PROGRAM: &str = r"__global__ void fill(int *p, int extra) { p[blockIdx.x * 32 + threadIdx.x + extra] = 1; }
__global__ void turn(int *p) {
  __shared__ int tile[32];
  tile[threadIdx.x] = p[blockIdx.x * 32 + threadIdx.x] + threadIdx.x;
  __syncthreads();
  for (int i = 0; i < p[0] * 0 + 1; i++) p[32000 + blockIdx.x * 32 + threadIdx.x] = tile[31 - threadIdx.x];
}
int main(int count, char **) {
  int *p, *small, last;
  cudaMalloc(&p, 256000), cudaMalloc(&small, 128);
  fill<<<1000, 32>>>(p, 0), turn<<<1000, 32>>>(p), fill<<<1, 32>>>(small, count - 1);
  cudaMemcpy(&last, p + 64000 - 32, 4, cudaMemcpyDeviceToHost);
  return last != 32;
}";

fn requests_of(report: &Value, kernel: &str) -> u64 {
    let rows = list(&report["lines"])
        .iter()
        .filter(|row| row["kernel"] == kernel && row["op"] == "store" && row["space"] == "global");
    rows.filter_map(|row| row["requests"].as_u64()).sum()
}

fn a_sample_is_an_even_share_of_blocks(sandbox: &Sandbox) {
    sandbox.write("a.cu", PROGRAM);
    for compiler in ["clang", "nvcc"] {
        sandbox
            .cudainstr(&format!(
                "run a.cu --compiler {compiler} --sample 10% -o t.citrace --json report.json"
            ))
            .exits(0)
            .says("This is a sample: every figure counts only about 10% of each launch's blocks");
        let report = sandbox.report();
        assert_eq!(report["filters"], json!(["--sample=10%"]));
        let taken = requests_of(&report, "turn");
        assert!((98..=102).contains(&taken), "{taken}");
        // The first block of every launch is among them.
        assert_eq!(requests_of(&report, "fill"), taken + 1);
        sandbox.cudainstr("report t.citrace --block 500-599 -o report.json").exits(0);
        assert!((9..=11).contains(&requests_of(&sandbox.report(), "turn")));
    }
    for share in ["0%", "101%", "0.5", "nan%"] {
        sandbox.cudainstr(&format!("run a.cu --sample {share}")).exits(2).says("such as 5%");
    }
}

fn a_built_program_takes_the_leanest_form(sandbox: &Sandbox) {
    let shows_its_code = r#"char line[999]; sprintf(line, "grep -o '/.*substitute.*' /proc/%d/maps", getpid()); system(line); return last"#;
    sandbox.write("a.cu", PROGRAM.replace("return last", shows_its_code));
    sandbox.cudainstr("build a.cu -include unistd.h -include stdio.h --mode check -o app").exits(0);
    let [bounds, init, sync, race] = ["bounds", "bounds,init", "sync", "race"].map(|asked| {
        let outcome = sandbox.cudainstr(&format!("check app --checks {asked} --json report.json")).exits(0);
        assert_eq!(sandbox.report()["kernels"][0]["route"], "bitcode");
        outcome.stdout
    });
    assert!(!bounds.is_empty() && !init.is_empty() && bounds != init, "{bounds} {init}");
    assert_eq!([sync, race], [init, String::new()]);
    sandbox.cudainstr("check app --checks bounds -- far").exits(1).says("just past the end").says("a.cu:1");
}

fn what_a_filter_leaves_out_still_works(sandbox: &Sandbox) {
    sandbox.write("a.cu", PROGRAM);
    let filters = [
        ("--kernel fill", [1001, 0]),
        ("--launch 1", [0, 1000]),
        ("--launch 2", [1, 0]),
        ("--block 7-9", [3, 3]),
    ];
    let commands = ["run --compiler nvcc", "profile --compiler nvcc", "run", "profile"];
    for command in commands {
        for (filter, requests) in filters {
            sandbox.cudainstr(&format!("{command} a.cu {filter} --json report.json")).exits(0);
            let report = sandbox.report();
            assert_eq!(
                ["fill", "turn"].map(|kernel| requests_of(&report, kernel)),
                requests,
                "{command} {filter}"
            );
            assert_eq!(report["complete"], true);
        }
    }
    // `turn` reads what only `fill` wrote.
    for checks in ["bounds,race", "init"] {
        sandbox.cudainstr(&format!("check a.cu --compiler nvcc --kernel turn --checks {checks}")).exits(0);
    }
}

/// A hook would skip the store that strays into `other`, so its arrival shows that none ran.
fn what_is_left_out_runs_without_hooks(sandbox: &Sandbox) {
    let program = "__global__ void first(int *p) { *p = 1; }
__global__ void stray(int *p, long distance, const int *optional) { p[distance] = optional ? *optional : 7; }
int main() {
  int *p, *other, arrived;
  cudaMalloc(&p, 4), cudaMalloc(&other, 4), cudaMemset(other, 0, 4);
  first<<<1, 1>>>(p), stray<<<2, 64>>>(p, other - p, nullptr);
  cudaMemcpy(&arrived, other, 4, cudaMemcpyDeviceToHost);
  return arrived;
}";
    sandbox.write("a.cu", program);
    for compiler in ["clang", "nvcc"] {
        let line = format!("check a.cu --compiler {compiler}");
        for options in ["--launch 0", "--kernel first", "--launch 0 --checks bounds"] {
            sandbox.cudainstr(&format!("{line} {options}")).exits(7);
        }
        sandbox.cudainstr(&format!("{line} --launch 1")).exits(1).says("error[out-of-bounds]");
    }
}

/// The unwritten word shares its eight bytes with a written one, so the filling alone could not tell.
fn what_is_left_out_still_notes_its_first_writes(sandbox: &Sandbox) {
    let program = "__global__ void fill(int *p) { p[threadIdx.x] = 1; }
__global__ void add(int *out, const int *p) { out[threadIdx.x] = p[threadIdx.x] + 1; }
int main(int, char **words) {
  int *p, *out;
  cudaMalloc(&p, 16), cudaMalloc(&out, 16);
  for (int i = 0; i < 3; i++) fill<<<1, atoi(words[1])>>>(p);
  add<<<1, 4>>>(out, p);
  return cudaDeviceSynchronize();
}";
    sandbox.write("a.cu", program);
    for compiler in ["clang", "nvcc"] {
        for filter in ["--launch 3", "--kernel add"] {
            let line = format!("check a.cu --compiler {compiler} {filter} --");
            sandbox.cudainstr(&format!("{line} 4")).exits(0);
            sandbox.cudainstr(&format!("{line} 3")).exits(1).says("uninitialized-read").says("a.cu:2");
        }
    }
}

fn assembly_with_lasting_names_is_not_copied(sandbox: &Sandbox) {
    let program = r#"__global__ void k(int *p, int value) {
  asm volatile(".reg .u32 kept;");
  asm volatile("mov.u32 kept, %0;" : : "r"(value));
  asm volatile("add.u32 %0, kept, 1;" : "=r"(value));
  *p = value;
}
int main() {
  int *p, last;
  cudaMalloc(&p, 4);
  k<<<1, 1>>>(p, 1), k<<<1, 1>>>(p, 6);
  cudaMemcpy(&last, p, 4, cudaMemcpyDeviceToHost);
  return last;
}"#;
    sandbox.write("a.cu", program);
    for compiler in ["clang", "nvcc"] {
        sandbox.cudainstr(&format!("run a.cu --compiler {compiler} --launch 0 --json report.json")).exits(7);
        assert_eq!(requests_of(&sandbox.report(), "k"), 1);
    }
}

fn a_filter_checks_only_its_blocks(sandbox: &Sandbox) {
    let program = "__global__ void shift(int *out, int bad_block) {
  __shared__ int s[64];
  s[threadIdx.x] = blockIdx.x;
  if (blockIdx.x != bad_block) __syncthreads();
  out[blockIdx.x * 64 + threadIdx.x] = s[63 - threadIdx.x];
}
int main() {
  int *out, last;
  cudaMalloc(&out, 8 * 64 * sizeof(int));
  shift<<<8, 64>>>(out, 3);
  shift<<<8, 64>>>(out, -1);
  cudaMemcpy(&last, out + 8 * 64 - 1, sizeof last, cudaMemcpyDeviceToHost);
  return last == 7 ? 0 : 9;
}";
    sandbox.write("a.cu", program);
    for options in ["--compiler nvcc --checks bounds,race", "--compiler nvcc", "--compiler clang"] {
        for (filter, has_race) in
            [("--block 3", true), ("--block 4", false), ("--launch 0", true), ("--launch 1", false)]
        {
            let outcome = sandbox.cudainstr(&format!("check a.cu {options} {filter}")).exits(has_race.into());
            assert_eq!(outcome.stderr.contains("error[race]"), has_race, "{options} {filter}");
        }
    }
}

/// In the second launch, block 1 reads its neighbour's word with no barrier after the store.
fn a_filter_may_take_part_of_a_cluster(sandbox: &Sandbox) {
    let program = r#"#define MEET asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory")
__global__ void __cluster_dims__(2) k(int *out, bool is_ordered) {
  __shared__ int word;
  unsigned place;
  MEET;
  if (blockIdx.x == 0) word = 5;
  if (is_ordered) MEET;
  asm volatile("mapa.shared::cluster.u32 %0, %1, 0;" : "=r"(place) : "r"(unsigned(__cvta_generic_to_shared(&word))));
  if (blockIdx.x == 1) asm volatile("ld.shared::cluster.u32 %0, [%1];" : "=r"(out[is_ordered]) : "r"(place) : "memory");
  MEET;
}
int main() {
  int *out, seen;
  cudaMalloc(&out, 8), cudaMemset(out, 0, 8);
  k<<<2, 1>>>(out, true), k<<<2, 1>>>(out, false);
  cudaMemcpy(&seen, out + 1, 4, cudaMemcpyDeviceToHost);
  return seen == 5 ? 0 : 9;
}"#;
    sandbox.write("a.cu", program);
    for compiler in ["clang", "nvcc"] {
        let line = format!("check a.cu -arch=sm_90 --compiler {compiler}");
        for filter in ["--launch 0", "--launch 0 --block 1"] {
            sandbox.cudainstr(&format!("{line} {filter}")).exits(0);
        }
        sandbox.cudainstr(&format!("{line} --launch 1")).exits(1).says("error[race]");
    }
}

/// Neither operand of the sum is known to be the pointer, as in CUTLASS's iterators.
fn a_pointer_plus_a_stride_is_checked(sandbox: &Sandbox) {
    let program = r#"struct Rows { long long stride, start; };
__global__ void walk(Rows rows, int count) {
  long long at = rows.start + 4 * threadIdx.x;
  for (int row = 0; row < count; row++, at += rows.stride) asm volatile("st.global.u32 [%0], %1;" : : "l"(at), "r"(row));
}
int main(int count, char **) {
  char *p, *other;
  cudaMalloc(&p, 1280), cudaMalloc(&other, 128);
  walk<<<1, 32>>>({128, (long long)p}, 9 + count);
  walk<<<1, 32>>>({-128, (long long)p + 1152}, 10);
  walk<<<1, 32>>>({other - p, (long long)p}, 2);
  return cudaDeviceSynchronize();
}"#;
    // nvcc reads a struct through a register if it is this large.
    let with_large_struct = program.replace("start; };", "start; int unused[99]; };");
    for (program, checks) in
        [(program, "bounds"), (program, "bounds,init,race"), (&with_large_struct, "bounds")]
    {
        sandbox.write("a.cu", program);
        let line = format!("check a.cu --compiler nvcc --checks {checks} --json report.json");
        sandbox.cudainstr(&line).exits(0);
        sandbox.cudainstr(&format!("{line} -- far")).exits(1);
        let report = sandbox.report();
        let [finding] = list(&report["findings"]) else { panic!("{report}") };
        assert_eq!(
            [&finding["kind"], &finding["line"], &finding["count"]],
            [&json!("out-of-bounds"), &json!(4), &json!(32)]
        );
    }
}

/// One of the two arrays has the other behind it, whichever way they are laid out.
fn a_shared_address_in_assembly_is_held_to_its_array(sandbox: &Sandbox) {
    let program = r#"__global__ void k(int offset) {
  __shared__ int first[32], second[32];
  asm volatile("st.shared.u32 [%0], 1;" : : "r"(unsigned(__cvta_generic_to_shared(first)) + offset) : "memory");
  asm volatile("st.shared.u32 [%0+4], 2;" : : "r"(unsigned(__cvta_generic_to_shared(second + offset / 4 - 1))) : "memory");
}
int main(int, char **words) { k<<<1, 1>>>(atoi(words[1])); return cudaDeviceSynchronize(); }"#;
    sandbox.write("a.cu", program);
    for compiler in ["clang", "nvcc"] {
        let line = format!("check a.cu --compiler {compiler} --checks bounds --");
        sandbox.cudainstr(&format!("{line} 124")).exits(0);
        sandbox.cudainstr(&format!("{line} 128")).exits(1).says("a.cu:3").says("a.cu:4");
    }
}

/// It has so many accesses that each gets a single call. The argument chooses the bug on line 2, 3, 4 or 5.
fn a_long_kernel_gets_every_check(sandbox: &Sandbox) {
    let copies = String::from_iter((0..132).map(|row| format!("tile[t + s * {row}] = in[t + s * {row}]; out[t + s * {row}] = tile[t + s * {row}] + in[t * s * {row} % 7];")));
    let program = format!(
        r"__global__ void k(int *in, int *out, int *fresh, int s, int bug) {{ __shared__ int tile[64 * 132]; int t = threadIdx.x; {copies}
  if (bug == 2) out[64 * 132 + t] = 1;
  if (bug == 3) out[t] = fresh[t];
  if (bug == 4) tile[0] = t;
  if (bug == 5) out[0] = t;
  __syncthreads(); fresh[t] = tile[t];
}}
int main(int, char **words) {{
  int *in, *out, *fresh, bytes = 4 * 64 * 132;
  cudaMalloc(&in, bytes), cudaMalloc(&out, bytes), cudaMalloc(&fresh, 256), cudaMemset(in, 1, bytes);
  k<<<1, 64>>>(in, out, fresh, 64, atoi(words[1]));
  return cudaDeviceSynchronize();
}}"
    );
    sandbox.write("a.cu", program);
    for compiler in ["clang", "nvcc"] {
        let line = format!("check a.cu --compiler {compiler} --json report.json --");
        sandbox.cudainstr(&format!("{line} 0")).exits(0);
        for (bug, kind) in [(2, "out-of-bounds"), (3, "uninitialized-read"), (4, "race"), (5, "race")] {
            sandbox.cudainstr(&format!("{line} {bug}")).exits(1).says(&format!("a.cu:{bug}"));
            assert!(
                list(&sandbox.report()["findings"]).iter().all(|finding| finding["kind"] == kind),
                "{}",
                sandbox.report()
            );
        }
    }
}

/// The operands take 2,048 and 256 bytes, and the argument says how much shared memory there is.
fn bounds_alone_cover_a_products_operands(sandbox: &Sandbox) {
    let program = r#"__global__ void multiply(float *out, int distance) {
  extern __shared__ __align__(128) char operands[];
  unsigned long long a = __cvta_generic_to_shared(operands) % (1 << 18) / 16 | 8ull << 16 | 16ull << 32;
  float sum[4] = {};
  asm volatile("wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0; wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3]) : "l"(a), "l"(a + distance / 16) : "memory");
  out[threadIdx.x] = sum[0];
}
int main(int, char **words) {
  float *out;
  cudaMalloc(&out, 512);
  multiply<<<1, 128, atoi(words[1])>>>(out, atoi(words[2]));
  cudaDeviceSynchronize();
}"#;
    sandbox.write("a.cu", program);
    for compiler in ["clang", "nvcc"] {
        let line = format!("check a.cu -arch=sm_90a --compiler {compiler} --checks bounds --");
        sandbox.cudainstr(&format!("{line} 2304 2048")).exits(0);
        // The last two lie past all that the block has, and past all that a multiprocessor has.
        for bytes_and_distance in ["2176 2048", "2304 100000", "2304 250000"] {
            let outcome = sandbox.cudainstr(&format!("{line} {bytes_and_distance}"));
            outcome.exits(1).says("error[out-of-bounds]").says("a.cu:5");
        }
    }
}
