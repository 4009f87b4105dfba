//! Rules that set findings aside.

use super::Finding;
use citrace::model::{RunInfo, Verdict, parse_line};
use citrace::words::printable;
use regex::Regex;
use std::path::{Path, PathBuf};

/// `KIND [FILE[:LINE[:COLUMN]] | kernel=NAME]`, where `*` stands for any text.
struct Rule<'r> {
    text: &'r str,
    kind: Option<Verdict>,
    scope: Scope,
}

enum Scope {
    Kernel(Regex),
    Source(Files, Option<u32>),
}

enum Files {
    /// The last parts of a path as reports show it.
    EndingIn(Regex),
    /// A whole absolute path, in any of its spellings.
    At(Vec<Regex>),
}

/// The rules of one recording.
pub struct Suppressions<'r> {
    info: &'r RunInfo,
    /// Each with whether it has covered a finding.
    rules: Vec<(Rule<'r>, bool)>,
}

impl<'r> Suppressions<'r> {
    pub fn of(info: &'r RunInfo) -> Suppressions<'r> {
        let rules = info.suppressions.iter().filter_map(|text| Rule::parse(text, &info.directory).ok());
        Suppressions { info, rules: rules.map(|rule| (rule, false)).collect() }
    }

    /// Whether the finding is set aside. Every rule that covers it counts as used.
    pub fn apply_to(&mut self, finding: &Finding) -> bool {
        let mut is_covered = self.info.hides_warnings && finding.kind.is_warning();
        for (rule, is_used) in &mut self.rules {
            if rule.covers(finding, &self.info.directory) {
                *is_used = true;
                is_covered = true;
            }
        }
        is_covered
    }

    /// Each rule as it was written, and whether it has covered a finding.
    pub fn uses(&self) -> impl Iterator<Item = (&'r str, bool)> {
        self.rules.iter().map(|(rule, is_used)| (rule.text, *is_used))
    }
}

/// The rules of a file, checked, and without comments.
pub fn rules_in(text: &str) -> Result<Vec<String>, String> {
    let mut rules = Vec::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let rule = without_comment(line).trim();
        if !rule.is_empty() {
            Rule::parse(rule, "/").map_err(|error| format!("line {number}: {error}"))?;
            rules.push(rule.to_owned());
        }
    }
    Ok(rules)
}

/// A comment starts at a word that starts with `#`, unless that word is a path or a part of one.
fn without_comment(line: &str) -> &str {
    let mut position = 0;
    let mut words_before = 0;
    for piece in line.split_inclusive(char::is_whitespace) {
        let word = piece.trim_end();
        let is_path = match words_before {
            0 => false,
            // Cutting here would leave a rule that covers every file.
            1 => word.contains(|letter| letter != '#'),
            _ => word.contains('/'),
        };
        if word.starts_with('#') && !is_path {
            return &line[..position];
        }
        position += piece.len();
        words_before += usize::from(!word.is_empty());
    }
    line
}

impl<'r> Rule<'r> {
    /// `directory` is where `./` starts.
    fn parse(text: &'r str, directory: &str) -> Result<Rule<'r>, String> {
        let (kind, scope) = text.split_once(char::is_whitespace).unwrap_or((text, "*"));
        let kind = if kind == "*" { None } else { Some(kind_named(kind)?) };
        let scope = match scope.trim().strip_prefix("kernel=") {
            Some(name) => Scope::Kernel(wildcard("^", name)?),
            None => {
                let (file, line) = file_and_line(scope.trim());
                Scope::Source(Files::parse(&file, directory)?, line)
            }
        };
        Ok(Rule { text, kind, scope })
    }

    /// Either access of a race counts, and so does every frame that it is inlined through.
    fn covers(&self, finding: &Finding, directory: &str) -> bool {
        if self.kind.is_some_and(|kind| kind != finding.kind) {
            return false;
        }
        match &self.scope {
            Scope::Kernel(name) => finding.kernel.is_some_and(|kernel| name.is_match(kernel)),
            Scope::Source(files, line) => [&finding.at].into_iter().chain(&finding.other).any(|at| {
                let callers = at.chain.iter().map(|frame| (&*frame.file, frame.line));
                callers.chain([(at.file, at.line)]).any(|(own_file, own_line)| {
                    line.is_none_or(|line| line == own_line) && files.include(own_file, directory)
                })
            }),
        }
    }
}

fn kind_named(name: &str) -> Result<Verdict, String> {
    Verdict::kinds().find(|kind| kind.name() == name).ok_or_else(|| {
        let names = Vec::from_iter(Verdict::kinds().map(Verdict::name));
        format!("`{}` is no kind of finding; write * or one of {}", printable(name, 80), names.join(", "))
    })
}

/// A column is dropped: a finding stands for its whole line, and timing decides which column it shows.
fn file_and_line(place: &str) -> (String, Option<u32>) {
    let Ok((before, last_number)) = parse_line(place) else { return (place.to_owned(), None) };
    let (file, line) = parse_line(&before).unwrap_or((before, last_number));
    (file, Some(line))
}

impl Files {
    fn parse(pattern: &str, directory: &str) -> Result<Files, String> {
        if !["/", "./", "../"].iter().any(|start| pattern.starts_with(start)) {
            // Reports shorten a long path to `…/its/end`.
            let ending = path_clean::clean(pattern.trim_start_matches("…/"));
            return Ok(Files::EndingIn(wildcard("(^|/)", &ending.to_string_lossy())?));
        }
        let absolute = absolute(pattern, directory);
        let spellings = through_links(&absolute).into_iter().chain([absolute]);
        let patterns = spellings.map(|path| wildcard("^", &path.to_string_lossy()));
        Ok(Files::At(patterns.collect::<Result<_, _>>()?))
    }

    fn include(&self, file: &str, directory: &str) -> bool {
        match self {
            Files::EndingIn(ending) => ending.is_match(file),
            Files::At(spellings) => {
                let file = absolute(file, directory);
                spellings.iter().any(|spelling| spelling.is_match(&file.to_string_lossy()))
            }
        }
    }
}

fn absolute(path: &str, directory: &str) -> PathBuf {
    path_clean::clean(Path::new(directory).join(path))
}

/// A shell's `$PWD` may lead through a link, while a recording has the real folder.
fn through_links(pattern: &Path) -> Option<PathBuf> {
    let mut folders = pattern.ancestors().skip(1);
    folders.find_map(|folder| Some(folder.canonicalize().ok()?.join(pattern.strip_prefix(folder).ok()?)))
}

fn wildcard(prefix: &str, pattern: &str) -> Result<Regex, String> {
    Regex::new(&format!("{prefix}{}$", regex::escape(pattern).replace(r"\*", ".*")))
        .map_err(|_| "the pattern is too long".into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]
        #[test]
        fn a_files_name_stands_for_itself(name in r"[a.+(\[é#][a.+ (\[é]{0,8}u", line: u32) {
            prop_assume!(!name.starts_with("# "));
            let rules = rules_in(&format!("\u{feff}# why\r\n\r\n race  {name}:{line} # because\r\n")).unwrap();
            let Scope::Source(files, found) = Rule::parse(&rules[0], "/").unwrap().scope else { panic!() };
            let matches = [format!("src/{name}"), format!("src/x{name}")].map(|path| files.include(&path, "/"));
            prop_assert_eq!((matches, found), ([true, false], Some(line)));
        }
    }

    #[test]
    fn a_hash_in_a_path_starts_no_comment() {
        for (line, rule) in [
            ("#race a.cu", ""),
            ("race # everywhere", "race "),
            ("race a.cu:5 #12, see b/c", "race a.cu:5 "),
            ("* #1/other.cu", "* #1/other.cu"),
            ("* c#/a.cu # why", "* c#/a.cu "),
            ("* try #2/a.cu:5", "* try #2/a.cu:5"),
        ] {
            assert_eq!(without_comment(line), rule);
        }
    }
}
