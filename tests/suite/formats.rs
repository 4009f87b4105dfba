//! `report` and `export`, on fresh recordings and on the kept one of each format version.

use crate::harness::{Outcome, Sandbox, Suite, list, read, rows};
use crate::recording::ADDRESSES;
use crate::register;
use serde_json::Value;
use std::process::Stdio;

/// `examples/transpose.cu`, recorded on an H200.
const VERSION_1: &str = "testdata/recordings/transpose-v1.citrace";

/// `examples/pipeline.cu`, recorded on a GPU. Beside it lie a profile of it, and a check of `examples/mistakes.cu`.
pub const PIPELINE: &str = "testdata/recordings/pipeline-v2.citrace";

pub fn add(suite: &mut Suite) {
    register!(suite.test: version_1_opens_whole, version_2_opens_whole, damage_is_never_silent, foreign_files_are_refused, a_closed_pipe_ends_quietly);
    register!(suite.on_each_device: outputs_follow_the_schemas, the_outputs_name_picks_its_format);
}

pub fn validate<'v>(schema: &str, values: impl IntoIterator<Item = &'v Value>) {
    let validator = jsonschema::validator_for(
        &serde_json::from_str(&read(format!("docs/schemas/{schema}.schema.json"))).unwrap(),
    )
    .unwrap();
    for value in values {
        validator.validate(value).unwrap_or_else(|error| panic!("{error} at {}", error.instance_path()));
    }
}

/// Returns the report of `t.citrace`.
pub fn check_report_schema(sandbox: &Sandbox) -> Value {
    let report =
        serde_json::from_str(&sandbox.cudainstr("report t.citrace --format json").exits(0).stdout).unwrap();
    validate("report", [&report]);
    report
}

/// Checks every form of `t.citrace`, and returns its report.
pub fn check_schemas(sandbox: &Sandbox) -> Value {
    let lines = sandbox.cudainstr("export t.citrace --format jsonl").exits(0).stdout;
    let objects: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let document = sandbox.export();
    validate("trace", objects.iter().chain([&document]));
    assert!(objects.iter().filter(|object| object["type"] == "access").eq(list(&document["accesses"])));
    check_report_schema(sandbox)
}

fn outputs_follow_the_schemas(sandbox: &Sandbox) {
    sandbox.trace(ADDRESSES).exits(0);
    assert_eq!(check_schemas(sandbox), sandbox.report());
}

fn the_outputs_name_picks_its_format(sandbox: &Sandbox) {
    sandbox.write("a.cu", format!("{}{}", crate::building::KERNEL, crate::building::MAIN));
    sandbox.cudainstr("run a.cu -o a.json").exits(0);
    assert_eq!(sandbox.json("a.json")["accesses"][0]["mask"], u32::MAX);
    sandbox.cudainstr("run a.cu -o a.jsonl").exits(0);
    assert!(
        read(sandbox.path("a.jsonl"))
            .ends_with("{\"type\":\"end\",\"requests\":1,\"complete\":true,\"missing\":[]}\n")
    );
    assert_eq!(fs_err::read_dir(sandbox.path("")).unwrap().count(), 3, "nothing else is left behind");
}

fn version_1_opens_whole(sandbox: &Sandbox) {
    sandbox.write("t.citrace", fs_err::read(VERSION_1).unwrap());
    let report = check_schemas(sandbox);
    // Each of the 256 x 256 threads makes each access once.
    let expected = [
        "10 transpose global load",
        "10 transpose shared store",
        "12 transpose global store",
        "12 transpose shared load",
    ];
    assert_eq!(rows(&report), expected.map(|row| format!("examples/transpose.cu:{row} 2048 65536 262144")));
    assert_eq!(report["complete"], true);
    for access in list(&sandbox.export()["accesses"])
        .iter()
        .filter(|access| access["op"] == "load" && access["space"] == "global")
    {
        let (block, y) = (access["block"].as_u64().unwrap(), access["warp"].as_u64().unwrap());
        assert_eq!(access["offset"], 4 * ((block / 8 * 32 + y) * 256 + block % 8 * 32));
    }
}

fn version_2_opens_whole(sandbox: &Sandbox) {
    let report_of = |name: &str, check: fn(&Sandbox) -> Value| {
        sandbox.write("t.citrace", fs_err::read(PIPELINE.replace("pipeline", name)).unwrap());
        let report = check(sandbox);
        assert_eq!(report["complete"], true);
        report
    };
    let (whole, half) = ("128 4096 16384", "64 2048 8192");
    let expected = [
        ("13 weigh global load", whole),
        ("14 weigh global store", whole),
        ("15 weigh global store", whole),
        ("21 transpose global load", whole),
        ("21 transpose shared store", whole),
        ("23 transpose global store", whole),
        ("23 transpose shared load", whole),
        ("28 fold global load", whole),
        ("28 fold global store", half),
    ];
    for report in [report_of("pipeline", check_schemas), report_of("profile", check_report_schema)] {
        assert_eq!(
            rows(&report),
            expected.map(|(row, counts)| format!("examples/pipeline.cu:{row} {counts}"))
        );
    }
    let report = report_of("check", check_report_schema);
    let kinds =
        Vec::from_iter(list(&report["findings"]).iter().map(|finding| finding["kind"].as_str().unwrap()));
    assert_eq!(kinds, ["out-of-bounds", "race"]);
}

fn damage_is_never_silent(sandbox: &Sandbox) {
    let whole = fs_err::read(VERSION_1).unwrap();
    for position in (12..whole.len()).step_by(whole.len() / 20) {
        let mut flipped = whole.clone();
        flipped[position] ^= 0x10;
        for damaged in [&whole[..position], &flipped] {
            sandbox.write("t.citrace", damaged);
            sandbox.cudainstr("report t.citrace").exits(0).says("incomplete:");
        }
    }
}

fn foreign_files_are_refused(sandbox: &Sandbox) {
    sandbox.write("old.txt", "keep");
    for (content, words) in [
        (&b""[..], "not a cudainstr recording"),
        (b"{\"some\": \"json\"}", "not a cudainstr recording"),
        (b"CITRACE\0\x63\0\0\0", "format version 99"),
    ] {
        sandbox.write("t.citrace", content);
        sandbox.cudainstr("export t.citrace -o old.txt").exits(125).says(words);
    }
    assert_eq!(read(sandbox.path("old.txt")), "keep");
}

fn a_closed_pipe_ends_quietly(sandbox: &Sandbox) {
    sandbox.write("t.citrace", fs_err::read(VERSION_1).unwrap());
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(
        Outcome::of(sandbox.command("export t.citrace").stdout(Stdio::from(writer))).exits(0).stderr,
        ""
    );
}
