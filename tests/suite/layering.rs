//! A module imports only from the layers below its own, as `docs/architecture.md` says.
//!
//! This reads the paths that start with `crate::`, or with enough `super::` to reach the crate's root. Tests may
//! import anything. It takes the code to be formatted by rustfmt, and cannot see a path that a macro puts together.

use crate::harness::{Sandbox, Suite, read, repository};
use crate::register;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Top first.
const LAYERS: [&[&str]; 7] = [
    &["cli"],
    &["session"],
    &["build", "load", "record", "report", "debugger"],
    &["instrument", "simulator"],
    &["image", "toolchain"],
    &["ptx", "llvm", "abi"],
    &["support"],
];

/// What a module must not use, though it lies below.
const ONLY_THROUGH_OTHERS: [(&str, &str); 2] = [("cli", "llvm"), ("cli", "instrument")];

/// The files at the top of `src/`, which stand above all layers.
const OUTSIDE: [&str; 3] = ["lib", "main", "fuzzing"];

pub fn add(suite: &mut Suite) {
    register!(suite.test: modules_import_only_from_below, a_session_neither_parses_nor_prints, imports_are_found);
}

fn modules_import_only_from_below(_: &Sandbox) {
    let root = repository("src");
    let mut breaks = Vec::new();
    for file in rust_files(&root) {
        let name = file.strip_prefix(&root).unwrap().with_extension("");
        let path =
            Vec::from_iter(name.iter().map(|part| part.to_str().unwrap()).filter(|&part| part != "mod"));
        let module = path[0];
        if OUTSIDE.contains(&module) || path.contains(&"tests") {
            continue;
        }
        let own_layer = layer_of(module).unwrap_or_else(|| panic!("{module} is in no layer"));
        for used in imports(&without_tests(&read(&file)), path.len()) {
            let is_below = layer_of(&used).is_some_and(|layer| layer > own_layer);
            if used != module && (!is_below || ONLY_THROUGH_OTHERS.contains(&(module, &used))) {
                breaks.push(format!("src/{}.rs uses {used}", name.display()));
            }
        }
    }
    assert!(breaks.is_empty(), "\n{}", breaks.join("\n"));
}

fn a_session_neither_parses_nor_prints(_: &Sandbox) {
    for file in rust_files(&repository("src/session")) {
        let code = without_tests(&read(&file));
        for word in ["clap", "print!", "println!"] {
            assert!(!code.contains(word), "{} has `{word}`", file.display());
        }
    }
}

fn imports_are_found(_: &Sandbox) {
    let source = "\
use crate::{
    a::{self, inner::{X, Y}},
    b,
};
// crate::comment
#[cfg(test)]
use crate::for_tests;
#[test]
fn test() {
    crate::in_a_test();
}
fn f() { crate::c::g(super::sibling(), super::super::d::H); }
";
    assert_eq!(Vec::from_iter(imports(&without_tests(source), 2)), ["a", "b", "c", "d"]);
}

fn layer_of(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

fn rust_files(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs_err::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(rust_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

/// Leaves out comments too. An item ends with the first line at its own indentation that ends in `;` or `}`.
fn without_tests(source: &str) -> String {
    let indentation = |line: &str| line.len() - line.trim_start().len();
    let mut code = String::new();
    let mut lines = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    while let Some(line) = lines.next() {
        if ["#[cfg(test)]", "#[test]"].contains(&line.trim()) {
            lines.find(|later| indentation(later) == indentation(line) && later.ends_with([';', '}']));
        } else {
            code += line;
            code.push('\n');
        }
    }
    code
}

/// The names at the crate's root that code uses, whose own module lies `depth` below that.
fn imports(code: &str, depth: usize) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for root in ["crate::".to_owned(), "super::".repeat(depth)] {
        for path in code.split(&root).skip(1) {
            names.extend(first_names(path));
        }
    }
    names
}

/// `a` for text that starts with `a::b`, and both `a` and `c` for `{a::{b}, c}`.
fn first_names(path: &str) -> Vec<String> {
    let name = |text: &str| {
        String::from_iter(text.trim_start().chars().take_while(|&c| c.is_alphanumeric() || c == '_'))
    };
    if !path.starts_with('{') {
        return vec![name(path)];
    }
    let mut names = Vec::new();
    let mut nesting = 0;
    for (index, character) in path.char_indices() {
        match character {
            '{' => nesting += 1,
            '}' => nesting -= 1,
            _ => {}
        }
        if nesting == 0 {
            break;
        }
        if nesting == 1 && matches!(character, '{' | ',') {
            names.push(name(&path[index + 1..]));
        }
    }
    names.retain(|name| !name.is_empty());
    names
}
