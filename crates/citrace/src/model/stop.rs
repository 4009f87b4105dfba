//! A condition on accesses, at which a debugger stops.

use super::{Op, Space};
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
    pub findings: Vec<super::Verdict>,
    pub space: Option<Space>,
    /// The first address, and the count of bytes.
    pub range: Option<(u64, u64)>,
    pub line: Option<(String, u32)>,
}

/// Stands for a line in the hooks' arguments. A file goes by its name alone, however a user spells its path.
pub fn place_key(file: &str, line: u32) -> u64 {
    u64::from(crc32fast::hash(Path::new(file).file_name().unwrap_or_default().as_encoded_bytes())) << 32
        | u64::from(line)
}

/// `a.cu:12`.
pub fn parse_line(text: &str) -> Result<(String, u32), String> {
    let line = text.rsplit_once(':').and_then(|(file, line)| Some((file.into(), line.parse().ok()?)));
    line.ok_or_else(|| format!("`{text}` is not a line; write one like a.cu:12"))
}

impl std::str::FromStr for Stop {
    type Err = String;

    fn from_str(text: &str) -> Result<Stop, String> {
        const FORM: &str = "write a stop like launch=0,block=3,thread=17,occurrence=2,op=store,line=a.cu:12";
        let mut stop = Stop::default();
        let mut rest = Some(text);
        while let Some(fields) = rest {
            let (name, tail) = fields.split_once('=').ok_or(FORM)?;
            // A file's name may hold a comma, so a line ends only after its number.
            let end = tail
                .match_indices(',')
                .map(|(comma, _)| comma)
                .find(|&comma| name != "line" || parse_line(&tail[..comma]).is_ok());
            let value = &tail[..end.unwrap_or(tail.len())];
            rest = end.map(|comma| &tail[comma + 1..]);
            let number = || {
                value.parse().map(Some).map_err(|_| format!("{name} takes a number, and `{value}` is none"))
            };
            match name.trim() {
                "launch" => stop.launch = number()?,
                "block" => stop.block = number()?,
                "thread" => stop.thread = number()?,
                "occurrence" => {
                    stop.occurrence =
                        Some(number()?.filter(|&count| count > 0).ok_or("occurrences count from 1")?)
                }
                "op" => stop
                    .ops
                    .push(clap::ValueEnum::from_str(value, true).map_err(|_| "op is load, store or atomic")?),
                "finding" if value == "any" => {
                    stop.findings = <super::Verdict as clap::ValueEnum>::value_variants()
                        .iter()
                        .copied()
                        .filter(|kind| !kind.is_warning())
                        .collect()
                }
                "finding" => stop.findings.push(
                    clap::ValueEnum::from_str(value, true)
                        .map_err(|_| "finding is any, or a kind such as race")?,
                ),
                "space" => {
                    stop.space = Some(
                        clap::ValueEnum::from_str(value, true)
                            .map_err(|_| "space is global, shared, local or constant")?,
                    )
                }
                "line" => stop.line = Some(parse_line(value)?),
                _ => return Err(format!("a stop has no field `{name}`; {FORM}")),
            }
        }
        Ok(stop)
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
