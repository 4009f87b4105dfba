//! Rules that set findings aside.

use super::{Finding, Place};
use crate::model::Verdict;
use regex::Regex;

/// `KIND [FILE[:LINE] | kernel=NAME]`, where `*` stands for any text.
pub struct Rule {
    kind: Option<Verdict>,
    scope: Scope,
}

enum Scope {
    Kernel(Regex),
    Source(Regex, Option<u32>),
}

fn wildcard(prefix: &str, pattern: &str) -> Result<Regex, String> {
    Regex::new(&format!("{prefix}{}$", regex::escape(pattern).replace(r"\*", ".*")))
        .map_err(|_| "the pattern is too long".into())
}

impl std::str::FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Rule, String> {
        let (kind, scope) = text
            .trim()
            .split_once(char::is_whitespace)
            .map_or((text.trim(), "*"), |(kind, scope)| (kind, scope.trim()));
        let kinds = <Verdict as clap::ValueEnum>::value_variants();
        let unknown = || {
            format!(
                "`{kind}` is no kind of finding; write * or one of {}",
                Vec::from_iter(kinds.iter().map(|kind| kind.name())).join(", ")
            )
        };
        let kind = (kind != "*")
            .then(|| kinds.iter().copied().find(|known| known.name() == kind).ok_or_else(unknown))
            .transpose()?;
        let scope = match (scope.strip_prefix("kernel="), crate::model::parse_line(scope)) {
            (Some(name), _) => Scope::Kernel(wildcard("^", name)?),
            (None, Ok((file, line))) => Scope::Source(wildcard("(^|/)", &file)?, Some(line)),
            (None, Err(_)) => Scope::Source(wildcard("(^|/)", scope)?, None),
        };
        Ok(Rule { kind, scope })
    }
}

impl Rule {
    /// Either access of a race counts, and so does every frame that it is inlined through.
    pub fn covers(&self, finding: &Finding) -> bool {
        let is_in_scope = match &self.scope {
            Scope::Kernel(name) => finding.kernel.is_some_and(|kernel| name.is_match(kernel)),
            Scope::Source(file, line) => [&finding.at].into_iter().chain(&finding.other).any(|at: &Place| {
                let mut frames =
                    at.chain.iter().map(|frame| (&*frame.file, frame.line)).chain([(at.file, at.line)]);
                frames.any(|(own_file, own_line)| {
                    file.is_match(own_file) && line.is_none_or(|line| line == own_line)
                })
            }),
        };
        is_in_scope && self.kind.is_none_or(|kind| kind == finding.kind)
    }
}

/// The rules of a file, checked. `#` starts a comment.
pub fn rules_in(text: &str) -> Result<Vec<String>, String> {
    let lines = (1..)
        .zip(text.trim_start_matches('\u{feff}').lines())
        .map(|(number, line)| (number, line.split('#').next().unwrap_or_default().trim()));
    let checked = |(number, rule): (u32, &str)| {
        rule.parse::<Rule>().map(|_| rule.to_owned()).map_err(|error| format!("line {number}: {error}"))
    };
    lines.filter(|(_, rule)| !rule.is_empty()).map(checked).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]
        #[test]
        fn a_files_name_stands_for_itself(name in r"[a.+(\[é][a.+ (\[é]{0,8}u", line: u32) {
            let rules = rules_in(&format!("\u{feff}# why\r\n\r\n race  {name}:{line} # because\r\n")).unwrap();
            let Scope::Source(file, found) = rules[0].parse::<Rule>().unwrap().scope else { panic!() };
            let matches = [format!("src/{name}"), format!("src/x{name}")].map(|path| file.is_match(&path));
            prop_assert_eq!((matches, found), ([true, false], Some(line)));
        }
    }
}
