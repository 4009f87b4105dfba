//! What can be asked of a value that is an instruction.

use super::value::attribute_kind;
use super::{Opcode, Type, Value};
use inkwell::llvm_sys::core::*;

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
