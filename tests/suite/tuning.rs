//! Following `profile`'s advice: each cure's prediction is what is then measured, and each step is faster.

use crate::harness::{Sandbox, Suite, list, read};
use crate::register;
use crate::summaries::report_of;
use serde_json::{Value, json};

pub fn add(suite: &mut Suite) {
    for program in ["product", "transpose", "stencil"] {
        suite.on_each_device(&format!("tuning::advice_leads_on::{program}"), move |sandbox| {
            advice_leads_on(sandbox, program)
        });
        suite.alone_on_gpu(&format!("tuning::each_step_is_faster::{program}"), move |sandbox| {
            each_step_is_faster(sandbox, program)
        });
    }
    register!(suite.on_each_device: only_layouts_that_help_are_offered);
}

/// What each version of a program in `examples/tuning/` changes of the one before.
fn changes_in(program: &str) -> Vec<Value> {
    let [swap, tile] = ["swap", "shared-tile"].map(|kind| json!({"kind": kind}));
    let registers = json!({"kind": "register-tile", "across": 4, "down": 4});
    let padding = |array, row_bytes, bytes| json!({"kind": "padding", "array": array, "row_bytes": row_bytes, "bytes": bytes});
    match program {
        "product" => vec![swap, tile, registers, padding("left", 256, 16)],
        "transpose" => vec![tile, padding("tile", 128, 4)],
        _ => vec![swap, tile, registers],
    }
}

/// The distinct cures that were tried.
fn predictions_in(report: &Value) -> Vec<Value> {
    let of_lines = list(&report["lines"]).iter().map(|row| &row["advice"]["predicted"]);
    let of_reuse = list(&report["kernels"][0]["reuse"]).iter().map(|reuse| &reuse["predicted"]);
    let mut found =
        Vec::from_iter(of_lines.chain(of_reuse).filter(|predicted| !predicted.is_null()).cloned());
    found.dedup();
    found
}

fn sum(report: &Value, field: &str, is_wanted: impl Fn(&Value) -> bool) -> u64 {
    list(&report["lines"]).iter().filter(|row| is_wanted(row)).filter_map(|row| row[field].as_u64()).sum()
}

/// `after` is the report of a program that has followed the prediction, and `before` of the one that gave it.
#[track_caller]
fn assert_comes_true(predicted: &Value, before: &Value, after: &Value) {
    let measure = |report| match predicted["measure"].as_str().unwrap() {
        "global-sectors" => sum(report, "sectors", |row| row["space"] == "global"),
        "shared-bytes" => sum(report, "bytes", |row| row["space"] == "shared" && row["op"] == "load"),
        _ => sum(report, "wavefronts", |_| true),
    };
    let [now, then] = ["now", "after"].map(|field| predicted[field].as_u64().unwrap());
    // A line may have other arrays too, whose cost stays.
    let others = if predicted["measure"] == "array-wavefronts" { measure(before) - now } else { 0 };
    assert_eq!([measure(before), measure(after)], [others + now, others + then], "{predicted}");
    assert!(then < now && predicted["exact"] == true, "{predicted}");
}

fn advice_leads_on(sandbox: &Sandbox, program: &str) {
    let changes = changes_in(program);
    let ways: &[_] = match sandbox.device {
        "gpu" => &[("profile", "clang", 1024), ("profile", "nvcc", 1024), ("run", "nvcc", 256)],
        _ => &[("profile", "nvcc", 64), ("run", "clang", 64)],
    };
    for (command, compiler, side) in ways {
        let reports = Vec::from_iter((1..=changes.len() + 1).map(|version| {
            report_of(
                sandbox,
                command,
                &format!("examples/tuning/{program}.cu --compiler {compiler} -- {version} {side}"),
            )
        }));
        for (change, pair) in changes.iter().zip(reports.windows(2)) {
            let predictions = predictions_in(&pair[0]);
            assert_eq!(
                Vec::from_iter(predictions.iter().map(|predicted| &predicted["change"])),
                [change],
                "{command} {compiler}"
            );
            assert_comes_true(&predictions[0], &pair[0], &pair[1]);
        }
        sandbox.cudainstr("report t.citrace").exits(0).says("no wasted traffic");
    }
}

fn each_step_is_faster(sandbox: &Sandbox, program: &str) {
    let seconds = Vec::from_iter((1..=changes_in(program).len() + 1).map(|version| {
        let report = report_of(
            sandbox,
            "profile",
            &format!("examples/tuning/{program}.cu --time --compiler nvcc -- {version} 4096"),
        );
        report["kernels"][0]["time"]["seconds"].as_f64().unwrap()
    }));
    println!("{program}: {seconds:?}");
    assert!(seconds.is_sorted_by(|before, after| after < before), "{seconds:?}");
    assert!(seconds[0] > 4.0 * seconds[seconds.len() - 1], "{seconds:?}");
}

fn only_layouts_that_help_are_offered(sandbox: &Sandbox) {
    const PROGRAM: &str = "testdata/programs/register_tiles.cu";
    let source = read(PROGRAM);
    let padded = source.replace("a[kDepth][kTile],", "a[kDepth][kTile + 4],");
    let swizzled = source
        .replace("&b[t / 32][t % 32 * 4]", "&b[t / 32][t % 32 * 4 ^ (t % 32 * 4 >> 3 & 4)]")
        .replace(
            "for (int j = 0; j < kOwn; j++) right[j] = b[k][column + j];",
            "for (int j = 0; j < kOwn; j += 4) { float4 w = *(float4 *)&b[k][column + j ^ (column >> 3 & 4)]; \
             right[j] = w.x, right[j + 1] = w.y, right[j + 2] = w.z, right[j + 3] = w.w; }",
        );
    let cures = [
        (json!({"kind": "padding", "array": "a", "row_bytes": 512, "bytes": 16}), padded),
        (json!({"kind": "swizzle", "array": "b", "element_bytes": 4, "shift": 3, "mask": 4}), swizzled),
    ];
    for compiler in ["clang", "nvcc"] {
        let before = report_of(sandbox, "profile", &format!("{PROGRAM} --compiler {compiler}"));
        assert_eq!(sum(&before, "sectors", |row| row["space"] == "local"), 0);
        let mut predictions = predictions_in(&before);
        predictions.retain(|predicted| predicted["measure"] == "array-wavefronts");
        assert_eq!(predictions.len(), cures.len(), "{predictions:#?}");
        for (predicted, (change, cured)) in predictions.iter().zip(&cures) {
            assert_eq!(&predicted["change"], change);
            sandbox.write("cured.cu", cured);
            sandbox.cudainstr(&format!("profile cured.cu --compiler {compiler} --json report.json")).exits(0);
            assert_comes_true(predicted, &before, &sandbox.report());
        }
    }
}
