//! Follows each pointer back to the object that it came from, and carries that object's extent beside it.
//!
//! The walk goes through offsets and casts. Where pointers merge, in a phi or a select, their extents merge likewise.
//! Unoptimised code keeps its pointers in stack slots, and each such slot gets companions for the extent. The walk ends
//! at a root: a variable, a stack array, a parameter, the result of a call, or a pointer loaded from other memory. So a
//! pointer that strays and then passes through memory or a call is taken for one of the object that it strayed into.

use super::variables;
use crate::instrument::term::Term;
use crate::instrument::writer::{Extent, Line, Root, RootKind, Special, Spot};
use crate::llvm::{Builder, Module, Opcode::*, Value};
use citrace::model::Space;
use rustc_hash::{FxHashMap, FxHashSet};

/// Past this many values, the pointers that merge into one are not followed. That keeps the pass linear.
const MOST_MERGED: usize = 256;

/// An extent's start, size and origin, or the phis or slots for them.
type Parts<'c> = [Value<'c>; 3];

/// Writes the extent of a root.
pub type OfRoot<'a, 'c> = &'a mut dyn FnMut(Root<Value<'c>>) -> Extent<Value<'c>>;

pub struct Finder<'m, 'c> {
    module: &'m Module<'c>,
    /// What holds for the whole function is computed before this instruction.
    start: Value<'c>,
    /// What comes before even that, as `members::at_top` gives it.
    members: Vec<Value<'c>>,
    found: FxHashMap<Value<'c>, Parts<'c>>,
    /// By stack slot. None if the slot is used in ways that cannot be followed.
    companions: FxHashMap<Value<'c>, Option<Parts<'c>>>,
    /// Phis and stores whose extents are yet to be passed on. A list, so that long chains need no recursion.
    unfinished: Vec<(Value<'c>, Parts<'c>)>,
}

/// The pointer without its offsets and casts.
pub fn root_of(mut pointer: Value) -> Value {
    let keeps_object = |value: Value| match value.opcode() {
        Some(LLVMGetElementPtr | LLVMAddrSpaceCast | LLVMBitCast | LLVMFreeze) => true,
        _ => value.callee().is_some_and(|callee| callee.name().starts_with("llvm.ptrmask")),
    };
    while keeps_object(pointer) {
        pointer = pointer.operand(0);
    }
    pointer
}

/// The pointers that a phi or a select chooses from.
fn merged<'c>(value: Value<'c>) -> Option<impl Iterator<Item = Value<'c>> + use<'c>> {
    match value.opcode()? {
        opcode @ (LLVMPHI | LLVMSelect) => {
            Some(value.operands().skip(if opcode == LLVMSelect { 1 } else { 0 }))
        }
        _ => None,
    }
}

/// The one root of all that merges into a pointer, as in one that steps through an array.
pub fn only_source(pointer: Value) -> Option<Value> {
    let mut pending = vec![pointer];
    let mut seen = FxHashSet::default();
    let mut source = None;
    while let Some(root) = pending.pop().map(root_of) {
        if !seen.insert(root) {
            continue;
        }
        match merged(root) {
            Some(parts) if seen.len() < MOST_MERGED => pending.extend(parts),
            None if source.is_none() => source = Some(root),
            _ => return None,
        }
    }
    source
}

/// The parameter, variable or member of an argument that a pointer surely comes from.
pub fn fixed_source<'c>(pointer: Value<'c>, members: &[Value<'c>]) -> Option<Value<'c>> {
    only_source(pointer)
        .filter(|root| root.is_variable() || root.as_parameter().is_some() || members.contains(root))
}

/// The pointer that a number was made of, and then perhaps moved on from. Assembly takes shared addresses as such numbers.
pub fn pointer_behind(number: Value) -> Option<Value> {
    /// The work doubles with each.
    const MOST_STEPS: u32 = 8;
    pointer_within_steps(number, MOST_STEPS)
}

fn pointer_within_steps(number: Value, steps: u32) -> Option<Value> {
    let steps = steps.checked_sub(1)?;
    let behind = |index| pointer_within_steps(number.operand(index), steps);
    match number.opcode()? {
        LLVMPtrToInt => Some(number.operand(0)),
        LLVMTrunc | LLVMZExt | LLVMFreeze => behind(0),
        LLVMAdd | LLVMOr | LLVMXor => behind(0).xor(behind(1)),
        LLVMSub if behind(1).is_none() => behind(0),
        _ => None,
    }
}

impl<'m, 'c> Finder<'m, 'c> {
    pub fn new(module: &'m Module<'c>, start: Value<'c>, members: Vec<Value<'c>>) -> Self {
        Finder {
            module,
            start,
            members,
            found: FxHashMap::default(),
            companions: FxHashMap::default(),
            unfinished: Vec::new(),
        }
    }

    pub fn extent_of(&mut self, pointer: Value<'c>, of_root: OfRoot<'_, 'c>) -> Extent<Value<'c>> {
        let [start, size, origin] = self.find(pointer, of_root, 0);
        while let Some((user, destinations)) = self.unfinished.pop() {
            if user.opcode() == Some(LLVMStore) {
                self.finish_store(user, destinations, of_root);
            } else {
                self.finish_phi(user, destinations, of_root);
            }
        }
        Extent { start, size, origin }
    }

    fn finish_store(&mut self, store: Value<'c>, slots: Parts<'c>, of_root: OfRoot<'_, 'c>) {
        let parts = self.find(store.operand(0), of_root, 0);
        let builder = Builder::before(self.module, store, store.location());
        for (part, slot) in parts.into_iter().zip(slots) {
            builder.store(part, slot);
        }
    }

    fn finish_phi(&mut self, pointers: Value<'c>, phis: Parts<'c>, of_root: OfRoot<'_, 'c>) {
        for (edge, incoming) in (0..).zip(pointers.operands()) {
            for (phi, part) in phis.into_iter().zip(self.find(incoming, of_root, 0)) {
                phi.add_incoming(pointers, edge, part);
            }
        }
    }

    fn find(&mut self, pointer: Value<'c>, of_root: OfRoot<'_, 'c>, depth: usize) -> Parts<'c> {
        let nearest = root_of(pointer);
        if let Some(&parts) = self.found.get(&nearest) {
            return parts;
        }
        let root = only_source(nearest).unwrap_or(nearest);
        let parts = match self.found.get(&root) {
            Some(&parts) => parts,
            None => self.compute(root, of_root, depth),
        };
        self.found.extend([(root, parts), (nearest, parts)]);
        parts
    }

    fn compute(&mut self, pointer: Value<'c>, of_root: OfRoot<'_, 'c>, depth: usize) -> Parts<'c> {
        let (module, long) = (self.module, self.module.int(64));
        if pointer.opcode() == Some(LLVMPHI) {
            let builder = Builder::before(module, pointer, None);
            let phis = [(); 3].map(|()| builder.phi(long));
            self.unfinished.push((pointer, phis));
            return phis;
        }
        if pointer.opcode() == Some(LLVMSelect) && depth < MOST_MERGED {
            let [yes, no] = [1, 2].map(|index| self.find(pointer.operand(index), of_root, depth + 1));
            let builder = Builder::before(module, pointer, pointer.location());
            return [0, 1, 2].map(|part| builder.select(pointer.operand(0), [yes[part], no[part]]));
        }
        if pointer.opcode() == Some(LLVMLoad)
            && let Some(slots) = self.companions_of(pointer.operand(0))
        {
            let builder = Builder::before(module, pointer, pointer.location());
            return slots.map(|slot| builder.load(long, slot, 8));
        }
        let (spot, line) = self.place_after(pointer);
        let Extent { start, size, origin } =
            of_root(Root { pointer, kind: self.kind_of(pointer), spot, line });
        [start, size, origin]
    }

    fn is_there_from_start(&self, root: Value<'c>) -> bool {
        let is_fixed_slot = || root.is_stack_slot() && root.shares_block_with(self.start);
        !root.is_instruction() || is_fixed_slot() || self.members.contains(&root)
    }

    fn place_after(&self, root: Value<'c>) -> (Spot<Value<'c>>, Line<Value<'c>>) {
        if self.is_there_from_start(root) {
            return (Spot::Before(self.start), Line::Declaration);
        }
        (Spot::After(root), if root.location().is_some() { Line::Of(root) } else { Line::Declaration })
    }

    fn kind_of(&self, root: Value<'c>) -> RootKind<Value<'c>> {
        let module = self.module;
        if root.is_stack_slot() {
            let count = root.operand(0).as_integer();
            return match count.and_then(|count| count.checked_mul(module.stride_of(root.allocated_type()))) {
                Some(bytes @ 1..) => RootKind::Local { bytes },
                _ => RootKind::Other,
            };
        }
        let variable = match variables::by_value_argument(module, root) {
            Some(argument) => argument,
            None if root.is_variable() => variables::describe(module, root),
            None if root.as_parameter().is_some() || self.members.contains(&root) => {
                return RootKind::Parameter;
            }
            None => return RootKind::Other,
        };
        match variable.description.size {
            Some(bytes) => RootKind::Variable(variable, Term::Number(bytes)),
            None if variable.space == Space::Shared => {
                RootKind::Variable(variable, Term::Special(Special::DynamicSharedBytes))
            }
            None => RootKind::Other,
        }
    }

    fn companions_of(&mut self, slot: Value<'c>) -> Option<Parts<'c>> {
        if let Some(&known) = self.companions.get(&slot) {
            return known;
        }
        let companions = if holds_only_pointers(slot) { Some(self.add_companions(slot)) } else { None };
        self.companions.insert(slot, companions);
        companions
    }

    fn add_companions(&mut self, slot: Value<'c>) -> Parts<'c> {
        let long = self.module.int(64);
        let builder = Builder::before(self.module, slot, None);
        let companions = [(); 3].map(|()| builder.stack_slot(long));
        // A pointer that is used before it is set vouches for nothing.
        let next = slot.next().filter(|_| !self.is_there_from_start(slot)).unwrap_or(self.start);
        let builder = Builder::before(self.module, next, slot.function().declared_at());
        for companion in companions {
            builder.store(long.zero(), companion);
        }
        let stores = slot.users().filter(|user| user.opcode() == Some(LLVMStore));
        self.unfinished.extend(stores.map(|store| (store, companions)));
        companions
    }
}

/// Whether it is a stack slot whose address goes nowhere, and in which only pointers are stored.
fn holds_only_pointers<'c>(slot: Value<'c>) -> bool {
    let is_simple_use = |user: Value<'c>| match user.opcode() {
        Some(LLVMLoad) => true,
        Some(LLVMStore) => user.operand(0) != slot && user.operand(0).ty().address_space().is_some(),
        _ => user.is_lifetime_marker(),
    };
    slot.is_stack_slot() && slot.users().all(is_simple_use)
}
