//! The places where a new file would change a build, though the build read nothing there.
//!
//! Compilers and linkers list the files that they found, and not where they looked in vain. So those places are
//! worked out from the search path and the names that were asked for. Listing too many costs only time.

use super::flags::CompileFlags;
use crate::support::command::capture;
use anyhow::{Context, Result, ensure};
use regex::bytes::Regex;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// The directories that a compiler searches for headers, with those that do not exist yet. The command must
/// preprocess an empty source.
pub fn search_path(preprocessor: &mut Command) -> Result<BTreeSet<PathBuf>> {
    // The user's -Werror must not turn a flag that is unused here into a failure.
    let output = capture(preprocessor.args(["-v", "-w"]).env("LC_ALL", "C"))?;
    let mut directories = BTreeSet::new();
    let mut is_in_list = false;
    for line in output.stderr.split(|&byte| byte == b'\n') {
        if let Some(quoted) = line.strip_prefix(b"ignoring nonexistent directory \"") {
            directories.insert(path(quoted.strip_suffix(b"\"").unwrap_or(quoted)));
        } else if let Some(directory) = line.strip_prefix(b" ").filter(|_| is_in_list) {
            directories.insert(path(directory));
        } else {
            is_in_list = line.ends_with(b"search starts here:");
        }
    }
    ensure!(
        !directories.is_empty(),
        "{} does not say where it looks for headers; give -ccbin a gcc or a clang",
        preprocessor.get_program().display()
    );
    Ok(directories)
}

/// Where a new header would be found before one of the files that were `read`, or satisfy a `__has_include`.
pub fn of_headers(
    read: &[PathBuf],
    search_path: &BTreeSet<PathBuf>,
    flags: &CompileFlags,
) -> Result<Vec<PathBuf>> {
    // The names that may have been looked up on the search path.
    let mut names = BTreeSet::new();
    for directory in search_path {
        // Compilers leave a leading `./` out of the files that they list.
        let directory = directory.strip_prefix(".").unwrap_or(directory);
        let below = read.iter().filter_map(|file| file.strip_prefix(directory).ok());
        names.extend(below.filter(|name| name.is_relative()).map(Path::to_owned));
    }
    for definition in &flags.defines {
        names.extend(header_names_in(definition.as_bytes()));
    }

    // A name in quotes is first looked up beside the file that has it, and a forced one in the working directory.
    let mut places = BTreeSet::from_iter(flags.forced_headers.iter().cloned());
    let mut asked_through_macros = BTreeSet::new();
    for file in BTreeSet::from_iter(read) {
        let text = fs_err::read(file).context("a file was removed during the build; build again")?;
        let directives = Directives::of(&text);
        let beside = file.parent().unwrap_or(Path::new(""));
        places.extend(directives.quoted.iter().map(|name| beside.join(name)));
        if directives.names_headers_by_macro {
            asked_through_macros.insert(beside);
        }
        names.extend(directives.probed);
    }

    for directory in search_path.iter().map(PathBuf::as_path).chain(asked_through_macros) {
        places.extend(names.iter().map(|name| directory.join(name)));
    }
    Ok(Vec::from_iter(BTreeSet::from_iter(places.iter().map(|place| first_missing_part(place)))))
}

/// Where a new library would be found before one of the files that were `read` for this link line.
pub fn of_libraries(read: &[PathBuf], link_line: &[OsString]) -> Vec<PathBuf> {
    let mut flags = Vec::new();
    for word in link_line.iter().map(|word| word.as_bytes()) {
        match word.strip_prefix(b"-Wl,") {
            Some(list) => flags.extend(list.split(|&byte| byte == b',')),
            None => flags.push(word),
        }
    }
    let mut directories =
        BTreeSet::from_iter(flags.iter().filter_map(|flag| flag.strip_prefix(b"-L")).map(path));
    if let Some(list) = std::env::var_os("LIBRARY_PATH") {
        directories.extend(std::env::split_paths(&list));
    }

    let mut places = Vec::new();
    for library in flags.iter().filter_map(|flag| flag.strip_prefix(b"-l")) {
        let names = match library.strip_prefix(b":") {
            Some(exact) => vec![path(exact)],
            None => Vec::from([&b".so"[..], b".a"].map(|ending| path(&[b"lib", library, ending].concat()))),
        };
        // In one directory, a shared library is taken before an archive.
        let found = read.iter().filter(|file| names.iter().any(|name| file.ends_with(name)));
        places.extend(found.map(|file| file.with_file_name(&names[0])));
        for directory in &directories {
            places.extend(names.iter().map(|name| directory.join(name)));
        }
    }
    places
}

/// What a file's preprocessor lines say about headers, whether or not their conditions held.
#[derive(Default)]
struct Directives {
    /// The names that `#include` or a condition has in quotes.
    quoted: Vec<PathBuf>,
    /// The names that may reach a `__has_include`, also by way of a macro.
    probed: Vec<PathBuf>,
    names_headers_by_macro: bool,
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

impl Directives {
    fn of(text: &[u8]) -> Directives {
        static DIRECTIVE: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r"(?-u)#[ \t]*(include_next|include|if|elif|define)\b((?:\\\r?\n|[^\n])*)")
        });
        static QUOTED: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?-u)"([^"\n\x00]+)""#));
        static PROBE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i-u)has_include"));
        static PROBE_BY_MACRO: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"(?-u)__has_include\w*\s*\(\s*\w"));
        static DEFINED_AS_NAME: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r#"(?-u)^\s+\w+[\s\\]+("[^"]+"|<[^>]+>|[A-Za-z_][\w/-]*\.\w+)\s*(/[/*].*)?$"#)
        });

        let mut found = Directives::default();
        for directive in DIRECTIVE.captures_iter(text) {
            let rest = &directive[2];
            let quoted = QUOTED.captures_iter(rest).map(|name| path(&name[1]));
            match &directive[1] {
                b"include" | b"include_next" => {
                    found.quoted.extend(quoted);
                    found.names_headers_by_macro |= !matches!(rest.trim_ascii_start(), [b'"' | b'<', ..]);
                }
                b"define" if !PROBE.is_match(rest) => {
                    if let Some(definition) = DEFINED_AS_NAME.captures(rest) {
                        found.probed.extend(header_names_in(&definition[1]));
                    }
                }
                _ => {
                    found.quoted.extend(quoted);
                    found.probed.extend(header_names_in(rest));
                    found.names_headers_by_macro |= PROBE_BY_MACRO.is_match(rest);
                }
            }
        }
        found
    }
}

/// Whatever looks like `"name"`, `<name>`, or a bare `name.h` for a macro to put in quotes.
fn header_names_in(text: &[u8]) -> impl Iterator<Item = PathBuf> {
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"(?-u)"([^"\n\x00]+)"|<([^<>=&|\n\x00]+)>|\b([A-Za-z_][\w/-]*\.\w+)"#));
    NAME.captures_iter(text).map(|found| {
        let (_, [name]) = found.extract();
        path(name)
    })
}

/// A directory that is missing stands for every place below it, so that a cached start has few to look at.
fn first_missing_part(place: &Path) -> PathBuf {
    let is_missing = |part: &&Path| !part.as_os_str().is_empty() && !part.exists();
    place.ancestors().take_while(is_missing).last().unwrap_or(place).to_owned()
}

fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}
