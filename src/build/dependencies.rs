//! The files that a compilation or a link read, from the Makefile rules that the tools write.

use anyhow::Result;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

/// The prerequisites in a compiler's dependency file.
pub fn from_compiler(file: &Path) -> Result<Vec<PathBuf>> {
    Ok(prerequisites(&fs_err::read(file)?))
}

/// The prerequisites in a linker's dependency file, which ends with an empty rule for each.
pub fn from_linker(file: &Path) -> Result<Vec<PathBuf>> {
    let rules = fs_err::read(file)?;
    let targets = rules.split(|&byte| byte == b'\n').filter_map(|line| line.strip_suffix(b":"));
    // GNU ld writes names as they are, and lld escapes them.
    let both_readings = |name: &[u8]| {
        prerequisites(&[b"_: ", name].concat()).into_iter().chain([OsString::from_vec(name.into()).into()])
    };
    Ok(targets.flat_map(both_readings).collect())
}

pub fn rule(
    target: &Path,
    prerequisites: &std::collections::BTreeSet<&Path>,
    phony_targets: bool,
) -> Vec<u8> {
    let escape = |byte: &u8| match byte {
        b' ' | b'#' => vec![b'\\', *byte],
        b'$' => b"$$".into(),
        _ => vec![*byte],
    };
    let escaped =
        |path: &Path| path.as_os_str().as_encoded_bytes().iter().flat_map(escape).collect::<Vec<_>>();
    let listed = prerequisites.iter().flat_map(|path| [&b" \\\n  "[..], &escaped(path)].concat());
    let phony =
        prerequisites.iter().filter(|_| phony_targets).flat_map(|path| [&escaped(path)[..], b":\n"].concat());
    escaped(target).into_iter().chain(*b":").chain(listed).chain(*b"\n").chain(phony).collect()
}

fn prerequisites(mut rule: &[u8]) -> Vec<PathBuf> {
    let mut words = vec![Vec::new()];
    while !rule.is_empty() {
        let (byte, rest) = match rule {
            [b'\\', escaped @ (b' ' | b'#'), rest @ ..] | [b'$', escaped @ b'$', rest @ ..] => {
                (Some(*escaped), rest)
            }
            [b'\\', b'\n', rest @ ..] | [b' ' | b'\n', rest @ ..] => (None, rest),
            _ => (Some(rule[0]), &rule[1..]),
        };
        match (byte, words.last_mut()) {
            (Some(byte), Some(word)) => word.push(byte),
            _ => words.push(Vec::new()),
        }
        rule = rest;
    }
    words
        .into_iter()
        .filter(|word| !word.is_empty())
        .skip(1)
        .map(|word| OsString::from_vec(word).into())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn names_survive_the_compilers_escaping(names in proptest::collection::vec("[a-cé/ #$:.]{1,12}", 0..6)) {
            let escaped: Vec<_> = names.iter().map(|name| name.replace(' ', "\\ ").replace('#', "\\#").replace('$', "$$")).collect();
            let rule = format!("unit: {}\n", escaped.join(" \\\n  "));
            prop_assert_eq!(prerequisites(rule.as_bytes()), names.iter().map(PathBuf::from).collect::<Vec<_>>());
        }
    }
}
