//! A pointer as a root, multiples of run-time values, and a constant.

use super::term;
use crate::llvm::{Module, Opcode, Value};

/// Bounds the walk through a chain of arithmetic, and so keeps the pass linear.
const MAX_DEPTH: u32 = 12;

/// Two pointers with the same `Base` are a constant apart in every thread.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Base<'c> {
    pub root: Value<'c>,
    terms: Vec<Term<'c>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Term<'c> {
    value: Value<'c>,
    is_signed: bool,
    stride: u64,
}

pub struct Linear<'c> {
    pub base: Base<'c>,
    pub offset: i64,
    /// The size of the structs, if it indexes an array of them.
    pub struct_bytes: Option<u64>,
}

pub fn of<'c>(module: &Module<'c>, pointer: Value<'c>) -> Linear<'c> {
    let mut linear =
        Linear { base: Base { root: pointer, terms: Vec::new() }, offset: 0, struct_bytes: None };
    for _ in 0..MAX_DEPTH {
        let step = linear.base.root;
        match step.opcode() {
            Some(Opcode::LLVMAddrSpaceCast) => {}
            Some(Opcode::LLVMGetElementPtr) => {
                let Some((constant, indices)) = module.element_offsets(step) else { break };
                linear.offset = linear.offset.wrapping_add_unsigned(constant);
                for (index, element) in indices {
                    let stride = module.stride_of(element);
                    if element.is_struct() && !index.is_constant() {
                        linear.struct_bytes.get_or_insert(stride);
                    }
                    linear.add(module, Term { value: index, is_signed: true, stride }, MAX_DEPTH);
                }
            }
            _ => break,
        }
        linear.base.root = step.operand(0);
    }
    linear
}

impl<'c> Linear<'c> {
    pub fn distance_from_root(&self) -> term::Term<'c> {
        let mut sum = term::Term::Number(self.offset as u64);
        for &Term { value, is_signed, stride } in &self.base.terms {
            let index = if is_signed { term::Term::Signed(value) } else { term::Term::Value(value) };
            sum = sum.with(Opcode::LLVMAdd, index.with(Opcode::LLVMMul, term::Term::Number(stride)));
        }
        sum
    }

    fn add(&mut self, module: &Module<'c>, term: Term<'c>, depth: u32) {
        let Term { value, is_signed, stride } = term;
        let constant = |value: Value| {
            if is_signed { value.as_signed().map(|number| number as u64) } else { value.as_integer() }
        };
        if let Some(number) = constant(value) {
            return self.offset = self.offset.wrapping_add_unsigned(number.wrapping_mul(stride));
        }
        let is_wide = value.ty() == module.int(64);
        // A narrow sum may be widened term by term only if it cannot wrap.
        let distributes = || is_wide || value.cannot_wrap(is_signed);
        let part = |index| Term { value: value.operand(index), ..term };
        match value.opcode().filter(|_| depth > 0 && value.is_instruction()) {
            Some(Opcode::LLVMSExt) if is_signed || is_wide => {
                self.add(module, Term { is_signed: true, ..part(0) }, depth - 1)
            }
            Some(Opcode::LLVMZExt) => self.add(module, Term { is_signed: false, ..part(0) }, depth - 1),
            Some(Opcode::LLVMAdd | Opcode::LLVMOr)
                if value.operand(1).is_constant()
                    && if value.opcode() == Some(Opcode::LLVMOr) {
                        value.is_disjoint()
                    } else {
                        distributes()
                    } =>
            {
                (0..2).for_each(|index| self.add(module, part(index), depth - 1))
            }
            _ => self.base.terms.push(term),
        }
    }
}

impl Base<'_> {
    /// How many low bits of the run-time part are known to be zero.
    pub fn zero_bits(&self) -> u32 {
        self.terms
            .iter()
            .map(|term| term.stride.trailing_zeros() + zero_bits(term.value, MAX_DEPTH / 2))
            .min()
            .unwrap_or(64)
    }
}

fn zero_bits(value: Value, depth: u32) -> u32 {
    use Opcode::*;
    if let Some(number) = value.as_integer() {
        return number.trailing_zeros();
    }
    let of = |index| zero_bits(value.operand(index), depth - 1);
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
