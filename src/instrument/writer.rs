//! What a front end must be able to write. Nothing here is particular to LLVM: values may be SSA or registers.

use super::hooks::Hook;
use super::operation::{Handle, Variable};
use super::term::Term;
use citrace::model::Space;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// What a comparison gives.
    Flag,
    /// 32 bits.
    Word,
    /// 64 bits.
    Long,
    /// A generic address.
    Pointer,
    /// Two `Long`s.
    Pair,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    And,
    Or,
    ShiftRight,
}

/// Of unsigned numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
    Equal,
    Different,
    Below,
    Above,
    AtLeast,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Special {
    Lane,
    DynamicSharedBytes,
}

/// Where code goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Spot<V> {
    /// Ahead of all else in the function.
    Top,
    /// After what was put there earlier.
    Before(V),
    /// Ahead of what was put there earlier.
    After(V),
}

/// The source line that code is given.
#[derive(Clone, Copy, PartialEq)]
pub enum Line<V> {
    /// The one that declares the function.
    Declaration,
    Of(V),
    /// The innermost of an instruction's lines that is in the user's own code.
    UsersOf(V),
}

/// Each is a `Long`.
#[derive(Clone, Copy)]
pub struct Extent<V> {
    /// As a generic address.
    pub start: V,
    pub size: V,
    /// Names the object if it is known, and else is the pointer that was looked up.
    pub origin: V,
}

/// Where following a pointer back has ended.
pub struct Root<V> {
    pub pointer: V,
    pub kind: RootKind<V>,
    /// Where its extent is to be computed.
    pub spot: Spot<V>,
    pub line: Line<V>,
}

pub enum RootKind<V> {
    /// With its size.
    Variable(Variable<V>, Term<V>),
    Local {
        bytes: u64,
    },
    /// It is there from the function's start.
    Parameter,
    /// It is loaded or computed.
    Other,
}

/// Writes the extent of a root.
pub type OfRoot<'a, W> =
    &'a mut dyn FnMut(&mut W, Root<<W as Writer>::Value>) -> Extent<<W as Writer>::Value>;

/// Inserts code into one function at a time. What it is asked for goes in that order to the current spot.
pub trait Writer: Sized {
    type Value: Handle;

    fn move_to(&mut self, spot: Spot<Self::Value>, line: Line<Self::Value>);
    fn set_line(&mut self, line: Line<Self::Value>);

    fn constant(&mut self, ty: Type, number: u64) -> Self::Value;
    /// The number, if the value is a constant.
    fn as_number(&self, value: Self::Value) -> Option<u64>;
    fn read(&mut self, register: Special) -> Self::Value;
    /// Of two values of one type.
    fn arithmetic(&mut self, operation: Arithmetic, left: Self::Value, right: Self::Value) -> Self::Value;
    fn compare(&mut self, comparison: Comparison, left: Self::Value, right: Self::Value) -> Self::Value;
    fn select(&mut self, flag: Self::Value, yes: Self::Value, no: Self::Value) -> Self::Value;
    /// Cuts a number or a pointer, or extends it with zeros.
    fn convert(&mut self, value: Self::Value, ty: Type) -> Self::Value;
    fn sign_extend(&mut self, value: Self::Value) -> Self::Value;
    fn half_of_pair(&mut self, pair: Self::Value, index: u32) -> Self::Value;

    /// A pointer moved by so many bytes, within its own space.
    fn offset(&mut self, pointer: Self::Value, bytes: i64) -> Self::Value;
    /// `address` is a pointer, or a number that counts from the start of `space`. With no space it is generic already.
    fn generic_address(&mut self, address: Self::Value, space: Option<Space>) -> Self::Value;
    /// A `Long` that counts from the start of the space.
    fn address_in(&mut self, address: Self::Value, space: Space) -> Self::Value;
    /// Up to 8 bytes of what an instruction stores or has read, as a `Long`.
    fn moved_value(&mut self, instruction: Self::Value, offset: u64, bytes: u32) -> Self::Value;

    /// A variable of each thread's own, which starts as zero.
    fn new_variable(&mut self, ty: Type) -> Self::Value;
    fn get(&mut self, variable: Self::Value, ty: Type) -> Self::Value;
    fn set(&mut self, variable: Self::Value, value: Self::Value);
    /// These three go into global memory, and give their addresses. A global starts as zero.
    fn add_global(&mut self, name: &str, ty: Type) -> Self::Value;
    fn add_table(&mut self, name: &str, words: &[u64]) -> Self::Value;
    fn add_string(&mut self, text: &str) -> Self::Value;

    /// Where `only_if` does not hold, the call is not made and gives zero.
    fn call(
        &mut self,
        hook: Hook,
        arguments: &[Self::Value],
        inline: bool,
        only_if: Option<Self::Value>,
    ) -> Self::Value;
    /// Makes one of the program's instructions run only if all the flags given for it hold. A skipped
    /// compare-and-swap seems to succeed, and anything else gives zero.
    fn skip_unless(&mut self, instruction: Self::Value, flag: Self::Value);
    /// Stops in a debugger if the `Word` is not zero.
    fn break_if(&mut self, wanted: Self::Value);

    /// Follows a pointer back to its roots, has `of_root` write the extent of each, and carries those along with the
    /// pointer. The current spot is lost.
    fn extent_of(&mut self, pointer: Self::Value, of_root: OfRoot<Self>) -> Extent<Self::Value>;

    /// Where the flag does not hold, a kernel goes on in a copy of its code without hooks. The spot must be its start,
    /// and the flag alike in all of a block. It may do nothing, as hooks that are off change no result.
    fn keep_hooks_only_if(&mut self, _flag: Self::Value) {}

    // Only Triton's kernels need the rest, and those come as PTX.

    /// An array of `Long`s on each thread's stack.
    fn add_slots(&mut self, _count: usize) -> Self::Value {
        unreachable!("{ONLY_IN_PTX}")
    }
    /// It makes no branch.
    fn fill_slot_if(&mut self, _flag: Self::Value, _slots: Self::Value, _index: usize, _value: Self::Value) {
        unreachable!("{ONLY_IN_PTX}")
    }
    /// What is written from here to `end_if` runs only where the flag holds. The spot must stay, and these do not nest.
    fn begin_if(&mut self, _flag: Self::Value) {
        unreachable!("{ONLY_IN_PTX}")
    }
    fn end_if(&mut self) {
        unreachable!("{ONLY_IN_PTX}")
    }
}

const ONLY_IN_PTX: &str = "only the front end for PTX writes this";
