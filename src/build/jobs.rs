//! The command lines that clang's driver would run, which the pipeline edits and runs itself.

use crate::support::command::capture;
use crate::support::progress::Progress;
use anyhow::{Context, Result, bail};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::process::Command;

const CANNOT_FOLLOW: &str =
    "a flag makes clang compile in a way that cudainstr cannot follow; leave out flags that change its steps";

/// A program and its arguments.
#[derive(Clone)]
pub struct Job(Vec<OsString>);

/// The jobs that compile one CUDA source for one architecture.
pub struct CudaJobs {
    pub device: Job,
    pub ptxas: Job,
    pub host: Job,
}

impl CudaJobs {
    pub fn ask(driver: &mut Command, progress: &Progress) -> Result<CudaJobs> {
        let output = capture(driver.arg("-###"))?;
        let mut jobs = Vec::new();
        for line in output.stderr.split_inclusive(|&byte| byte == b'\n') {
            let text = String::from_utf8_lossy(line);
            if text.starts_with(" \"") {
                let words = shlex::bytes::split(line).context(CANNOT_FOLLOW)?;
                jobs.push(Job(words.into_iter().map(OsString::from_vec).collect()));
            } else if text.contains("error: ") || text.contains("warning: ") {
                progress.show(line);
            }
        }
        if !output.status.success() {
            bail!("clang refused the flags");
        }
        let Ok([device, ptxas, _fatbinary, host]) = <[Job; 4]>::try_from(jobs) else { bail!(CANNOT_FOLLOW) };
        Ok(CudaJobs { device, ptxas, host })
    }
}

impl Job {
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.0[0]);
        command.args(&self.0[1..]);
        command
    }

    pub fn into_arguments(mut self) -> Vec<OsString> {
        self.0.split_off(1)
    }

    pub fn value_of(&self, flag: &str) -> Option<&OsStr> {
        Some(self.0.get(self.position(flag)? + 1)?)
    }

    /// Replaces each occurrence of a word.
    pub fn replace(mut self, old: impl AsRef<OsStr>, new: impl AsRef<OsStr>) -> Job {
        for word in &mut self.0 {
            if word == old.as_ref() {
                *word = new.as_ref().into();
            }
        }
        self
    }

    /// Replaces the word after `flag`.
    pub fn set(mut self, flag: &str, value: impl AsRef<OsStr>) -> Job {
        if let Some(word) = self.position(flag).and_then(|index| self.0.get_mut(index + 1)) {
            *word = value.as_ref().into();
        }
        self
    }

    /// Removes `flag` and the word after it, wherever they occur.
    pub fn without(mut self, flag: &str) -> Job {
        while let Some(index) = self.position(flag) {
            self.0.drain(index..(index + 2).min(self.0.len()));
        }
        self
    }

    pub fn with(mut self, words: impl IntoIterator<Item = impl Into<OsString>>) -> Job {
        self.0.extend(words.into_iter().map(Into::into));
        self
    }

    /// For a `-cc1` job, which names its input as `-x LANGUAGE INPUT`.
    pub fn reading_ir(mut self, input: &Path) -> Job {
        self.0.truncate(self.position("-x").unwrap_or(self.0.len()));
        self.with([OsStr::new("-x"), OsStr::new("ir"), input.as_os_str()])
    }

    /// For the host's `-cc1` job. What is left of it is its search path.
    pub fn preprocessing_nothing(mut self) -> Job {
        self.0.truncate(self.position("-x").unwrap_or(self.0.len()));
        let job = self.without("-include").without("-imacros").replace("-emit-obj", "-E");
        job.set("-o", "-").with(["-x", "cuda", "/dev/null"])
    }

    /// For a `-cc1` job.
    pub fn listing_headers(self, file: &Path) -> Job {
        self.with(["-MT", "unit", "-sys-header-deps", "-dependency-file"]).with([file])
    }

    fn position(&self, flag: &str) -> Option<usize> {
        self.0.iter().position(|word| word == flag)
    }
}
