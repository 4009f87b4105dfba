//! Reads the annotations by which `hooks/include/nvcc_compat.h` passes on attributes that clang drops.

use crate::llvm::{Module, Value};

/// The functions and variables that have an annotation, each with its integer arguments.
pub fn named<'c>(module: &Module<'c>, name: &str) -> Vec<(Value<'c>, Vec<u64>)> {
    let table = module
        .globals()
        .filter(|global| global.name() == "llvm.global.annotations")
        .flat_map(Value::operands);
    let uncast = |value: Value<'c>| {
        std::iter::successors(Some(value), |value| value.operands().next())
            .find(|value| value.is_variable() || value.is_function())
    };
    let contents = |pointer| uncast(pointer)?.operands().next();
    let read = |entry: Value<'c>| {
        contents(entry.operand(1))?.as_text().filter(|text| text.trim_end_matches('\0') == name)?;
        let arguments =
            contents(entry.operand(4)).into_iter().flat_map(Value::operands).filter_map(Value::as_integer);
        Some((uncast(entry.operand(0))?, arguments.collect()))
    };
    table.flat_map(Value::operands).filter_map(read).collect()
}

/// `__cluster_dims__` and `__maxnreg__`.
pub fn restore_kernel_attributes(module: &Module) {
    for attribute in ["nvvm.cluster_dim", "nvvm.maxnreg"] {
        for (kernel, numbers) in named(module, attribute)
            .into_iter()
            .filter(|(kernel, numbers)| kernel.is_function() && !numbers.is_empty())
        {
            kernel.set_string_attribute(
                attribute,
                &numbers.iter().map(u64::to_string).collect::<Vec<_>>().join(","),
            );
        }
    }
}
