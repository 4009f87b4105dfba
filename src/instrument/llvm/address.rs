//! Writes a pointer as a root, multiples of run-time values, and a constant.
//!
//! It walks back through casts and `getelementptr`, and takes constants out of the indices where no wrapping can change
//! their meaning. It sees through no other arithmetic, so `p[2 * (i + 1)]` and `p[2 * i]` may get different bases.

use crate::instrument::operation::{Base, Index, Linear};
use crate::instrument::term::Term;
use crate::instrument::writer::Arithmetic;
use crate::llvm::{Module, Opcode::*, Value};

/// Bounds the walk through a chain of arithmetic, and so keeps the pass linear.
const MAX_DEPTH: u32 = 12;

/// Of the address `offset` bytes past `pointer`.
pub fn of<'c>(module: &Module<'c>, pointer: Value<'c>, offset: i64) -> Linear<Value<'c>> {
    let base = Base { root: pointer, indices: Vec::new() };
    let mut linear =
        Linear { base, offset, variable: None, struct_bytes: None, rows: None, known_bits: None };
    for _ in 0..MAX_DEPTH {
        let step = linear.base.root;
        match step.opcode() {
            Some(LLVMAddrSpaceCast) => {}
            Some(LLVMGetElementPtr) => {
                let Some((constant, indices)) = module.element_offsets(step) else { break };
                linear.offset = linear.offset.wrapping_add_unsigned(constant);
                for (value, element) in indices {
                    let stride = module.stride_of(element);
                    if element.is_struct() && !value.is_constant() {
                        linear.struct_bytes.get_or_insert(stride);
                    }
                    add_index(module, &mut linear, Index { value, is_signed: true, stride }, MAX_DEPTH);
                }
            }
            _ => break,
        }
        linear.base.root = step.operand(0);
    }
    linear
}

fn add_index<'c>(module: &Module<'c>, linear: &mut Linear<Value<'c>>, index: Index<Value<'c>>, depth: u32) {
    let Index { value, is_signed, stride } = index;
    let constant = if is_signed { value.as_signed().map(|number| number as u64) } else { value.as_integer() };
    if let Some(number) = constant {
        linear.offset = linear.offset.wrapping_add_unsigned(number.wrapping_mul(stride));
        return;
    }
    let is_wide = value.ty() == module.int(64);
    let opcode = value.opcode().filter(|_| depth > 0 && value.is_instruction());
    let is_sum_with_constant = match opcode {
        // A narrow sum may be widened term by term only if it cannot wrap.
        Some(LLVMAdd) => value.operand(1).is_constant() && (is_wide || value.cannot_wrap(is_signed)),
        Some(LLVMOr) => value.operand(1).is_constant() && value.is_disjoint(),
        _ => false,
    };
    let mut add_operand = |number, is_signed| {
        add_index(module, linear, Index { value: value.operand(number), is_signed, stride }, depth - 1);
    };
    match opcode {
        Some(LLVMSExt) if is_signed || is_wide => add_operand(0, true),
        Some(LLVMZExt) => add_operand(0, false),
        _ if is_sum_with_constant => {
            add_operand(0, is_signed);
            add_operand(1, is_signed);
        }
        _ => linear.base.indices.push(index),
    }
}

pub fn distance_from_root<'c>(linear: &Linear<Value<'c>>) -> Term<Value<'c>> {
    let mut sum = Term::Number(linear.offset as u64);
    for &Index { value, is_signed, stride } in &linear.base.indices {
        let index = if is_signed { Term::Signed(value) } else { Term::Value(value) };
        sum = sum.with(Arithmetic::Add, index.with(Arithmetic::Multiply, Term::Number(stride)));
    }
    sum
}

/// How many low bits of the run-time part are known to be zero.
pub fn zero_bits(base: &Base<Value>) -> u32 {
    let of_index =
        |index: &Index<Value>| index.stride.trailing_zeros() + zero_bits_of(index.value, MAX_DEPTH / 2);
    base.indices.iter().map(of_index).min().unwrap_or(64)
}

fn zero_bits_of(value: Value, depth: u32) -> u32 {
    if let Some(number) = value.as_integer() {
        return number.trailing_zeros();
    }
    let of = |index| zero_bits_of(value.operand(index), depth - 1);
    let bits = match value.opcode().filter(|_| depth > 0) {
        Some(LLVMSExt | LLVMZExt | LLVMTrunc | LLVMFreeze) => of(0),
        Some(LLVMShl) => of(0) + value.operand(1).as_integer().unwrap_or(0).min(64) as u32,
        Some(LLVMMul) => of(0) + of(1),
        Some(LLVMAnd) => of(0).max(of(1)),
        Some(LLVMAdd | LLVMSub | LLVMOr | LLVMXor) => of(0).min(of(1)),
        _ => 0,
    };
    bits.min(64)
}
