//! Hard use. Each case ends with exact counts or an honest "incomplete", and leaves nothing behind.

use crate::harness::{Outcome, Sandbox, Suite, line_of, list, repository};
use crate::register;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

const STRESS: &str = "testdata/programs/stress.cu";
/// A warp's requests in each turn of the kernel `churn`.
const PER_TURN: u64 = 17;

pub fn add(suite: &mut Suite) {
    register!(suite.on_each_device:
        a_flood_passes_a_small_ring, sixteen_threads_keep_their_launches, blocks_wait_for_each_other, a_kill_at_any_moment_is_told,
        an_endless_kernel_can_be_interrupted, fork_and_exec_give_a_recording_each, wild_stores_are_told,
        warps_start_whole,
    );
    register!(suite.alone_on_gpu: all_memory_may_be_taken);
    register!(suite.on_cpu: all_memory_may_be_taken, a_simulated_program_ends_with_its_collector, commands_share_a_private_cache);
}

fn requests(report: &Value) -> u64 {
    list(&report["lines"]).iter().map(|line| line["requests"].as_u64().unwrap()).sum()
}

fn files(sandbox: &Sandbox) -> Vec<String> {
    let mut names = Vec::from_iter(
        fs_err::read_dir(sandbox.path(""))
            .unwrap()
            .map(|file| file.unwrap().file_name().into_string().unwrap()),
    );
    names.sort();
    names
}

#[track_caller]
fn assert_whole(sandbox: &Sandbox, expected: u64) {
    assert_eq!((requests(&sandbox.report()), &sandbox.report()["missing"]), (expected, &json!([])));
    assert_eq!(files(sandbox), ["report.json", "t.citrace"]);
}

fn a_flood_passes_a_small_ring(sandbox: &Sandbox) {
    // On a GPU that is ten billion requests.
    let (blocks, turns) = if sandbox.device == "gpu" { (2000, 9200) } else { (4, 100) };
    sandbox.trace(&format!("{STRESS} --ring-size 64K -- flood {blocks} {turns}")).exits(0);
    assert_whole(sandbox, blocks * 32 * turns * PER_TURN);
}

fn sixteen_threads_keep_their_launches(sandbox: &Sandbox) {
    sandbox.trace(&format!("{STRESS} --ring-size 2K -- threads 20")).exits(0);
    assert_whole(sandbox, 20 * (1..=16).sum::<u64>() * PER_TURN);
    // Thread N makes N turns in each launch, so a launch that went to another stream would show.
    let recording = cudainstr::Recording::open(sandbox.path("t.citrace")).unwrap();
    let mut counts = vec![0; recording.launches().len()];
    recording
        .for_each_access::<()>(|access| {
            counts[access.launch.id] += 1;
            Ok(())
        })
        .unwrap();
    let pairs = std::collections::BTreeSet::from_iter(
        recording.launches().iter().map(|launch| (launch.stream, counts[launch.id])),
    );
    assert_eq!((counts.len(), pairs.len()), (320, 16));
}

fn blocks_wait_for_each_other(sandbox: &Sandbox) {
    sandbox.trace(&format!("{STRESS} --ring-size 1K -- relay 8")).exits(0);
    let report = sandbox.report();
    let leg = list(&report["lines"]).iter().find(|line| line["line"] == line_of(STRESS, "leg")).unwrap();
    assert_eq!((&leg["requests"], &report["complete"]), (&json!(8 * 200), &json!(true)));
}

/// Returns cudainstr, which leads a process group, and the program, once that is under way.
fn start(sandbox: &Sandbox, line: &str) -> (Child, Pid) {
    let mut run = sandbox
        .tracing(&format!("{STRESS} {line}"))
        .process_group(0)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let program = BufReader::new(run.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    (run, Pid::from_raw(program.parse().unwrap()))
}

fn assert_gone(program: Pid) {
    let (started, status) = (Instant::now(), format!("/proc/{program}/status"));
    while std::fs::read_to_string(&status).is_ok_and(|status| !status.contains("zombie")) {
        assert!(started.elapsed().as_secs() < 20, "the program lives on");
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn a_kill_at_any_moment_is_told(sandbox: &Sandbox) {
    for milliseconds in [0, 3, 41, 97, 290] {
        let (mut run, program) = start(sandbox, "--ring-size 2K -- restless");
        std::thread::sleep(Duration::from_millis(milliseconds));
        kill(program, Signal::SIGKILL).unwrap();
        assert_eq!((run.wait().unwrap().code(), &sandbox.report()["complete"]), (Some(137), &json!(false)));
        // Every launch but the last was waited for, and so is whole.
        let (launches, each) = (sandbox.report()["launches"].as_u64().unwrap(), 4 * 2 * 10 * PER_TURN);
        assert!((launches.saturating_sub(1) * each..=launches * each).contains(&requests(&sandbox.report())));
        assert_eq!(files(sandbox), ["report.json", "t.citrace"]);
    }
}

fn an_endless_kernel_can_be_interrupted(sandbox: &Sandbox) {
    for options in ["", "--max-size 16K"] {
        let (mut run, program) = start(sandbox, &format!("{options} -- endless"));
        std::thread::sleep(Duration::from_secs(1));
        killpg(Pid::from_raw(run.id() as i32), Signal::SIGINT).unwrap();
        assert_eq!((run.wait().unwrap().code(), &sandbox.report()["complete"]), (Some(130), &json!(false)));
        assert_gone(program);
    }
}

fn a_simulated_program_ends_with_its_collector(sandbox: &Sandbox) {
    let (mut run, program) = start(sandbox, "-- endless");
    run.kill().unwrap();
    run.wait().unwrap();
    assert_gone(program);
    sandbox.cudainstr("report t.citrace").exits(0).says("the file ends early");
}

fn fork_and_exec_give_a_recording_each(sandbox: &Sandbox) {
    sandbox.trace(&format!("{STRESS} -- family")).exits(0);
    assert_eq!(requests(&sandbox.report()), (2 + 64 + 96) * PER_TURN);
    let reports = files(sandbox).into_iter().filter(|name| name.ends_with(".citrace")).map(|name| {
        serde_json::from_str::<Value>(&sandbox.cudainstr(&format!("report {name} --format json")).stdout)
            .unwrap()
    });
    let mut found =
        Vec::from_iter(reports.map(|report| (requests(&report) / PER_TURN, report["complete"] == true)));
    found.sort();
    // The first process calls exec, and so runs no exit handler.
    assert_eq!(found, [(2, false), (64, true), (96, true)]);
}

fn all_memory_may_be_taken(sandbox: &Sandbox) {
    sandbox.trace(&format!("{STRESS} -- greedy 8")).exits(0);
    assert_whole(sandbox, (1 + 8 * 32) * PER_TURN);
}

fn wild_stores_are_told(sandbox: &Sandbox) {
    for target in 0..4 {
        sandbox
            .trace(&format!("{STRESS} --ring-size 1K -- vandal {target}"))
            .exits(0)
            .says("a stray store by the program hit");
        assert_eq!(sandbox.report()["complete"], false);
    }
}

fn commands_share_a_private_cache(sandbox: &Sandbox) {
    let (toolkit, cache) = (sandbox.location_of("toolkit"), sandbox.path("cache"));
    sandbox.write("a.cu", fs_err::read(repository("examples/transpose.cu")).unwrap());
    let run = |number: u32| {
        let mut command = sandbox.command(&format!("run a.cu -o {number}.citrace"));
        let outcome = Outcome::of(command.env("CUDAINSTR_CACHE", &cache).env("CUDA_PATH", &toolkit));
        // The hooks are compiled here, and users would see their warnings.
        assert!(!outcome.stderr.contains("warning:"), "{}", outcome.stderr);
        outcome.exits(0).says("8,192 requests");
    };
    std::thread::scope(|scope| (0..3).for_each(|number| _ = scope.spawn(move || run(number))));
    assert_eq!(cache.join("builds").metadata().unwrap().permissions().mode() & 0o077, 0);
}

/// A grid's first warps race to set up the hooks' state. Under `profile`, a kernel that calls a function has more of it.
fn warps_start_whole(sandbox: &Sandbox) {
    let (launches, blocks) = if sandbox.device == "gpu" { (4000, 264) } else { (2, 2) };
    let source = format!(
        "#include <cstdio>\n\
        __device__ __noinline__ void count(int *splits) {{ atomicAdd(splits, 1); }}\n\
        __global__ void k(int *splits) {{ if (~__activemask()) count(splits); }}\n\
        int main() {{ int *splits, found = -1; cudaMalloc(&splits, 4); cudaMemset(splits, 0, 4);\n\
        for (int launch = 0; launch < {launches}; launch++) k<<<{blocks}, 512>>>(splits);\n\
        cudaMemcpy(&found, splits, 4, cudaMemcpyDeviceToHost); printf(\"%d split\\n\", found); }}"
    );
    sandbox.write("a.cu", source);
    for compiler in ["clang", "nvcc"] {
        for command in ["run", "profile", "check"] {
            let outcome = sandbox.cudainstr(&format!("{command} a.cu --compiler {compiler}")).exits(0);
            assert_eq!(outcome.stdout.lines().next(), Some("0 split"), "{command} through {compiler}");
        }
    }
}
