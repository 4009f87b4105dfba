//! Which compiler builds: clang, which instruments as it compiles, or nvcc where clang is absent or rejects a source.

use super::driver::Driver;
use super::{Builder, Compiler, Flags, Target, compile};
use crate::support::cache;
use crate::toolchain::Workshop;
use anyhow::{Context, Result};
use regex::Regex;

/// In the cache: why clang did not build what nvcc then built.
const REJECTION: &str = "rejection";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CompilerChoice {
    /// clang if it can, else nvcc.
    Auto,
    Clang,
    Nvcc,
}

/// One command line's build, whose compiler is still to be settled.
pub struct Build<'a> {
    pub workshop: &'a Workshop,
    pub flags: &'a Flags,
    pub target: Target,
    pub choice: CompilerChoice,
    /// Is given one sentence if nvcc steps in.
    pub tell: &'a dyn Fn(&str),
}

impl Build<'_> {
    /// Calls `work` with a builder, and once more with nvcc's if clang's could not do it.
    pub fn run<T>(&self, work: impl Fn(&Builder) -> Result<T>) -> Result<T> {
        match self.choice {
            CompilerChoice::Clang => work(&Builder::with_clang(self.clang()?, self.flags)),
            CompilerChoice::Nvcc => work(&self.nvcc()?),
            CompilerChoice::Auto => self.try_clang_first(work),
        }
    }

    fn try_clang_first<T>(&self, work: impl Fn(&Builder) -> Result<T>) -> Result<T> {
        let clang = match self.clang() {
            Ok(clang) => clang,
            Err(absence) => return work(&self.nvcc_because(&format!("{absence:#}"))?),
        };
        // clang can take long to fail, which a build that is cached must not wait for again.
        let key =
            (REJECTION, Driver { compiler: &clang, flags: &self.flags.compile }.key()?, &self.flags.inputs);
        if let Some(remembered) = self.workshop.cache.find(&key) {
            return work(&self.nvcc_because(&fs_err::read_to_string(remembered.join(REJECTION))?)?);
        }

        let builder = Builder::with_clang(clang, self.flags);
        let (outcome, messages) = self.workshop.progress.holding_messages(|| work(&builder));
        if outcome.is_err() {
            if let Some(error) = first_source_error(&messages) {
                let reason = format!("clang rejects {error}");
                let nvcc = self.nvcc_because(&reason)?;
                let made = work(&nvcc)?;
                self.remember(&key, &reason, &nvcc)?;
                return Ok(made);
            }
            if let Err(absence) = self.clang()?.check_is_there() {
                return work(&self.nvcc_because(&format!("{absence:#}"))?);
            }
        }
        self.workshop.progress.show(&messages);
        outcome
    }

    fn clang(&self) -> Result<Compiler<'_>> {
        Compiler::new(self.workshop, self.target)
    }

    fn nvcc(&self) -> Result<Builder<'_>> {
        Builder::with_nvcc(self.workshop, self.flags, self.target)
    }

    fn nvcc_because(&self, reason: &str) -> Result<Builder<'_>> {
        let builder = self.nvcc().with_context(|| format!("{reason}; and nvcc cannot step in"))?;
        (self.tell)(&format!("building with nvcc, because {reason}"));
        Ok(builder)
    }

    /// It holds until one of the files that nvcc read changes.
    fn remember(&self, key: impl std::hash::Hash, reason: &str, nvcc: &Builder) -> Result<()> {
        let mut read = Vec::new();
        for object in nvcc.objects()? {
            read.extend(compile::files_behind(&object)?);
        }
        self.workshop.cache.step(key, |out| {
            fs_err::write(out.join(REJECTION), reason)?;
            Ok(cache::Input::list(read, Vec::new()))
        })?;
        Ok(())
    }
}

/// As `a.cu:6 (no matching constructor)`. The errors of linkers and of ptxas have no column, and are not the source's.
fn first_source_error(messages: &[u8]) -> Option<String> {
    let pattern = |text: &str| Regex::new(text).expect("the pattern is valid");
    let messages = String::from_utf8_lossy(messages);
    let messages = pattern(r"\x1b\[[0-9;]*m").replace_all(&messages, "");
    let error = pattern(r"(?m)^(.+?:\d+):\d+: (?:fatal )?error: (.*)$").captures(&messages)?;
    Some(format!("{} ({})", &error[1], &error[2]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_error_in_a_source_counts() {
        let coloured = b"a.cu:1:2: warning: unused\n\x1b[1ma b.cu:6:45: \x1b[0m\x1b[0;1;31merror: \x1b[0mno match\x1b[0m\n";
        assert_eq!(first_source_error(coloured).unwrap(), "a b.cu:6 (no match)");
        assert_eq!(
            first_source_error(b"nvlink error   : Undefined reference\nclang: error: linker failed\n"),
            None
        );
    }
}
