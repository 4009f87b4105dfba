//! Fixes which multiplications fuse with which additions, before hooks can affect it.
//!
//! The back end fuses within a basic block, and an inlined hook splits the block. In `a * x[i] + y[i]` the
//! hook for `y[i]` would come between the two, and the result would round differently. So the fusing is done
//! here first, by the rules of LLVM's DAG combiner.

use crate::llvm::{Builder, Module, Opcode, Value};

pub fn fuse_multiply_adds(module: &Module) {
    for function in module.defined_functions() {
        let is_sum = |value: &Value| {
            matches!(value.opcode(), Some(Opcode::LLVMFAdd | Opcode::LLVMFSub)) && value.may_contract()
        };
        let sums: Vec<_> = function.instructions().filter(is_sum).collect();
        // The combiner works from the end of a block, which matters to the use counts.
        for &sum in sums.iter().rev() {
            fuse(module, sum);
        }
    }
}

fn fuse<'c>(module: &Module<'c>, sum: Value<'c>) -> Option<()> {
    let is_product = |value: Value<'c>| {
        value.opcode() == Some(Opcode::LLVMFMul) && value.may_contract() && sum.shares_block_with(value)
    };
    let (left, right) = (sum.operand(0), sum.operand(1));
    let fuse_left = match (is_product(left), is_product(right)) {
        (true, true) => left.users().count() <= right.users().count(),
        (false, false) => return None,
        (left_only, _) => left_only,
    };
    let (product, mut addend) = if fuse_left { (left, right) } else { (right, left) };
    let ty = sum.ty();
    let fma = module.declare(&format!("llvm.fma.{}", ty.float_suffix()?), ty, &[ty; 3]);
    let builder = Builder::before(module, sum, sum.location());
    let mut factor = product.operand(0);
    if sum.opcode() == Some(Opcode::LLVMFSub) {
        let subtracted = if fuse_left { &mut addend } else { &mut factor };
        *subtracted = builder.negate(*subtracted);
    }
    sum.replace_with(builder.call(fma, &[factor, product.operand(1), addend]));
    sum.erase();
    if product.users().next().is_none() {
        product.erase();
    }
    Some(())
}
