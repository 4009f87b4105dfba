//! What a pointer can be shown to point into.

use crate::instrument::operation::Target;
use crate::llvm::{Opcode, Value};
use citrace::model::Space;
use rustc_hash::{FxHashMap, FxHashSet};

pub const GENERIC: u32 = 0;
pub const KERNEL_PARAMETERS: u32 = 101;

/// NVPTX's number for an address space.
pub fn address_space(space: Space) -> u32 {
    match space {
        Space::Shared => 3,
        Space::Constant => 4,
        Space::Local => 5,
        _ => 1,
    }
}

pub fn space_of(pointer: Value) -> Option<Space> {
    let number = pointer.ty().address_space()?;
    Space::ALL.into_iter().find(|&space| address_space(space) == number)
}

/// Shared or global memory, if a variable or a kernel's parameter is known to point there.
pub fn space_of_root(root: Value) -> Option<Space> {
    match root.as_parameter() {
        Some((function, _)) => {
            (function.is_kernel() && root.by_value_type().is_none()).then_some(Space::Global)
        }
        None => space_of(root).filter(|space| matches!(space, Space::Shared | Space::Global)),
    }
}

pub struct Resolver<'c> {
    keep_stack_slots: bool,
    keep_arrays: bool,
    real_stack_slots: FxHashMap<Value<'c>, bool>,
}

impl<'c> Resolver<'c> {
    pub fn new(keep_stack_slots: bool, keep_arrays: bool) -> Self {
        Resolver { keep_stack_slots, keep_arrays, real_stack_slots: FxHashMap::default() }
    }

    /// None for an argument that is passed by value, and for a stack slot that optimisation would remove.
    pub fn target(&mut self, pointer: Value<'c>) -> Option<Target> {
        let mut indexed = false;
        let mut root = pointer;
        loop {
            if root.ty().address_space() == Some(KERNEL_PARAMETERS) {
                return None;
            }
            match (space_of(root), root.opcode()) {
                (_, Some(Opcode::LLVMAlloca)) => return self.stack_slot(root),
                (Some(space), _) => return Some(Target::Known(space)),
                (_, Some(Opcode::LLVMGetElementPtr)) => indexed |= has_variable_index(root),
                (_, Some(Opcode::LLVMAddrSpaceCast | Opcode::LLVMBitCast)) => {}
                _ => break,
            }
            root = root.operand(0);
        }
        match root.as_parameter() {
            Some(_) if root.by_value_type().is_some() => None,
            Some((function, _)) if function.is_kernel() => Some(Target::Known(Space::Global)),
            _ => Some(Target::Generic { record_local: self.keep_stack_slots || indexed }),
        }
    }

    fn stack_slot(&mut self, alloca: Value<'c>) -> Option<Target> {
        let real = self.keep_stack_slots
            || self.keep_arrays && alloca.allocated_type().is_array()
            || *self.real_stack_slots.entry(alloca).or_insert_with(|| needs_memory(alloca));
        real.then_some(Target::Known(Space::Local))
    }
}

fn has_variable_index(element_pointer: Value) -> bool {
    element_pointer.operands().skip(1).any(|index| !index.is_constant())
}

/// Whether an optimiser would have to keep a slot in memory: it is indexed at run time, or is an array whose
/// address leaves the function's sight.
fn needs_memory(alloca: Value) -> bool {
    let is_array = alloca.allocated_type().is_array();
    let mut pending = vec![alloca];
    let mut seen = FxHashSet::default();
    while let Some(pointer) = pending.pop() {
        for user in pointer.users().filter(|&user| seen.insert(user)) {
            let escapes = match user.opcode() {
                Some(Opcode::LLVMGetElementPtr) if has_variable_index(user) => return true,
                Some(
                    Opcode::LLVMGetElementPtr
                    | Opcode::LLVMAddrSpaceCast
                    | Opcode::LLVMPHI
                    | Opcode::LLVMSelect,
                ) => {
                    pending.push(user);
                    false
                }
                Some(Opcode::LLVMStore) => user.operand(0) == pointer,
                Some(Opcode::LLVMCall) => {
                    user.callee().is_some_and(|callee| !callee.name().starts_with("llvm."))
                }
                _ => false,
            };
            if escapes && is_array {
                return true;
            }
        }
    }
    false
}
