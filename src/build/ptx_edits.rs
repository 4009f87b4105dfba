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

/// IR has no way to say that a variable is `__managed__`.
pub fn mark_managed(ptx: &str, symbols: &[String]) -> String {
    let mut marked = String::with_capacity(ptx.len());
    for line in ptx.split_inclusive('\n') {
        if declared_name(line).is_some_and(|name| symbols.iter().any(|symbol| symbol == name)) {
            marked += &line.replacen(".global ", ".global .attribute(.managed) ", 1);
        } else {
            marked += line;
        }
    }
    marked
}

/// `x` in `.visible .global .align 4 .b8 x[16] = {...};`.
fn declared_name(line: &str) -> Option<&str> {
    if !line.starts_with('.') {
        return None;
    }
    line.split(['=', ';', '[']).next()?.split_whitespace().last()
}
