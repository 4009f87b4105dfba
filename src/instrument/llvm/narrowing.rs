//! Fixes the width of integer loads, before hooks record it.
//!
//! If only some bytes of an integer are used, the back end loads only those, provided that it sees the load and
//! its use in one block. Hooks split blocks, so the usual cases are narrowed here, and the rest are kept whole.

use super::widths::Piece;
use crate::llvm::{Builder, Module, Opcode::*, Value};

pub fn settle_load_widths(module: &Module) {
    let is_candidate =
        |load: &Value| load.opcode() == Some(LLVMLoad) && load.ty().is_integer() && load.is_plain();
    let loads: Vec<_> =
        module.defined_functions().into_iter().flat_map(Value::instructions).filter(is_candidate).collect();
    for load in loads {
        settle(module, load);
    }
}

fn settle<'c>(module: &Module<'c>, load: Value<'c>) {
    let Some(constraints) = register_constraints(module, load) else { return };
    let takes_part =
        |user: Value| matches!(user.opcode(), Some(LLVMTrunc | LLVMAnd | LLVMLShr | LLVMAShr | LLVMShl));
    if !load.users().any(takes_part) {
        return;
    }
    let builder = Builder::before(module, load, load.location());
    let value = match used_bytes(module, load).filter(|piece| piece.size <= load.alignment()) {
        Some(Piece { offset, size }) => {
            let part = builder.load(
                module.int(size as u32 * 8),
                builder.offset(load.operand(0), offset as i64),
                size,
            );
            let widened = builder.to_integer(part, module.size_of(load.ty()) as u32 * 8);
            builder.arithmetic(LLVMShl, [widened, load.ty().constant(offset * 8)])
        }
        None => builder.load(load.ty(), load.operand(0), load.alignment()),
    };
    // The back end cannot see through this, and so keeps the width.
    load.replace_with(builder.opaque(value, constraints));
    load.erase();
}

/// For assembly that passes the loaded value through. None if no register has its size.
fn register_constraints<'c>(module: &Module<'c>, load: Value<'c>) -> Option<&'static str> {
    let registers = [(16, "=h,0"), (32, "=r,0"), (64, "=l,0")];
    registers.into_iter().find(|&(bits, _)| load.ty() == module.int(bits)).map(|(_, constraints)| constraints)
}

/// The part of a load that its one use keeps: a truncation or a mask, perhaps after a shift by whole bytes.
fn used_bytes<'c>(module: &Module<'c>, load: Value<'c>) -> Option<Piece> {
    let size = module.size_of(load.ty());
    let user = only_user_in_block(load)?;
    let piece = if user.opcode()? == LLVMLShr {
        let offset = user.operand(1).as_integer().filter(|bits| bits % 8 == 0 && bits / 8 < size)? / 8;
        let kept = only_user_in_block(user).and_then(|next| low_bytes_kept(module, next));
        Piece { offset, size: kept.unwrap_or(size).min(size - offset) }
    } else {
        Piece { offset: 0, size: low_bytes_kept(module, user)? }
    };
    (piece.size.is_power_of_two() && piece.offset % piece.size == 0).then_some(piece)
}

fn only_user_in_block(value: Value) -> Option<Value> {
    let mut users = value.users();
    let (Some(user), None) = (users.next(), users.next()) else { return None };
    (value.shares_block_with(user) && user.operand(0) == value).then_some(user)
}

fn low_bytes_kept<'c>(module: &Module<'c>, user: Value<'c>) -> Option<u64> {
    let keeps = |&bytes: &u64| match user.opcode() {
        Some(LLVMTrunc) => user.ty() == module.int(bytes as u32 * 8),
        Some(LLVMAnd) => user.operand(1).as_integer() == Some((1 << (8 * bytes)) - 1),
        _ => false,
    };
    [1, 2, 4].into_iter().find(keeps)
}
