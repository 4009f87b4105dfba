//! `build`, the cache, and the errors of a build.

use crate::harness::{Outcome, Sandbox, Suite, rows};
use crate::register;

pub const KERNEL: &str = "__global__ void k(int *p) { p[threadIdx.x] = 1; }\n";
pub const MAIN: &str =
    "int main() { int *p; cudaMalloc(&p, 128); k<<<1, 32>>>(p); return cudaDeviceSynchronize(); }\n";

pub fn add(suite: &mut Suite) {
    register!(suite.test:
        builds_are_cached_by_content, a_new_header_is_noticed, a_new_library_is_noticed,
        a_compile_error_is_clangs_own, a_dropped_architecture_is_named,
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

/// Builds a program, and returns its exit status.
fn status_of(sandbox: &Sandbox, inputs: &str) -> i32 {
    sandbox.cudainstr(&format!("build {inputs} -o a")).exits(0);
    Outcome::of(&mut sandbox.tool("./a")).status.unwrap()
}

fn a_new_header_is_noticed(sandbox: &Sandbox) {
    let source = r#"
        #include <cfg/v.h>
        #include <lib/outer.h>
        #define HAS(name) __has_include(name)
        #define OPTIONS "options.h"
        #if __has_include("local.h")
        #define FOUND 5
        #elif HAS(<extra/x.h>)
        #define FOUND 4
        #elif __has_include(OPTIONS)
        #define FOUND 3
        #else
        #define FOUND (V + INNER)
        #endif
        int main() { return FOUND; }"#;
    // A C++ source builds several times faster, so only the first step is also made with CUDA.
    for name in ["a.cu", "a.cpp"] {
        sandbox.write(name, source);
    }
    sandbox.write("second/cfg/v.h", "#define V 0");
    sandbox.write("second/inner.h", "#define INNER 0");
    sandbox.write("second/lib/outer.h", "#include \"inner.h\"");
    sandbox.write("first/cfg/unrelated.h", "");
    let status = |name: &str| status_of(sandbox, &format!("{name} -I./first -Isecond -isystem third"));
    assert_eq!(["a.cu", "a.cpp"].map(status), [0, 0]);
    sandbox.write("first/cfg/v.h", "#define V 1");
    assert_eq!(["a.cu", "a.cpp"].map(status), [1, 1]);
    let steps = [
        ("second/lib/inner.h", "#define INNER 1", 2),
        ("options.h", "", 3),
        ("third/extra/x.h", "", 4),
        ("local.h", "", 5),
    ];
    for (header, text, expected) in steps {
        sandbox.write(header, text);
        assert_eq!(status("a.cpp"), expected, "{header} is new");
    }
    sandbox.write("notes.txt", "");
    let again = sandbox.cudainstr("build a.cpp -I./first -Isecond -isystem third -o a").exits(0);
    assert!(!again.stderr.contains("compiling"), "nothing asks for the new file");
}

fn a_new_library_is_noticed(sandbox: &Sandbox) {
    sandbox.write("a.cpp", "int version();\nint main() { return version(); }");
    for (folder, version) in [("second", 1), ("first", 2)] {
        sandbox.write(&format!("{folder}/v.cpp"), format!("int version() {{ return {version}; }}"));
        sandbox.cudainstr(&format!("cc -lib {folder}/v.cpp -o {folder}/libv.a")).exits(0);
        assert_eq!(status_of(sandbox, "a.cpp -Lfirst,second -lv"), version);
    }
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
    sandbox.write("other", "true");
    sandbox.cudainstr("run other").exits(125).says("other is neither a CUDA source nor a program");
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
