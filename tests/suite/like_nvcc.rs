//! Flags, headers and architectures mean what they do to nvcc. Where it can, the toolkit's nvcc says what is right.

use crate::building::KERNEL;
use crate::harness::{Outcome, Sandbox, Suite, repository, rows};
use crate::register;
use std::process::Command;

pub fn add(suite: &mut Suite) {
    register!(suite.test:
        lists_and_host_flags_reach_both_halves, flags_for_nvccs_own_steps_are_taken, a_refusal_has_its_reason,
        host_code_has_nvccs_math,
    );
    register!(suite.on_each_device: libraries_keep_grid_constants, device_code_is_optimised_whatever_the_level);
    // Each costs a build of the hooks, so these stand for their kinds. The tests that run kernels cover the rest.
    for (architecture, mode) in [("sm_88", "profile"), ("sm_110a", "trace"), ("sm_100f", "check")] {
        suite.test(&format!("like_nvcc::builds_for::{architecture}"), move |sandbox| {
            builds_for(sandbox, architecture, mode)
        });
    }
}

fn nvcc(sandbox: &Sandbox, line: &str) -> Command {
    let toolkit = sandbox.location_of("toolkit");
    let mut nvcc = sandbox.tool(toolkit.join("bin/nvcc"));
    nvcc.args(shlex::split(line).unwrap()).arg("-L").arg(toolkit.join("lib"));
    nvcc
}

/// The sources assert what they expect, so nvcc confirms the expectation.
#[track_caller]
fn both_compile(sandbox: &Sandbox, line: &str) {
    Outcome::of(&mut nvcc(sandbox, line)).exits(0);
    sandbox.cudainstr(&format!("cc {line}")).exits(0);
}

fn lists_and_host_flags_reach_both_halves(sandbox: &Sandbox) {
    let source = "#include <one.h>\n#include <two.h>\n#include <three.h>\n#include <four.h>\n#include <five.h>\n\
        #if defined(unix) || defined(linux)\n#error still defined\n#endif\n\
        static_assert(A == 1 && SECOND == 2 && sizeof(TEXT) == 4 && X == 3 && APART == 4 && F + G + H == 6);\n\
        constexpr int pair[] = {PAIR};\nstatic_assert(pair[1] == 6);\n";
    sandbox.write("a.cu", source);
    for header in ["a/one.h", "b c/two.h", "d/three.h", "e/four.h", "f/five.h"] {
        sandbox.write(header, "");
    }
    for (header, text) in
        [("f.h", "#define F 1"), ("g.h", "#if A\n#define G 2\n#endif"), ("h.h", "#define H 3")]
    {
        sandbox.write(header, text);
    }
    both_compile(
        sandbox,
        r#"-c a.cu -DA=1,SECOND=2 '-DTEXT="a,b",PAIR=5\,6' -Uunix,linux '-Ia,b c' -isystem d,e -include f.h,g.h
           -Xcompiler -DX=3,-If -Xcompiler '-D APART=4' -Xcompiler -include,h.h"#,
    );
}

fn flags_for_nvccs_own_steps_are_taken(sandbox: &Sandbox) {
    sandbox.write("a.cpp", "int main() {}");
    sandbox.write("kept/placeholder", "");
    both_compile(
        sandbox,
        "-dw a.cpp -t4 -split-compile=0 -compress-mode=size --save-temps -keep-dir kept --source-in-ptx \
         --diag-warn 177,550 --machine 64 -Werror reorder -Ofc 0 -ftemplate-depth 900 -Xptxas -h \
         -forward-unknown-to-host-compiler -pipe",
    );
    sandbox.cudainstr("cc -c a.cpp -odir kept -Werror -Werror=return-type").exits(0);
    assert!(sandbox.path("kept/a.o").exists());
    let listed = Outcome::of(&mut nvcc(sandbox, "--list-gpu-code")).exits(0).stdout;
    assert_eq!(sandbox.cudainstr("cc --list-gpu-code").exits(0).stdout, listed);
}

fn a_refusal_has_its_reason(sandbox: &Sandbox) {
    sandbox.write("a.cu", KERNEL);
    sandbox
        .cudainstr("cc a.cu -ewp")
        .exits(2)
        .says("cannot take -ewp: clang has no such mode; use -rdc=true");
    sandbox.cudainstr("cc a.cu -ltoir").exits(2).says("makes only objects, libraries and programs");
    sandbox.cudainstr("cc a.cu --machine 32").exits(2).says("takes only 64");
    sandbox.cudainstr("cc a.cu -pipe").exits(2).says("`-pipe` is not an option");
}

fn host_code_has_nvccs_math(sandbox: &Sandbox) {
    fs_err::copy(repository("testdata/programs/host_math.cu"), sandbox.path("a.cu")).unwrap();
    Outcome::of(&mut nvcc(sandbox, "a.cu -o theirs")).exits(0);
    sandbox.cudainstr("cc a.cu -o ours").exits(0);
    let [theirs, ours] =
        ["./theirs", "./ours"].map(|program| Outcome::of(&mut sandbox.tool(program)).exits(0).stdout);
    assert!(theirs.contains("sqrt(single): 4 bytes"), "{theirs}");
    let lines = |text: &str| Vec::from_iter(text.lines().map(String::from));
    crate::programs::assert_same_lines(&lines(&ours), &lines(&theirs));
}

/// The first lines are what CUTLASS's `device_kernel.h` comes to under clang. A parameter whose address is
/// passed on is copied to local memory, unless it is a grid constant.
fn libraries_keep_grid_constants(sandbox: &Sandbox) {
    let source = "#ifndef CUTLASS_GRID_CONSTANT\n#define CUTLASS_GRID_CONSTANT\n#endif\n\
        #include <cuda/std/version>\n\
        struct Map { int words[32]; };\n\
        __device__ const Map *volatile seen;\n\
        __device__ int first(const Map *map) { seen = map; return seen->words[0]; }\n\
        __global__ void cutlass(CUTLASS_GRID_CONSTANT const Map map, int *p) { p[0] = first(&map); }\n\
        __global__ void cub(_CCCL_GRID_CONSTANT const Map map, int *p) { p[1] = first(&map); }\n\
        __global__ void plain(const Map map, int *p) { p[2] = first(&map); }\n\
        int main() { int *p; cudaMallocManaged(&p, 12);\n\
        cutlass<<<1, 1>>>({1}, p); cub<<<1, 1>>>({2}, p); plain<<<1, 1>>>({4}, p);\n\
        cudaDeviceSynchronize(); return p[0] + p[1] + p[2]; }";
    sandbox.write("a.cu", source);
    sandbox.cudainstr("run a.cu --json report.json").exits(7);
    let rows = rows(&sandbox.report());
    let copies = |kernel: &str| rows.iter().any(|row| row.contains(&format!("{kernel} local store")));
    assert_eq!(["cutlass", "cub", "plain"].map(copies), [false, false, true], "{rows:#?}");
}

fn device_code_is_optimised_whatever_the_level(sandbox: &Sandbox) {
    Outcome::of(&mut sandbox.recording("profile", "testdata/programs/register_tiles.cu -O1")).exits(0);
    let rows = rows(&sandbox.report());
    let has_space = |space: &str| rows.iter().any(|row| row.contains(&format!("product {space} ")));
    assert!(has_space("shared") && !has_space("local"), "{rows:#?}");
}

fn builds_for(sandbox: &Sandbox, architecture: &str, mode: &str) {
    // ptxas takes this instruction only for a family or a single architecture.
    let specific = r#"__global__ void specific() { asm volatile("tcgen05.fence::before_thread_sync;"); }"#;
    let expectation = match architecture {
        "sm_88" => "static_assert(__CUDA_ARCH__ == 880);".to_owned(),
        "sm_110a" => format!(
            "static_assert(__CUDA_ARCH_SPECIFIC__ + __CUDA_ARCH_FAMILY_SPECIFIC__ == 2200);\n{specific}"
        ),
        _ => format!(
            "static_assert(__CUDA_ARCH_FAMILY_SPECIFIC__ == 1000 && !__CUDA_HAS_ARCH_SPECIFIC(100));\n{specific}"
        ),
    };
    sandbox.write("a.cu", format!("{KERNEL}#ifdef __CUDA_ARCH__\n{expectation}\n#endif\nint main() {{}}"));
    let flag = format!("-gencode arch={},code={architecture}", architecture.replace("sm_", "compute_"));
    Outcome::of(&mut nvcc(sandbox, &format!("-cubin a.cu {flag}"))).exits(0);
    sandbox.cudainstr(&format!("build a.cu --mode {mode} {flag} -o a")).exits(0);
}
