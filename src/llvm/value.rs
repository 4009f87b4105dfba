//! Instructions, functions, arguments, globals and constants behind one handle.

use super::{Opcode, Type, text_from};
use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::prelude::*;
use inkwell::llvm_sys::{LLVMAttributeFunctionIndex as FUNCTION, LLVMCallConv, LLVMLinkage};
use std::iter::successors;
use std::marker::PhantomData;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Value<'c> {
    pub(super) raw: LLVMValueRef,
    context: PhantomData<&'c ()>,
}

type Step = unsafe extern "C" fn(LLVMValueRef) -> LLVMValueRef;

fn attribute_kind(name: &str) -> u32 {
    unsafe { LLVMGetEnumAttributeKindForName(name.as_ptr().cast(), name.len()) }
}

/// Any value.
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

    fn step(self, step: Step) -> Option<Self> {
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

/// Instructions.
impl<'c> Value<'c> {
    pub fn next(self) -> Option<Self> {
        self.step(LLVMGetNextInstruction)
    }

    pub fn previous(self) -> Option<Self> {
        self.step(LLVMGetPreviousInstruction)
    }

    pub fn function(self) -> Value<'c> {
        Value::wrap(unsafe { LLVMGetBasicBlockParent(LLVMGetInstructionParent(self.raw)) })
    }

    pub fn shares_block_with(self, other: Value<'c>) -> bool {
        other.is_instruction()
            && unsafe { LLVMGetInstructionParent(self.raw) == LLVMGetInstructionParent(other.raw) }
    }

    /// Deletes an instruction that nothing uses. The handle must not be used again.
    pub fn erase(self) {
        unsafe { LLVMInstructionEraseFromParent(self.raw) }
    }

    /// Of a load, a store or a variable.
    pub fn alignment(self) -> u64 {
        unsafe { LLVMGetAlignment(self.raw).max(1).into() }
    }

    /// Of a load, a store, a stack slot or a variable.
    pub fn set_alignment(self, bytes: u64) {
        unsafe { LLVMSetAlignment(self.raw, bytes as u32) }
    }

    /// Of a load or store: neither volatile nor atomic.
    pub fn is_plain(self) -> bool {
        unsafe { LLVMGetVolatile(self.raw) == 0 && LLVMIsAtomic(self.raw) == 0 }
    }

    /// Of any instruction. A fence is atomic too.
    pub fn is_atomic(self) -> bool {
        unsafe { LLVMIsAtomic(self.raw) != 0 }
    }

    fn has_scope(self, name: &str) -> bool {
        self.is_atomic()
            && unsafe {
                LLVMGetAtomicSyncScopeID(self.raw)
                    == LLVMGetSyncScopeID(self.context(), name.as_ptr().cast(), name.len())
            }
    }

    /// Whether it is atomic, or a fence, for its own block alone.
    pub fn has_block_scope(self) -> bool {
        self.has_scope("block")
    }

    /// Whether it makes earlier accesses visible. clang writes CUDA's relaxed `atomicAdd` and its kin as
    /// sequentially consistent, with no scope.
    pub fn releases(self) -> bool {
        use inkwell::llvm_sys::LLVMAtomicOrdering::*;
        let ordering = match self.opcode() {
            _ if !self.is_atomic() => return false,
            Some(Opcode::LLVMLoad) => return false,
            Some(Opcode::LLVMAtomicCmpXchg) => unsafe { LLVMGetCmpXchgSuccessOrdering(self.raw) },
            _ => unsafe { LLVMGetOrdering(self.raw) },
        };
        let is_legacy = matches!(self.opcode(), Some(Opcode::LLVMAtomicRMW | Opcode::LLVMAtomicCmpXchg))
            && self.has_scope("");
        matches!(ordering, LLVMAtomicOrderingRelease | LLVMAtomicOrderingAcquireRelease)
            || ordering == LLVMAtomicOrderingSequentiallyConsistent && !is_legacy
    }

    pub fn tests_equality(self) -> bool {
        use super::Comparison::{LLVMIntEQ, LLVMIntNE};
        self.opcode() == Some(Opcode::LLVMICmp)
            && matches!(unsafe { LLVMGetICmpPredicate(self.raw) }, LLVMIntEQ | LLVMIntNE)
    }

    pub fn is_atomic_exchange(self) -> bool {
        self.opcode() == Some(Opcode::LLVMAtomicRMW)
            && unsafe { LLVMGetAtomicRMWBinOp(self.raw) }
                == inkwell::llvm_sys::LLVMAtomicRMWBinOp::LLVMAtomicRMWBinOpXchg
    }

    /// Whether it is a compare-and-swap that orders nothing, as `atomicCAS` is.
    pub fn is_relaxed_exchange(self) -> bool {
        self.opcode() == Some(Opcode::LLVMAtomicCmpXchg)
            && (self.has_scope("")
                || unsafe { LLVMGetCmpXchgSuccessOrdering(self.raw) }
                    == inkwell::llvm_sys::LLVMAtomicOrdering::LLVMAtomicOrderingMonotonic)
    }

    pub fn has_metadata(self, kind: &str) -> bool {
        unsafe {
            !LLVMGetMetadata(
                self.raw,
                LLVMGetMDKindIDInContext(self.context(), kind.as_ptr().cast(), kind.len() as u32),
            )
            .is_null()
        }
    }

    /// Of an `add`.
    pub fn cannot_wrap(self, as_signed: bool) -> bool {
        unsafe { (if as_signed { LLVMGetNSW } else { LLVMGetNUW })(self.raw) != 0 }
    }

    /// Of an `or`: its operands share no bit, so it is a sum.
    pub fn is_disjoint(self) -> bool {
        unsafe { LLVMGetIsDisjoint(self.raw) != 0 }
    }

    /// Of an `alloca`.
    pub fn allocated_type(self) -> Type<'c> {
        Type::wrap(unsafe { LLVMGetAllocatedType(self.raw) })
    }

    /// Whether the instruction may be fused with another into one rounding.
    pub fn may_contract(self) -> bool {
        unsafe {
            LLVMCanValueUseFastMathFlags(self.raw) != 0
                && LLVMGetFastMathFlags(self.raw) & inkwell::llvm_sys::LLVMFastMathAllowContract != 0
        }
    }

    /// What is called, if this is a call.
    pub fn callee(self) -> Option<Value<'c>> {
        self.step(LLVMIsACallInst)?.step(LLVMGetCalledValue)
    }

    pub fn is_stack_slot(self) -> bool {
        self.opcode() == Some(Opcode::LLVMAlloca)
    }

    /// Whether it calls assembly that has no text, and only hides a value from the optimiser.
    pub fn is_empty_assembly(self) -> bool {
        self.callee().and_then(Value::as_assembly).is_some_and(|(text, _)| text.is_empty())
    }

    /// The type of what a store writes, or a load or an atomic reads.
    pub fn moved_type(self) -> Option<Type<'c>> {
        match self.opcode()? {
            Opcode::LLVMLoad | Opcode::LLVMAtomicRMW => Some(self.ty()),
            Opcode::LLVMStore => Some(self.operand(0).ty()),
            Opcode::LLVMAtomicCmpXchg => Some(self.operand(1).ty()),
            _ => None,
        }
    }

    /// Whether it only says where a stack slot is in use. Inlining adds these.
    pub fn is_lifetime_marker(self) -> bool {
        self.callee().is_some_and(|callee| callee.name().starts_with("llvm.lifetime"))
    }

    /// Of a call.
    pub fn arguments(self) -> Vec<Value<'c>> {
        (0..unsafe { LLVMGetNumArgOperands(self.raw) }).map(|index| self.operand(index)).collect()
    }

    /// Of a call: the alignment promised for a pointer argument.
    pub fn argument_alignment(self, index: u32) -> u64 {
        unsafe {
            let attribute = LLVMGetCallSiteEnumAttribute(self.raw, index + 1, attribute_kind("align"));
            if attribute.is_null() { 1 } else { LLVMGetEnumAttributeValue(attribute) }
        }
    }

    /// Of a call.
    pub fn set_argument_alignment(self, index: u32, bytes: u64) {
        unsafe {
            let attribute = LLVMCreateEnumAttribute(self.context(), attribute_kind("align"), bytes);
            LLVMAddCallSiteAttribute(self.raw, index + 1, attribute);
        }
    }
}

/// Functions and global variables.
impl<'c> Value<'c> {
    pub fn is_declaration(self) -> bool {
        unsafe { LLVMIsDeclaration(self.raw) != 0 }
    }

    pub fn make_internal(self) {
        unsafe { LLVMSetLinkage(self.raw, LLVMLinkage::LLVMInternalLinkage) }
    }

    /// Of a global variable.
    pub fn value_type(self) -> Type<'c> {
        Type::wrap(unsafe { LLVMGlobalGetValueType(self.raw) })
    }

    pub fn make_kernel(self) {
        unsafe { LLVMSetFunctionCallConv(self.raw, LLVMCallConv::LLVMPTXKernelCallConv as u32) }
    }

    pub fn is_kernel(self) -> bool {
        unsafe { LLVMGetFunctionCallConv(self.raw) == LLVMCallConv::LLVMPTXKernelCallConv as u32 }
    }

    pub fn instructions(self) -> impl Iterator<Item = Value<'c>> + use<'c> {
        let present = |block: LLVMBasicBlockRef| (!block.is_null()).then_some(block);
        successors(present(unsafe { LLVMGetFirstBasicBlock(self.raw) }), move |&block| {
            present(unsafe { LLVMGetNextBasicBlock(block) })
        })
        .flat_map(|block| Value::chain(unsafe { LLVMGetFirstInstruction(block) }, LLVMGetNextInstruction))
    }

    /// Of a function that is defined.
    pub fn first_after_stack_slots(self) -> Value<'c> {
        self.instructions().find(|first| !first.is_stack_slot()).expect("a block ends in a jump or a return")
    }

    pub fn parameters(self) -> impl Iterator<Item = Value<'c>> + use<'c> {
        Value::chain(unsafe { LLVMGetFirstParam(self.raw) }, LLVMGetNextParam)
    }

    pub fn has_attribute(self, name: &str) -> bool {
        unsafe { !LLVMGetEnumAttributeAtIndex(self.raw, FUNCTION, attribute_kind(name)).is_null() }
    }

    /// Whether the function is declared `memory(none)`.
    pub fn touches_no_memory(self) -> bool {
        unsafe {
            let effects = LLVMGetEnumAttributeAtIndex(self.raw, FUNCTION, attribute_kind("memory"));
            !effects.is_null() && LLVMGetEnumAttributeValue(effects) == 0
        }
    }

    pub fn string_attribute(self, name: &str) -> Option<String> {
        let attribute = unsafe {
            LLVMGetStringAttributeAtIndex(self.raw, FUNCTION, name.as_ptr().cast(), name.len() as u32)
        };
        (!attribute.is_null())
            .then(|| text_from(|length| unsafe { LLVMGetStringAttributeValue(attribute, length) }))
    }

    pub fn set_string_attribute(self, name: &str, value: &str) {
        unsafe {
            let (key, text) = (name.as_ptr().cast(), value.as_ptr().cast());
            let attribute =
                LLVMCreateStringAttribute(self.context(), key, name.len() as u32, text, value.len() as u32);
            LLVMAddAttributeAtIndex(self.raw, FUNCTION, attribute);
        }
    }

    /// Of a function or a call.
    pub fn add_attribute(self, name: &str) {
        let add = if self.is_function() { LLVMAddAttributeAtIndex } else { LLVMAddCallSiteAttribute };
        unsafe { add(self.raw, FUNCTION, LLVMCreateEnumAttribute(self.context(), attribute_kind(name), 0)) }
    }

    /// Of a function or a call.
    pub fn remove_attribute(self, name: &str) {
        let remove =
            if self.is_function() { LLVMRemoveEnumAttributeAtIndex } else { LLVMRemoveCallSiteEnumAttribute };
        unsafe { remove(self.raw, FUNCTION, attribute_kind(name)) }
    }
}
