//! Makes copies and fills as wide as their alignment allows, as nvcc does.
//!
//! clang writes a struct's assignment as `llvm.memcpy`. The back end cuts a short one into pieces of at most 8 bytes,
//! and turns a long one into a loop over single bytes, so a perfect copy of a `float4` would look like waste. Those
//! whose size is known and that move whole words become loads and stores here. The others stay the back end's.

use super::widths::{self, COPY_LOOP_THRESHOLD, Piece};
use crate::llvm::{Builder, Module, Type, Value};
use citrace::model::Op;

const WORD_BYTES: u64 = 4;

/// A call of `llvm.memcpy`, `llvm.memmove` or `llvm.memset`.
#[derive(Clone, Copy)]
pub struct CopyCall<'c> {
    call: Value<'c>,
    is_fill: bool,
    may_overlap: bool,
}

impl<'c> CopyCall<'c> {
    pub fn of(call: Value<'c>) -> Option<Self> {
        let name = call.callee()?.name();
        let is_fill = name.starts_with("llvm.memset");
        let may_overlap = name.starts_with("llvm.memmove");
        (is_fill || may_overlap || name.starts_with("llvm.memcpy")).then_some(CopyCall {
            call,
            is_fill,
            may_overlap,
        })
    }

    /// What it does through each of its pointers, in order.
    pub fn sides(self) -> Vec<(Op, Value<'c>)> {
        let store = (Op::Store, self.call.operand(0));
        if self.is_fill { vec![store] } else { vec![(Op::Load, self.call.operand(1)), store] }
    }

    fn bytes(self) -> Option<u64> {
        self.call.operand(2).as_integer()
    }

    /// What both sides are aligned to.
    pub fn alignment(self) -> u64 {
        let destination = self.call.argument_alignment(0);
        if self.is_fill { destination } else { destination.min(self.call.argument_alignment(1)) }
    }

    /// Its size, if it is one to widen.
    fn widened_bytes(self) -> Option<u64> {
        let bytes = self.bytes()?;
        let moves_words = bytes > 0 && bytes % WORD_BYTES == 0 && self.alignment() >= WORD_BYTES;
        let is_volatile = self.call.operand(3).as_integer() != Some(0);
        let has_unknown_filler = self.is_fill && self.call.operand(1).as_integer().is_none();
        let needs_a_direction = self.may_overlap && bytes >= COPY_LOOP_THRESHOLD;
        (moves_words && !is_volatile && !has_unknown_filler && !needs_a_direction).then_some(bytes)
    }

    /// The bytes that the widest of its accesses moves, which is the alignment that it needs.
    pub fn width(self) -> u64 {
        let first_piece = |pieces: Vec<Piece>| pieces.first().map_or(1, |piece| piece.size);
        match (self.widened_bytes(), self.bytes()) {
            (Some(bytes @ COPY_LOOP_THRESHOLD..), _) => self.loop_step(bytes).min(widths::WIDEST_VECTOR),
            (Some(bytes), _) => {
                first_piece(widths::of_widened_copy(bytes, self.alignment())).min(widths::WIDEST_VECTOR)
            }
            (None, Some(bytes @ ..COPY_LOOP_THRESHOLD)) => {
                first_piece(widths::of_copy(bytes, self.alignment()))
            }
            (None, _) => 1,
        }
    }

    fn loop_step(self, bytes: u64) -> u64 {
        1 << (bytes | self.alignment() | widths::WIDEST_GLOBAL_VECTOR).trailing_zeros()
    }

    /// What goes into `piece`, which lies `offset` bytes in.
    fn read(
        self,
        module: &Module<'c>,
        builder: &Builder<'_, 'c>,
        offset: Value<'c>,
        piece: Piece,
    ) -> Value<'c> {
        let ty = words(module, piece.size);
        if self.is_fill {
            let filler = self.call.operand(1).as_integer().unwrap_or(0);
            return ty.filled_with(filler * 0x0101_0101);
        }
        let source = builder.offset_by(self.call.operand(1), offset);
        builder.load(ty, source, self.alignment_at(1, piece))
    }

    fn write(self, builder: &Builder<'_, 'c>, offset: Value<'c>, piece: Piece, value: Value<'c>) {
        let destination = builder.offset_by(self.call.operand(0), offset);
        builder.store(value, destination).set_alignment(self.alignment_at(0, piece));
    }

    /// Each side keeps its own alignment, so that the vectoriser can widen the better one further.
    fn alignment_at(self, side: u32, piece: Piece) -> u64 {
        1 << (self.call.argument_alignment(side) | piece.offset).trailing_zeros()
    }

    /// All loads come first, so the two sides may overlap.
    fn unroll(self, module: &Module<'c>, bytes: u64) {
        let builder = Builder::before(module, self.call, self.call.location());
        let offset_of = |piece: Piece| module.int(64).constant(piece.offset);
        let pieces = widths::of_widened_copy(bytes, self.alignment());
        let values: Vec<_> =
            pieces.iter().map(|&piece| self.read(module, &builder, offset_of(piece), piece)).collect();
        for (piece, value) in pieces.into_iter().zip(values) {
            self.write(&builder, offset_of(piece), piece, value);
        }
    }

    fn make_loop(self, module: &Module<'c>, bytes: u64) {
        let step = self.loop_step(bytes);
        let offset = module.repeat(self.call, step, bytes);
        // Any turn may be the second, whose alignment is the least.
        let piece = Piece { offset: step, size: step };
        let builder = Builder::before(module, self.call, self.call.location());
        let value = self.read(module, &builder, offset, piece);
        self.write(&builder, offset, piece, value);
    }
}

fn words<'c>(module: &Module<'c>, bytes: u64) -> Type<'c> {
    let word = module.int(32);
    if bytes == WORD_BYTES { word } else { module.vector(word, (bytes / WORD_BYTES) as u32) }
}

pub fn widen(module: &Module) {
    let instructions = module.defined_functions().into_iter().flat_map(Value::instructions);
    let copies: Vec<_> = instructions.filter_map(CopyCall::of).collect();
    for copy in copies {
        match copy.widened_bytes() {
            None => continue,
            Some(bytes @ ..COPY_LOOP_THRESHOLD) => copy.unroll(module, bytes),
            Some(bytes) => copy.make_loop(module, bytes),
        }
        copy.call.erase();
    }
}
