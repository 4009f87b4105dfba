//! `profile`: its figures against Nsight Compute's and against `run`'s, and its advice.

use crate::harness::{Outcome, Sandbox, Suite, line_of, list, read, repository};
use crate::register;
use serde_json::Value;
use std::collections::BTreeMap;

pub fn add(suite: &mut Suite) {
    register!(suite.on_each_device:
        measured_patterns_are_reproduced, merged_accesses_are_modelled, each_cure_removes_its_waste, filters_apply,
        launches_leave_no_trace, modes_are_not_mixed_up,
    );
    register!(suite.on_gpu: the_benchmark_matches_nsight_compute, the_script_agrees_with_ncu);
    let programs = [
        "counted/assembly.cu",
        "counted/spaces.cu",
        "counted/spaces.cu -G",
        "counted/warps.cu",
        "counted/widths.cu",
        "compared/control.cu",
        "compared/control.cu -G",
        "compared/runtime.cu",
        "programs/cures.cu",
        "programs/wandering.cu",
        "programs/wandering.cu --compiler nvcc",
        "programs/launches.cu -- graph",
    ];
    for program in programs {
        suite.on_each_device(&format!("profiling::equals_run::{program}"), move |sandbox| {
            equals_run(sandbox, program)
        });
    }
    for program in ["counted/matrices.cu", "compared/thrust.cu", "programs/hopper.cu"] {
        suite.on_gpu(&format!("profiling::equals_run::{program}"), move |sandbox| {
            equals_run(sandbox, program)
        });
    }
}

const COSTS: [&str; 4] = ["sectors", "ideal_sectors", "wavefronts", "ideal_wavefronts"];

fn report_of(sandbox: &Sandbox, command: &str, line: &str) -> Value {
    Outcome::of(&mut sandbox.recording(command, line)).exits(0);
    sandbox.report()
}

/// `run` computes each request's cost alone, so this also shows that sharing costs in a group changes no figure.
fn equals_run(sandbox: &Sandbox, program: &str) {
    let [traced, profiled] = ["run", "profile"].map(|command| {
        let report = report_of(sandbox, command, &format!("testdata/{program}"));
        let fields =
            ["line", "kernel", "space", "op", "requests", "accesses", "bytes"].into_iter().chain(COSTS);
        // CUB's sort polls other blocks with these loads, as often as timing has it.
        let rows = list(&report["lines"])
            .iter()
            .filter(|row| {
                !["thread_load.cuh", "strong_load.cuh"].iter().any(|name| text(&row["file"]).ends_with(name))
            })
            .map(|row| fields.clone().map(|field| row[field].to_string() + " ").collect::<String>());
        rows.chain(["launches", "complete", "uninstrumented"].map(|field| report[field].to_string()))
            .collect::<Vec<_>>()
    });
    assert!(traced.len() > 3);
    crate::programs::assert_same_lines(&profiled, &traced);
}

/// The costs of the rows that `key` gives a name, summed by that name.
fn costs_by<K: Ord>(report: &Value, key: impl Fn(&Value) -> Option<K>) -> BTreeMap<K, [u64; 4]> {
    let mut sums: BTreeMap<K, [u64; 4]> = BTreeMap::new();
    for (row, name) in list(&report["lines"]).iter().filter_map(|row| Some((row, key(row)?))) {
        sums.entry(name)
            .or_default()
            .iter_mut()
            .zip(COSTS)
            .for_each(|(sum, field)| *sum += row[field].as_u64().unwrap_or(0));
    }
    sums
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

fn measured_patterns_are_reproduced(sandbox: &Sandbox) {
    const PATTERNS: &str = "testdata/programs/patterns.cu";
    let (mut words, mut expected) = (Vec::new(), BTreeMap::<_, [u64; 4]>::new());
    for line in ["warp-costs", "wide-loads"]
        .map(|name| read(format!("testdata/reference/{name}.jsonl")))
        .concat()
        .lines()
    {
        let row: Value = serde_json::from_str(line).unwrap();
        let (is_shared, number) = (row["space"] == "shared", |value: &Value| value.as_u64().unwrap());
        let op = ["load", "store", "atomic"].iter().position(|op| row["op"] == *op).unwrap();
        words.extend([
            is_shared.into(),
            op as u64,
            number(&row["size"]),
            u64::from_str_radix(&text(&row["mask"])[2..], 16).unwrap(),
        ]);
        words.extend(list(&row["offsets"]).iter().map(number));
        let sums = &mut expected
            .entry((text(&row["space"]), text(&row["op"]), number(&row["size"])))
            .or_default()[2 * usize::from(is_shared)..];
        (sums[0], sums[1]) = (sums[0] + number(&row["actual"]), sums[1] + number(&row["ideal"]));
    }
    let rows =
        sandbox.write("rows", words.iter().flat_map(|&word| (word as u32).to_le_bytes()).collect::<Vec<_>>());
    for command in ["run", "profile"] {
        let report = report_of(sandbox, command, &format!("{PATTERNS} -- '{}'", rows.display()));
        let is_the_pattern = |row: &Value| {
            row["line"] == line_of(PATTERNS, &text(&row["op"]))
                && (row["space"] == "shared") == text(&row["kernel"]).contains("true")
        };
        let size = |row: &Value| row["bytes"].as_u64().unwrap() / row["accesses"].as_u64().unwrap();
        assert_eq!(
            costs_by(&report, |row| is_the_pattern(row).then(|| (
                text(&row["space"]),
                text(&row["op"]),
                size(row)
            ))),
            expected
        );
    }
}

fn merged_accesses_are_modelled(sandbox: &Sandbox) {
    const MERGING: &str = "testdata/programs/merging.cu";
    let source = read(MERGING);
    let kernels = source.lines().filter_map(|line| {
        Some((
            line.strip_prefix("KERNEL(")?.split_once(',')?.0.to_owned(),
            line.rsplit_once(": ")?.1.parse().ok()?,
        ))
    });
    let found = costs_by(&report_of(sandbox, "profile", MERGING), |row| Some(text(&row["kernel"])));
    assert_eq!(
        BTreeMap::from_iter(found.into_iter().map(|(kernel, costs)| (kernel, costs[2]))),
        BTreeMap::from_iter(kernels)
    );
}

fn each_cure_removes_its_waste(sandbox: &Sandbox) {
    const CURES: &str = "testdata/programs/cures.cu";
    Outcome::of(&mut sandbox.recording("profile", CURES))
        .exits(0)
        .says("take 1,024 wavefronts where 32 would do (32.00x)")
        .says("pad each 128-byte row of `tile` by one element")
        .says("neighbouring lanes are 128 bytes apart")
        .says("4 bytes of its own 12-byte struct")
        .says("= tile[threadIdx.x][threadIdx.y];");
    let report = crate::formats::check_report_schema(sandbox);
    let advised =
        costs_by(&report, |row| Some((text(&row["kernel"]), row["advice"]["kind"].as_str()?.to_owned())));
    assert_eq!(advised.len(), 11, "{advised:#?}");
    for (kernel, kind) in advised.into_keys() {
        assert_eq!(kernel, format!("{}<false>", kind.replace('-', "_")));
    }
    let cured = Outcome::of(&mut sandbox.recording("profile", &format!("{CURES} -q -- cured")))
        .exits(0)
        .says("no wasted traffic");
    assert!(!cured.stderr.contains("cure:"), "{}", cured.stderr);
}

fn filters_apply(sandbox: &Sandbox) {
    let requests = |options: &str| {
        let report =
            report_of(sandbox, "profile", &format!("testdata/programs/launches.cu {options} -- streams"));
        list(&report["lines"]).iter().map(|row| row["requests"].as_u64().unwrap()).sum::<u64>()
    };
    // Of 200 launches, every second one has two blocks.
    assert_eq!(
        ["", "--launch 10-19", "--block 1", "--kernel meet", "--spaces shared"].map(requests),
        [300, 15, 100, 0, 0]
    );
}

fn launches_leave_no_trace(sandbox: &Sandbox) {
    let program = "int main(int, char **argv) { int *p; cudaMalloc(&p, 128); for (int i = atoi(argv[1]); i--;) { k<<<1, 32>>>(p); cudaMemsetAsync(p, 0, 4); } }";
    sandbox.write("a.cu", format!("{}{program}", crate::building::KERNEL));
    let many = if sandbox.device == "gpu" { 1_000_000 } else { 5000 };
    let [small, large] = [1, many].map(|launches| {
        sandbox.cudainstr(&format!("profile a.cu --json report.json -- {launches}")).exits(0);
        assert_eq!([&sandbox.report()["launches"], &sandbox.report()["lines"][0]["requests"]], [launches; 2]);
        sandbox.path("a.citrace").metadata().unwrap().len()
    });
    // A long run writes the same few events in more frames.
    assert!(large < small + 256, "{small} grew to {large}");
}

fn modes_are_not_mixed_up(sandbox: &Sandbox) {
    sandbox.write("a.cu", format!("{}{}", crate::building::KERNEL, crate::building::MAIN));
    sandbox.cudainstr("build a.cu --mode profile -o profiled").exits(0);
    sandbox.cudainstr("profile profiled").exits(0).says("4 global sectors, 0 in excess");
    sandbox.cudainstr("export profiled.citrace").exits(125).says("holds no accesses");
    sandbox.cudainstr("run profiled").exits(125).says("build it with --mode trace");
    sandbox.cudainstr("run --exec ./profiled").exits(0).says("built with --mode profile, and is left out");
    sandbox.cudainstr("build a.cu -o traced").exits(0);
    sandbox.cudainstr("profile traced").exits(0).says("more slowly").says("4 global sectors, 0 in excess");
}

fn the_benchmark_matches_nsight_compute(sandbox: &Sandbox) {
    let measured = [
        ("matmul", [16_908_288, 16_908_288, 54_525_952, 54_525_952]),
        ("reduce", [2_162_688, 2_162_688, 2_949_120, 2_949_120]),
        ("stencil", [13_616_644, 12_576_768, 0, 0]),
        ("transpose", [4_194_304, 4_194_304, 17_301_504, 1_048_576]),
        ("triad", [6_291_456, 6_291_456, 0, 0]),
    ];
    for command in ["profile", "run"] {
        let found = costs_by(&report_of(sandbox, command, "bench/kernels.cu -- 1"), |row| {
            Some(text(&row["kernel"])).filter(|kernel| kernel != "gather")
        });
        assert_eq!(found, measured.map(|(kernel, costs)| (kernel.to_owned(), costs)).into());
    }
}

fn the_script_agrees_with_ncu(sandbox: &Sandbox) {
    let mut script = sandbox.tool(repository("scripts/compare-with-ncu"));
    script.arg(repository("examples/transpose.cu")).env("CUDAINSTR", crate::harness::binary());
    Outcome::of(&mut script).exits(0).says("2 of 2 lines agree");
}
