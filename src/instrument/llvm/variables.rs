//! The `__shared__`, `__device__` and `__constant__` variables that a function can reach.

use super::pointer;
use crate::instrument::merging;
use crate::instrument::operation::{KnownBits, Variable};
use crate::llvm::{Module, Value};
use citrace::model::{self, Space, demangle};
use rustc_hash::{FxHashMap, FxHashSet};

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

pub fn name_of(variable: Value) -> String {
    // A variable inside a function demangles as `function(parameters)::name`.
    let qualified = demangle(&variable.name());
    qualified.rsplit(")::").next().unwrap_or(&qualified).to_owned()
}

pub fn rows_of<'c>(module: &Module<'c>, variable: Value<'c>) -> Option<model::DeclaredRows> {
    let row = variable.value_type().innermost_row()?;
    Some(model::DeclaredRows {
        row_bytes: module.stride_of(row),
        element_bytes: module.stride_of(row.innermost_element()),
    })
}

pub fn describe<'c>(module: &Module<'c>, variable: Value<'c>) -> Variable<Value<'c>> {
    let size = Some(module.size_of(variable.value_type())).filter(|&size| size != 0);
    Variable {
        address: variable,
        space: pointer::space_of(variable).unwrap_or(Space::Global),
        description: model::Variable { name: name_of(variable), size },
    }
}

/// None unless `parameter` stands for one. A kernel's arguments lie in constant memory.
pub fn by_value_argument<'c>(module: &Module<'c>, parameter: Value<'c>) -> Option<Variable<Value<'c>>> {
    let size = module.size_of(parameter.by_value_type()?);
    let (function, _) = parameter.as_parameter()?;
    Some(Variable {
        address: parameter,
        space: if function.is_kernel() { Space::Constant } else { Space::Local },
        description: model::Variable { name: "a by-value argument".into(), size: Some(size) },
    })
}

/// What ptxas knows of where each of a function's shared variables lies. It lays out a whole program's kernel in the
/// module's order. Elsewhere it knows only the alignment.
pub fn shared_addresses<'c>(
    module: &Module<'c>,
    function: Value<'c>,
    is_whole_program: bool,
) -> FxHashMap<Value<'c>, KnownBits> {
    let mut reached = reached_by(function);
    reached.retain(|&variable| pointer::space_of(variable) == Some(Space::Shared));
    let mut addresses = FxHashMap::default();
    let mut end = 0u64;
    for variable in module.globals().filter(|variable| reached.contains(variable)).take(reached.len()) {
        if !is_whole_program || !function.is_kernel() {
            addresses.insert(variable, KnownBits { count: variable.alignment().ilog2(), value: 0 });
            continue;
        }
        // Dynamic shared memory starts well aligned.
        let start = if variable.is_declaration() { 0 } else { end.next_multiple_of(variable.alignment()) };
        end = end.max(start + module.size_of(variable.value_type()));
        addresses.insert(variable, KnownBits { count: merging::WIDEST.ilog2(), value: start });
    }
    addresses
}
