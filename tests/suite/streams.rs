//! Races between streams, copies and the host: `check` finds them, `query` finds them in a trace, and exports have the order.

use crate::checking::{finds_what_is_labelled, named_lines};
use crate::harness::{Outcome, Sandbox, Suite, line_of, list, read, repository};
use crate::programs::assert_same_lines;
use crate::python::has_packages;
use crate::register;
use crate::unrebuilt::nvcc;
use serde_json::{Value, json};
use std::collections::BTreeSet;

const TOPICS: [&str; 6] =
    ["streams", "stream_sharing", "stream_graphs", "stream_lifetimes", "dependent_launches", "pinned"];
const TWO_STREAMS: &str = "testdata/programs/two_streams.cu";
const SIDE_STREAM: &str = "testdata/python/side_stream.py";

pub fn add(suite: &mut Suite) {
    for topic in TOPICS {
        let file = move || format!("testdata/checked/{topic}.cu");
        suite.on_each_device(&format!("streams::labelled::{topic}"), move |sandbox| {
            finds_what_is_labelled(sandbox, &format!("{} -arch=sm_90", file()), &read(file()))
        });
        suite.on_each_device(&format!("streams::labelled::{topic}::unrebuilt"), move |sandbox| {
            finds_what_is_labelled(sandbox, &nvcc(sandbox, &[file()], "-arch=sm_90 -lineinfo"), &read(file()))
        });
        // A trace has none of the host's own accesses.
        if topic != "pinned" {
            suite.on_each_device(&format!("streams::queried::{topic}"), move |sandbox| {
                queried(sandbox, &file())
            });
        }
    }
    for (name, flags) in [("alone", "--checks streams"), ("G", "-G")] {
        suite.on_each_device(&format!("streams::labelled::stream_sharing::{name}"), move |sandbox| {
            const FILE: &str = "testdata/checked/stream_sharing.cu";
            finds_what_is_labelled(sandbox, &format!("{FILE} {flags}"), &read(FILE))
        });
    }
    register!(suite.on_each_device: a_race_tells_its_story, what_is_not_followed_is_said, a_long_loop_stays_exact);
    register!(suite.on_each_device: a_guard_passes_on_other_faults, per_thread_streams_do_not_wait_for_each_other);
    register!(suite.on_cpu: exports_have_the_order, devices_are_ordered_by_events);
    register!(suite.on_gpu: machine_code_races_too, conditional_nodes_keep_their_edges);
    suite.only_if(has_packages(&["torch", "triton"]), |suite| {
        for bug in ["none", "missing_wait", "missing_record", "early_read"] {
            suite.on_gpu(&format!("streams::side_stream::{bug}"), move |sandbox| side_stream(sandbox, bug));
        }
    });
}

fn check(sandbox: &Sandbox, line: &str) -> Outcome {
    Outcome::of(&mut sandbox.recording("check", line))
}

fn races_in(sandbox: &Sandbox, trace: &str) -> Value {
    let outcome = sandbox.cudainstr(&format!("query {trace} races --format json")).exits(0);
    serde_json::from_str::<Value>(&outcome.stdout).unwrap()["races"].take()
}

fn queried(sandbox: &Sandbox, file: &str) {
    let lines_found =
        |which: &str| {
            sandbox.trace(&format!("{file} -arch=sm_90 -- {which}")).exits(0);
            let mut lines = BTreeSet::new();
            for race in list(&races_in(sandbox, "t.citrace")) {
                let kind = race["kind"].as_str().unwrap();
                let accesses = [&race["first"], &race["second"]]
                    .into_iter()
                    .take(if kind == "use-after-free" { 1 } else { 2 });
                lines.extend(accesses.map(|access| format!("{} {kind}", access["line"])));
            }
            Vec::from_iter(lines)
        };
    assert_same_lines(&lines_found("fixed"), &[]);
    let text = read(file);
    let labels =
        (1..).zip(text.lines()).filter_map(|(number, line)| Some((number, line.split_once("//= ")?.1)));
    let of_order = labels.filter(|&(_, kind)| kind != "uninitialized-read");
    let expected = BTreeSet::from_iter(of_order.map(|(number, kind)| format!("{number} {kind}")));
    assert_same_lines(&lines_found("bugs"), &Vec::from_iter(expected));
}

fn a_race_tells_its_story(sandbox: &Sandbox) {
    let line = |label| line_of(TWO_STREAMS, label);
    let outcome = check(sandbox, &format!("{TWO_STREAMS} -- unordered")).exits(1);
    let report = sandbox.report();
    let [finding] = list(&report["findings"]) else { panic!("{}", outcome.stderr) };
    let told = |at: &Value| {
        json!([at["line"], at["op"], at["work"]["kernel"], at["work"]["stream"], at["work"]["at"]["line"]])
    };
    assert_eq!(told(finding), json!([line("stores"), "store", "produce", 1, line("produces")]));
    assert_eq!(told(&finding["other"]), json!([line("loads"), "load", "consume", 2, line("consumes")]));
    assert_eq!(json!([finding["object"]["size"], finding["count"]]), json!([256, 1]));
    outcome
        .says("nothing orders a kernel's store in stream 1 and a kernel's load in stream 2")
        .says(&format!("launch 1 of consume in stream 2, called at {TWO_STREAMS}:{}", line("consumes")))
        .says("call cudaEventRecord in stream 1 after the first launch, and cudaStreamWaitEvent in stream 2 before the second");
    check(sandbox, &format!("{TWO_STREAMS} --checks bounds,init,race,sync -- unordered")).exits(0);
}

fn exports_have_the_order(sandbox: &Sandbox) {
    sandbox.trace(TWO_STREAMS).exits(0);
    let export = sandbox.export();
    let calls = list(&export["orderings"]).iter().filter(|call| call["call"] != "non-blocking-stream");
    let calls =
        calls.map(|call| json!([call["call"], call["stream"], call["before_launch"], call["at"]["line"]]));
    let line = |label| line_of(TWO_STREAMS, label);
    assert_eq!(
        Vec::from_iter(calls),
        [
            json!(["record-event", 1, 1, line("records")]),
            json!(["wait-event", 2, 1, line("waits")]),
            json!(["synchronize-stream", 2, 2, line("ends")])
        ]
    );

    let timeline = sandbox.cudainstr("export t.citrace --format perfetto").exits(0).stdout;
    let timeline: Value = serde_json::from_str(&timeline).unwrap();
    let drawn = list(&timeline["traceEvents"]).iter().filter(|event| event["ph"] != "M");
    // Each kernel moves less than a KiB, which is drawn as one microsecond.
    assert_eq!(
        Value::from_iter(drawn.map(|event| json!([event["ph"], event["tid"], event["ts"]]))),
        json!([["X", 2, 0], ["X", 3, 1], ["s", 2, 0], ["f", 3, 1]])
    );

    let lines = sandbox.cudainstr("export t.citrace").exits(0).stdout;
    sandbox.write("whole.jsonl", &lines);
    assert_eq!(races_in(sandbox, "whole.jsonl"), json!([]));
    sandbox.write(
        "cut.jsonl",
        String::from_iter(lines.split_inclusive('\n').filter(|line| !line.contains("wait-event"))),
    );
    assert_eq!(races_in(sandbox, "cut.jsonl")[0]["second"]["line"], line("loads"));
}

/// Writes a program whose `main` has two streams and a zeroed buffer, and then `body` on line 8.
fn with_two_streams(sandbox: &Sandbox, body: &str) {
    let program = format!(
        "#include <cstdio>\n#include <thread>\n\
         __global__ void put(int *to) {{ to[threadIdx.x] = blockDim.x; }}\n\
         __global__ void get(int *from, int *to) {{ to[threadIdx.x] = from[threadIdx.x]; }}\n\
         cudaStream_t stream() {{ cudaStream_t made; cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking); return made; }}\n\
         int main() {{ int *data, *out; cudaMalloc(&data, 4096); cudaMalloc(&out, 4096); cudaEvent_t event; cudaEventCreate(&event);\n\
         cudaMemset(data, 0, 4096); cudaDeviceSynchronize();\n\
         {body}\nreturn cudaDeviceSynchronize(); }}"
    );
    sandbox.write("a.cu", program);
}

fn lines_found(sandbox: &Sandbox, flags: &str, status: i32) -> Vec<String> {
    sandbox.cudainstr(&format!("check a.cu --json report.json {flags}")).exits(status);
    Vec::from_iter(named_lines(&sandbox.report()))
}

/// By the time of the second stream, the histories are no longer kept.
fn what_is_not_followed_is_said(sandbox: &Sandbox) {
    let one_stream = "for (int i = 0; i < 300; i++) put<<<1, 1>>>(out); put<<<1, 1>>>(data);";
    with_two_streams(sandbox, &format!("{one_stream} get<<<1, 1, 0, stream()>>>(data, data + 1);"));
    sandbox
        .cudainstr("check a.cu")
        .exits(0)
        .says("some work was issued while the program had only one stream");
    let two_streams = "cudaDeviceSynchronize(); auto late = stream(); put<<<1, 1>>>(data); get<<<1, 1, 0, late>>>(data, out);";
    with_two_streams(sandbox, &format!("{one_stream} {two_streams}"));
    assert_eq!(lines_found(sandbox, "", 1), ["3 race", "4 race"]);
    assert_eq!(sandbox.report()["notices"], json!([]));
}

/// Only turn 400 lacks its wait, and the host waits often enough for the eras to come round.
fn a_long_loop_stays_exact(sandbox: &Sandbox) {
    let body = "auto a = stream(), b = stream(); for (int turn = 0; turn < 500; turn++) { \
        put<<<1, 2, 0, a>>>(data); cudaEventRecord(event, a); if (turn != 400) cudaStreamWaitEvent(b, event); \
        get<<<1, 2, 0, b>>>(data, out); cudaEventRecord(event, b); cudaStreamWaitEvent(a, event); \
        if (turn % 9 == 0) cudaDeviceSynchronize(); }";
    with_two_streams(sandbox, body);
    assert_eq!(lines_found(sandbox, "", 1), ["3 race", "4 race"]);
    let finding = &sandbox.report()["findings"][0];
    assert_eq!(
        json!([finding["count"], finding["work"]["launch"], finding["other"]["work"]["launch"]]),
        json!([1, 800, 801])
    );
}

fn a_guard_passes_on_other_faults(sandbox: &Sandbox) {
    let body = "int *host; cudaMallocHost(&host, 4096); put<<<1, 1>>>(data); \
        signal(SIGSEGV, [](int) { puts(\"its own handler\"); exit(0); }); \
        cudaMemcpyAsync(host, data, 4096, cudaMemcpyDeviceToHost); *(volatile int *)8 = 0;";
    with_two_streams(sandbox, body);
    let outcome = sandbox.cudainstr("check a.cu -include csignal").exits(0);
    assert_eq!(outcome.stdout, "its own handler\n");
}

fn per_thread_streams_do_not_wait_for_each_other(sandbox: &Sandbox) {
    with_two_streams(sandbox, "put<<<1, 1>>>(data); std::thread([=] { get<<<1, 1>>>(data, out); }).join();");
    assert_eq!(lines_found(sandbox, "", 0), [""; 0]);
    assert_eq!(lines_found(sandbox, "--default-stream per-thread", 1), ["3 race", "4 race"]);
}

fn devices_are_ordered_by_events(sandbox: &Sandbox) {
    let body = "put<<<1, 1>>>(data); cudaEventRecord(event); cudaSetDevice(1); int *far; cudaMalloc(&far, 4); \
        if (WAITS) cudaStreamWaitEvent(0, event); else cudaDeviceSynchronize(); cudaMemcpyPeerAsync(far, 1, data, 0, 4); \
        cudaDeviceSynchronize(); cudaSetDevice(0);";
    with_two_streams(sandbox, body);
    let check =
        |flag| Outcome::of(sandbox.command(&format!("check a.cu {flag}")).env("CUDAINSTR_CPU_DEVICES", "2"));
    check("-DWAITS=1").exits(0);
    check("-DWAITS=0")
        .exits(1)
        .says("nothing orders a kernel's store in the default stream and a copy's read");
}

fn machine_code_races_too(sandbox: &Sandbox) {
    let program = nvcc(sandbox, &[TWO_STREAMS], "-gencode arch=compute_90,code=sm_90");
    check(sandbox, &format!("--machine-code on {program}")).exits(0);
    check(sandbox, &format!("--machine-code on {program} -- unordered")).exits(1);
    let expected = ["produces", "consumes"].map(|label| format!("{} race", line_of(TWO_STREAMS, label)));
    assert_eq!(named_lines(&sandbox.report()), expected.into());
    assert_eq!(sandbox.report()["kernels"][0]["route"], "machine-code");
}

fn conditional_nodes_keep_their_edges(sandbox: &Sandbox) {
    let body = "cudaGraph_t graph; cudaGraphCreate(&graph, 0); cudaGraphNode_t first, branch, inner; void *arguments[] = {&data, &out}; \
        cudaKernelNodeParams kernel = {(void *)put, 1, 1, 0, arguments}; cudaGraphAddKernelNode(&first, graph, 0, 0, &kernel); \
        cudaGraphNodeParams node = {cudaGraphNodeTypeConditional}; node.conditional.size = 1; \
        cudaGraphConditionalHandleCreate(&node.conditional.handle, graph, 1, cudaGraphCondAssignDefault); \
        cudaGraphAddNode(&branch, graph, &first, 0, EDGES, &node); kernel.func = (void *)get; \
        cudaGraphAddKernelNode(&inner, node.conditional.phGraph_out[0], 0, 0, &kernel); \
        cudaGraphExec_t executable; cudaGraphInstantiate(&executable, graph); cudaGraphLaunch(executable, 0); cudaGraphLaunch(executable, 0);";
    with_two_streams(sandbox, body);
    assert_eq!(lines_found(sandbox, "-DEDGES=1", 0), [""; 0]);
    assert_eq!(lines_found(sandbox, "-DEDGES=0", 1), ["3 race", "4 race"]);
}

fn side_stream(sandbox: &Sandbox, bug: &str) {
    let text = read(repository(SIDE_STREAM));
    let mut expected = BTreeSet::new();
    for (number, line) in (1..).zip(text.lines()) {
        let labels = line.split_once("#! ").into_iter().flat_map(|(_, labels)| labels.split("; "));
        let kinds = labels.filter_map(|label| label.strip_suffix(bug)?.strip_suffix(", with "));
        expected.extend(kinds.map(|kind| format!("{number} {kind}")));
    }
    let outcome = check(sandbox, &format!("{SIDE_STREAM} -- {bug}")).exits((bug != "none").into());
    assert_eq!(named_lines(&sandbox.report()), expected, "{}", outcome.stderr);
}
