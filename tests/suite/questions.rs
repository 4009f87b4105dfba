//! Filters, queries, exports and the gates. Expected values follow from `examples/pipeline.cu`.

use crate::formats::PIPELINE;
use crate::harness::{Outcome, Sandbox, Suite, binary, list, read, repository, rows};
use crate::register;
use serde_json::{Value, json};

const SOURCE: &str = "examples/pipeline.cu";

pub fn add(suite: &mut Suite) {
    register!(suite.test:
        filters_pick_lanes, an_index_spares_frames, footprints_and_dead_stores, json_is_read_back, the_timeline_is_in_order,
        budgets_set_the_status, completions_and_the_manual, a_failed_write_keeps_the_old_file,
    );
    register!(suite.on_cpu: diff_follows_moved_lines);
    suite.needing(&["jq", "duckdb"], "questions::the_manuals_recipes_work", the_manuals_recipes_work);
    suite.needing(&["jq", "duckdb"], "questions::ranks_make_one_data_set", ranks_make_one_data_set);
}

fn place_recording(sandbox: &Sandbox, name: &str) {
    sandbox.write(name, fs_err::read(PIPELINE).unwrap());
}

fn parsed(outcome: Outcome) -> Value {
    serde_json::from_str(&outcome.exits(0).stdout).unwrap()
}

fn answer(sandbox: &Sandbox, line: &str) -> Value {
    parsed(sandbox.cudainstr(&format!("{line} --format json")))
}

fn shell(sandbox: &Sandbox, script: &str) -> Outcome {
    let mut bash = sandbox.tool("bash");
    let script = format!("cudainstr() {{ \"$BINARY\" \"$@\"; }}; set -eo pipefail\n{script}");
    Outcome::of(bash.args(["-c", &script]).env("BINARY", binary()))
}

fn fields(objects: &Value, names: &[&str]) -> Value {
    list(objects)
        .iter()
        .map(|object| Value::from_iter(names.iter().map(|name| object[name].clone())))
        .collect()
}

fn filters_pick_lanes(sandbox: &Sandbox) {
    place_recording(sandbox, "t.citrace");
    let grid = sandbox.export()["allocations"][1]["address"].as_u64().unwrap();
    // weigh has 4,096 threads that make 3 accesses, transpose as many that make 4, and fold 2,048 that make 3.
    for (filter, lanes) in [
        ("--kernel '^(weigh|fold)$'", 3 * 4096 + 3 * 2048),
        ("--launch 1-", 4 * 4096 + 3 * 2048),
        ("--line pipeline.cu:14-21", 4 * 4096),
        ("--block 8-", 3 * 2048),
        ("--thread 255-256", 3 * 16 + 2 * 4 * 4 + 3 * 8),
        ("--space shared --op store", 4096),
        ("--allocation 2", 4096 + 2048),
        ("--allocation tile", 2 * 4096),
        // The elements 2047 and 2048, of which fold takes only the first.
        (&format!("--address {:#x}+2", grid + 4 * 2048 - 1), 2 + 2 + 2),
    ] {
        let (report, export) = (
            answer(sandbox, &format!("report t.citrace {filter}")),
            answer(sandbox, &format!("export t.citrace {filter}")),
        );
        let reported: u64 =
            list(&report["lines"]).iter().map(|line| line["accesses"].as_u64().unwrap()).sum();
        let exported: usize =
            list(&export["accesses"]).iter().map(|access| list(&access["addresses"]).len()).sum();
        assert_eq!((reported, exported as u64), (lanes, lanes), "{filter}");
    }
    sandbox.cudainstr("report t.citrace --line other.cu:1").exits(2).says("no file named `other.cu`");
}

/// A damaged frame is noticed only if it is read.
fn an_index_spares_frames(sandbox: &Sandbox) {
    let mut file = fs_err::read(PIPELINE).unwrap();
    let mut at = 12;
    while let Some(&[kind, _, _, _, a, b, c, d]) = file[at..].first_chunk() {
        file[at + 20] ^= u8::from(kind == 2);
        at += 20 + u32::from_le_bytes([a, b, c, d]) as usize;
    }
    sandbox.write("t.citrace", file);
    for (filter, is_read) in [
        ("--block 0", true),
        ("--block 16", false),
        ("--launch 3", false),
        ("--op atomic", false),
        ("--address 0x100000", false),
    ] {
        assert_eq!(answer(sandbox, &format!("report t.citrace {filter}"))["complete"], !is_read, "{filter}");
    }
}

fn footprints_and_dead_stores(sandbox: &Sandbox) {
    place_recording(sandbox, "t.citrace");
    assert_eq!(
        fields(
            &answer(sandbox, "query t.citrace footprint")["allocations"],
            &["size", "touched", "read", "written", "reuse"]
        ),
        json!([
            [65536, 16384, 16384, 0, 1.0],
            [16384, 16384, 16384, 16384, 3.0],
            [16384, 16384, 8192, 16384, 1.5],
            [32768, 16384, 0, 16384, 1.0]
        ])
    );
    assert_eq!(
        fields(
            &answer(sandbox, "query t.citrace dead-stores")["stores"],
            &["line", "allocation", "never_read", "overwritten"]
        ),
        json!([[15, 3, 16384, 0], [23, 2, 8192, 0]])
    );
    let grid = sandbox.export()["allocations"][1]["address"].as_u64().unwrap();
    for (element, writer) in [(2047, json!([[28, 7, 255]])), (2048, json!([[14, 8, 0]]))] {
        let last = answer(sandbox, &format!("query t.citrace last-write {:#x}", grid + 4 * element));
        assert_eq!(fields(&last["writes"], &["line", "block", "thread"]), writer);
    }
}

fn json_is_read_back(sandbox: &Sandbox) {
    place_recording(sandbox, "t.citrace");
    let figures = |report: &Value| {
        (
            rows(report),
            fields(&report["lines"], &["sectors", "wavefronts", "advice", "text"]),
            report["complete"].clone(),
        )
    };
    let (expected, lines) = (
        figures(&answer(sandbox, "report t.citrace")),
        sandbox.cudainstr("export t.citrace").exits(0).stdout,
    );
    // This also sorts the fields, which puts the accesses first.
    let reindented = serde_json::to_string_pretty(&sandbox.export()).unwrap();
    let reversed = Vec::from_iter(lines.lines().rev()).join("\n");
    for saved in [&lines, &reindented, &reversed, &format!("\u{feff}{}\r\n", lines.replace('\n', "\r\n"))] {
        sandbox.write("t.json", saved);
        assert_eq!(figures(&answer(sandbox, "report t.json")), expected);
    }
    assert_eq!(answer(sandbox, "query t.json dead-stores"), answer(sandbox, "query t.citrace dead-stores"));
    sandbox.write("t.json", &lines[..lines.len() / 2]);
    sandbox.cudainstr("report t.json").exits(0).says("the JSON is damaged or cut short");
    sandbox.cudainstr("report t.citrace -o t.json").exits(0);
    sandbox.cudainstr("report t.json").exits(125).says("it looks like a report");
    sandbox.cudainstr("export t.citrace -o t.citrace").exits(2).says("would be overwritten");
}

fn the_timeline_is_in_order(sandbox: &Sandbox) {
    place_recording(sandbox, "t.citrace");
    let events = parsed(sandbox.cudainstr("export t.citrace --format perfetto"))["traceEvents"].take();
    let spans = list(&events).iter().filter(|event| event["ph"] == "X").cloned().collect();
    assert_eq!(
        fields(&spans, &["name", "ts", "dur"]),
        json!([
            ["host-to-device", 0, 64],
            ["weigh", 64, 48],
            ["transpose", 112, 64],
            ["fold", 176, 24],
            ["device-to-host", 200, 16]
        ])
    );
}

fn budgets_set_the_status(sandbox: &Sandbox) {
    place_recording(sandbox, "t.citrace");
    // 128 warps take 16 sectors in place of 4, and 32 wavefronts in place of 1 against an ideal of 256 in all.
    for (budget, status) in [
        ("--max-excess-sectors 1536 --max-bank-conflicts 3968", 0),
        ("--max-excess-sectors 1535", 1),
        ("--max-bank-conflicts 3967 --error-exitcode 9", 9),
        ("--max-bank-conflicts 1550%", 0),
        ("--max-bank-conflicts 1549%", 1),
        ("--max-bank-conflicts 0 --kernel fold", 0),
        ("--max-bank-conflicts 0 --kernel none", 125),
        ("--max-bank-conflicts few", 2),
    ] {
        sandbox.cudainstr(&format!("report t.citrace {budget}")).exits(status);
    }
    sandbox.write("t.citrace", &fs_err::read(PIPELINE).unwrap()[..200]);
    sandbox.cudainstr("report t.citrace --max-bank-conflicts 0").exits(125).says("cannot be judged");
}

fn diff_follows_moved_lines(sandbox: &Sandbox) {
    place_recording(sandbox, "old.citrace");
    sandbox.write(SOURCE, format!("\n\n\n{}", read(SOURCE).replace("tile[32][32]", "tile[32][33]")));
    sandbox.cudainstr(&format!("profile {SOURCE} --json new.json --max-bank-conflicts 0")).exits(0);
    let diff = answer(sandbox, "diff old.citrace new.json --max-bank-conflicts 0");
    let [change] = list(&diff["changes"]) else { panic!("{diff}") };
    assert_eq!(
        fields(&json!([change["old"], change["new"]]), &["line", "cost"]),
        json!([[23, 4096], [26, 128]])
    );
    sandbox
        .cudainstr("diff new.json old.citrace --max-bank-conflicts 0")
        .exits(1)
        .says("(was 26)")
        .says("3,968 more bank conflicts");
}

fn completions_and_the_manual(sandbox: &Sandbox) {
    let script = "source <(cudainstr completions bash); COMP_WORDS=(cudainstr report --max-b); COMP_CWORD=2\n\
                  _cudainstr cudainstr --max-b report; echo $COMPREPLY";
    assert_eq!(shell(sandbox, script).exits(0).stdout, "--max-bank-conflicts\n");
    sandbox
        .cudainstr("man")
        .exits(0)
        .says(".TH cudainstr 1")
        .says(".SH \"CUDAINSTR CHECK\"")
        .says(r"\-\-suppressions");
}

fn a_failed_write_keeps_the_old_file(sandbox: &Sandbox) {
    place_recording(sandbox, "t.citrace");
    for (line, output) in [
        ("export -o", "old.jsonl"),
        ("report -o", "old.html"),
        ("export -o tables --format parquet #", "tables/accesses/part-t.parquet"),
    ] {
        let (command, options) = line.split_once(' ').unwrap();
        let folder = sandbox.write(output, "keep").parent().unwrap().to_owned();
        let before = fs_err::read_dir(&folder).unwrap().count();
        shell(
            sandbox,
            &format!("trap '' XFSZ; ulimit -f 1; cudainstr {command} t.citrace {options} {output}"),
        )
        .exits(125)
        .says("cannot write");
        assert_eq!(
            (read(sandbox.path(output)), fs_err::read_dir(&folder).unwrap().count()),
            ("keep".into(), before)
        );
    }
}

/// Each command of a `console` block must print what stands below it.
fn the_manuals_recipes_work(sandbox: &Sandbox) {
    place_recording(sandbox, "pipeline.citrace");
    let manual = read("docs/reports.md") + &read("docs/json.md");
    let blocks = manual.split("```console").skip(1).map(|rest| rest.split("\n```").next().unwrap());
    let recipes = Vec::from_iter(blocks.flat_map(|block| block.split("\n$ ").skip(1)));
    assert!(recipes.len() >= 8);
    for recipe in recipes {
        let command_lines = 1 + recipe.lines().skip(1).take_while(|line| line.starts_with("    ")).count();
        let lines = Vec::from_iter(recipe.lines());
        let printed = shell(sandbox, &lines[..command_lines].join("\n")).exits(0).stdout;
        assert_eq!(printed.trim_end(), lines[command_lines..].join("\n"), "{}", lines[0]);
    }
}

fn ranks_make_one_data_set(sandbox: &Sandbox) {
    Outcome::of(sandbox.command("build -o app").arg(repository(SOURCE))).exits(0);
    sandbox.cudainstr("run -o job.citrace --exec sh -c 'PMI_RANK=0 ./app; PMI_RANK=1 ./app'").exits(0);
    let script = r#"
        cudainstr report job.rank*.citrace --format json | jq -c '[.recordings, .complete, ([.lines[].requests] | add)]'
        cudainstr export job.rank*.citrace | cudainstr report - --format json | jq -c '[.recordings, .complete, ([.lines[].requests] | add)]'
        for rank in 0 1; do cudainstr export job.rank$rank.citrace --format parquet -o tables; done
        duckdb -list -noheader -c "SELECT rank, count(*), sum(len(addresses)) FROM 'tables/accesses/*.parquet' GROUP BY ALL ORDER BY ALL"
        python3 -c 'import polars; print(polars.scan_parquet("tables/accesses").explode("addresses").collect().height)'
        cudainstr export job.rank0.citrace -o t.jsonl
        python3 -c 'import pandas; pandas.read_json("t.jsonl", lines=True).query("op == \"store\"").to_json("stores.json", orient="records")'
        cudainstr report stores.json --format json | jq -c '[.complete, ([.lines[].requests] | add)]'"#;
    // A run has 1,088 requests of 32 lanes, and 576 of them store.
    assert_eq!(
        shell(sandbox, script).exits(0).stdout,
        "[2,true,2176]\n[2,true,2176]\n0|1088|34816\n1|1088|34816\n69632\n[false,576]\n"
    );
}
