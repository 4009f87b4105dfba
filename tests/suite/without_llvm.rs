//! Only building from sources needs clang and libLLVM.

use crate::building::{KERNEL, MAIN};
use crate::harness::{Outcome, Sandbox, Suite, list, rows};
use crate::register;
use object::{Object, ObjectSection};
use serde_json::Value;
use std::process::Command;

pub fn add(suite: &mut Suite) {
    register!(suite.on_each_device: a_built_program_runs_and_is_reported);
    register!(suite.on_cpu: a_program_without_its_hooks_gets_ours);
    register!(suite.test: building_names_what_it_lacks, a_missing_host_compiler_is_named);
}

/// cudainstr with clang and libLLVM out of reach, and a cache that starts empty.
pub fn bare(sandbox: &Sandbox, line: &str) -> Command {
    let mut command = sandbox.command(line);
    command.env("CUDAINSTR_CLANG", sandbox.path("absent")).env("CUDAINSTR_LIBLLVM", sandbox.path("absent"));
    command.env("CUDAINSTR_CACHE", sandbox.path("cache")).env("CUDA_PATH", sandbox.location_of("toolkit"));
    command
}

fn a_built_program_runs_and_is_reported(sandbox: &Sandbox) {
    let cudainstr = |line: &str| Outcome::of(&mut bare(sandbox, line));
    sandbox.write("a.cu", format!("{KERNEL}{MAIN}"));
    // The last of the 32 threads stores past the end.
    sandbox.write("short.cu", format!("{KERNEL}{}", MAIN.replace("128", "124")));
    sandbox.cudainstr("build a.cu -o traced").exits(0);
    sandbox.cudainstr("build short.cu --mode check -o checked").exits(0);

    cudainstr("check ./checked").exits(1).says("building the host shim");
    cudainstr("report checked.citrace -o report.json").exits(0);
    let report = sandbox.report();
    let [finding] = list(&report["findings"]) else { panic!("{report}") };
    assert_eq!((&finding["kind"], &finding["line"]), (&"out-of-bounds".into(), &1.into()));
    // The toolkit's header has a cudaMalloc of its own, which must not pass for the user's line.
    cudainstr("report checked.citrace").exits(0).says("short.cu:2");

    // By now the cache has all that a run needs, so no compiler at all is looked for.
    let mut launched = bare(sandbox, "run -o t.citrace --json report.json --exec ./traced");
    Outcome::of(launched.env("PATH", sandbox.path("absent"))).exits(0);
    assert_eq!(rows(&sandbox.report()), ["a.cu:1 k global store 1 32 128"]);
    for line in [
        "profile ./traced",
        "query t.citrace footprint",
        "export t.citrace",
        "diff t.citrace traced.citrace",
        "inspect traced",
    ] {
        cudainstr(line).exits(0);
    }
    cudainstr("doctor").exits(0).says("warning  LLVM").says("warning  clang").says("ok       shim");
}

/// Version 0.1.0 stored nothing but these fields with a unit.
fn a_program_without_its_hooks_gets_ours(sandbox: &Sandbox) {
    const HEAD_BYTES: usize = 24;
    sandbox.write("a.cu", format!("{KERNEL}{MAIN}"));
    sandbox.cudainstr("build a.cu -o a").exits(0);
    let program = fs_err::read(sandbox.path("a")).unwrap();
    let file = object::File::parse(&*program).unwrap();
    let (head, packed) = file.section_by_name(".cudainstr").unwrap().data().unwrap().split_at(HEAD_BYTES);
    let mut entry: Value = serde_json::from_slice(&zstd::decode_all(packed).unwrap()).unwrap();
    entry.as_object_mut().unwrap().retain(|field, _| ["unit", "architecture", "ptx"].contains(&&**field));
    let packed = zstd::encode_all(entry.to_string().as_bytes(), 3).unwrap();
    // The head's last word is the length.
    sandbox.write("section", [&head[..HEAD_BYTES - 8], &packed.len().to_le_bytes(), &packed].concat());
    Outcome::of(sandbox.tool("objcopy").args(["--update-section", ".cudainstr=section", "a"])).exits(0);

    Outcome::of(&mut bare(sandbox, "run ./a --json report.json")).exits(0);
    assert_eq!(rows(&sandbox.report()), ["a.cu:1 k global store 1 32 128"]);
}

fn building_names_what_it_lacks(sandbox: &Sandbox) {
    sandbox.write("a.cu", format!("{KERNEL}{MAIN}"));
    for (variable, words) in [("CUDAINSTR_CLANG", "no clang"), ("CUDAINSTR_LIBLLVM", "needs libLLVM 22")] {
        Outcome::of(sandbox.command("build a.cu -o a").env(variable, sandbox.path("absent")))
            .exits(125)
            .says(words);
    }
}

fn a_missing_host_compiler_is_named(sandbox: &Sandbox) {
    for line in ["doctor", "run --exec /bin/true"] {
        Outcome::of(bare(sandbox, line).env("PATH", sandbox.path("absent")))
            .exits(125)
            .says("no C++ compiler found");
    }
}
