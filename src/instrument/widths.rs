//! How the NVPTX back end cuts an IR access into instructions.

use crate::llvm::{Module, Opcode, Type, Value};

/// A memory intrinsic of this many bytes or more becomes a loop over single bytes.
pub const COPY_LOOP_THRESHOLD: u64 = 128;

const WIDEST_VECTOR: u64 = 16;
const WIDEST_INTEGER: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Piece {
    pub offset: u64,
    pub size: u64,
}

/// The instructions for a load or store of `ty`.
pub fn of_value<'c>(module: &Module<'c>, ty: Type<'c>, alignment: u64) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut pending = vec![(0, ty)];
    while let Some((start, ty)) = pending.pop() {
        match module.members(ty) {
            Some(members) => {
                pending.extend(members.into_iter().rev().map(|(offset, member)| (start + offset, member)))
            }
            None => pieces.extend(cut(start, module.size_of(ty), alignment, WIDEST_VECTOR)),
        }
    }
    pieces
}

/// The instructions for a load. If only some bytes of an integer are used, the back end loads only those.
pub fn of_load<'c>(module: &Module<'c>, load: Value<'c>) -> Vec<Piece> {
    let whole = of_value(module, load.ty(), load.alignment());
    match whole[..] {
        [piece] if load.ty().is_integer() && load.is_plain() => {
            vec![used_bytes(module, load, piece.size).unwrap_or(piece)]
        }
        _ => whole,
    }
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

/// The instructions for one side of a short memory intrinsic.
pub fn of_copy(bytes: u64, alignment: u64) -> Vec<Piece> {
    cut(0, bytes, alignment, WIDEST_INTEGER).collect()
}

/// Covers a range with the widest pieces that are aligned, given the alignment of offset zero.
fn cut(start: u64, bytes: u64, alignment: u64, widest: u64) -> impl Iterator<Item = Piece> {
    let (mut offset, end) = (start, start + bytes);
    std::iter::from_fn(move || {
        let fitting = 1 << (end - offset).checked_ilog2()?;
        let size = 1 << (offset | alignment | widest | fitting).trailing_zeros();
        offset += size;
        Some(Piece { offset: offset - size, size })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_use_the_widest_aligned_integer() {
        let sizes =
            |bytes, alignment| of_copy(bytes, alignment).iter().map(|piece| piece.size).collect::<Vec<_>>();
        assert_eq!(sizes(12, 4), [4, 4, 4]);
        assert_eq!(sizes(23, 16), [8, 8, 4, 2, 1]);
        assert_eq!(sizes(3, 1), [1, 1, 1]);
        assert!(sizes(0, 8).is_empty());
    }
}
