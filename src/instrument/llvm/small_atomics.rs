//! Lets `check` see which bytes a `cuda::atomic_ref` of one or two bytes means.
//!
//! libcu++ rounds such a pointer down, and works on the whole word around it without changing the other bytes. Held
//! to the word, it would overrun an allocation's end and race with its neighbours. So the rounding is replaced, before
//! the optimiser can fold it away, by assembly that does the same and that can be recognised later.

use crate::llvm::{Builder, Module, Opcode, Value};

/// The size of the atomic follows.
const MARK: &str = "; // an atomic of bytes: ";
/// Unoptimised, the pointer passes through a stack slot in each function that it is handed to.
const MOST_SLOTS: usize = 16;

pub fn mark(module: &Module) {
    let is_of_library = |function: &Value| function.name().contains("__cuda_atomic_");
    for function in module.defined_functions().into_iter().filter(is_of_library) {
        let roundings: Vec<_> =
            function.instructions().filter_map(|rounded| Some((rounded, rounding(rounded)?))).collect();
        for (rounded, (pointer, mask)) in roundings {
            let text = format!("and.b64 $0, $1, {mask}{MARK}{}\n", atomic_bytes(function));
            let builder = Builder::before(module, rounded, rounded.location());
            rounded.replace_with(builder.assembly(&text, "=l,l", rounded.ty(), pointer));
            rounded.erase();
        }
    }
}

/// The pointer and the mask, if this is a pointer with its lowest bits cleared.
fn rounding(instruction: Value) -> Option<(Value, i64)> {
    fn operand_of(value: Value, opcode: Opcode) -> Option<Value> {
        (value.opcode() == Some(opcode)).then(|| value.operand(0))
    }
    let masked = operand_of(instruction, Opcode::LLVMIntToPtr)?;
    let pointer = operand_of(operand_of(masked, Opcode::LLVMAnd)?, Opcode::LLVMPtrToInt)?;
    let mask = masked.operand(1).as_signed().filter(|mask| [-2, -4].contains(mask))?;
    Some((pointer, mask))
}

/// The function shifts a mask of the atomic's own width into place, unless it only loads a byte.
fn atomic_bytes(function: Value) -> u32 {
    let shifts_two_bytes = |shift: Value| {
        shift.opcode() == Some(Opcode::LLVMShl) && shift.operand(0).as_integer() == Some(0xffff)
    };
    if function.instructions().any(shifts_two_bytes) { 2 } else { 1 }
}

/// The pointer and the size that the program gave, if `pointer` is the word around them.
pub fn meant_by(mut pointer: Value) -> Option<(Value, u32)> {
    for _ in 0..MOST_SLOTS {
        if let Some((text, _)) = pointer.callee().and_then(Value::as_assembly) {
            let bytes = text.split_once(MARK)?.1.trim().parse().ok()?;
            return Some((pointer.operand(0), bytes));
        }
        pointer = only_value_of_slot(pointer)?;
    }
    None
}

/// What a load gives, if it reads a stack slot that is stored to once.
fn only_value_of_slot(load: Value) -> Option<Value> {
    if load.opcode() != Some(Opcode::LLVMLoad) || load.operand(0).opcode() != Some(Opcode::LLVMAlloca) {
        return None;
    }
    let slot = load.operand(0);
    let is_harmless = |user: &Value| user.opcode() == Some(Opcode::LLVMLoad) || user.is_lifetime_marker();
    let mut others = slot.users().filter(|user| !is_harmless(user));
    let store =
        others.next().filter(|user| user.opcode() == Some(Opcode::LLVMStore) && user.operand(1) == slot)?;
    others.next().is_none().then(|| store.operand(0))
}
