//! Runs each program in `testdata/counted` and `testdata/compared` at -O2 and -G. A new test is one file there.
//!
//! Every program must print what `NAME.O2.out` or `NAME.G.out` holds, which is what its uninstrumented build
//! prints on a GPU, and must pass the CPU device's audit. A counted program's report must have exactly the
//! rows that its `//=` comments give. A compared program's must be the same on both devices.
//!
//! A line `//! WORD` changes that: `O2 only`, `GPU only`, or `counts vary` for a program that spins.

use crate::harness::{Outcome, Sandbox, Suite, read, repository, rows};
use std::path::Path;

#[derive(Clone)]
struct Case {
    /// Without its extension.
    path: String,
    level: &'static str,
}

pub fn add(suite: &mut Suite) {
    let files = ["testdata/counted", "testdata/compared"]
        .into_iter()
        .flat_map(|folder| fs_err::read_dir(folder).unwrap());
    for path in
        files.filter_map(|entry| Some(entry.unwrap().path().to_str()?.strip_suffix(".cu")?.to_owned()))
    {
        let source = read(format!("{path}.cu"));
        let says = |word: &str| source.contains(&format!("//! {word}"));
        for level in ["O2", "G"].into_iter().filter(|&level| level == "O2" || !says("O2 only")) {
            let (name, case) = (
                format!("{}::{level}", path["testdata/".len()..].replace('/', "::")),
                Case { path: path.clone(), level },
            );
            let bound = |check: fn(&Case, &Sandbox)| {
                let case = case.clone();
                move |sandbox: &Sandbox| check(&case, sandbox)
            };
            suite.on_gpu(&format!("{name}::uninstrumented"), bound(Case::check_plain));
            suite.on_gpu(&name, bound(Case::check_trace));
            if says("GPU only") {
                continue;
            }
            suite.on_cpu(&name, bound(Case::check_trace));
            if !case.is_counted() && !says("counts vary") {
                suite.on_gpu(&format!("{name}::same_counts"), bound(Case::compare_devices));
            }
        }
    }
}

pub fn expected_rows(file: &Path, level: &str) -> Vec<String> {
    let mut expected = Vec::new();
    for (number, line) in (1..).zip(read(file).lines()) {
        if let Some(header) = line.strip_prefix("#include \"") {
            expected.extend(expected_rows(&file.with_file_name(header.trim_end_matches('"')), level));
        }
        for row in line.split_once("//= ").into_iter().flat_map(|(_, rows)| rows.split("; ")) {
            let (wanted_at, row) = row.split_once(": ").unwrap_or((level, row));
            expected.extend((wanted_at == level).then(|| format!("{}:{number} {row}", file.display())));
        }
    }
    expected.sort();
    expected
}

#[track_caller]
pub fn assert_same_lines<T: PartialEq + std::fmt::Debug>(found: &[T], expected: &[T]) {
    let (missing, unexpected): (Vec<_>, Vec<_>) = (
        expected.iter().filter(|row| !found.contains(row)).collect(),
        found.iter().filter(|row| !expected.contains(row)).collect(),
    );
    assert!(found == expected, "missing: {missing:#?}\nunexpected: {unexpected:#?}");
}

impl Case {
    fn is_counted(&self) -> bool {
        self.path.contains("counted")
    }

    fn output_file(&self) -> String {
        format!("{}.{}.out", self.path, self.level)
    }

    fn trace(&self, sandbox: &Sandbox, options: &str) -> Outcome {
        sandbox.trace(&format!("{}.cu -{} {options}", self.path, self.level)).exits(0)
    }

    fn check_trace(&self, sandbox: &Sandbox) {
        let (printed, report) = (self.trace(sandbox, "").stdout, sandbox.report());
        if self.is_counted() {
            assert_same_lines(
                &rows(&report),
                &expected_rows(Path::new(&format!("{}.cu", self.path)), self.level),
            );
        }
        assert_eq!(report["complete"], true, "{} {}", report["missing"], report["uninstrumented"]);
        assert_eq!(report["device"]["simulated"], sandbox.device == "cpu");
        if sandbox.device == "cpu" {
            self.trace(sandbox, "--audit").says("exactly the executed accesses");
        }
        assert_same_lines(
            &Vec::from_iter(printed.lines()),
            &Vec::from_iter(read(self.output_file()).lines()),
        );
    }

    fn compare_devices(&self, sandbox: &Sandbox) {
        let [on_cpu, on_gpu] = ["--device cpu", "--device gpu"].map(|device| {
            self.trace(sandbox, device);
            rows(&sandbox.report())
        });
        assert_same_lines(&on_cpu, &on_gpu);
    }

    /// With `CUDAINSTR_RECORD_OUTPUTS` set, this writes the `.out` file.
    fn check_plain(&self, sandbox: &Sandbox) {
        let flags: &[&str] = if self.level == "G" { &["-O0", "-g"] } else { &["-O2"] };
        let mut clang = sandbox.plain_clang();
        clang
            .args(flags)
            .args(["--offload-arch=sm_90", "-o", "plain"])
            .arg(repository(&format!("{}.cu", self.path)));
        Outcome::of(clang.args(["-lcudart_static", "-ldl", "-lrt", "-pthread"])).exits(0);
        let printed = Outcome::of(&mut sandbox.tool(sandbox.path("plain"))).exits(0).stdout;
        if std::env::var_os("CUDAINSTR_RECORD_OUTPUTS").is_some() {
            fs_err::write(self.output_file(), &printed).unwrap();
        }
        assert_eq!(printed, read(self.output_file()));
    }
}
