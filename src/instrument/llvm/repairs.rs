//! Mends what clang and LLVM get wrong for code that nvcc builds.

use super::{pointer, variables};
use crate::llvm::{Builder, Module, Value};
use anyhow::Result;
use citrace::model::Space;

/// Unoptimised, `P x = {shared_array, 3}` copies from a constant, and PTX allows no shared address in one.
pub fn expand_initialisers(module: &Module) -> Result<()> {
    let holds_shared = |global: &Value| {
        variables::in_constants(global.operands().collect())
            .into_iter()
            .any(|inner| pointer::space_of(inner) == Some(Space::Shared))
    };
    let constants: Vec<_> = module
        .globals()
        .filter(|global| global.name().starts_with("__const."))
        .filter(holds_shared)
        .collect();
    for &constant in &constants {
        let users = constant
            .users()
            .flat_map(|user| if user.is_instruction() { vec![user] } else { user.users().collect() });
        for copy in users
            .filter(|user| user.callee().is_some_and(|callee| callee.name().starts_with("llvm.memcpy")))
            .collect::<Vec<_>>()
        {
            Builder::before(module, copy, copy.location()).store(constant.operand(0), copy.operand(0));
            copy.erase();
        }
    }
    if constants.is_empty() { Ok(()) } else { module.run_passes("globaldce") }
}

/// clang declares a kernel of another file as an ordinary function, which nvlink refuses. Such a kernel shows
/// in how it is used: the device launches it, or it is in the list of what the host launches.
pub fn declare_external_kernels(module: &Module) {
    let launches = |user: Value| match user.callee() {
        Some(callee) => {
            ["LaunchDevice", "GetParameterBuffer"].iter().any(|name| callee.name().contains(name))
        }
        None => user.users().any(|list| list.name().starts_with("__clang_gpu_used_external")),
    };
    let is_kernel = |&function: &Value| {
        function.is_declaration()
            && function.users().any(|user| user.callee() != Some(function) && launches(user))
    };
    module.functions().filter(is_kernel).for_each(Value::make_kernel);
}

/// The back end lowers by-value kernel parameters again, and miscompiles those that are lowered already: it reads
/// them in parameter space through generic addresses. As plain casts they are lowered rightly.
pub fn unwrap_parameters(module: &Module) {
    let wrappers = module
        .functions()
        .filter(|function| function.name().starts_with("llvm.nvvm.internal.addrspace.wrap"));
    for call in wrappers.flat_map(Value::users).collect::<Vec<_>>() {
        call.replace_with(
            Builder::before(module, call, call.location()).to_pointer(call.operand(0), call.ty()),
        );
        call.erase();
    }
}
