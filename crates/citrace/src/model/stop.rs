//! A condition on accesses, at which a debugger stops.

use super::{Op, Space, Verdict};
use serde::Deserialize;
use std::fmt;
use std::path::Path;

/// What is left out does not matter.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Stop {
    pub launch: Option<u64>,
    /// A grid's key.
    pub grid: Option<u64>,
    pub block: Option<u64>,
    pub thread: Option<u64>,
    /// Of the accesses that meet the rest, counted from 1.
    pub occurrence: Option<u64>,
    pub ops: Vec<Op>,
    /// Stop where `check` finds one of these, rather than at an access.
    pub findings: Vec<Verdict>,
    pub space: Option<Space>,
    /// The first address, and the count of bytes.
    pub range: Option<(u64, u64)>,
    pub line: Option<(String, u32)>,
}

/// Stands for a line in the hooks' arguments. A file goes by its name alone, however a user spells its path.
pub fn place_key(file: &str, line: u32) -> u64 {
    let name = Path::new(file).file_name().unwrap_or_default();
    u64::from(crc32fast::hash(name.as_encoded_bytes())) << 32 | u64::from(line)
}

/// `a.cu:12`.
pub fn parse_line(text: &str) -> Result<(String, u32), String> {
    let line = text.rsplit_once(':').and_then(|(file, line)| Some((file.into(), line.parse().ok()?)));
    line.ok_or_else(|| format!("`{text}` is not a line; write one like a.cu:12"))
}

const FORM: &str = "write a stop like launch=0,block=3,thread=17,occurrence=2,op=store,line=a.cu:12";

impl std::str::FromStr for Stop {
    type Err = String;

    fn from_str(text: &str) -> Result<Stop, String> {
        let mut stop = Stop::default();
        let mut rest = text;
        loop {
            let (name, tail) = rest.split_once('=').ok_or(FORM)?;
            // A file's name may hold a comma, so a line ends only after its number.
            let ends_value = |&comma: &usize| name != "line" || parse_line(&tail[..comma]).is_ok();
            let Some(comma) = tail.match_indices(',').map(|(comma, _)| comma).find(ends_value) else {
                stop.set(name, tail)?;
                return Ok(stop);
            };
            stop.set(name, &tail[..comma])?;
            rest = &tail[comma + 1..];
        }
    }
}

impl Stop {
    fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let number = || value.parse().map_err(|_| format!("{name} takes a number, and `{value}` is none"));
        let is_value = |known: &str| known.eq_ignore_ascii_case(value);
        match name.trim() {
            "launch" => self.launch = Some(number()?),
            "block" => self.block = Some(number()?),
            "thread" => self.thread = Some(number()?),
            "occurrence" => match number()? {
                0 => return Err("occurrences count from 1".into()),
                count => self.occurrence = Some(count),
            },
            "op" => {
                let op = Op::ALL.into_iter().find(|op| is_value(op.name()));
                self.ops.push(op.ok_or("op is load, store or atomic")?);
            }
            "finding" if value == "any" => {
                self.findings = Verdict::kinds().filter(|kind| !kind.is_warning()).collect();
            }
            "finding" => {
                let kind = Verdict::kinds().find(|kind| is_value(&kind.name()));
                self.findings.push(kind.ok_or("finding is any, or a kind such as race")?);
            }
            "space" => {
                let space = Space::ALL.into_iter().find(|space| is_value(space.name()));
                self.space = Some(space.ok_or("space is global, shared, local or constant")?);
            }
            "line" => self.line = Some(parse_line(value)?),
            _ => return Err(format!("a stop has no field `{name}`; {FORM}")),
        }
        Ok(())
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let numbers = [
            ("launch", self.launch),
            ("block", self.block),
            ("thread", self.thread),
            ("occurrence", self.occurrence),
        ];
        let fields = numbers
            .into_iter()
            .filter_map(|(name, number)| Some(format!("{name}={}", number?)))
            .chain(self.findings.iter().map(|kind| format!("finding={}", kind.name())))
            .chain(self.ops.iter().map(|op| format!("op={}", op.name())))
            .chain(self.space.map(|space| format!("space={}", space.name())))
            .chain(self.line.iter().map(|(file, line)| format!("line={file}:{line}")));
        write!(out, "{}", fields.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::option::of;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]
        #[test]
        fn a_stop_reads_back_as_it_is_shown(launch in of(any::<u64>()), occurrence in of(1..9u64), file in "[a ,=é]{1,9}", line: u32) {
            let stop = Stop { launch, occurrence, ops: vec![Op::Store], line: Some((file, line)), ..Stop::default() };
            prop_assert_eq!(stop.to_string().parse(), Ok(stop));
        }
    }
}
