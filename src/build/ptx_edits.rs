//! Changes to the back end's PTX, for what cannot be said in IR.

use crate::toolchain::Architecture;

/// Names a family of architectures, which clang cannot, so that ptxas accepts its instructions in inline assembly.
pub fn set_target(ptx: &str, architecture: Architecture) -> String {
    let directive = |architecture| format!("\n.target {architecture}");
    ptx.replacen(&directive(architecture.as_clang_knows_it()), &directive(architecture), 1)
}

/// ptxas takes a quotation mark in a file's name only as an octal escape.
pub fn respell_file_names(ptx: &str) -> String {
    let respell = |line: &str| {
        if line.starts_with("\t.file") {
            line.replace(r"\\", r"\134").replace("\\\"", r"\042")
        } else {
            line.to_owned()
        }
    };
    ptx.split_inclusive('\n').map(respell).collect()
}

pub fn mark_managed(ptx: &str, symbols: &[String]) -> String {
    let declares = |line: &str| {
        line.starts_with('.')
            && line
                .split(['=', ';', '['])
                .next()
                .and_then(|head| head.split_whitespace().last())
                .is_some_and(|name| symbols.iter().any(|symbol| symbol == name))
    };
    ptx.split_inclusive('\n')
        .map(|line| {
            if declares(line) {
                line.replacen(".global ", ".global .attribute(.managed) ", 1)
            } else {
                line.to_owned()
            }
        })
        .collect()
}
