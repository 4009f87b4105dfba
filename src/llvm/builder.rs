//! Inserting instructions.

use super::{Comparison, Location, Module, Opcode, Type, Value};
use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::prelude::*;
use std::ffi::c_char;

pub(super) const UNNAMED: *const c_char = c"".as_ptr();

pub struct Builder<'m, 'c> {
    pub(super) raw: LLVMBuilderRef,
    module: &'m Module<'c>,
}

impl<'m, 'c> Builder<'m, 'c> {
    /// It must be given a place before it inserts anything.
    pub fn nowhere(module: &'m Module<'c>) -> Self {
        Builder { raw: unsafe { LLVMCreateBuilderInContext(module.context.raw()) }, module }
    }

    /// Inserts before `instruction`, and gives what it inserts `location`.
    pub fn before(module: &'m Module<'c>, instruction: Value<'c>, location: Option<Location<'c>>) -> Self {
        let builder = Builder::nowhere(module);
        unsafe { LLVMPositionBuilderBefore(builder.raw, instruction.raw) };
        builder.set_location(location);
        builder
    }

    pub fn set_location(&self, location: Option<Location<'c>>) {
        unsafe {
            LLVMSetCurrentDebugLocation2(
                self.raw,
                location.map_or(std::ptr::null_mut(), |location| location.raw),
            )
        }
    }

    pub fn call(&self, function: Value<'c>, arguments: &[Value<'c>]) -> Value<'c> {
        let mut arguments: Vec<_> = arguments.iter().map(|argument| argument.raw).collect();
        let (signature, count) = (function.value_type().raw, arguments.len() as u32);
        Value::wrap(unsafe {
            LLVMBuildCall2(self.raw, signature, function.raw, arguments.as_mut_ptr(), count, UNNAMED)
        })
    }

    /// A pointer or an unsigned integer as an integer of `bits`.
    pub fn to_integer(&self, value: Value<'c>, bits: u32) -> Value<'c> {
        let ty = self.module.int(bits).raw;
        Value::wrap(unsafe {
            match value.ty().address_space() {
                Some(_) => LLVMBuildPtrToInt(self.raw, value.raw, ty, UNNAMED),
                None => LLVMBuildIntCast2(self.raw, value.raw, ty, 0, UNNAMED),
            }
        })
    }

    /// A pointer in another address space, or an integer as a pointer.
    pub fn to_pointer(&self, value: Value<'c>, ty: Type<'c>) -> Value<'c> {
        let cast = if value.ty().is_integer() { LLVMBuildIntToPtr } else { LLVMBuildPointerCast };
        Value::wrap(unsafe { cast(self.raw, value.raw, ty.raw, UNNAMED) })
    }

    /// A pointer moved by a number of bytes.
    pub fn offset(&self, pointer: Value<'c>, bytes: i64) -> Value<'c> {
        self.offset_by(pointer, self.module.int(64).constant(bytes as u64))
    }

    /// The same, for a number that need not be a constant.
    pub fn offset_by(&self, pointer: Value<'c>, bytes: Value<'c>) -> Value<'c> {
        if bytes.as_integer() == Some(0) {
            return pointer;
        }
        let mut index = bytes.raw;
        Value::wrap(unsafe {
            LLVMBuildGEP2(self.raw, self.module.int(8).raw, pointer.raw, &mut index, 1, UNNAMED)
        })
    }

    pub fn arithmetic(&self, operation: Opcode, [left, right]: [Value<'c>; 2]) -> Value<'c> {
        Value::wrap(unsafe { LLVMBuildBinOp(self.raw, operation, left.raw, right.raw, UNNAMED) })
    }

    pub fn compare(&self, comparison: Comparison, [left, right]: [Value<'c>; 2]) -> Value<'c> {
        Value::wrap(unsafe { LLVMBuildICmp(self.raw, comparison, left.raw, right.raw, UNNAMED) })
    }

    pub fn load(&self, ty: Type<'c>, pointer: Value<'c>, alignment: u64) -> Value<'c> {
        Value::wrap(unsafe {
            let load = LLVMBuildLoad2(self.raw, ty.raw, pointer.raw, UNNAMED);
            LLVMSetAlignment(load, alignment as u32);
            load
        })
    }

    /// The same value, through empty inline assembly that no optimisation sees through.
    pub fn opaque(&self, value: Value<'c>, constraints: &str) -> Value<'c> {
        self.assembly("", constraints, value.ty(), value)
    }

    /// Inline assembly with one operand. If it has no result, it is kept for its side effects.
    pub fn assembly(&self, text: &str, constraints: &str, result: Type<'c>, value: Value<'c>) -> Value<'c> {
        let (mut ty, mut argument, dialect) =
            (value.ty().raw, value.raw, inkwell::llvm_sys::LLVMInlineAsmDialect::LLVMInlineAsmDialectATT);
        Value::wrap(unsafe {
            let signature = LLVMFunctionType(result.raw, &mut ty, 1, 0);
            let assembly = LLVMGetInlineAsm(
                signature,
                text.as_ptr().cast(),
                text.len(),
                constraints.as_ptr().cast(),
                constraints.len(),
                (result == self.module.void()).into(),
                0,
                dialect,
                0,
            );
            LLVMBuildCall2(self.raw, signature, assembly, &mut argument, 1, UNNAMED)
        })
    }

    pub fn store(&self, value: Value<'c>, pointer: Value<'c>) -> Value<'c> {
        Value::wrap(unsafe { LLVMBuildStore(self.raw, value.raw, pointer.raw) })
    }

    /// A `getelementptr` with the indices of another and a new base.
    pub fn rebase(&self, element_pointer: Value<'c>, base: Value<'c>) -> Value<'c> {
        let mut indices: Vec<_> = element_pointer.operands().skip(1).map(|index| index.raw).collect();
        Value::wrap(unsafe {
            let ty = LLVMGetGEPSourceElementType(element_pointer.raw);
            LLVMBuildGEP2(self.raw, ty, base.raw, indices.as_mut_ptr(), indices.len() as u32, UNNAMED)
        })
    }

    /// The bits of a value that `is_made_of_numbers`, as one integer.
    pub fn to_bits(&self, value: Value<'c>) -> Value<'c> {
        let bits = self.module.size_of(value.ty()) as u32 * 8;
        if value.ty().is_integer() || value.ty().address_space().is_some() {
            return self.to_integer(value, bits);
        }
        Value::wrap(unsafe { LLVMBuildBitCast(self.raw, value.raw, self.module.int(bits).raw, UNNAMED) })
    }

    pub fn stack_slot(&self, ty: Type<'c>) -> Value<'c> {
        Value::wrap(unsafe { LLVMBuildAlloca(self.raw, ty.raw, UNNAMED) })
    }

    pub fn element(&self, vector: Value<'c>, index: u64) -> Value<'c> {
        Value::wrap(unsafe {
            LLVMBuildExtractElement(self.raw, vector.raw, self.module.int(32).constant(index).raw, UNNAMED)
        })
    }

    pub fn first_member(&self, aggregate: Value<'c>) -> Value<'c> {
        Value::wrap(unsafe { LLVMBuildExtractValue(self.raw, aggregate.raw, 0, UNNAMED) })
    }

    /// What a compare-and-swap gives when it finds what it expects.
    pub fn successful_swap(&self, swap: Value<'c>) -> Value<'c> {
        let (expected, succeeded) = (swap.operand(1), self.module.int(1).constant(1));
        Value::wrap(unsafe {
            let pair = LLVMBuildInsertValue(self.raw, swap.ty().zero().raw, expected.raw, 0, UNNAMED);
            LLVMBuildInsertValue(self.raw, pair, succeeded.raw, 1, UNNAMED)
        })
    }

    /// A signed integer as one of 64 bits.
    pub fn sign_extend(&self, value: Value<'c>) -> Value<'c> {
        Value::wrap(unsafe { LLVMBuildIntCast2(self.raw, value.raw, self.module.int(64).raw, 1, UNNAMED) })
    }

    pub fn negate(&self, float: Value<'c>) -> Value<'c> {
        Value::wrap(unsafe { LLVMBuildFNeg(self.raw, float.raw, UNNAMED) })
    }
}

impl Drop for Builder<'_, '_> {
    fn drop(&mut self) {
        unsafe { LLVMDisposeBuilder(self.raw) }
    }
}
