//! Programs that nvcc built, whose PTX is instrumented when it is loaded, and `--compiler`.

use crate::building::{KERNEL, MAIN};
use crate::formats::{check_report_schema, check_schemas};
use crate::harness::{Outcome, Sandbox, Suite, list, read, rows};
use crate::{register, without_llvm};
use serde_json::{Value, json};

pub fn add(suite: &mut Suite) {
    register!(suite.on_each_device:
        one_program_serves_every_mode, one_build_tree_serves_two_modes, what_clang_rejects_just_runs,
        without_line_info_lines_are_the_ptxs, nvcc_steps_in_only_for_a_missing_clang,
    );
    // The CPU device cannot run machine code.
    register!(suite.on_gpu: a_kernel_without_ptx_is_listed_with_its_reason);
    register!(suite.on_gpu: debug_stops_at_findings_and_watchpoints);
    register!(suite.on_each_device: neither_clang_nor_llvm_is_needed, filters_choose_kernels_and_launches);
    register!(suite.test:
        nvccs_builds_are_cached_by_content, what_both_reject_is_shown_once, hooks_need_clang,
        help_lists_no_option_that_is_refused,
    );
}

/// 32 threads store neighbouring words, in two launches. With an argument, the last word is past the end.
const PROGRAM: &str = "__global__ void k(int *p) {\n  p[threadIdx.x] = 7; }\n\
    int main(int count, char **) { int *p; cudaMalloc(&p, count > 1 ? 124 : 128);\n\
    k<<<1, 32>>>(p); k<<<1, 32>>>(p); return cudaDeviceSynchronize(); }\n";
const ROW: &str = "a.cu:2 k global store 2 64 256";

/// Builds `app` from `PROGRAM`, without cudainstr.
fn plain_nvcc(sandbox: &Sandbox, flags: &str) {
    sandbox.write("a.cu", PROGRAM);
    let mut nvcc = sandbox.plain_nvcc();
    nvcc.args(["a.cu", "-o", "app"]).args(sandbox.runtime_that_runs()).args(flags.split(' '));
    Outcome::of(&mut nvcc).exits(0);
}

fn kernel(route: &str, launches: u64) -> Value {
    json!({"name": "k", "route": route, "launches": launches})
}

/// The report's kernels, less their figures.
fn kernels_in(report: &Value) -> Value {
    let mut kernels = list(&report["kernels"]).to_vec();
    for kernel in &mut kernels {
        kernel
            .as_object_mut()
            .unwrap()
            .retain(|field, _| ["name", "route", "launches", "reason"].contains(&&**field));
    }
    kernels.into()
}

#[track_caller]
fn assert_finds_the_overrun(report: &Value) {
    let [finding] = list(&report["findings"]) else { panic!("{report}") };
    assert_eq!((&finding["kind"], &finding["line"]), (&json!("out-of-bounds"), &json!(2)));
}

fn one_program_serves_every_mode(sandbox: &Sandbox) {
    plain_nvcc(sandbox, "-lineinfo");
    for command in ["profile", "run"] {
        let outcome = sandbox.cudainstr(&format!("{command} ./app -o t.citrace --json report.json")).exits(0);
        assert!(!outcome.stderr.contains("-lineinfo"), "{outcome:?}");
        let report = sandbox.report();
        assert_eq!(rows(&report), [ROW]);
        assert_eq!((&kernels_in(&report), &report["complete"]), (&json!([kernel("ptx", 2)]), &json!(true)));
    }
    check_schemas(sandbox);
    sandbox.cudainstr("export t.citrace -o t.jsonl").exits(0);
    sandbox.cudainstr("report t.jsonl -o again.json").exits(0);
    assert_eq!(kernels_in(&sandbox.json("again.json")), json!([kernel("ptx", 2)]));

    let unseen = read(sandbox.path("t.jsonl"))
        .replace(r#""instrumented":true"#, r#""instrumented":false,"reason":"no PTX""#);
    sandbox.write("t.jsonl", unseen);
    sandbox.cudainstr("report t.jsonl -o again.json").exits(0);
    let listed = &sandbox.json("again.json")["kernels"][0];
    assert_eq!((&listed["route"], &listed["reason"]), (&json!("none"), &json!("no PTX")));

    sandbox.cudainstr("run ./app --values -o t.citrace").exits(0);
    assert_eq!(sandbox.export()["accesses"][0]["values"][31], "0x7");

    sandbox.cudainstr("check ./app").exits(0);
    sandbox.cudainstr("check ./app --json report.json -- short").exits(1);
    assert_finds_the_overrun(&sandbox.report());
    assert_eq!(kernels_in(&sandbox.report()), json!([kernel("ptx", 2)]));
}

fn neither_clang_nor_llvm_is_needed(sandbox: &Sandbox) {
    plain_nvcc(sandbox, "-lineinfo");
    Outcome::of(&mut without_llvm::bare(sandbox, "check ./app --json report.json -- short")).exits(1);
    assert_finds_the_overrun(&sandbox.report());
}

fn filters_choose_kernels_and_launches(sandbox: &Sandbox) {
    plain_nvcc(sandbox, "-lineinfo");
    let cases = [
        ("--launch 1", vec!["a.cu:2 k global store 1 32 128"]),
        ("--kernel k", vec![ROW]),
        ("--kernel other", vec![]),
    ];
    for (filter, expected) in cases {
        sandbox.cudainstr(&format!("run ./app {filter} --json report.json")).exits(0);
        assert_eq!(rows(&sandbox.report()), expected, "{filter}");
    }
}

fn debug_stops_at_findings_and_watchpoints(sandbox: &Sandbox) {
    for level in ["-G", "-lineinfo"] {
        plain_nvcc(sandbox, &format!("-g -arch=sm_90 {level}"));
        sandbox
            .cudainstr("debug ./app --stop-at finding=out-of-bounds -batch -ex 'print threadIdx.x' -ex backtrace -- short")
            .says("$1 = 31")
            .says("a.cu:2");
        let watching =
            "-ex 'break a.cu:4' -ex run -ex 'cudainstr watch p[5]' -ex continue -ex 'print threadIdx.x'";
        sandbox.cudainstr(&format!("debug ./app -batch {watching}")).says("$1 = 5");
    }
}

fn one_build_tree_serves_two_modes(sandbox: &Sandbox) {
    sandbox.write("a.cu", PROGRAM);
    // It names only machine code, and gets PTX all the same.
    for line in ["cc -c a.cu -O2 -MD -gencode arch=compute_80,code=sm_80", "cc a.o -cudart static -o app"] {
        Outcome::of(sandbox.command(line).env("CUDAINSTR_COMPILER", "nvcc")).exits(0);
    }
    let rule = read(sandbox.path("a.d"));
    assert!(rule.starts_with("a.o:") && rule.split_whitespace().any(|file| file == "a.cu"), "{rule}");
    sandbox.script("tests", "./app && ./app \"$@\"");

    sandbox.cudainstr("profile --json report.json --exec ./tests").exits(0);
    assert_eq!(rows(&sandbox.report()), ["a.cu:2 k global store 4 128 512"]);
    assert_eq!(kernels_in(&sandbox.report()), json!([kernel("ptx", 4)]));
    sandbox.cudainstr("check --json report.json --exec ./tests short").exits(1);
    assert_finds_the_overrun(&sandbox.report());
}

fn what_clang_rejects_just_runs(sandbox: &Sandbox) {
    for name in ["attributes_on_declaration_only", "shared_with_empty_host_constructor"] {
        let run = || {
            let mut command = sandbox.tracing(&format!("testdata/programs/{name}.cu"));
            Outcome::of(command.env_remove("CUDAINSTR_COMPILER")).exits(0)
        };
        let outcome = run().says("building with nvcc, because clang rejects testdata/programs/");
        assert_eq!(outcome.stdout, "6\n");
        assert_eq!(outcome.stderr.matches("clang").count(), 1, "{outcome:?}");
        assert_eq!(kernels_in(&sandbox.report()), json!([kernel("ptx", 1)]));
        let again = run().says("building with nvcc");
        assert!(!again.stderr.contains("compiling"), "{again:?}");
    }
}

fn without_line_info_lines_are_the_ptxs(sandbox: &Sandbox) {
    plain_nvcc(sandbox, "-O2");
    let outcome = sandbox.cudainstr("run ./app -o t.citrace --json report.json").exits(0).says("st.global");
    assert_eq!(outcome.stderr.matches("build with -lineinfo").count(), 1, "{outcome:?}");
    let report = sandbox.report();
    assert_eq!(rows(&report), [format!("<PTX>:{} k global store 2 64 256", report["lines"][0]["line"])]);
    sandbox.cudainstr("report t.citrace --format html").exits(0).says("build with -lineinfo");
    sandbox.cudainstr("check ./app -- short").exits(1).says("--> <PTX>:").says("build with -lineinfo");
}

fn a_kernel_without_ptx_is_listed_with_its_reason(sandbox: &Sandbox) {
    plain_nvcc(sandbox, "-arch=native");
    let outcome = sandbox.cudainstr("run --machine-code off ./app -o t.citrace").exits(0);
    let report = check_report_schema(sandbox);
    let reason = report["kernels"][0]["reason"].as_str().unwrap();
    assert!(reason.contains("PTX"), "{reason}");
    outcome.says(&format!("the kernel k ran, but is not instrumented: {reason}"));
    let mut expected = kernel("none", 2);
    expected["reason"] = reason.into();
    assert_eq!((&kernels_in(&report), &report["complete"]), (&json!([expected]), &json!(false)));
    sandbox.cudainstr("check --machine-code off ./app").exits(125).says("no kernel was checked");
}

fn nvcc_steps_in_only_for_a_missing_clang(sandbox: &Sandbox) {
    sandbox.write("a.cu", PROGRAM);
    for (variable, words) in [("CUDAINSTR_CLANG", "no clang"), ("CUDAINSTR_LIBLLVM", "needs libLLVM 22")] {
        let mut command = sandbox.command("build a.cu --compiler auto -o app");
        Outcome::of(command.env(variable, sandbox.path("absent")))
            .exits(0)
            .says("building with nvcc")
            .says(words);
    }
    for (target, route) in [("./app", "ptx"), ("a.cu --compiler auto", "bitcode")] {
        sandbox.cudainstr(&format!("run {target} --json report.json")).exits(0);
        assert_eq!(rows(&sandbox.report()), [ROW]);
        assert_eq!(kernels_in(&sandbox.report()), json!([kernel(route, 2)]));
    }
}

fn nvccs_builds_are_cached_by_content(sandbox: &Sandbox) {
    let build = || {
        let outcome =
            sandbox.cudainstr("build --compiler nvcc a.cpp '-Ifirst,second one' -Wall -o a").exits(0);
        (outcome.stderr.is_empty(), Outcome::of(&mut sandbox.tool("./a")).status.unwrap())
    };
    sandbox.write("a.cpp", "#include <v.h>\nint main() { return V; }\n");
    sandbox.write("second one/v.h", "#define V 1\n");
    assert_eq!([build(), build()], [(false, 1), (true, 1)]);
    sandbox.write("second one/v.h", "#define V 2\n");
    assert_eq!(build(), (false, 2));
    sandbox.write("first/v.h", "#define V 3\n");
    assert_eq!(build(), (false, 3));
}

fn what_both_reject_is_shown_once(sandbox: &Sandbox) {
    sandbox.write("a.cu", "__global__ void k() { oops; }\n");
    let outcome = sandbox.cudainstr("build --compiler auto a.cu -o a").exits(125).says("cannot compile a.cu");
    assert_eq!(outcome.stderr.matches("void k() { oops; }").count(), 1, "{outcome:?}");
    assert!(!sandbox.path("a").exists());
}

fn hooks_need_clang(sandbox: &Sandbox) {
    sandbox.write("a.cu", format!("{KERNEL}{MAIN}"));
    sandbox.write("hook.cu", "");
    sandbox.script("app", "true");
    sandbox.cudainstr("run ./app --hooks hook.cu").exits(2).says("only with clang");
    sandbox
        .cudainstr("build --compiler nvcc a.cu --hooks hook.cu -o a")
        .exits(2)
        .says("--hooks works only in code that clang compiles");
    let mut command = sandbox.command("build --compiler auto a.cu --hooks hook.cu -o a");
    Outcome::of(command.env("CUDAINSTR_CLANG", sandbox.path("absent"))).exits(125).says("no clang");
}

fn help_lists_no_option_that_is_refused(sandbox: &Sandbox) {
    let listed = |command: &str| {
        let help = sandbox.cudainstr(&format!("{command} --help")).exits(0).stdout;
        ["--values", "--max-excess-sectors", "--max-bank-conflicts", "--compiler"]
            .map(|option| help.contains(option))
    };
    assert_eq!(listed("run"), [true, true, true, true]);
    assert_eq!(listed("profile"), [false, true, true, true]);
    assert_eq!(listed("check"), [false, false, false, true]);
}
