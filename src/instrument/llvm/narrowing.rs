//! Fixes the width of integer loads, before hooks record it.
//!
//! If only some bytes of an integer are used, the back end loads only those, provided that it sees the load and
//! its use in one block. Hooks split blocks, so the usual cases are narrowed here, and the rest are kept whole.

use super::widths::Piece;
use crate::llvm::{Builder, Module, Opcode, Value};

pub fn settle_load_widths(module: &Module) {
    let is_candidate =
        |load: &Value| load.opcode() == Some(Opcode::LLVMLoad) && load.ty().is_integer() && load.is_plain();
    let loads: Vec<_> =
        module.defined_functions().into_iter().flat_map(Value::instructions).filter(is_candidate).collect();
    for load in loads {
        settle(module, load);
    }
}

fn settle<'c>(module: &Module<'c>, load: Value<'c>) -> Option<()> {
    use Opcode::*;
    let size = module.size_of(load.ty());
    let constraints = [(2, "=h,0"), (4, "=r,0"), (8, "=l,0")]
        .into_iter()
        .find(|&(bytes, _)| load.ty() == module.int(bytes * 8))?
        .1;
    load.users()
        .find(|user| matches!(user.opcode(), Some(LLVMTrunc | LLVMAnd | LLVMLShr | LLVMAShr | LLVMShl)))?;
    let builder = Builder::before(module, load, load.location());
    let value = match used_bytes(module, load, size).filter(|piece| piece.size <= load.alignment()) {
        Some(Piece { offset, size: used }) => {
            let part = builder.load(
                module.int(used as u32 * 8),
                builder.offset(load.operand(0), offset as i64),
                used,
            );
            builder.arithmetic(
                LLVMShl,
                [builder.to_integer(part, size as u32 * 8), load.ty().constant(offset * 8)],
            )
        }
        None => builder.load(load.ty(), load.operand(0), load.alignment()),
    };
    load.replace_with(builder.opaque(value, constraints));
    load.erase();
    Some(())
}

fn used_bytes<'c>(module: &Module<'c>, load: Value<'c>, size: u64) -> Option<Piece> {
    let only_user = |value: Value<'c>| {
        let mut users = value.users();
        users.next().filter(|&user| {
            users.next().is_none() && load.shares_block_with(user) && user.operand(0) == value
        })
    };
    let kept_bytes = |user: Value<'c>| match user.opcode()? {
        Opcode::LLVMTrunc => [8, 16, 32]
            .into_iter()
            .any(|bits| user.ty() == module.int(bits))
            .then(|| module.size_of(user.ty())),
        Opcode::LLVMAnd => {
            [1, 2, 4].into_iter().find(|bytes| user.operand(1).as_integer() == Some((1 << (8 * bytes)) - 1))
        }
        _ => None,
    };
    let user = only_user(load)?;
    let piece = if user.opcode()? == Opcode::LLVMLShr {
        let offset = user.operand(1).as_integer().filter(|bits| bits % 8 == 0 && bits / 8 < size)? / 8;
        Piece { offset, size: only_user(user).and_then(kept_bytes).unwrap_or(size).min(size - offset) }
    } else {
        Piece { offset: 0, size: kept_bytes(user)? }
    };
    (piece.size.is_power_of_two() && piece.offset % piece.size == 0).then_some(piece)
}
