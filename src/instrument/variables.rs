//! The `__shared__`, `__device__` and `__constant__` variables that a function can reach.

use crate::llvm::{Module, Value};
use citrace::model::{Variable, demangle};
use rustc_hash::FxHashSet;

/// The variables that `function` names, and those that their initial values point to.
pub fn reached_by(function: Value) -> Vec<Value> {
    in_constants(
        function.instructions().flat_map(Value::operands).filter(|operand| operand.is_constant()).collect(),
    )
}

pub fn in_constants(mut pending: Vec<Value>) -> Vec<Value> {
    let mut seen = FxHashSet::default();
    let mut variables = Vec::new();
    while let Some(constant) = pending.pop() {
        if constant.is_function() || !seen.insert(constant) {
            continue;
        }
        if constant.is_variable() && is_named_in_source(constant) {
            variables.push(constant);
        }
        pending.extend(constant.operands());
    }
    variables
}

/// Leaves out string literals, the built-in `threadIdx` and its kin, and the like.
fn is_named_in_source(variable: Value) -> bool {
    let name = variable.name();
    let built_in = ["threadIdx", "blockIdx", "blockDim", "gridDim"].contains(&name.as_str());
    !(built_in
        || name.is_empty()
        || [".", "$", "__const.", "__PRETTY_FUNCTION__", "__func__"]
            .iter()
            .any(|prefix| name.starts_with(prefix)))
}

pub fn describe<'c>(module: &Module<'c>, variable: Value<'c>) -> Variable {
    if let Some(ty) = variable.by_value_type() {
        return Variable { name: "a by-value argument".into(), size: Some(module.size_of(ty)) };
    }
    let size = module.size_of(variable.value_type());
    // A variable inside a function demangles as `function(parameters)::name`.
    let qualified = demangle(&variable.name());
    let name = qualified.rsplit(")::").next().unwrap_or(&qualified).to_owned();
    Variable { name, size: (size != 0).then_some(size) }
}
