//! Registering tests, and running cudainstr in a scratch directory.

use libtest_mimic::Trial;
use serde_json::Value;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

static GPU: std::sync::RwLock<()> = std::sync::RwLock::new(());

pub struct Suite {
    pub trials: Vec<Trial>,
    has_gpu: bool,
}

impl Suite {
    pub fn new() -> Suite {
        let has_gpu = Command::new("nvidia-smi")
            .arg("-L")
            .output()
            .is_ok_and(|listing| listing.stdout.starts_with(b"GPU"));
        assert!(has_gpu || std::env::var_os("CUDAINSTR_REQUIRE_GPU").is_none(), "there is no GPU");
        Suite { trials: Vec::new(), has_gpu }
    }

    /// A test that runs no kernel.
    pub fn test(&mut self, name: &str, body: impl FnOnce(&Sandbox) + Send + 'static) {
        self.add(name, "auto", false, body);
    }

    /// A test that is skipped unless these programs are there. `scripts/test` installs them.
    pub fn needing(&mut self, programs: &[&str], name: &str, body: impl FnOnce(&Sandbox) + Send + 'static) {
        self.add(name, "auto", programs.iter().any(|program| which::which(program).is_err()), body);
    }

    /// The tests that `add` registers are skipped unless what they need is there.
    pub fn only_if(&mut self, is_there: bool, add: impl FnOnce(&mut Suite)) {
        let first = self.trials.len();
        add(self);
        if !is_there {
            let added = self.trials.split_off(first);
            self.trials.extend(added.into_iter().map(|trial| trial.with_ignored_flag(true)));
        }
    }

    pub fn on_gpu(&mut self, name: &str, body: impl FnOnce(&Sandbox) + Send + 'static) {
        self.add(&format!("{name}::gpu"), "gpu", !self.has_gpu, |sandbox| {
            let _shared = GPU.read();
            body(sandbox)
        });
    }

    /// A test that would starve any other.
    pub fn alone_on_gpu(&mut self, name: &str, body: impl FnOnce(&Sandbox) + Send + 'static) {
        self.add(&format!("{name}::gpu"), "gpu", !self.has_gpu, |sandbox| {
            let _exclusive = GPU.write();
            body(sandbox)
        });
    }

    pub fn without_gpu(&mut self, name: &str, body: impl FnOnce(&Sandbox) + Send + 'static) {
        self.add(name, "auto", self.has_gpu, body);
    }

    pub fn on_each_device(&mut self, name: &str, body: impl FnOnce(&Sandbox) + Clone + Send + 'static) {
        self.on_cpu(name, body.clone());
        self.on_gpu(name, body);
    }

    pub fn on_cpu(&mut self, name: &str, body: impl FnOnce(&Sandbox) + Send + 'static) {
        self.add(&format!("{name}::cpu"), "cpu", false, body);
    }

    /// On a CPU device that presents itself as another architecture.
    pub fn on_simulated(
        &mut self,
        architecture: &'static str,
        name: &str,
        body: impl FnOnce(&Sandbox) + Send + 'static,
    ) {
        self.on_cpu(&format!("{name}::{architecture}"), move |sandbox| {
            sandbox.simulated_architecture.set(architecture).unwrap();
            body(sandbox)
        });
    }

    fn add(
        &mut self,
        name: &str,
        device: &'static str,
        ignored: bool,
        body: impl FnOnce(&Sandbox) + Send + 'static,
    ) {
        let run = move || {
            // Every test thereby covers paths with spaces and accents.
            body(&Sandbox {
                directory: tempfile::Builder::new().prefix("cudainstr tést ").tempdir()?,
                device,
                simulated_architecture: Default::default(),
            });
            Ok(())
        };
        self.trials.push(Trial::test(name, run).with_ignored_flag(ignored));
    }
}

/// Registers functions as tests under their own names.
#[macro_export]
macro_rules! register {
    ($suite:ident . $how:ident: $($test:ident),+ $(,)?) => {
        $($suite.$how(&format!("{}::{}", module_path!().trim_start_matches("suite::"), stringify!($test)), $test);)+
    };
}

pub fn binary() -> PathBuf {
    std::env::var_os("CUDAINSTR_BINARY").map_or(env!("CARGO_BIN_EXE_cudainstr").into(), PathBuf::from)
}

/// A file of the repository. Tests start in its root.
pub fn repository(path: &str) -> PathBuf {
    std::path::absolute(path).unwrap()
}

pub fn read(path: impl AsRef<Path>) -> String {
    fs_err::read_to_string(path.as_ref()).unwrap()
}

/// The number of the line of a test program that ends with the comment `label`.
pub fn line_of(program: &str, label: &str) -> u64 {
    let comment = if program.ends_with(".py") { format!("# {label}") } else { format!("// {label}") };
    1 + read(repository(program)).lines().position(|line| line.ends_with(&comment)).unwrap() as u64
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is no list"))
}

pub struct Sandbox {
    directory: tempfile::TempDir,
    pub device: &'static str,
    simulated_architecture: std::sync::OnceLock<&'static str>,
}

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Outcome {
        let output = command.stdin(Stdio::null()).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Outcome { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Outcome {
        assert_eq!(self.status, Some(status), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Outcome {
        assert!(
            self.stderr.contains(words) || self.stdout.contains(words),
            "no `{words}` in:\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }
}

impl Sandbox {
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs_err::create_dir_all(path.parent().unwrap()).unwrap();
        fs_err::write(&path, content).unwrap();
        path
    }

    pub fn script(&self, name: &str, body: &str) -> PathBuf {
        let path = self.write(name, format!("#!/bin/sh\n{body}\n"));
        fs_err::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
        path
    }

    /// Any program, started in the sandbox.
    pub fn tool(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.directory.path());
        // Otherwise nvcc would step in unnoticed, if a change made clang reject a test's source.
        command.env("CUDAINSTR_COMPILER", "clang");
        command
    }

    /// cudainstr with the words of `line`, in the sandbox.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.tool(binary());
        let words = shlex::split(line).unwrap();
        command.arg(&words[0]);
        if let Some(architecture) = self.simulated_architecture.get() {
            command.env("CUDAINSTR_CPU_ARCH", architecture);
        }
        if ["run", "profile", "check", "debug"].contains(&&*words[0]) && !line.contains("--device") {
            command.args(["--device", self.device]);
        }
        command.args(&words[1..]);
        command
    }

    pub fn cudainstr(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.command(line))
    }

    /// `run` on a program of the repository, writing `t.citrace` and `report.json`. It starts in the
    /// repository, so that the tests share builds.
    pub fn tracing(&self, line: &str) -> Command {
        self.recording("run", line)
    }

    /// The same, for any command that records.
    pub fn recording(&self, command: &str, line: &str) -> Command {
        let outputs = ["t.citrace", "report.json"]
            .map(|name| shlex::try_quote(self.path(name).to_str().unwrap()).unwrap().into_owned());
        let mut command = self.command(&format!("{command} -o {} --json {} {line}", outputs[0], outputs[1]));
        command.current_dir(repository("."));
        command
    }

    pub fn trace(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.tracing(line))
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&read(self.path(name))).unwrap()
    }

    pub fn report(&self) -> Value {
        self.json("report.json")
    }

    pub fn export(&self) -> Value {
        serde_json::from_str(&self.cudainstr("export t.citrace --format json").exits(0).stdout).unwrap()
    }

    /// The host line of each launch in `t.citrace`.
    pub fn launch_lines(&self) -> Vec<u64> {
        list(&self.export()["launches"]).iter().map(|launch| launch["at"]["line"].as_u64().unwrap()).collect()
    }

    /// Where `doctor` finds the "clang" or the "toolkit".
    pub fn location_of(&self, part: &str) -> PathBuf {
        static FINDINGS: std::sync::OnceLock<String> = std::sync::OnceLock::new();
        let findings = FINDINGS.get_or_init(|| self.cudainstr("doctor").stdout);
        findings
            .lines()
            .find_map(|line| line.split_once(&format!(" {part}: "))?.1.split_once(" at "))
            .unwrap()
            .1
            .into()
    }

    /// The toolkit's own nvcc.
    pub fn plain_nvcc(&self) -> Command {
        let toolkit = self.location_of("toolkit");
        // A toolkit from wheels has its libraries in `lib`, and the shared runtime only under its versioned name.
        let runtime = toolkit.join("lib/libcudart.so.13");
        if runtime.exists() {
            _ = std::os::unix::fs::symlink(runtime, self.path("libcudart.so"));
        }
        let mut nvcc = self.tool(toolkit.join("bin/nvcc"));
        nvcc.arg("-L").arg(toolkit.join("lib")).arg("-L").arg(self.path(""));
        nvcc
    }

    /// nvcc's flags for its default, the static runtime, unless the device cannot run that.
    pub fn runtime_that_runs(&self) -> Option<&str> {
        (self.device == "cpu").then_some("-cudart=shared")
    }

    /// clang for CUDA, with no instrumentation.
    pub fn plain_clang(&self) -> Command {
        let mut clang = self.tool(self.location_of("clang"));
        let toolkit = self.location_of("toolkit");
        clang
            .args(["--driver-mode=g++", "-w", "--no-offload-new-driver"])
            .arg(format!("--cuda-path={}", toolkit.display()));
        clang.arg("-isystem").arg(toolkit.join("include/cccl"));
        clang.args(["lib", "lib64"].map(|folder| format!("-L{}/{folder}", toolkit.display())));
        clang
    }
}

/// A report's rows as `FILE:LINE KERNEL SPACE OP REQUESTS ACCESSES BYTES`, sorted.
pub fn rows(report: &Value) -> Vec<String> {
    let row = |line: &Value| {
        let field = |name: &str| line[name].as_str().map_or(line[name].to_string(), String::from);
        let counts = ["kernel", "space", "op", "requests", "accesses", "bytes"].map(field).join(" ");
        format!("{}:{} {counts}", field("file"), field("line"))
    };
    let mut rows: Vec<_> = list(&report["lines"]).iter().map(row).collect();
    rows.sort();
    rows
}
