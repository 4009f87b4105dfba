//! The pointers that a kernel's by-value arguments hold.
//!
//! Libraries pass their pointers in structs. Such a member is as fixed as a parameter, once it is loaded at the kernel's top.

use super::pointer::KERNEL_PARAMETERS;
use super::{address, variables};
use crate::llvm::{Builder, Module, Opcode::*, Value};
use anyhow::Result;
use rustc_hash::FxHashSet;
use std::iter::successors;

/// Each that is used is looked up as the kernel starts, and keeps its extent in registers.
const MOST_HOISTED: usize = 24;

/// Loads the pointers among the members of each kernel's arguments first, and once.
pub fn hoist(module: &Module) -> Result<()> {
    let mut has_moved_any = false;
    for kernel in module.defined_functions().into_iter().filter(|function| function.is_kernel()) {
        has_moved_any |= move_to_top(module, kernel);
    }
    // A member that several branches loaded is now loaded several times in a row.
    if has_moved_any { module.run_passes("function(early-cse)") } else { Ok(()) }
}

/// Returns whether it moved anything.
fn move_to_top<'c>(module: &Module<'c>, kernel: Value<'c>) -> bool {
    let is_pointer_member =
        |&value: &Value<'c>| value.ty().address_space().is_some() && is_member(module, value);
    let pointers: Vec<_> = kernel.instructions().filter(is_pointer_member).take(MOST_HOISTED).collect();
    let mut in_place: FxHashSet<_> = at_top(module, kernel).into_iter().collect();
    let builder = Builder::before(module, first_after(module, kernel), None);
    let mut has_moved_any = false;
    for step in pointers.into_iter().flat_map(steps_to) {
        if in_place.insert(step) {
            builder.take(step);
            has_moved_any = true;
        }
    }
    has_moved_any
}

/// The instructions that lead from an argument to its member, in order. Each takes the one before as its first operand.
fn steps_to(member: Value) -> Vec<Value> {
    let mut steps = Vec::new();
    let mut step = member;
    while step.is_instruction() {
        steps.push(step);
        step = step.operand(0);
    }
    steps.reverse();
    steps
}

/// The instructions that follow the stack slots, and only get members of arguments. None of them needs a hook.
pub fn at_top<'c>(module: &Module<'c>, function: Value<'c>) -> Vec<Value<'c>> {
    let instructions = successors(Some(function.first_after_stack_slots()), |instruction| instruction.next());
    instructions.take_while(|&step| is_member(module, step) || is_fixed_place(step)).collect()
}

/// The first instruction after those.
pub fn first_after<'c>(module: &Module<'c>, function: Value<'c>) -> Value<'c> {
    match at_top(module, function).pop() {
        Some(last) => last.next().expect("a block ends in a jump or a return"),
        None => function.first_after_stack_slots(),
    }
}

/// The back end may have merged the loads of neighbouring members into one of a vector of numbers.
fn is_member<'c>(module: &Module<'c>, value: Value<'c>) -> bool {
    match value.opcode() {
        Some(LLVMIntToPtr) => is_member(module, value.operand(0)),
        Some(LLVMExtractElement) => value.operand(1).is_constant() && is_member(module, value.operand(0)),
        Some(LLVMLoad) => {
            let place = value.operand(0);
            let is_read_only = place.ty().address_space() == Some(KERNEL_PARAMETERS);
            is_read_only && value.is_plain() && is_fixed_place(place) && stays_inside(module, value)
        }
        _ => false,
    }
}

/// Whether it points into a kernel's by-value argument, at a constant offset.
fn is_fixed_place(mut pointer: Value) -> bool {
    loop {
        match pointer.opcode() {
            Some(LLVMAddrSpaceCast) => {}
            Some(LLVMGetElementPtr) if pointer.operands().skip(1).all(Value::is_constant) => {}
            _ => break,
        }
        pointer = pointer.operand(0);
    }
    pointer.by_value_type().is_some()
        && pointer.as_parameter().is_some_and(|(function, _)| function.is_kernel())
}

fn stays_inside<'c>(module: &Module<'c>, load: Value<'c>) -> bool {
    let linear = address::of(module, load.operand(0), 0);
    let start = address::distance_from_root(&linear).as_number();
    let end = start.and_then(|start| start.checked_add(module.size_of(load.ty())));
    let size =
        variables::by_value_argument(module, linear.base.root).and_then(|argument| argument.description.size);
    end.zip(size).is_some_and(|(end, size)| end <= size)
}
