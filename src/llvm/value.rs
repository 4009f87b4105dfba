//! Instructions, functions, arguments, globals and constants behind one handle.

use super::{Opcode, Type, text_from};
use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::prelude::*;
use std::iter::successors;
use std::marker::PhantomData;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Value<'c> {
    pub(super) raw: LLVMValueRef,
    context: PhantomData<&'c ()>,
}

type Step = unsafe extern "C" fn(LLVMValueRef) -> LLVMValueRef;

pub(super) fn attribute_kind(name: &str) -> u32 {
    unsafe { LLVMGetEnumAttributeKindForName(name.as_ptr().cast(), name.len()) }
}

impl<'c> Value<'c> {
    pub(super) fn wrap(raw: LLVMValueRef) -> Self {
        Value { raw, context: PhantomData }
    }

    pub(super) fn new(raw: LLVMValueRef) -> Option<Self> {
        (!raw.is_null()).then(|| Value::wrap(raw))
    }

    pub(super) fn chain(first: LLVMValueRef, next: Step) -> impl Iterator<Item = Value<'c>> + use<'c> {
        successors(Value::new(first), move |value| value.step(next))
    }

    pub(super) fn step(self, step: Step) -> Option<Self> {
        Value::new(unsafe { step(self.raw) })
    }

    pub(super) fn context(self) -> LLVMContextRef {
        unsafe { LLVMGetTypeContext(self.ty().raw) }
    }

    pub fn ty(self) -> Type<'c> {
        Type::wrap(unsafe { LLVMTypeOf(self.raw) })
    }

    pub fn name(self) -> String {
        text_from(|length| unsafe { LLVMGetValueName2(self.raw, length) })
    }

    pub fn set_name(self, name: &str) {
        unsafe { LLVMSetValueName2(self.raw, name.as_ptr().cast(), name.len()) }
    }

    pub fn is_instruction(self) -> bool {
        self.step(LLVMIsAInstruction).is_some()
    }

    pub fn is_function(self) -> bool {
        self.step(LLVMIsAFunction).is_some()
    }

    pub fn is_variable(self) -> bool {
        self.step(LLVMIsAGlobalVariable).is_some()
    }

    pub fn is_constant(self) -> bool {
        self.step(LLVMIsAConstant).is_some()
    }

    /// The opcode of an instruction or a constant expression.
    pub fn opcode(self) -> Option<Opcode> {
        if self.is_instruction() {
            return Some(unsafe { LLVMGetInstructionOpcode(self.raw) });
        }
        self.step(LLVMIsAConstantExpr).map(|_| unsafe { LLVMGetConstOpcode(self.raw) })
    }

    pub fn as_integer(self) -> Option<u64> {
        let integer = self.step(LLVMIsAConstantInt)?;
        unsafe { (LLVMGetIntTypeWidth(self.ty().raw) <= 64).then(|| LLVMConstIntGetZExtValue(integer.raw)) }
    }

    pub fn as_signed(self) -> Option<i64> {
        self.as_integer().map(|_| unsafe { LLVMConstIntGetSExtValue(self.raw) })
    }

    /// The text and the constraints of inline assembly.
    pub fn as_assembly(self) -> Option<(String, String)> {
        self.step(LLVMIsAInlineAsm)?;
        let text = text_from(|length| unsafe { LLVMGetInlineAsmAsmString(self.raw, length) });
        Some((text, text_from(|length| unsafe { LLVMGetInlineAsmConstraintString(self.raw, length) })))
    }

    /// The function that this is a parameter of, and its position.
    pub fn as_parameter(self) -> Option<(Value<'c>, u32)> {
        let function = self.step(LLVMIsAArgument)?.step(LLVMGetParamParent)?;
        let index = (0..unsafe { LLVMCountParams(function.raw) })
            .find(|&index| unsafe { LLVMGetParam(function.raw, index) } == self.raw)?;
        Some((function, index))
    }

    /// The type that it points to, if this is a parameter that stands for an argument passed by value.
    pub fn by_value_type(self) -> Option<Type<'c>> {
        let (function, index) = self.as_parameter()?;
        let attribute =
            unsafe { LLVMGetEnumAttributeAtIndex(function.raw, index + 1, attribute_kind("byval")) };
        (!attribute.is_null()).then(|| Type::wrap(unsafe { LLVMGetTypeAttributeValue(attribute) }))
    }

    pub fn operands(self) -> impl Iterator<Item = Value<'c>> + use<'c> {
        let count = self.step(LLVMIsAUser).map_or(0, |_| unsafe { LLVMGetNumOperands(self.raw) });
        (0..count as u32).filter_map(move |index| Value::new(unsafe { LLVMGetOperand(self.raw, index) }))
    }

    /// An operand that this instruction is known to have.
    pub fn operand(self, index: u32) -> Value<'c> {
        Value::wrap(unsafe { LLVMGetOperand(self.raw, index) })
    }

    /// One entry per use.
    pub fn users(self) -> impl Iterator<Item = Value<'c>> + use<'c> {
        let present = |found: LLVMUseRef| (!found.is_null()).then_some(found);
        successors(present(unsafe { LLVMGetFirstUse(self.raw) }), move |&found| {
            present(unsafe { LLVMGetNextUse(found) })
        })
        .map(|found| Value::wrap(unsafe { LLVMGetUser(found) }))
    }

    /// Of a constant vector or array.
    pub fn elements(self) -> impl Iterator<Item = Value<'c>> + use<'c> {
        (0..).map_while(move |index| Value::new(unsafe { LLVMGetAggregateElement(self.raw, index) }))
    }

    pub fn as_text(self) -> Option<String> {
        self.step(LLVMIsAConstantDataArray)
            .map(|array| text_from(|length| unsafe { LLVMGetAsString(array.raw, length) }))
    }

    /// Of an instruction.
    pub fn replace_operand(self, old: Value<'c>, new: Value<'c>) {
        for (index, _) in self.operands().enumerate().filter(|&(_, operand)| operand == old) {
            unsafe { LLVMSetOperand(self.raw, index as u32, new.raw) }
        }
    }

    pub fn replace_with(self, other: Value<'c>) {
        unsafe { LLVMReplaceAllUsesWith(self.raw, other.raw) }
    }
}
