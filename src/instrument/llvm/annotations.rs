//! Reads the annotations by which `hooks/include/nvcc_compat.h` passes on attributes that clang drops.

use crate::llvm::{Module, Value};

/// The functions and variables that have an annotation, each with its integer arguments.
pub fn named<'c>(module: &Module<'c>, name: &str) -> Vec<(Value<'c>, Vec<u64>)> {
    let table = module.globals().find(|global| global.name() == "llvm.global.annotations");
    let entries = table.and_then(contents_of).into_iter().flat_map(Value::operands);
    entries.filter_map(|entry| read_entry(entry, name)).collect()
}

/// An entry's fields are what is annotated, the annotation's text, a file, a line and the arguments.
fn read_entry<'c>(entry: Value<'c>, name: &str) -> Option<(Value<'c>, Vec<u64>)> {
    let text = contents_of(entry.operand(1))?.as_text()?;
    if text.trim_end_matches('\0') != name {
        return None;
    }
    let arguments = contents_of(entry.operand(4)).into_iter().flat_map(Value::operands);
    Some((behind_casts(entry.operand(0))?, arguments.filter_map(Value::as_integer).collect()))
}

fn behind_casts(mut pointer: Value) -> Option<Value> {
    while !pointer.is_variable() && !pointer.is_function() {
        pointer = pointer.operands().next()?;
    }
    Some(pointer)
}

/// The initial value of the variable that it points to.
fn contents_of(pointer: Value) -> Option<Value> {
    behind_casts(pointer)?.operands().next()
}

/// `__cluster_dims__` and `__maxnreg__`.
pub fn restore_kernel_attributes(module: &Module) {
    for attribute in ["nvvm.cluster_dim", "nvvm.maxnreg"] {
        for (kernel, numbers) in named(module, attribute) {
            if kernel.is_function() && !numbers.is_empty() {
                let numbers: Vec<_> = numbers.iter().map(u64::to_string).collect();
                kernel.set_string_attribute(attribute, &numbers.join(","));
            }
        }
    }
}
