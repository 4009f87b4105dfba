//! Finding cuda-gdb, and the script that gives it cudainstr's commands.

use crate::toolchain::Toolkit;
use anyhow::{Result, bail};
use std::ffi::OsString;
use std::path::PathBuf;

const CURE: &str = "install the toolkit's cuda-gdb package, or set CUDAINSTR_GDB to one";

/// gdb's options, without their dashes.
const PLAIN_OPTIONS: [&str; 9] =
    ["batch", "batch-silent", "nx", "nh", "nw", "tui", "silent", "fullname", "return-child-result"];
const OPTIONS_WITH_VALUE: [&str; 10] = [
    "ex",
    "eval-command",
    "iex",
    "init-eval-command",
    "x",
    "command",
    "ix",
    "init-command",
    "interpreter",
    "tty",
];
/// With one of these, `-x` is the compiler's.
const LANGUAGES: [&str; 4] = ["cu", "cuda", "c", "c++"];

pub struct Debugger {
    pub path: PathBuf,
    /// False for plain gdb.
    pub sees_kernels: bool,
}

impl Debugger {
    /// Takes `CUDAINSTR_GDB`, else the cuda-gdb of the toolkit or on `PATH`, else gdb.
    pub fn find(toolkit: &Toolkit) -> Result<Debugger> {
        let candidates = match std::env::var_os("CUDAINSTR_GDB") {
            Some(named) => vec![named.into()],
            None => vec![toolkit.tool("cuda-gdb"), "cuda-gdb".into(), "gdb".into()],
        };
        let Some(path) = candidates.iter().find_map(|name| which::which(name).ok()) else {
            bail!("no cuda-gdb found; {CURE}. `cudainstr run` and `cudainstr query` work without it");
        };
        let sees_kernels = path.file_name().is_some_and(|name| name.to_string_lossy().contains("cuda"));
        Ok(Debugger { path, sees_kernels })
    }

    pub fn shortcoming(&self) -> Option<String> {
        if self.sees_kernels {
            return None;
        }
        Some(format!("using {}, which cannot stop in kernels; for that, {CURE}", self.path.display()))
    }
}

pub fn init_script() -> Result<String> {
    // In hexadecimal, no path can end the string that it stands in.
    let path = std::env::current_exe()?;
    let binary =
        String::from_iter(path.as_os_str().as_encoded_bytes().iter().map(|byte| format!("{byte:02x}")));
    let python = format!("{}\ninstall(bytes.fromhex(\"{binary}\"))", include_str!("gdb/commands.py"));
    Ok(include_str!("gdb/init.gdb").replace("@PYTHON@", &python))
}

/// Takes gdb's options, with their values, out of a list of compiler flags.
pub fn take_options(words: &mut Vec<OsString>) -> Vec<OsString> {
    let mut options = Vec::new();
    let mut rest = std::mem::take(words).into_iter().peekable();
    while let Some(word) = rest.next() {
        let text = word.to_string_lossy();
        let name = text.strip_prefix('-').map_or("", |name| name.trim_start_matches('-'));
        let names_language = name == "x"
            && rest.peek().is_some_and(|value| LANGUAGES.iter().any(|language| value == language));
        let holds_value =
            name.split_once('=').is_some_and(|(name, _)| name != "x" && OPTIONS_WITH_VALUE.contains(&name));
        if OPTIONS_WITH_VALUE.contains(&name) && !names_language {
            options.push(word);
            options.extend(rest.next());
        } else if PLAIN_OPTIONS.contains(&name) || holds_value {
            options.push(word);
        } else {
            words.push(word);
        }
    }
    options
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gdbs_options_are_told_from_the_compilers() {
        let split = |text: &str| text.split(' ').map(OsString::from).collect::<Vec<_>>();
        let mut words = split("-batch -x cu a.c -x script -DX --command=more -ex run");
        assert_eq!(take_options(&mut words), split("-batch -x script --command=more -ex run"));
        assert_eq!(words, split("-x cu a.c -DX"));
    }
}
