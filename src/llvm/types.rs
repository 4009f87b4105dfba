//! Types and their layout.

use super::{Module, Value};
use inkwell::llvm_sys::LLVMTypeKind::*;
use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::prelude::*;
use inkwell::llvm_sys::target::*;
use std::marker::PhantomData;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Type<'c> {
    pub(super) raw: LLVMTypeRef,
    context: PhantomData<&'c ()>,
}

/// As in textual IR.
impl std::fmt::Display for Type<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        unsafe {
            let text = LLVMPrintTypeToString(self.raw);
            let written = formatter.write_str(&std::ffi::CStr::from_ptr(text).to_string_lossy());
            LLVMDisposeMessage(text);
            written
        }
    }
}

impl<'c> Type<'c> {
    pub(super) fn wrap(raw: LLVMTypeRef) -> Self {
        Type { raw, context: PhantomData }
    }

    /// The address space, if this is a pointer.
    pub fn address_space(self) -> Option<u32> {
        unsafe {
            (LLVMGetTypeKind(self.raw) == LLVMPointerTypeKind).then(|| LLVMGetPointerAddressSpace(self.raw))
        }
    }

    pub fn is_array(self) -> bool {
        unsafe { LLVMGetTypeKind(self.raw) == LLVMArrayTypeKind }
    }

    pub fn is_struct(self) -> bool {
        unsafe { LLVMGetTypeKind(self.raw) == LLVMStructTypeKind }
    }

    /// A call of inline assembly returns a struct if it has several outputs.
    pub fn members_or_itself(self) -> Vec<Type<'c>> {
        if !self.is_struct() {
            return vec![self];
        }
        let member = |index| Type::wrap(unsafe { LLVMStructGetTypeAtIndex(self.raw, index) });
        (0..unsafe { LLVMCountStructElementTypes(self.raw) }).map(member).collect()
    }

    pub fn is_integer(self) -> bool {
        unsafe { LLVMGetTypeKind(self.raw) == LLVMIntegerTypeKind }
    }

    /// The suffix that names a floating-point type, or a vector of one, in an intrinsic.
    pub fn float_suffix(self) -> Option<String> {
        let scalar = match unsafe { LLVMGetTypeKind(self.raw) } {
            LLVMHalfTypeKind => "f16",
            LLVMBFloatTypeKind => "bf16",
            LLVMFloatTypeKind => "f32",
            LLVMDoubleTypeKind => "f64",
            LLVMVectorTypeKind => {
                let (count, element) = unsafe { (LLVMGetVectorSize(self.raw), LLVMGetElementType(self.raw)) };
                return Some(format!("v{count}{}", Type::wrap(element).float_suffix()?));
            }
            _ => return None,
        };
        Some(scalar.to_owned())
    }

    /// Whether it is a number, a pointer or a vector of numbers.
    pub fn is_made_of_numbers(self) -> bool {
        let is_vector = unsafe { LLVMGetTypeKind(self.raw) } == LLVMVectorTypeKind;
        let is_vector_of_integers =
            is_vector && Type::wrap(unsafe { LLVMGetElementType(self.raw) }).is_integer();
        self.is_integer()
            || self.address_space().is_some()
            || self.float_suffix().is_some()
            || is_vector_of_integers
    }

    pub fn struct_name(self) -> Option<String> {
        let name = if self.is_struct() { unsafe { LLVMGetStructName(self.raw) } } else { std::ptr::null() };
        (!name.is_null()).then(|| unsafe { std::ffi::CStr::from_ptr(name) }.to_string_lossy().into_owned())
    }

    /// What an array of any rank is made of. Any other type is its own.
    pub fn innermost_element(self) -> Type<'c> {
        let mut ty = self;
        while ty.is_array() {
            ty = Type::wrap(unsafe { LLVMGetElementType(ty.raw) });
        }
        ty
    }

    /// The last dimension of an array that has two or more.
    pub fn innermost_row(self) -> Option<Type<'c>> {
        let element_of =
            |ty: &Type<'c>| ty.is_array().then(|| Type::wrap(unsafe { LLVMGetElementType(ty.raw) }));
        std::iter::successors(element_of(&self), element_of).filter(|ty| ty.is_array()).last()
    }

    /// Whether it is an array, or a struct with one inside.
    pub fn holds_array(self) -> bool {
        let field = |index| Type::wrap(unsafe { LLVMStructGetTypeAtIndex(self.raw, index) });
        let fields = if self.is_struct() { unsafe { LLVMCountStructElementTypes(self.raw) } } else { 0 };
        self.is_array() || (0..fields).map(field).any(Type::holds_array)
    }

    /// An integer of this type, or a vector of integers that are all `value`.
    pub fn filled_with(self, value: u64) -> Value<'c> {
        if self.is_integer() {
            return self.constant(value);
        }
        unsafe {
            let element = LLVMConstInt(LLVMGetElementType(self.raw), value, 0);
            let mut elements = vec![element; LLVMGetVectorSize(self.raw) as usize];
            Value::wrap(LLVMConstVector(elements.as_mut_ptr(), elements.len() as u32))
        }
    }

    /// Of any type but void.
    pub fn zero(self) -> Value<'c> {
        Value::wrap(unsafe { LLVMConstNull(self.raw) })
    }

    /// An integer of this type.
    pub fn constant(self, value: u64) -> Value<'c> {
        Value::wrap(unsafe { LLVMConstInt(self.raw, value, 0) })
    }
}

impl<'c> Value<'c> {
    /// Of a `getelementptr`: the type that its indices lead to.
    pub fn indexed_type(self) -> Option<Type<'c>> {
        let mut ty = Type::wrap(unsafe { LLVMGetGEPSourceElementType(self.raw) });
        for index in self.operands().skip(2) {
            ty = Type::wrap(if ty.is_struct() {
                unsafe { LLVMStructGetTypeAtIndex(ty.raw, index.as_integer()? as u32) }
            } else {
                unsafe { LLVMGetElementType(ty.raw) }
            });
        }
        Some(ty)
    }
}

impl<'c> Module<'c> {
    pub fn void(&self) -> Type<'c> {
        Type::wrap(unsafe { LLVMVoidTypeInContext(self.context.raw()) })
    }

    pub fn int(&self, bits: u32) -> Type<'c> {
        Type::wrap(unsafe { LLVMIntTypeInContext(self.context.raw(), bits) })
    }

    pub fn vector(&self, element: Type<'c>, count: u32) -> Type<'c> {
        Type::wrap(unsafe { LLVMVectorType(element.raw, count) })
    }

    pub fn pointer(&self, address_space: u32) -> Type<'c> {
        Type::wrap(unsafe { LLVMPointerTypeInContext(self.context.raw(), address_space) })
    }

    /// The bytes that a store of this type writes.
    pub fn size_of(&self, ty: Type<'c>) -> u64 {
        unsafe { if LLVMTypeIsSized(ty.raw) != 0 { LLVMStoreSizeOfType(self.layout(), ty.raw) } else { 0 } }
    }

    /// The distance between an array's elements of this type.
    pub fn stride_of(&self, ty: Type<'c>) -> u64 {
        unsafe { LLVMABISizeOfType(self.layout(), ty.raw) }
    }

    /// Of a `getelementptr` that gives one pointer: the offsets of its struct fields, summed, and its other indices,
    /// each with the type that it counts.
    pub fn element_offsets(&self, pointer: Value<'c>) -> Option<(u64, Vec<(Value<'c>, Type<'c>)>)> {
        pointer.ty().address_space()?;
        let mut ty = Type::wrap(unsafe { LLVMGetGEPSourceElementType(pointer.raw) });
        let (mut constant, mut indices) =
            (0, Vec::from_iter(pointer.operands().nth(1).map(|index| (index, ty))));
        for index in pointer.operands().skip(2) {
            if ty.is_struct() {
                let field = index.as_integer()? as u32;
                constant += unsafe { LLVMOffsetOfElement(self.layout(), ty.raw, field) };
                ty = Type::wrap(unsafe { LLVMStructGetTypeAtIndex(ty.raw, field) });
            } else {
                ty = Type::wrap(unsafe { LLVMGetElementType(ty.raw) });
                indices.push((index, ty));
            }
        }
        Some((constant, indices))
    }

    /// The members of a struct or array with their offsets, or None for any other type.
    pub fn members(&self, ty: Type<'c>) -> Option<Vec<(u64, Type<'c>)>> {
        unsafe {
            match LLVMGetTypeKind(ty.raw) {
                LLVMStructTypeKind => {
                    let member = |index| {
                        (
                            LLVMOffsetOfElement(self.layout(), ty.raw, index),
                            Type::wrap(LLVMStructGetTypeAtIndex(ty.raw, index)),
                        )
                    };
                    Some((0..LLVMCountStructElementTypes(ty.raw)).map(member).collect())
                }
                LLVMArrayTypeKind => {
                    let element = LLVMGetElementType(ty.raw);
                    let step = LLVMABISizeOfType(self.layout(), element);
                    Some(
                        (0..LLVMGetArrayLength2(ty.raw))
                            .map(|index| (index * step, Type::wrap(element)))
                            .collect(),
                    )
                }
                _ => None,
            }
        }
    }
}
