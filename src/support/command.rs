//! Running other programs.

use anyhow::{Context, Result, bail};
use std::ffi::{OsStr, OsString};
use std::process::{Command, Output, Stdio};

/// A flag and its value as one word, such as `-Idir`. The value need not be UTF-8.
pub fn joined(prefix: &str, value: impl AsRef<OsStr>) -> OsString {
    let mut word = OsString::from(prefix);
    word.push(value);
    word
}

/// Runs a tool to its end, whether or not it succeeds. It leaves stdin to the user's program.
pub fn capture(command: &mut Command) -> Result<Output> {
    let output = command.stdin(Stdio::null()).output();
    output.with_context(|| format!("cannot run {}", command.get_program().display()))
}

/// What a tool prints when asked a question.
pub fn answer(command: &mut Command) -> Result<String> {
    let output = capture(command)?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        bail!("{} does not work: {}", command.get_program().display(), complaint.trim());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
