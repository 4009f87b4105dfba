//! What can be asked of a function or a global variable.

use super::value::attribute_kind;
use super::{Type, Value, text_from};
use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::prelude::*;
use inkwell::llvm_sys::{LLVMAttributeFunctionIndex as FUNCTION, LLVMCallConv, LLVMLinkage};
use std::iter::successors;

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
