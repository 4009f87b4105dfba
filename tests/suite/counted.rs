//! Runs each program in `testdata/counted` at -O2 and -G. A new test is one file there.
//!
//! The report must have exactly the rows that the `//=` comments give. The program must print what
//! `NAME.O2.out` or `NAME.G.out` holds, which is what its uninstrumented build prints on a GPU.

use crate::harness::{Outcome, Sandbox, Suite, read, repository, rows};

const FOLDER: &str = "testdata/counted";

pub fn add(suite: &mut Suite) {
    let files =
        fs_err::read_dir(FOLDER).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    for name in files.filter_map(|file| Some(file.strip_suffix(".cu")?.to_owned())) {
        for level in ["O2", "G"] {
            let (traced, plain) = (name.clone(), name.clone());
            suite.on_each_device(&format!("counted::{name}::{level}"), move |sandbox| {
                check_trace(sandbox, &traced, level)
            });
            suite.on_gpu(&format!("counted::{name}::{level}::uninstrumented"), move |sandbox| {
                check_plain(sandbox, &plain, level)
            });
        }
    }
}

fn expected_rows(file: &str, level: &str) -> Vec<String> {
    let mut expected = Vec::new();
    for (number, line) in (1..).zip(read(format!("{FOLDER}/{file}")).lines()) {
        if let Some(header) = line.strip_prefix("#include \"") {
            expected.extend(expected_rows(header.trim_end_matches('"'), level));
        }
        for row in line.split_once("//= ").into_iter().flat_map(|(_, rows)| rows.split("; ")) {
            let (wanted_at, row) = row.split_once(": ").unwrap_or((level, row));
            expected.extend((wanted_at == level).then(|| format!("{FOLDER}/{file}:{number} {row}")));
        }
    }
    expected.sort();
    expected
}

fn check_trace(sandbox: &Sandbox, name: &str, level: &str) {
    let outcome = sandbox.trace(&format!("{FOLDER}/{name}.cu -{level}")).exits(0);
    let report = sandbox.report();
    let (found, expected) = (rows(&report), expected_rows(&format!("{name}.cu"), level));
    let only_in = |these: &[String], those: &[String]| {
        these.iter().filter(|row| !those.contains(row)).cloned().collect::<Vec<_>>()
    };
    assert!(
        found == expected,
        "missing: {:#?}\nunexpected: {:#?}",
        only_in(&expected, &found),
        only_in(&found, &expected)
    );
    assert_eq!(report["complete"], true, "{}", report["missing"]);
    assert_eq!(outcome.stdout, read(format!("{FOLDER}/{name}.{level}.out")));
}

/// With `CUDAINSTR_RECORD_OUTPUTS` set, this writes the `.out` files.
fn check_plain(sandbox: &Sandbox, name: &str, level: &str) {
    let flags: &[&str] = if level == "G" { &["-O0", "-g"] } else { &["-O2"] };
    let mut clang = sandbox.plain_clang();
    clang
        .args(flags)
        .args(["--offload-arch=sm_90", "-o", "plain"])
        .arg(repository(&format!("{FOLDER}/{name}.cu")));
    Outcome::of(clang.args(["-lcudart_static", "-ldl", "-lrt", "-pthread"])).exits(0);
    let (printed, file) = (
        Outcome::of(&mut sandbox.tool(sandbox.path("plain"))).exits(0).stdout,
        format!("{FOLDER}/{name}.{level}.out"),
    );
    if std::env::var_os("CUDAINSTR_RECORD_OUTPUTS").is_some() {
        fs_err::write(&file, &printed).unwrap();
    }
    assert_eq!(printed, read(file));
}
