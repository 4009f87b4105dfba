//! What policy's opaque handles stand for in PTX.

use crate::instrument::writer::Type;

pub type RegisterId = u32;
pub type SymbolId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Handle {
    /// By its index in the function's body.
    Statement(usize),
    /// Ahead of the entry hooks, where extents that hold for the whole function are computed.
    Setup,
    /// One of the function's own, as it is at the spot where it is read.
    Register(RegisterId),
    /// A variable's address within its own space.
    Symbol(SymbolId),
    /// The 64 bits at an offset in one of the function's parameters.
    Parameter(SymbolId, i64),
    Number(Type, u64),
    /// A register that was added. A pair is this one and the next.
    Temporary(Type, u32),
}

impl Handle {
    pub fn ty(self) -> Type {
        match self {
            Handle::Number(ty, _) | Handle::Temporary(ty, _) => ty,
            _ => Type::Long,
        }
    }
}
