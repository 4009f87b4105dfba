//! Integer expressions over a function's values, described while collecting and built while emitting.

use crate::llvm::{Builder, Comparison, Module, Opcode, Value};

#[derive(Clone)]
pub enum Term<'c> {
    Value(Value<'c>),
    /// An integer whose sign counts when it is widened.
    Signed(Value<'c>),
    Number(u64),
    Lane,
    Arithmetic(Opcode, Box<[Term<'c>; 2]>),
    /// 1 if it holds, else 0.
    Compare(Comparison, Box<[Term<'c>; 2]>),
}

impl<'c> Term<'c> {
    pub fn with(self, operation: Opcode, other: Term<'c>) -> Self {
        Term::Arithmetic(operation, [self, other].into())
    }

    pub fn is(self, comparison: Comparison, other: Term<'c>) -> Self {
        Term::Compare(comparison, [self, other].into())
    }

    pub fn as_number(&self) -> Option<u64> {
        match self {
            Term::Value(value) => value.as_integer(),
            Term::Number(number) => Some(*number),
            _ => None,
        }
    }

    /// The pointer that it is, or is a sum with.
    pub fn pointer(&self) -> Option<Value<'c>> {
        match self {
            Term::Value(value) => value.ty().address_space().map(|_| *value),
            Term::Arithmetic(Opcode::LLVMAdd, terms) => terms[0].pointer(),
            _ => None,
        }
    }

    /// As a 64-bit integer.
    pub fn build(&self, module: &Module<'c>, builder: &Builder<'_, 'c>) -> Value<'c> {
        let both = |terms: &[Term<'c>; 2]| terms.each_ref().map(|term| term.build(module, builder));
        let value = match self {
            Term::Value(value) => *value,
            Term::Signed(value) => builder.sign_extend(*value),
            Term::Number(number) => module.int(64).constant(*number),
            Term::Lane => {
                builder.call(module.declare("llvm.nvvm.read.ptx.sreg.laneid", module.int(32), &[]), &[])
            }
            Term::Arithmetic(operation, terms) => builder.arithmetic(*operation, both(terms)),
            Term::Compare(comparison, terms) => builder.compare(*comparison, both(terms)),
        };
        builder.to_integer(value, 64)
    }
}
