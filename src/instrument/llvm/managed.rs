//! `__managed__` variables, which clang does not have for CUDA.
//!
//! The compatibility header makes them annotated `__device__` variables. On the device they get PTX's managed
//! attribute. On the host, every use goes through a pointer that the runtime fills in, as with nvcc.

use crate::llvm::{Builder, Module, Opcode, Value};
use anyhow::{Result, bail};

pub fn variables<'c>(module: &Module<'c>) -> Vec<Value<'c>> {
    super::annotations::named(module, "cudainstr.managed").into_iter().map(|(variable, _)| variable).collect()
}

/// For the host's bitcode, before it is optimised.
pub fn redirect_on_host(module: &Module) -> Result<()> {
    let (pointer, word) = (module.pointer(0), module.int(32));
    // clang declares this with HIP's parameters, and never calls it.
    if let Some(declared) = module.function("__cudaRegisterManagedVar") {
        declared.set_name("unused");
    }
    let register = module.declare(
        "__cudaRegisterManagedVar",
        module.void(),
        &[pointer, pointer, pointer, pointer, word, module.int(64), word, word],
    );
    let initialise = module.declare("__cudaInitModule", module.int(8), &[pointer]);
    for variable in variables(module) {
        let is_registration =
            |call: &Value| call.callee().is_some_and(|callee| callee.name() == "__cudaRegisterVar");
        let Some(registration) = variable.users().find(is_registration) else {
            bail!(
                "the __managed__ variable {} is not defined in this file; define it where host code uses it",
                variable.name()
            )
        };
        let [address, handle] =
            ["address", "module"].map(|role| module.add_host_pointer(&format!("{}.{role}", variable.name())));
        let builder = Builder::before(module, registration, None);
        // The two calls differ in what stands for the host's variable, and in the width of the size.
        let mut arguments = registration.arguments();
        arguments[1] = address;
        arguments[5] = builder.to_integer(arguments[5], 64);
        builder.call(register, &arguments);
        builder.store(arguments[0], handle);
        registration.erase();
        replace_uses(module, variable, &|builder| {
            builder.call(initialise, &[builder.load(pointer, handle, 8)]);
            builder.load(pointer, address, 8)
        });
    }
    module.verify()
}

/// Replaces a constant with a computed value in every instruction, through the offsets that are folded into it.
fn replace_uses<'c>(
    module: &Module<'c>,
    constant: Value<'c>,
    compute: &dyn Fn(&Builder<'_, 'c>) -> Value<'c>,
) {
    for user in constant.users().collect::<Vec<_>>() {
        if user.is_instruction() {
            // A value for a phi cannot be computed beside it, and the start of the function comes before all.
            let place = if user.opcode() == Some(Opcode::LLVMPHI) {
                user.function().instructions().next().unwrap_or(user)
            } else {
                user
            };
            user.replace_operand(constant, compute(&Builder::before(module, place, user.location())));
        } else if user.opcode() == Some(Opcode::LLVMGetElementPtr) {
            replace_uses(module, user, &|builder| builder.rebase(user, compute(builder)));
        }
    }
}
