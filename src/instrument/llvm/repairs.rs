//! Mends what clang and LLVM get wrong, or leave slow, in code that nvcc builds.

use super::copies::CopyCall;
use super::{origins, pointer, variables};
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
    if constants.is_empty() {
        return Ok(());
    }
    for constant in constants {
        // A copy takes its source directly, or through a cast.
        let through_casts = constant.users().filter(|user| !user.is_instruction()).flat_map(Value::users);
        let copies: Vec<_> =
            constant.users().chain(through_casts).filter(|&user| CopyCall::of(user).is_some()).collect();
        for copy in copies {
            Builder::before(module, copy, copy.location()).store(constant.operand(0), copy.operand(0));
            copy.erase();
        }
    }
    module.run_passes("globaldce")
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
    for kernel in module.functions().filter(is_kernel) {
        kernel.make_kernel();
    }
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

/// clang gives `wmma` generic addresses even where their space is plain, and the hooks for those are the slowest.
pub fn give_matrices_their_spaces(module: &Module) {
    for intrinsic in module.functions().collect::<Vec<_>>() {
        let name = intrinsic.name();
        let Some(stem) = name.strip_suffix(".p0").filter(|stem| stem.starts_with("llvm.nvvm.wmma.")) else {
            continue;
        };
        for call in intrinsic.users().collect::<Vec<_>>() {
            let mut arguments = call.arguments();
            let Some(space) = origins::only_source(arguments[0]).and_then(pointer::space_of_root) else {
                continue;
            };
            let number = pointer::address_space(space);
            let builder = Builder::before(module, call, call.location());
            arguments[0] = builder.to_pointer(arguments[0], module.pointer(number));
            let parameters = Vec::from_iter(arguments.iter().map(|argument| argument.ty()));
            let in_space = module.declare(&format!("{stem}.p{number}"), call.ty(), &parameters);
            call.replace_with(builder.call(in_space, &arguments));
            call.erase();
        }
    }
}
