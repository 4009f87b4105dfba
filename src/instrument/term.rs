//! Integer expressions over a function's values, described while collecting and written while emitting.

use super::writer::{Arithmetic, Comparison, Special, Type, Writer};
use citrace::model::Space;

#[derive(Clone)]
pub enum Term<V> {
    /// An unsigned integer.
    Value(V),
    /// An integer whose sign counts when it is widened.
    Signed(V),
    /// With its space, if its type names one.
    Pointer(V, Option<Space>),
    Number(u64),
    Special(Special),
    Arithmetic(Arithmetic, Box<[Term<V>; 2]>),
    /// 1 if it holds, else 0.
    Compare(Comparison, Box<[Term<V>; 2]>),
}

impl<V: Copy> Term<V> {
    pub fn with(self, operation: Arithmetic, other: Term<V>) -> Self {
        Term::Arithmetic(operation, [self, other].into())
    }

    pub fn is(self, comparison: Comparison, other: Term<V>) -> Self {
        Term::Compare(comparison, [self, other].into())
    }

    pub fn as_number(&self) -> Option<u64> {
        match self {
            Term::Number(number) => Some(*number),
            _ => None,
        }
    }

    /// The pointer that it is, or is a sum with.
    pub fn pointer(&self) -> Option<V> {
        match self {
            Term::Pointer(pointer, _) => Some(*pointer),
            Term::Arithmetic(Arithmetic::Add, terms) => terms[0].pointer(),
            _ => None,
        }
    }

    /// The number that it is, or that it adds something to.
    pub fn first_value(&self) -> Option<V> {
        match self {
            Term::Value(value) => Some(*value),
            Term::Arithmetic(Arithmetic::Add, terms) => terms[0].first_value(),
            _ => None,
        }
    }

    /// Computes it in 64 bits, and converts the result.
    pub fn write(&self, code: &mut impl Writer<Value = V>, ty: Type) -> V {
        let value = match self {
            Term::Value(value) | Term::Pointer(value, _) => *value,
            Term::Signed(value) => code.sign_extend(*value),
            Term::Number(number) => code.constant(ty, *number),
            Term::Special(register) => code.read(*register),
            Term::Arithmetic(operation, terms) => {
                let [left, right] = terms.each_ref().map(|term| term.write(code, Type::Long));
                code.arithmetic(*operation, left, right)
            }
            Term::Compare(comparison, terms) => {
                let [left, right] = terms.each_ref().map(|term| term.write(code, Type::Long));
                code.compare(*comparison, left, right)
            }
        };
        code.convert(value, ty)
    }
}

impl<V> From<u32> for Term<V> {
    fn from(number: u32) -> Self {
        Term::Number(number.into())
    }
}

impl<V> From<bool> for Term<V> {
    fn from(holds: bool) -> Self {
        Term::Number(holds.into())
    }
}
