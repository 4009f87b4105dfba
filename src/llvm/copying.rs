//! A second copy of a function's code, within that function.

use super::builder::UNNAMED;
use super::{Builder, Module, Opcode, Value};
use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::prelude::{LLVMBasicBlockRef, LLVMValueRef};
use rustc_hash::FxHashMap;
use std::iter::successors;

/// By the instruction or block that each stands for.
#[derive(Default)]
struct Copies(FxHashMap<LLVMValueRef, LLVMValueRef>);

impl Copies {
    fn of(&self, value: LLVMValueRef) -> LLVMValueRef {
        self.0.get(&value).copied().unwrap_or(value)
    }

    fn of_block(&self, block: LLVMBasicBlockRef) -> LLVMBasicBlockRef {
        unsafe { LLVMValueAsBasicBlock(self.of(LLVMBasicBlockAsValue(block))) }
    }

    /// Makes the copy of `original` use the other copies.
    fn connect(&self, original: Value) {
        let copy = self.of(original.raw);
        for (index, operand) in (0..).zip(original.operands()) {
            let mut operand = self.of(operand.raw);
            if original.opcode() == Some(Opcode::LLVMPHI) {
                let mut block = self.of_block(unsafe { LLVMGetIncomingBlock(original.raw, index) });
                unsafe { LLVMAddIncoming(copy, &mut operand, &mut block, 1) };
            } else {
                unsafe { LLVMSetOperand(copy, index, operand) };
            }
        }
    }
}

impl<'c> Module<'c> {
    /// Copies all of a function from `start` on, which must be in its first block. The original then runs where
    /// `condition` holds, and the copy elsewhere.
    pub fn branch_to_copy(&self, start: Value<'c>, condition: Value<'c>) {
        let builder = Builder::nowhere(self);
        unsafe {
            let original = LLVMGetInstructionParent(start.raw);
            let entry = LLVMInsertBasicBlockInContext(self.context.raw(), original, UNNAMED);
            LLVMPositionBuilderAtEnd(builder.raw, entry);
            while LLVMGetFirstInstruction(original) != start.raw {
                builder.take(Value::wrap(LLVMGetFirstInstruction(original)));
            }
            let copy = self.copy_blocks_from(original);
            builder.set_location(start.function().declared_at());
            LLVMBuildCondBr(builder.raw, condition.raw, original, copy);
        }
    }

    /// The copies go to the function's end. Returns that of `first`.
    fn copy_blocks_from(&self, first: LLVMBasicBlockRef) -> LLVMBasicBlockRef {
        let next_block = |&block: &LLVMBasicBlockRef| {
            Some(unsafe { LLVMGetNextBasicBlock(block) }).filter(|next| !next.is_null())
        };
        let blocks: Vec<_> = successors(Some(first), next_block).collect();
        // A builder with no location leaves each instruction its own.
        let builder = Builder::nowhere(self);
        let mut copies = Copies::default();
        let mut originals = Vec::new();
        for block in blocks {
            let head = unsafe {
                let copy = LLVMAppendBasicBlockInContext(
                    self.context.raw(),
                    LLVMGetBasicBlockParent(block),
                    UNNAMED,
                );
                copies.0.insert(LLVMBasicBlockAsValue(block), LLVMBasicBlockAsValue(copy));
                LLVMPositionBuilderAtEnd(builder.raw, copy);
                Value::wrap(LLVMGetFirstInstruction(block))
            };
            for original in successors(Some(head), |instruction| instruction.next()) {
                copies.0.insert(original.raw, builder.copy(original).raw);
                originals.push(original);
            }
        }
        for original in originals {
            copies.connect(original);
        }
        copies.of_block(first)
    }
}

impl<'c> Builder<'_, 'c> {
    /// A phi's copy starts empty, since the C API cannot change the blocks that it names.
    fn copy(&self, instruction: Value<'c>) -> Value<'c> {
        if instruction.opcode() == Some(Opcode::LLVMPHI) {
            return self.phi(instruction.ty());
        }
        unsafe {
            let copy = LLVMInstructionClone(instruction.raw);
            LLVMInsertIntoBuilder(self.raw, copy);
            Value::wrap(copy)
        }
    }
}
