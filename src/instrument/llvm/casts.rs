//! Gives a copy through a cast pointer the alignment of its type, as nvcc does.
//!
//! In `*(float4 *)&tile[i] = in[j]`, clang sees that `tile` holds floats and promises only their alignment, so the
//! store would be split in four. The copy's type is not in the IR. It is inferred, before the optimiser hides the
//! evidence, from a side that names one of CUDA's vector types or that clang could know only by its type. Where
//! both sides are casts of arrays there is no evidence, and a guess could make the program fault. The arrays are
//! then aligned, so that the optimiser can widen the copy if it can prove the index a multiple.

use super::origins::root_of;
use super::{pointer, widths};
use crate::llvm::{Module, Opcode, Type, Value};
use citrace::model::Space;
use std::sync::LazyLock;

pub fn restore_alignment(module: &Module) {
    // clang describes the fields of a struct that it assigns, and not of a call of memcpy.
    let is_assignment = |call: &Value| call.callee().is_some() && call.has_metadata("tbaa.struct");
    for call in module.defined_functions().into_iter().flat_map(Value::instructions).filter(is_assignment) {
        let Some(bytes) = call.operand(2).as_integer() else { continue };
        let of_type = [0, 1].into_iter().find_map(|side| alignment_of_type(module, call, side, bytes));
        let most_needed = 1 << (bytes | widths::WIDEST_VECTOR).trailing_zeros();
        for side in [0, 1] {
            let Some(array) = cast_array(call.operand(side)) else { continue };
            array.set_alignment(array.alignment().max(of_type.unwrap_or(most_needed)));
            if let Some(alignment) = of_type.filter(|&alignment| alignment > call.argument_alignment(side)) {
                call.set_argument_alignment(side, alignment);
            }
        }
    }
}

fn is_declared(root: Value) -> bool {
    root.is_variable() || root.opcode() == Some(Opcode::LLVMAlloca)
}

/// The alignment of the copy's type, if this side shows it.
fn alignment_of_type<'c>(module: &Module<'c>, call: Value<'c>, side: u32, bytes: u64) -> Option<u64> {
    let pointer = call.operand(side);
    if pointee(pointer).is_some_and(|ty| is_cuda_vector(ty) && module.size_of(ty) == bytes) {
        return Some(bytes.min(widths::WIDEST_VECTOR));
    }
    // A field may be better aligned than its type needs, so only whole elements count.
    let mut base = pointer;
    while is_pointer_arithmetic(base) {
        base = base.operand(0);
    }
    let is_opaque = base.opcode() == Some(Opcode::LLVMLoad);
    is_opaque.then(|| call.argument_alignment(side))
}

/// The variable or stack slot, if the pointer can only have become a struct's by a cast of one of its elements.
fn cast_array(pointer: Value) -> Option<Value> {
    let root = root_of(pointer);
    let is_anothers =
        root.is_variable() && root.is_declaration() && pointer::space_of(root) != Some(Space::Shared);
    if !is_declared(root) || is_anothers {
        return None;
    }
    let own_element = pointee(root)?;
    let is_cast = !own_element.is_struct() || pointer.is_instruction() && !pointee(pointer)?.is_struct();
    is_cast.then_some(root)
}

fn is_pointer_arithmetic(pointer: Value) -> bool {
    pointer.opcode() == Some(Opcode::LLVMGetElementPtr) && pointer.operands().count() == 2
}

/// The type that unoptimised IR says a pointer points to, or the element of that if it is an array.
fn pointee(pointer: Value) -> Option<Type> {
    let ty = match pointer.opcode() {
        Some(Opcode::LLVMAddrSpaceCast) => return pointee(pointer.operand(0)),
        Some(Opcode::LLVMAlloca) => pointer.allocated_type(),
        Some(Opcode::LLVMGetElementPtr) => pointer.indexed_type()?,
        _ if pointer.is_variable() => pointer.value_type(),
        _ => return None,
    };
    Some(ty.innermost_element())
}

/// Those of two and of four elements are aligned to their size, up to 16 bytes.
fn is_cuda_vector(ty: Type) -> bool {
    static NAME: LazyLock<regex::Regex> = LazyLock::new(|| {
        regex::Regex::new(r"^struct\.(u?(char|short|int|long|longlong)|float|double)[24]$")
            .expect("it is valid")
    });
    ty.struct_name().is_some_and(|name| NAME.is_match(&name))
}
