//! Shows what a build is doing, and runs its tools.

use super::command::capture;
use anyhow::{Result, bail};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use std::io::Write;
use std::path::Path;
use std::process::{Command, Output};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub struct Progress {
    bars: MultiProgress,
    quiet: bool,
    /// The tools' messages, while they are held back.
    held: Mutex<Option<Vec<u8>>>,
}

impl Progress {
    pub fn new(quiet: bool) -> Self {
        Progress { bars: MultiProgress::new(), quiet, held: Mutex::default() }
    }

    /// Shows a task until the result is dropped: a spinner on a terminal, else one line.
    pub fn task(&self, what: String) -> ProgressBar {
        if self.quiet {
            return ProgressBar::hidden();
        }
        if self.bars.is_hidden() {
            self.print(format!("cudainstr: {what}\n").as_bytes());
            return ProgressBar::hidden();
        }
        let style = ProgressStyle::with_template("{spinner} {prefix} {msg} {elapsed}")
            .expect("the template is valid");
        let spinner = ProgressBar::new_spinner().with_style(style).with_prefix(what);
        let bar = self.bars.add(spinner.with_finish(ProgressFinish::AndClear));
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
        if output.status.success() {
            return Ok(());
        }
        if let Some(explanation) = explain(&String::from_utf8_lossy(&messages)) {
            bail!(explanation);
        }
        let tool = Path::new(command.get_program()).file_name().unwrap_or_default();
        bail!("{} failed ({})", tool.display(), output.status)
    }

    /// Returns the messages of the tools that ran during `work`, in place of showing them.
    pub fn holding_messages<T>(&self, work: impl FnOnce() -> T) -> (T, Vec<u8>) {
        *self.held() = Some(Vec::new());
        let outcome = work();
        (outcome, self.held().take().unwrap_or_default())
    }

    pub fn show(&self, messages: &[u8]) {
        match &mut *self.held() {
            Some(held) => held.extend(messages),
            None => self.print(messages),
        }
    }

    fn held(&self) -> MutexGuard<'_, Option<Vec<u8>>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn print(&self, messages: &[u8]) {
        if !messages.is_empty() {
            // A closed stderr is no reason to fail a build.
            _ = self.bars.suspend(|| std::io::stderr().write_all(messages));
        }
    }
}
