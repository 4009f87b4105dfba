//! Makefile rules, in which compilers and linkers list the files that they read.

use anyhow::Result;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

/// The prerequisites in a compiler's dependency file.
pub fn read_by_compiler(file: &Path) -> Result<Vec<PathBuf>> {
    Ok(prerequisites(&fs_err::read(file)?))
}

/// The prerequisites in a linker's dependency file, which ends with an empty rule for each.
pub fn read_by_linker(file: &Path) -> Result<Vec<PathBuf>> {
    let rules = fs_err::read(file)?;
    let mut files = Vec::new();
    for name in rules.split(|&byte| byte == b'\n').filter_map(|line| line.strip_suffix(b":")) {
        // GNU ld writes names as they are, and lld escapes them, so both readings are taken.
        files.extend(words(name));
        files.push(OsString::from_vec(name.into()).into());
    }
    Ok(files)
}

/// With `phony_targets`, each prerequisite gets an empty rule, so that make goes on if it is removed.
pub fn rule(target: &Path, prerequisites: &BTreeSet<&Path>, phony_targets: bool) -> Vec<u8> {
    let mut text = escaped(target);
    text.push(b':');
    for path in prerequisites {
        text.extend(b" \\\n  ");
        text.extend(escaped(path));
    }
    text.push(b'\n');
    if phony_targets {
        for path in prerequisites {
            text.extend(escaped(path));
            text.extend(b":\n");
        }
    }
    text
}

fn escaped(path: &Path) -> Vec<u8> {
    let mut text = Vec::new();
    for &byte in path.as_os_str().as_encoded_bytes() {
        match byte {
            b' ' | b'#' => text.push(b'\\'),
            b'$' => text.push(b'$'),
            _ => {}
        }
        text.push(byte);
    }
    text
}

/// All words of a rule but the first, which is its target.
fn prerequisites(rule: &[u8]) -> Vec<PathBuf> {
    words(rule).into_iter().skip(1).collect()
}

fn words(mut text: &[u8]) -> Vec<PathBuf> {
    let mut words = Vec::new();
    let mut word = Vec::new();
    loop {
        text = match text {
            [b'\\', escaped @ (b' ' | b'#'), rest @ ..] | [b'$', escaped @ b'$', rest @ ..] => {
                word.push(*escaped);
                rest
            }
            [b'\\', b'\n', rest @ ..] | [b' ' | b'\n', rest @ ..] => {
                words.push(std::mem::take(&mut word));
                rest
            }
            [byte, rest @ ..] => {
                word.push(*byte);
                rest
            }
            [] => break,
        };
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    words.into_iter().map(|word| OsString::from_vec(word).into()).collect()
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
