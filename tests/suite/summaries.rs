//! Each kernel's summary: resources, footprint, reuse and time, and what is left of them after a fault.

use crate::harness::{Outcome, Sandbox, Suite, list, read, repository};
use crate::register;
use citrace::analysis::occupancy;
use citrace::model::{Hardware, Resources};
use serde_json::{Value, json};
use std::collections::BTreeMap;

const RESOURCES: &str = "testdata/programs/resources.cu";
const FOOTPRINTS: &str = "testdata/programs/footprints.cu";

pub fn add(suite: &mut Suite) {
    register!(suite.test: occupancy_is_the_toolkits);
    register!(suite.on_each_device:
        resources_are_those_of_ptxas, footprints_are_exact, large_footprints_are_estimated, finished_launches_outlast_the_program,
        a_hook_hands_back_its_results,
    );
    register!(suite.on_cpu: the_cpu_device_gives_no_time, caches_are_estimated, budgets_cover_all_traffic);
    register!(suite.on_gpu: occupancy_is_the_apis);
    register!(suite.alone_on_gpu: kernels_are_ranked_by_time);
}

pub fn report_of(sandbox: &Sandbox, command: &str, line: &str) -> Value {
    Outcome::of(&mut sandbox.recording(command, line)).exits(0);
    sandbox.report()
}

fn by_kernel(report: &Value, pick: impl Fn(&Value) -> Value) -> BTreeMap<String, Value> {
    let kernels = list(&report["kernels"]).iter();
    kernels.map(|kernel| (kernel["name"].as_str().unwrap().to_owned(), pick(kernel))).collect()
}

/// By kernel: the registers, the spill stores and loads, and the static shared memory that `ptxas -v` has printed.
fn told_by_ptxas(messages: &str) -> BTreeMap<String, Value> {
    let mut told = BTreeMap::new();
    for entry in messages.split("Compiling entry function '").skip(1) {
        let number_before = |words: &str| {
            let before = entry.split_once(words).map_or("0", |(before, _)| before);
            before.rsplit([' ', '\n']).next().unwrap().parse::<u64>().unwrap()
        };
        let name = entry.split('\'').next().unwrap();
        let dynamic = if name == "roomy" { 20000 } else { 0 };
        let [registers, stores, loads] =
            [" registers", " bytes spill stores", " bytes spill loads"].map(number_before);
        told.insert(
            name.to_owned(),
            json!([registers, stores, loads, number_before(" bytes smem") + dynamic]),
        );
    }
    told
}

fn resources_are_those_of_ptxas(sandbox: &Sandbox) {
    let mut nvcc = sandbox.plain_nvcc();
    nvcc.args(["-arch=sm_90", "-Xptxas=-v", "-cubin"]);
    let mut clang = sandbox.plain_clang();
    clang.args(["--offload-arch=sm_90", "-O3", "-Xcuda-ptxas", "-v", "--cuda-device-only", "-c"]);
    for (compiler, mut plain, command) in [("nvcc", nvcc, "profile"), ("clang", clang, "run")] {
        let expected = told_by_ptxas(&Outcome::of(plain.arg(repository(RESOURCES))).exits(0).stderr);
        assert!(expected["spilling"][1].as_u64() > Some(0), "{expected:?}");
        let report = report_of(sandbox, command, &format!("{RESOURCES} -arch=sm_90 --compiler {compiler}"));
        let fields = ["registers", "spill_bytes", "spill_load_bytes", "shared_bytes"];
        assert_eq!(
            by_kernel(&report, |kernel| json!(fields.map(|field| &kernel[field]))),
            expected,
            "{compiler}"
        );
        let limits = by_kernel(&report, |kernel| kernel["occupancy_limit"].clone());
        let expected = json!({"light": null, "narrow": "block-size", "heavy": "registers", "spilling": null, "roomy": "shared-memory"});
        assert_eq!(json!(limits), expected);
    }
    sandbox.cudainstr("report t.citrace").exits(0).says("50% (block size)");
    crate::formats::check_report_schema(sandbox);
}

fn occupancy_is_the_apis(sandbox: &Sandbox) {
    Outcome::of(sandbox.plain_nvcc().arg(repository(RESOURCES)).args(["-o", "plain"])).exits(0);
    let mut expected = BTreeMap::new();
    for line in Outcome::of(&mut sandbox.tool(sandbox.path("plain"))).exits(0).stdout.lines() {
        let words = Vec::from_iter(line.split(' '));
        let [blocks, threads] = [1, 2].map(|index| words[index].parse::<f64>().unwrap());
        expected.insert(words[0].to_owned(), json!(blocks * threads / 2048.0));
    }
    sandbox.cudainstr("profile plain --json report.json").exits(0);
    assert_eq!(by_kernel(&sandbox.report(), |kernel| kernel["occupancy"].clone()), expected);
}

fn occupancy_is_the_toolkits(sandbox: &Sandbox) {
    let include = sandbox.location_of("toolkit").join("include");
    let source = repository("testdata/programs/occupancy.cpp");
    Outcome::of(sandbox.tool("c++").arg("-I").arg(include).arg(source)).exits(0);
    let mut random = fastrand::Rng::with_seed(1);
    let (mut questions, mut ours) = (String::new(), String::new());
    for (architecture, threads, blocks, kib) in [
        (75, 1024, 16, 64),
        (80, 2048, 32, 164),
        (86, 1536, 16, 100),
        (90, 2048, 32, 228),
        (120, 1536, 24, 100),
    ] {
        let reserved = if architecture < 80 { 0 } else { 1024 };
        let hardware = Hardware {
            architecture,
            threads,
            blocks,
            registers: 65536,
            shared_bytes: kib << 10,
            reserved_shared_bytes: reserved,
            ..Hardware::default()
        };
        for _ in 0..400 {
            let (registers, barriers) =
                (random.u32(4..=255) >> random.u32(0..3), random.u32(0..=16) >> random.u32(0..5));
            let [shared_bytes, dynamic] = [(); 2].map(|()| random.u32(0..20000) >> random.u32(0..16));
            let block = 1 + (random.u32(0..1024) >> random.u32(0..5));
            let kernel = Resources { registers, shared_bytes, barriers, ..Resources::default() };
            questions += &format!(
                "{architecture} {threads} {} {reserved} {registers} {shared_bytes} {barriers} {block} {dynamic}\n",
                kib << 10
            );
            ours += &format!(
                "{}\n",
                occupancy::of(&hardware, &kernel, [block, 1, 1], dynamic.into()).unwrap().blocks
            );
        }
    }
    sandbox.write("questions", &questions);
    let theirs = Outcome::of(sandbox.tool("sh").args(["-c", "./a.out <questions"])).exits(0).stdout;
    assert_eq!(theirs.lines().count(), 2000);
    for ((question, ours), theirs) in questions.lines().zip(ours.lines()).zip(theirs.lines()) {
        assert_eq!(ours, theirs, "{question}");
    }
}

fn footprints_are_exact(sandbox: &Sandbox) {
    let footprints = json!({
        "axpy": 32768, "strided": 4096, "neighbours": 1568, "calling": 256, "in_shared": 0, "accumulating": 2176,
        "all_alike": 3072, "replayed": 384,
    });
    for (command, compiler) in [("profile", "clang"), ("profile", "nvcc"), ("run", "clang")] {
        let report = report_of(sandbox, command, &format!("{FOOTPRINTS} --compiler {compiler}"));
        assert_eq!(
            json!(by_kernel(&report, |kernel| kernel["footprint_bytes"].clone())),
            footprints,
            "{command} {compiler}"
        );
        assert_eq!(by_kernel(&report, |kernel| kernel["active_lanes"].clone())["strided"], 32.0);
        let mut reuse =
            by_kernel(&report, |kernel| json!([kernel["reuse"][0]["by"], kernel["reuse"][0]["times"]]));
        reuse.retain(|_, found| !found[0].is_null());
        // Sixteen blocks each load the table's 1,024 bytes and store 128.
        assert_eq!(
            json!(reuse),
            json!({"accumulating": ["thread", 16.0], "all_alike": ["grid", 6.0]}),
            "{command} {compiler}"
        );
    }
    sandbox.cudainstr("report t.citrace").exits(0).says("keep them in registers");
}

fn large_footprints_are_estimated(sandbox: &Sandbox) {
    for (sectors, is_estimate) in [(1 << 15, false), (1 << 17, true)] {
        let report = report_of(sandbox, "profile", &format!("{FOOTPRINTS} -- sparse {sectors}"));
        let kernel = &report["kernels"][0];
        let error = kernel["footprint_bytes"].as_f64().unwrap() / f64::from(32 * sectors) - 1.0;
        assert_eq!(kernel["footprint_is_estimate"], is_estimate);
        assert!(error.abs() <= if is_estimate { 0.02 } else { 0.0 }, "{kernel}");
    }
}

fn finished_launches_outlast_the_program(sandbox: &Sandbox) {
    for (ending, status) in [("fault", 0), ("kill", 137)] {
        let mut command = sandbox.recording("profile", &format!("{FOOTPRINTS} -- {ending}"));
        Outcome::of(&mut command)
            .exits(status)
            .says("neighbouring lanes are 256 bytes apart")
            .says("are counted");
        let report = sandbox.report();
        assert_eq!(report["complete"], false);
        // axpy loads two arrays and stores one.
        let expected = json!({"axpy": [3, 3 * 4 * (1024 + 4096 + 512), 32768], "strided": [1, 4096, 4096]});
        let figures = |kernel: &Value| {
            json!(["launches", "traffic_bytes", "footprint_bytes"].map(|field| &kernel[field]))
        };
        assert_eq!(json!(by_kernel(&report, figures)), expected);
    }
}

fn a_hook_hands_back_its_results(sandbox: &Sandbox) {
    let main = "int main() { int *p; for (int threads : {32, 8}) { cudaDeviceReset(); cudaMalloc(&p, 128); k<<<1, threads>>>(p); } }";
    sandbox.write("a.cu", format!("#include <initializer_list>\n{}{main}", crate::building::KERNEL));
    sandbox.write("hook.cu", read("examples/hooks/count_sizes.cu"));
    let outcome = sandbox.cudainstr("run a.cu --hooks hook.cu").exits(0);
    assert_eq!(outcome.stdout, "32 accesses of 4 bytes\n8 accesses of 4 bytes\n");
    assert!(
        list(
            &serde_json::from_str::<Value>(&sandbox.cudainstr("export a.citrace --format json").stdout)
                .unwrap()["copies"]
        )
        .is_empty()
    );
}

fn the_cpu_device_gives_no_time(sandbox: &Sandbox) {
    Outcome::of(&mut sandbox.recording("profile", &format!("{FOOTPRINTS} --time")))
        .exits(0)
        .says("the CPU device gives no times");
    assert!(by_kernel(&sandbox.report(), |kernel| kernel["time"].clone()).values().all(Value::is_null));
}

fn kernels_are_ranked_by_time(sandbox: &Sandbox) {
    for compiler in ["auto", "clang"] {
        let mut command =
            sandbox.recording("profile", &format!("testdata/programs/timed.cu --time --compiler {compiler}"));
        let outcome = Outcome::of(&mut command).exits(0).says("of the card's peak, so this costs little");
        assert_eq!(outcome.stdout, "once\n");
        assert!(
            outcome.stderr.find("stores in spinning").unwrap()
                < outcome.stderr.find("stores in streaming").unwrap()
        );
        let report = crate::formats::check_report_schema(sandbox);
        let [spinning, streaming, brief] = list(&report["kernels"]) else { panic!("{report}") };
        assert_eq!(
            [spinning, streaming, brief].map(|kernel| &kernel["name"]),
            ["spinning", "streaming", "brief"]
        );
        let seconds = |kernel: &Value| {
            kernel["time"]["seconds"].as_f64().unwrap() / kernel["time"]["launches"].as_f64().unwrap()
        };
        assert!((seconds(spinning) - 0.002).abs() < 0.0001 && seconds(brief) < 0.00001, "{}", outcome.stderr);
        assert!((0.7..1.0).contains(&streaming["time"]["share_of_peak"].as_f64().unwrap()), "{streaming}");
    }
    sandbox
        .cudainstr(&format!("build '{}' --mode profile -o hooked", repository(FOOTPRINTS).display()))
        .exits(0);
    sandbox.cudainstr("profile hooked --time").exits(2).says("has hooks built in");
}

fn caches_are_estimated(sandbox: &Sandbox) {
    Outcome::of(&mut sandbox.recording("run", &format!("{FOOTPRINTS} --caches")))
        .exits(0)
        .says("estimates from a model");
    let report = sandbox.report();
    crate::formats::validate("report", [&report]);
    let loads_of = |kernel: &str| {
        let is_it = |row: &&Value| row["kernel"] == kernel && row["op"] == "load";
        list(&report["lines"]).iter().find(is_it).unwrap()["estimated"].clone()
    };
    // Sixteen blocks, each on a multiprocessor of its own, load one table.
    assert_eq!(
        loads_of("all_alike"),
        json!({"l1_hit_rate": 0.0, "l2_hit_rate": 15.0 / 16.0, "dram_bytes": 1024})
    );
    assert_eq!(
        loads_of("axpy"),
        json!({"l1_hit_rate": 0.0, "l2_hit_rate": 0.0, "dram_bytes": 2 * 4 * (1024 + 4096 + 512)})
    );
    report_of(sandbox, "profile", FOOTPRINTS);
    sandbox.cudainstr("report t.citrace --caches").exits(125).says("record with `cudainstr run`");
}

fn budgets_cover_all_traffic(sandbox: &Sandbox) {
    const MAIN: &str = "int main() { float *p; cudaMalloc(&p, 8192); k<<<1, 32>>>(p, 3); }";
    let lean = "__global__ void k(float *p, int) { p[threadIdx.x] = 1; }";
    let stacked = "__global__ void k(float *p, int pick) { volatile float own[8]; own[pick] = 1; p[threadIdx.x] = p[32 + threadIdx.x]; }";
    for (name, kernel) in [("lean", lean), ("stacked", stacked)] {
        sandbox.write(&format!("{name}.cu"), format!("{kernel}\n{MAIN}"));
        sandbox.cudainstr(&format!("profile {name}.cu")).exits(0);
    }
    // A warp's floats are four sectors, in local memory too.
    for (option, spent) in [("--max-sectors", 8), ("--max-local-sectors", 4), ("--max-wasted-bytes", 128)] {
        sandbox.cudainstr(&format!("report stacked.citrace {option} {spent}")).exits(0);
        sandbox
            .cudainstr(&format!("report stacked.citrace {option} {}", spent - 1))
            .exits(1)
            .says("over budget");
        sandbox.cudainstr(&format!("diff lean.citrace stacked.citrace {option} 0")).exits(1).says(" more ");
        sandbox.cudainstr(&format!("diff stacked.citrace lean.citrace {option} 0")).exits(0);
    }
    sandbox.cudainstr("report stacked.citrace").says("128 B of wasted traffic");
    sandbox
        .cudainstr("diff lean.citrace stacked.citrace --max-sectors 100%")
        .exits(0)
        .says("global sectors 4 -> 8; local sectors 0 -> 4; wasted bytes 0 -> 128");
    sandbox.cudainstr("diff lean.citrace stacked.citrace --max-sectors 99%").exits(1);
    sandbox
        .cudainstr("report stacked.citrace --spaces global --max-local-sectors 0")
        .exits(125)
        .says("leaves out local");

    report_of(sandbox, "profile", &format!("{RESOURCES} -arch=sm_90 --compiler nvcc"));
    sandbox
        .cudainstr("report t.citrace --max-spill-bytes 0")
        .exits(1)
        .says("spill bytes, and --max-spill-bytes allows 0");
    sandbox.cudainstr("report t.citrace --kernel light --max-spill-bytes 0").exits(0);
    sandbox.cudainstr("diff lean.citrace t.citrace --max-spill-bytes 0").exits(1).says("more spill bytes");
    let old = repository(crate::formats::PIPELINE);
    sandbox
        .cudainstr(&format!("report '{}' --max-spill-bytes 0", old.display()))
        .exits(125)
        .says("are not known");
}
