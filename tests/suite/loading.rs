//! Each way in which a program that is not rebuilt can come by its device code.

use crate::checking::findings;
use crate::harness::{Outcome, Sandbox, Suite, binary, line_of, list, repository};
use crate::register;
use serde_json::Value;
use std::path::PathBuf;

const DRIVER_API: &str = "testdata/programs/driver_api.cpp";
const DRIVER_KERNEL: &str = "testdata/programs/driver_kernel.cu";
const OFFLOAD: &str = "testdata/programs/offload.c";

pub fn add(suite: &mut Suite) {
    register!(suite.on_each_device: a_program_without_a_runtime_is_seen, a_library_that_is_opened_late_is_seen);
    register!(suite.on_each_device: a_damaged_image_is_left_to_the_driver);
    register!(suite.on_gpu: the_rest_of_an_image_keeps_working);
    suite.only_if(jit_libraries().is_some(), |suite| {
        register!(suite.on_each_device: ptx_is_caught_on_its_way_into_compilers);
    });
    suite.only_if(which::which("x86_64-linux-gnu-accel-nvptx-none-gcc-12").is_ok(), |suite| {
        register!(suite.on_each_device: openmp_is_traced_and_checked);
    });
}

/// The toolkit's, or the wheels that `scripts/test` installs.
fn jit_libraries() -> Option<PathBuf> {
    let wheels = binary().parent()?.with_file_name("python-tools").join("nvidia/cu13");
    let has_both = |root: &PathBuf| {
        ["nvrtc.h", "nvJitLink.h"].iter().all(|name| root.join("include").join(name).exists())
    };
    ["/usr/local/cuda".into(), wheels].into_iter().find(has_both)
}

fn compile_kernel(sandbox: &Sandbox, options: &str) {
    let mut nvcc = sandbox.plain_nvcc();
    nvcc.args(["-arch=sm_90", "-lineinfo", "-o", "image"]).arg(repository(DRIVER_KERNEL));
    Outcome::of(nvcc.args(options.split(' '))).exits(0);
}

/// A machine without a driver has none to link with, and only a library may leave its functions to the loader.
fn build_with_driver_api(sandbox: &Sandbox, source: &str, options: &[String]) {
    let mut compiler = sandbox.tool("c++");
    compiler
        .args(["-std=c++17", "-g", "-shared", "-fPIC", "-o", "libapp.so"])
        .arg(repository(source))
        .args(options);
    Outcome::of(compiler.arg("-isystem").arg(sandbox.location_of("toolkit").join("include"))).exits(0);
    Outcome::of(sandbox.tool("c++").args(["-o", "app", "./libapp.so", "-Wl,--allow-shlib-undefined"]))
        .exits(0);
}

fn routes(report: &Value) -> Vec<&str> {
    list(&report["kernels"]).iter().map(|kernel| kernel["route"].as_str().unwrap()).collect()
}

fn a_program_without_a_runtime_is_seen(sandbox: &Sandbox) {
    build_with_driver_api(sandbox, DRIVER_API, &[]);
    for kind in ["-ptx", "-cubin", "-fatbin"] {
        compile_kernel(sandbox, kind);
        sandbox.cudainstr("check ./app --json report.json -- image 33").exits(1).says("3 times");
        assert_eq!(findings(&sandbox.report()), [("out-of-bounds", line_of(DRIVER_KERNEL, "store"))]);
    }
    // Thread 31 stores 31 times the step, which is 1, 2 and 3. Each launch is one warp's load and store.
    for command in ["profile", "run"] {
        let outcome = sandbox.cudainstr(&format!("{command} ./app -o t.citrace -- image 32")).exits(0);
        assert_eq!(outcome.says("6 requests in 3 launches").stdout, "31\n62\n93\n");
    }
    assert_eq!(sandbox.launch_lines(), [line_of(DRIVER_API, "launch"); 3]);
    sandbox
        .cudainstr("check ./app -- image 2048")
        .says("error[failed-launch]: count never ran")
        .says("blockDim.x is 2048");
}

fn a_damaged_image_is_left_to_the_driver(sandbox: &Sandbox) {
    build_with_driver_api(sandbox, DRIVER_API, &[]);
    compile_kernel(sandbox, "-ptx");
    let whole = crate::harness::read(sandbox.path("image"));
    for damaged in
        [whole.replace("mul.wide", "mul.wider"), whole.replace(".target", ""), whole.replace('}', "")]
    {
        sandbox.write("image", damaged);
        let outcome = sandbox.cudainstr("run ./app -- image 32");
        if sandbox.device == "gpu" {
            // It is CUDA_ERROR_INVALID_PTX, or CUDA_ERROR_INVALID_IMAGE.
            assert!(["error 218\n", "error 200\n"].contains(&&*outcome.exits(3).stdout));
        } else {
            outcome.exits(125).says("the CPU device runs only instrumented code").says("PTX");
        }
    }
}

fn a_library_that_is_opened_late_is_seen(sandbox: &Sandbox) {
    let library = "__global__ void k(int *p) { p[threadIdx.x] = 1; }\n\
        extern \"C\" int go(int threads) { int *p; cudaMalloc(&p, 8); k<<<1, threads>>>(p); return cudaDeviceSynchronize(); }";
    let main = "#include <dlfcn.h>\nint main() { int status = 0;\n\
        for (int threads = 2; threads <= 3; threads++) { void *library = dlopen(\"./late.so\", RTLD_NOW);\n\
        status |= ((int (*)(int))dlsym(library, \"go\"))(threads); dlclose(library); }\nreturn status; }";
    let mut nvcc = sandbox.plain_nvcc();
    nvcc.arg(sandbox.write("late.cu", library)).args([
        "-lineinfo",
        "-shared",
        "-Xcompiler=-fPIC",
        "-o",
        "late.so",
    ]);
    Outcome::of(nvcc.args(sandbox.runtime_that_runs())).exits(0);
    Outcome::of(sandbox.tool("c++").arg(sandbox.write("main.cpp", main)).args(["-ldl", "-o", "app"]))
        .exits(0);
    sandbox.cudainstr("check ./app --json report.json").exits(1).says("checked 2 launches");
    assert_eq!(findings(&sandbox.report()), [("out-of-bounds", 1)]);
}

fn ptx_is_caught_on_its_way_into_compilers(sandbox: &Sandbox) {
    let root = jit_libraries().unwrap().display().to_string();
    let mut options = vec![format!("-I{root}/include")];
    for folder in ["lib", "lib64"] {
        options.extend([format!("-L{root}/{folder}"), format!("-Wl,-rpath,{root}/{folder}")]);
    }
    // NVRTC opens a library of its own, and only the older kind of search path applies to that.
    options
        .extend(["-Wl,--disable-new-dtags", "-l:libnvrtc.so.13", "-l:libnvJitLink.so.13"].map(String::from));
    build_with_driver_api(sandbox, "testdata/programs/linkers.cpp", &options);
    fs_err::copy(repository(DRIVER_KERNEL), sandbox.path("k.cu")).unwrap();
    for way in ["nvrtc", "cuLink", "nvJitLink", "lto"] {
        let outcome = sandbox.cudainstr(&format!("check ./app --json report.json -- {way} k.cu 33")).exits(1);
        assert_eq!(outcome.says("error[out-of-bounds]").stdout, "31\n", "{way}");
        assert_eq!(routes(&sandbox.report()), ["ptx"], "{way}");
    }
}

fn the_rest_of_an_image_keeps_working(sandbox: &Sandbox) {
    let expected =
        "(5 + 4) * 2 * 3 = 54\ntexel 4 = 4\nthread 1023 = 1023\n2 + 3 + 4 = 9\n10 + 1 = 11\n11 + 3 = 14\n";
    let mut nvcc = sandbox.plain_nvcc();
    nvcc.arg(repository("testdata/programs/features.cu")).args(["-arch=sm_90", "-lineinfo", "-o", "app"]);
    Outcome::of(&mut nvcc).exits(0);
    for command in ["run", "profile", "check"] {
        let outcome = sandbox.cudainstr(&format!("{command} ./app --json report.json"));
        assert_eq!(outcome.stdout, expected, "{}", outcome.stderr);
        assert_eq!(routes(&sandbox.report()), ["ptx"; 6], "{}", outcome.stderr);
    }
    assert_eq!(findings(&sandbox.report()), []);
}

fn openmp_is_traced_and_checked(sandbox: &Sandbox) {
    let mut gcc = sandbox.tool("gcc-12");
    gcc.args(["-O2", "-g", "-fopenmp", "-foffload=nvptx-none", "-o", "app"]).arg(repository(OFFLOAD));
    Outcome::of(&mut gcc).exits(0);
    let line = line_of(OFFLOAD, "double");

    assert_eq!(sandbox.cudainstr("run ./app --json report.json").exits(0).stdout, "126\n");
    let report = sandbox.report();
    let is_the_store = |row: &&Value| row["line"] == line && row["op"] == "store";
    // Each iteration is one warp's request.
    assert_eq!(list(&report["lines"]).iter().find(is_the_store).unwrap()["requests"], 64);

    assert_eq!(sandbox.cudainstr("check ./app").exits(0).says("0 errors, 0 warnings").stdout, "126\n");
    sandbox.cudainstr("check ./app --json report.json -- too-far").exits(1);
    assert!(findings(&sandbox.report()).contains(&("out-of-bounds", line)), "{}", sandbox.report());
}
