//! A pass must be earned: budgets need comparable figures, and a suppression hides only what it names.

use crate::formats::PIPELINE;
use crate::harness::{Outcome, Sandbox, Suite, binary, list, read};
use crate::register;
use serde_json::json;

pub fn add(suite: &mut Suite) {
    register!(suite.test: budgets_need_comparable_figures, joined_recordings_are_not_whole, unreadable_text_has_its_cause_named);
    register!(suite.on_cpu: suppressions_take_places_as_they_are_shown);
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn budgets_need_comparable_figures(sandbox: &Sandbox) {
    sandbox.write("t.citrace", fs_err::read(PIPELINE).unwrap());
    for (name, filters) in [
        ("whole", ""),
        ("typo", "--kernel typo"),
        ("no-block", "--block 999"),
        ("fold", "--kernel fold"),
        ("both", "--spaces global,shared"),
        ("swapped", "--spaces shared,global"),
        ("global", "--spaces global"),
    ] {
        sandbox.cudainstr(&format!("report t.citrace {filters} -o {name}.json")).exits(0);
    }
    let mut unseen = sandbox.json("whole.json");
    unseen["lines"].as_array_mut().unwrap().retain(|row| row["kernel"] != "transpose");
    unseen["missing"] =
        json!(["the kernel transpose ran, but is not instrumented; build its file with cudainstr"]);
    sandbox.write("unseen.json", unseen.to_string());

    for (old, new, status, words) in [
        ("whole", "typo", 125, "the new run measured nothing, with --kernel=typo"),
        ("no-block", "no-block", 125, "measured nothing"),
        ("whole", "fold", 125, "made with no filter and the new one with --kernel=fold"),
        ("global", "global", 125, "--spaces=global leaves out shared memory"),
        ("whole", "unseen", 125, "only the old run measured the kernel transpose"),
        ("unseen", "unseen", 0, "0 rows changed"),
        ("fold", "fold", 0, "0 rows changed"),
        ("both", "swapped", 0, "0 rows changed"),
    ] {
        sandbox
            .cudainstr(&format!("diff {old}.json {new}.json --max-bank-conflicts 0"))
            .exits(status)
            .says(words);
    }
    sandbox.cudainstr("diff whole.json fold.json").exits(0).says("incomplete: the old run was made");
    for filters in ["--block 999", "--spaces global"] {
        sandbox.cudainstr(&format!("report t.citrace {filters} --max-bank-conflicts 0")).exits(125);
    }
}

fn joined_recordings_are_not_whole(sandbox: &Sandbox) {
    let whole = fs_err::read(PIPELINE).unwrap();
    sandbox.write("one.citrace", &whole);
    for (tail, words) in
        [(&whole[..], "another recording is joined"), (b"\n", "goes on after the recording's end")]
    {
        sandbox.write("t.citrace", [&whole, tail].concat());
        assert_eq!(crate::formats::check_report_schema(sandbox)["complete"], false);
        sandbox.cudainstr("diff one.citrace t.citrace --max-bank-conflicts 0").exits(125).says(words);
    }
}

fn unreadable_text_has_its_cause_named(sandbox: &Sandbox) {
    sandbox.write("t.citrace", fs_err::read(PIPELINE).unwrap());
    sandbox.cudainstr("report t.citrace -o good.json").exits(0);
    let good = read(sandbox.path("good.json"));
    for (content, words) in [
        (utf16(&format!("\u{feff}{good}")), "bad.json is saved as UTF-16"),
        (utf16(&good), "bad.json is saved as UTF-16"),
        (good[..good.len() / 2].into(), "its JSON is malformed: EOF while parsing"),
        (good[..10].into(), "its JSON is malformed: EOF while parsing"),
        (good.replace("\"kernel\"", "\"k\"").into(), "missing field `kernel`"),
        (good.repeat(2).into(), "trailing characters"),
        (good.replace("report/1", "report/2").into(), "it has the schema cudainstr.report/2"),
    ] {
        sandbox.write("bad.json", content);
        sandbox.cudainstr("diff bad.json t.citrace").exits(125).says("bad.json").says(words);
    }
    sandbox.write("saved.json", format!("\u{feff}{}", good.replace('\n', "\r\n")));
    let script = "cat saved.json | \"$0\" diff - t.citrace --max-bank-conflicts 0";
    Outcome::of(sandbox.tool("sh").args(["-c", script]).arg(binary())).exits(0).says("0 rows changed");

    sandbox.write("known", utf16("\u{feff}race a.cu:5\r\n"));
    sandbox.cudainstr("check a.cu --suppressions known").exits(2).says("known is saved as UTF-16");
}

fn suppressions_take_places_as_they_are_shown(sandbox: &Sandbox) {
    let program = "__device__ __forceinline__ void put(int *p) {\n  p[1] = 1; }\n\
        __global__ void first(int *p) { put(p); }\n__global__ void second(int *p) { put(p); }\n\
        int main() { int *p; cudaMalloc(&p, 4); first<<<1, 1>>>(p); second<<<1, 1>>>(p); return cudaDeviceSynchronize(); }";
    let source = sandbox.write("#1/a.cu", program);
    std::os::unix::fs::symlink("#1", sandbox.path("link")).unwrap();
    sandbox.cudainstr("build '#1/a.cu' --mode check -arch=sm_90 -o app").exits(0);
    let check = |rule: &str| {
        sandbox.write("known", format!("{rule} # why\n"));
        sandbox.cudainstr("check app --suppressions known --no-warnings --json report.json")
    };
    for place in [
        "#1/a.cu:2:8".into(),
        "…/a.cu:2".into(),
        "./#1/a.cu:2".into(),
        format!("{}:2", source.display()),
        format!("{}/*", sandbox.path("link").display()),
    ] {
        check(&format!("* {place}")).exits(0).says("1 suppressed");
        assert_eq!(sandbox.report()["unused_suppressions"], json!([]), "{place}");
    }
    for rule in ["* #1/other.cu", "* ./a.cu:2", "* a.cu:5:8", "race a.cu"] {
        check(rule).exits(1).says(&format!("the suppression `{rule}` matches no finding"));
    }
    // Both kernels overrun on one line.
    for rule in ["* kernel=first", "* a.cu:3"] {
        check(rule).exits(1);
        let report = sandbox.report();
        let [finding] = list(&report["findings"]) else { panic!("{report}") };
        assert_eq!(json!([finding["kernel"], finding["count"]]), json!(["second", 1]));
    }
}
