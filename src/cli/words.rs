//! Sorts a command line into cudainstr's options, the compiler's and the program's, which may be mixed.

use crate::build::Flags;
use std::ffi::OsString;

/// The commands that take sources and compiler flags.
const BUILDING: [&str; 6] = ["run", "check", "profile", "debug", "build", "cc"];

#[derive(Debug, Default, PartialEq)]
pub struct Words {
    /// For clap, from the program's name on.
    pub own: Vec<OsString>,
    /// Files and compiler flags.
    pub compiler: Vec<OsString>,
    /// What follows `--` or `--exec`.
    pub program: Vec<OsString>,
}

impl Words {
    pub fn sort(mut line: impl Iterator<Item = OsString>, cli: &clap::Command) -> Words {
        let mut words = Words { own: line.by_ref().take(2).collect(), ..Words::default() };
        let building = words.own.get(1).filter(|name| BUILDING.iter().any(|building| name == building));
        let Some(command) = building.and_then(|name| cli.find_subcommand(name)) else {
            words.own.extend(line);
            return words;
        };
        while let Some(word) = line.next() {
            let text = word.to_string_lossy();
            let (name, has_value) = text.split_once('=').map_or((&*text, false), |(name, _)| (name, true));
            let is_named = |option: &&clap::Arg| {
                option.get_long().is_some_and(|long| name == format!("--{long}"))
                    || option.get_short().is_some_and(|short| name == format!("-{short}"))
            };
            if text == "--" || text == "--exec" {
                if text == "--exec" {
                    words.own.push(word);
                }
                words.program.extend(line.by_ref());
            } else if let Some(option) = command.get_arguments().find(is_named) {
                words.own.push(word);
                if option.get_action().takes_values() && !has_value {
                    words.own.extend(line.next());
                }
            } else if text == "-h" || text == "--help" {
                words.own.push(word);
            } else {
                // Its value may look like an option of ours, as in `-Xptxas --quiet`.
                let value = if Flags::awaits_value(&word) { line.next() } else { None };
                words.compiler.push(word);
                words.compiler.extend(value);
            }
        }
        words
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::CommandFactory;

    #[test]
    fn options_and_flags_may_stand_on_either_side_of_the_target() {
        let split = |text: &str| text.split(' ').map(OsString::from).collect::<Vec<_>>();
        let line = split("cudainstr run -G --kernel a=b a.cu -I inc --stack-slots -o t --block=3 -- -o x");
        let expected = Words {
            own: split("cudainstr run --kernel a=b --stack-slots -o t --block=3"),
            compiler: split("-G a.cu -I inc"),
            program: split("-o x"),
        };
        assert_eq!(Words::sort(line.into_iter(), &crate::cli::Cli::command()), expected);
    }
}
