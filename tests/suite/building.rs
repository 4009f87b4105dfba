//! `build`, the cache, and the errors of a build.

use crate::harness::{Sandbox, Suite, rows};
use crate::register;

pub const KERNEL: &str = "__global__ void k(int *p) { p[threadIdx.x] = 1; }\n";
pub const MAIN: &str =
    "int main() { int *p; cudaMalloc(&p, 128); k<<<1, 32>>>(p); return cudaDeviceSynchronize(); }\n";

pub fn add(suite: &mut Suite) {
    register!(suite.test:
        builds_are_cached_by_content, a_compile_error_is_clangs_own, a_dropped_architecture_is_named,
        undefined_references_have_causes, usage_errors_exit_with_2,
    );
    register!(suite.on_each_device:
        build_and_run_are_two_halves, an_executable_for_another_gpu_is_refused, files_as_people_save_them,
        device_code_links_across_files,
    );
}

fn builds_are_cached_by_content(sandbox: &Sandbox) {
    let compiles =
        || sandbox.cudainstr("build a.cu -Ifirst -Isecond -o a").exits(0).stderr.contains("compiling a.cu");
    sandbox.write("a.cu", format!("#include \"kernel.h\"\n{MAIN}"));
    sandbox.write("second/kernel.h", KERNEL);
    assert!(compiles());
    sandbox.write("second/kernel.h", KERNEL);
    assert!(!compiles(), "the header was only saved again");
    sandbox.write("second/kernel.h", KERNEL.replace('1', "2"));
    assert!(compiles(), "the header changed");
    sandbox.write("first/kernel.h", KERNEL);
    assert!(compiles(), "another header is found first");
}

fn a_compile_error_is_clangs_own(sandbox: &Sandbox) {
    sandbox.write("a.cu", "__global__ void k() { oops; }\n");
    let message =
        "a.cu:1:23: error: use of undeclared identifier 'oops'\n    1 | __global__ void k() { oops; }";
    sandbox.cudainstr("build a.cu -o a").exits(125).says(message);
    assert!(!sandbox.path("a").exists());
}

fn a_dropped_architecture_is_named(sandbox: &Sandbox) {
    sandbox.write("a.cu", KERNEL);
    sandbox.cudainstr("build a.cu -arch=sm_35 -o a").exits(125).says("has dropped sm_35; ask for sm_");
}

fn undefined_references_have_causes(sandbox: &Sandbox) {
    let program = "__device__ int elsewhere(float);\n\
        extern \"C\" __device__ int cublasSgemm_v2(), cudaStreamQuery_();\n\
        namespace std { __device__ void __throw_length_error(int); }\n\
        __global__ void k(int *p) { *p = elsewhere(1) + cublasSgemm_v2() + cudaStreamQuery_(); std::__throw_length_error(1); }\n";
    sandbox.write("a.cu", format!("{program}{MAIN}"));
    (sandbox.cudainstr("build a.cu -o a").exits(125))
        .says("`elsewhere(float)`, which this file does not define; if another file does, build both with -rdc=true")
        .says("`cublasSgemm_v2`, which is in a library that runs on the host only")
        .says("`std::__throw_length_error(int)`, which is in the C++ library")
        .says("build with -rdc=true -lcudadevrt");
    sandbox
        .cudainstr("build a.cu -rdc=true -o a")
        .exits(125)
        .says("`elsewhere(float)`, which no input defines");
}

fn usage_errors_exit_with_2(sandbox: &Sandbox) {
    sandbox.write("a.cu", KERNEL);
    sandbox.cudainstr("run").exits(2).says("name a source file");
    sandbox
        .cudainstr("run a.cu 100")
        .exits(2)
        .says("there is no file 100; arguments for the program go after --");
    sandbox.cudainstr("run a.cu --kernal k").exits(2).says("`--kernal` is not an option");
    sandbox.cudainstr("run a.cu --launch 5-2").exits(2).says("a rising range");
    sandbox.cudainstr("build a.cu -o ./a.cu").exits(2).says("would be overwritten");
    sandbox.cudainstr("build a.cu -arch=hopper -o a").exits(2).says("not a GPU architecture");
}

fn build_and_run_are_two_halves(sandbox: &Sandbox) {
    let source = sandbox.write("a.cu", format!("{KERNEL}{MAIN}"));
    sandbox.cudainstr("build a.cu -o program").exits(0);
    fs_err::remove_file(source).unwrap();
    sandbox
        .cudainstr("run program --json report.json")
        .exits(0)
        .says("p[threadIdx.x] = 1;")
        .says("wrote program.citrace");
    assert_eq!(rows(&sandbox.report()), ["a.cu:1 k global store 1 32 128"]);
    sandbox.script("other", "true");
    sandbox
        .cudainstr("run other")
        .exits(125)
        .says("other is neither a CUDA source nor a program that cudainstr built");
}

fn an_executable_for_another_gpu_is_refused(sandbox: &Sandbox) {
    sandbox.write("a.cu", format!("{KERNEL}{MAIN}"));
    sandbox.cudainstr("build a.cu -arch=sm_120 -o a").exits(0);
    sandbox
        .cudainstr("run a")
        .exits(125)
        .says("a is built for sm_120")
        .says("device kernel image is invalid");
}

fn files_as_people_save_them(sandbox: &Sandbox) {
    let text = [b"\xef\xbb\xbf", KERNEL.replace('\n', "\r\n").as_bytes(), b"// caf\xe9\r\n", MAIN.as_bytes()]
        .concat();
    sandbox.write("mes données/é \"1\",$x.cu", text);
    sandbox.cudainstr(r#"run 'mes données/é "1",$x.cu' --json report.json"#).exits(0);
    assert_eq!(rows(&sandbox.report()), ["mes données/é \"1\",$x.cu:1 k global store 1 32 128"]);
    assert_eq!(sandbox.report()["lines"][0]["text"], KERNEL.trim());
}

fn device_code_links_across_files(sandbox: &Sandbox) {
    sandbox.write(
        "a.cu",
        format!("__device__ void put(int *);\n__global__ void k(int *p) {{ p[0] = 2; put(p); }}\n{MAIN}"),
    );
    sandbox.write("b.cu", "__device__ void put(int *p) { p[threadIdx.x] = 1; }\n");
    sandbox.cudainstr("run -rdc=true a.cu b.cu --json report.json").exits(0);
    assert_eq!(rows(&sandbox.report()), ["a.cu:2 k global store 1 32 128", "b.cu:1 k global store 1 32 128"]);
}
