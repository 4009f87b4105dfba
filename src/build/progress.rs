//! Shows what a build is doing, and runs its tools.

use anyhow::{Context, Result, bail};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::Duration;

pub struct Progress {
    bars: MultiProgress,
    quiet: bool,
}

impl Progress {
    pub fn new(quiet: bool) -> Self {
        Progress { bars: MultiProgress::new(), quiet }
    }

    /// Shows a task until the result is dropped: a spinner on a terminal, else one line.
    pub fn task(&self, what: String) -> ProgressBar {
        if self.quiet || self.bars.is_hidden() {
            if !self.quiet {
                eprintln!("cudainstr: {what}");
            }
            return ProgressBar::hidden();
        }
        let style = ProgressStyle::with_template("{spinner} {prefix} {msg} {elapsed}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = self.bars.add(
            ProgressBar::new_spinner()
                .with_style(style)
                .with_prefix(what)
                .with_finish(ProgressFinish::AndClear),
        );
        bar.enable_steady_tick(Duration::from_millis(100));
        bar
    }

    /// Runs a tool, and passes its messages on unchanged.
    pub fn run(&self, command: &mut Command) -> Result<()> {
        self.run_explained(command, |_| None)
    }

    /// The same. If the tool fails and `explain` knows why, the explanation follows the tool's messages.
    pub fn run_explained(
        &self,
        command: &mut Command,
        explain: impl FnOnce(&str) -> Option<String>,
    ) -> Result<()> {
        let output = capture(command)?;
        self.conclude(command, output, explain)
    }

    /// The same, for a tool that has run.
    pub fn conclude(
        &self,
        command: &Command,
        output: Output,
        explain: impl FnOnce(&str) -> Option<String>,
    ) -> Result<()> {
        let messages = [output.stdout, output.stderr].concat();
        self.show(&messages);
        if !output.status.success()
            && let Some(explanation) = explain(&String::from_utf8_lossy(&messages))
        {
            bail!(explanation);
        }
        if !output.status.success() {
            bail!(
                "{} failed ({})",
                Path::new(command.get_program()).file_name().unwrap_or_default().display(),
                output.status
            );
        }
        Ok(())
    }

    pub fn show(&self, messages: &[u8]) {
        if !messages.is_empty() {
            self.bars.suspend(|| _ = std::io::stderr().write_all(messages));
        }
    }
}

pub fn capture(command: &mut Command) -> Result<Output> {
    command
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot run {}", command.get_program().display()))
}
