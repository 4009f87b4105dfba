//! How the NVPTX back end cuts an IR access into instructions.

use super::pointer;
use crate::llvm::{Module, Type, Value};
use citrace::model::Space;

/// A memory intrinsic of this many bytes or more becomes a loop over single bytes.
pub const COPY_LOOP_THRESHOLD: u64 = 128;

pub const WIDEST_VECTOR: u64 = 16;
/// In global memory, from sm_100 and PTX 8.8 on.
pub const WIDEST_GLOBAL_VECTOR: u64 = 32;
const WIDEST_INTEGER: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Piece {
    pub offset: u64,
    pub size: u64,
}

/// The most bytes that one instruction of `function` moves through `pointer`.
pub fn widest(function: Value, pointer: Value) -> u64 {
    let number_after = |attribute: &str, prefix: &str| {
        let text = function.string_attribute(attribute)?;
        let rest = text.split(',').find_map(|item| item.strip_prefix(prefix))?;
        rest.trim_end_matches(['a', 'f']).parse::<u32>().ok()
    };
    let has_wide_vectors = pointer::space_of(pointer) == Some(Space::Global)
        && number_after("target-cpu", "sm_") >= Some(100)
        && number_after("target-features", "+ptx") >= Some(88);
    if has_wide_vectors { WIDEST_GLOBAL_VECTOR } else { WIDEST_VECTOR }
}

/// The instructions for a load or store of `ty`.
pub fn of_value<'c>(module: &Module<'c>, ty: Type<'c>, alignment: u64, widest: u64) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut pending = vec![(0, ty)];
    while let Some((start, ty)) = pending.pop() {
        match module.members(ty) {
            Some(members) => {
                pending.extend(members.into_iter().rev().map(|(offset, member)| (start + offset, member)))
            }
            None => pieces.extend(cut(start, module.size_of(ty), alignment, widest)),
        }
    }
    pieces
}

/// The instructions for one side of a short memory intrinsic.
pub fn of_copy(bytes: u64, alignment: u64) -> Vec<Piece> {
    cut(0, bytes, alignment, WIDEST_INTEGER).collect()
}

/// The loads or stores that `copies` makes of a short copy. The back end cuts them again where they are too wide.
pub fn of_widened_copy(bytes: u64, alignment: u64) -> Vec<Piece> {
    cut(0, bytes, alignment, WIDEST_GLOBAL_VECTOR).collect()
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
