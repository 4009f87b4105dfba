//! Branches and phis.

use super::builder::UNNAMED;
use super::{Builder, Module, Opcode, Type, Value};
use inkwell::llvm_sys::core::*;

impl<'c> Module<'c> {
    /// Makes an instruction run only if `condition` holds, and give zero otherwise. Returns its new result.
    ///
    /// What comes before it moves to a new block, so that the phis of later blocks stay right. Guarding a block's
    /// instructions from first to last therefore takes linear time.
    pub fn guard(&self, instruction: Value<'c>, condition: Value<'c>) -> Value<'c> {
        unsafe {
            let (context, tail) = (self.context.raw(), LLVMGetInstructionParent(instruction.raw));
            let [head, guarded] = [(); 2].map(|()| LLVMInsertBasicBlockInContext(context, tail, UNNAMED));
            for jump in Vec::from_iter(
                Value::wrap(LLVMBasicBlockAsValue(tail)).users().filter(|user| user.is_instruction()),
            ) {
                (0..LLVMGetNumSuccessors(jump.raw))
                    .filter(|&index| LLVMGetSuccessor(jump.raw, index) == tail)
                    .for_each(|index| LLVMSetSuccessor(jump.raw, index, head));
            }
            let builder = LLVMCreateBuilderInContext(context);
            let move_to = |block, moved| {
                LLVMInstructionRemoveFromParent(moved);
                LLVMPositionBuilderAtEnd(builder, block);
                LLVMInsertIntoBuilder(builder, moved);
            };
            while LLVMGetFirstInstruction(tail) != instruction.raw {
                move_to(head, LLVMGetFirstInstruction(tail));
            }
            move_to(guarded, instruction.raw);
            LLVMSetCurrentDebugLocation2(
                builder,
                instruction.location().map_or(std::ptr::null_mut(), |location| location.raw),
            );
            LLVMBuildBr(builder, tail);
            LLVMPositionBuilderAtEnd(builder, head);
            LLVMBuildCondBr(builder, condition.raw, guarded, tail);
            let mut result = instruction;
            if instruction.ty() != self.void() {
                LLVMPositionBuilderBeforeInstrAndDbgRecords(builder, LLVMGetFirstInstruction(tail));
                result = Value::wrap(LLVMBuildPhi(builder, instruction.ty().raw, UNNAMED));
                instruction.replace_with(result);
                LLVMAddIncoming(
                    result.raw,
                    [instruction.raw, LLVMConstNull(instruction.ty().raw)].as_mut_ptr(),
                    [guarded, head].as_mut_ptr(),
                    2,
                );
            }
            LLVMDisposeBuilder(builder);
            result
        }
    }
}

impl<'c> Builder<'_, 'c> {
    /// Moves an instruction here.
    pub fn take(&self, instruction: Value<'c>) {
        unsafe {
            LLVMInstructionRemoveFromParent(instruction.raw);
            LLVMInsertIntoBuilder(self.raw, instruction.raw);
        }
    }

    /// The builder must stand among a block's phis.
    pub fn phi(&self, ty: Type<'c>) -> Value<'c> {
        Value::wrap(unsafe { LLVMBuildPhi(self.raw, ty.raw, UNNAMED) })
    }

    pub fn select(&self, condition: Value<'c>, [yes, no]: [Value<'c>; 2]) -> Value<'c> {
        Value::wrap(unsafe { LLVMBuildSelect(self.raw, condition.raw, yes.raw, no.raw, UNNAMED) })
    }
}

impl<'c> Value<'c> {
    /// Whether a branch on a constant leads past this instruction. Unoptimised code keeps such arms.
    pub fn is_in_dead_arm(self) -> bool {
        /// Also ends the walk round a loop that nothing enters.
        const DEEPEST_ARM: usize = 16;
        let mut instruction = self;
        for _ in 0..DEEPEST_ARM {
            let block = unsafe { LLVMGetInstructionParent(instruction.raw) };
            let mut jumps = Value::wrap(unsafe { LLVMBasicBlockAsValue(block) }).users();
            let (Some(jump), None) = (jumps.next(), jumps.next()) else { return false };
            if jump.opcode() != Some(Opcode::LLVMBr) {
                return false;
            }
            if let Some(condition) = jump.operand(0).as_integer()
                && unsafe { LLVMGetSuccessor(jump.raw, (condition == 0).into()) } != block
            {
                return true;
            }
            instruction = jump;
        }
        false
    }

    /// Of a phi: adds the value for the edge that `model` has at `index`.
    pub fn add_incoming(self, model: Value<'c>, index: u32, value: Value<'c>) {
        unsafe {
            LLVMAddIncoming(
                self.raw,
                [value.raw].as_mut_ptr(),
                [LLVMGetIncomingBlock(model.raw, index)].as_mut_ptr(),
                1,
            )
        }
    }
}
