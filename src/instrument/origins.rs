//! Follows each pointer back to the object that it came from, and computes that object's extent beside it.
//!
//! Variables and stack arrays are known here. Any other pointer is looked up by its value where it first appears:
//! as an argument, the result of a call, or something loaded from memory.

use super::pointer::{self, GENERIC};
use crate::llvm::{Builder, Module, Opcode, Value};
use citrace::model::Space;
use rustc_hash::{FxHashMap, FxHashSet};

/// Past this many values, the pointers that merge into one are not followed. That keeps the pass linear.
const MOST_MERGED: usize = 256;

/// Three 64-bit integers.
#[derive(Clone, Copy)]
pub struct Extent<'c> {
    /// As a generic address.
    pub start: Value<'c>,
    pub size: Value<'c>,
    /// Names the object if it is known, and else is the pointer that was looked up.
    pub origin: Value<'c>,
}

impl<'c> Extent<'c> {
    fn parts(self) -> [Value<'c>; 3] {
        [self.start, self.size, self.origin]
    }

    fn of([start, size, origin]: [Value<'c>; 3]) -> Self {
        Extent { start, size, origin }
    }
}

/// What the finder needs of the hooks.
pub trait Source<'c> {
    /// The start and size for a pointer.
    fn look_up(&mut self, builder: &Builder<'_, 'c>, pointer: Value<'c>) -> [Value<'c>; 2];
    /// The origin that stands for a variable or a stack slot.
    fn name(&mut self, object: Value<'c>) -> u64;
}

pub struct Finder<'m, 'c> {
    module: &'m Module<'c>,
    /// What holds for the whole function is computed before this instruction.
    start: Value<'c>,
    found: FxHashMap<Value<'c>, Extent<'c>>,
    /// Unoptimised code keeps its pointers in stack slots, and each such slot gets three beside it.
    companions: FxHashMap<Value<'c>, Option<[Value<'c>; 3]>>,
    /// Phis and stores whose extents are yet to be passed on. A list, so that long chains need no recursion.
    unfinished: Vec<(Value<'c>, [Value<'c>; 3])>,
}

/// The pointer without its offsets and casts.
pub fn root_of(mut pointer: Value) -> Value {
    let is_mask =
        |value: Value| value.callee().is_some_and(|callee| callee.name().starts_with("llvm.ptrmask"));
    while matches!(
        pointer.opcode(),
        Some(
            Opcode::LLVMGetElementPtr | Opcode::LLVMAddrSpaceCast | Opcode::LLVMBitCast | Opcode::LLVMFreeze
        )
    ) || is_mask(pointer)
    {
        pointer = pointer.operand(0);
    }
    pointer
}

fn merged<'c>(value: Value<'c>) -> Option<impl Iterator<Item = Value<'c>> + use<'c>> {
    match value.opcode()? {
        opcode @ (Opcode::LLVMPHI | Opcode::LLVMSelect) => {
            Some(value.operands().skip((opcode == Opcode::LLVMSelect).into()))
        }
        _ => None,
    }
}

/// The one root of all that merges into a phi or a select, as in a pointer that steps through an array.
fn only_source(merge: Value) -> Option<Value> {
    let (mut pending, mut seen, mut source) = (vec![merge], FxHashSet::default(), None);
    while let Some(root) = pending.pop().map(root_of) {
        match (seen.insert(root), merged(root)) {
            (false, _) => {}
            (true, Some(parts)) if seen.len() < MOST_MERGED => pending.extend(parts),
            _ if source.replace(root).is_some() || merged(root).is_some() => return None,
            _ => {}
        }
    }
    source
}

/// The parameter or variable that a pointer surely comes from.
pub fn fixed_source(pointer: Value) -> Option<Value> {
    only_source(pointer).filter(|root| root.is_variable() || root.as_parameter().is_some())
}

impl<'m, 'c> Finder<'m, 'c> {
    pub fn new(module: &'m Module<'c>, start: Value<'c>) -> Self {
        Finder {
            module,
            start,
            found: FxHashMap::default(),
            companions: FxHashMap::default(),
            unfinished: Vec::new(),
        }
    }

    pub fn extent_of(&mut self, pointer: Value<'c>, source: &mut dyn Source<'c>) -> Extent<'c> {
        let extent = self.find(pointer, source, 0);
        while let Some((user, parts)) = self.unfinished.pop() {
            if user.opcode() == Some(Opcode::LLVMStore) {
                let (stored, builder) = (
                    self.find(user.operand(0), source, 0),
                    Builder::before(self.module, user, user.location()),
                );
                for (value, slot) in stored.parts().into_iter().zip(parts) {
                    builder.store(value, slot);
                }
                continue;
            }
            for (index, incoming) in (0..).zip(user.operands()) {
                parts
                    .into_iter()
                    .zip(self.find(incoming, source, 0).parts())
                    .for_each(|(phi, value)| phi.add_incoming(user, index, value));
            }
        }
        extent
    }

    fn find(&mut self, pointer: Value<'c>, source: &mut dyn Source<'c>, depth: usize) -> Extent<'c> {
        let mut root = root_of(pointer);
        if let Some(&extent) = self.found.get(&root) {
            return extent;
        }
        let named = root;
        root = merged(root).and_then(|_| only_source(root)).unwrap_or(root);
        let extent = self.found.get(&root).copied().unwrap_or_else(|| self.compute(root, source, depth));
        self.found.extend([(root, extent), (named, extent)]);
        extent
    }

    fn after(&self, root: Value<'c>) -> Builder<'m, 'c> {
        let is_at_start = !root.is_instruction()
            || root.opcode() == Some(Opcode::LLVMAlloca) && root.shares_block_with(self.start);
        let next = std::iter::successors(Some(root).filter(|_| !is_at_start), |value| value.next())
            .skip(1)
            .find(|next| next.opcode() != Some(Opcode::LLVMPHI));
        let place = next.unwrap_or(self.start);
        Builder::before(self.module, place, next.and(root.location()).or(place.function().declared_at()))
    }

    fn compute(&mut self, root: Value<'c>, source: &mut dyn Source<'c>, depth: usize) -> Extent<'c> {
        let (module, long) = (self.module, self.module.int(64));
        match root.opcode() {
            Some(Opcode::LLVMPHI) => {
                let builder = Builder::before(module, root, None);
                let phis = [(); 3].map(|()| builder.phi(long));
                self.unfinished.push((root, phis));
                return Extent::of(phis);
            }
            Some(Opcode::LLVMSelect) if depth < MOST_MERGED => {
                let [yes, no] = [1, 2].map(|index| self.find(root.operand(index), source, depth + 1).parts());
                let builder = Builder::before(module, root, root.location());
                return Extent::of(
                    [0, 1, 2].map(|part| builder.select(root.operand(0), [yes[part], no[part]])),
                );
            }
            Some(Opcode::LLVMLoad) => {
                if let Some(slots) = self.companions_of(root.operand(0)) {
                    let builder = Builder::before(module, root, root.location());
                    return Extent::of(slots.map(|slot| builder.load(long, slot, 8)));
                }
            }
            _ => {}
        }
        let builder = self.after(root);
        let address = builder.to_integer(builder.to_pointer(root, module.pointer(GENERIC)), 64);
        match self.size_of(&builder, root) {
            Some(size) => Extent { start: address, size, origin: long.constant(source.name(root)) },
            None => {
                let [start, size] = source.look_up(&builder, root);
                Extent { start, size, origin: address }
            }
        }
    }

    /// Of a variable, a stack slot or an argument that is passed by value.
    fn size_of(&self, builder: &Builder<'_, 'c>, root: Value<'c>) -> Option<Value<'c>> {
        let module = self.module;
        let bytes = match root.opcode() {
            Some(Opcode::LLVMAlloca) => {
                module.stride_of(root.allocated_type()).checked_mul(root.operand(0).as_integer()?)?
            }
            _ if root.is_variable() => module.size_of(root.value_type()),
            _ => module.size_of(root.by_value_type()?),
        };
        if bytes == 0 && pointer::space_of(root) == Some(Space::Shared) {
            return Some(builder.to_integer(
                builder.call(
                    module.declare("llvm.nvvm.read.ptx.sreg.dynamic_smem_size", module.int(32), &[]),
                    &[],
                ),
                64,
            ));
        }
        (bytes != 0).then(|| module.int(64).constant(bytes))
    }

    fn companions_of(&mut self, slot: Value<'c>) -> Option<[Value<'c>; 3]> {
        if let Some(&known) = self.companions.get(&slot) {
            return known;
        }
        let is_pointer = |value: Value| value.ty().address_space().is_some();
        let is_simple_use = |user: Value<'c>| match user.opcode() {
            Some(Opcode::LLVMLoad) => true,
            Some(Opcode::LLVMStore) => user.operand(0) != slot && is_pointer(user.operand(0)),
            _ => user.is_lifetime_marker(),
        };
        let companions =
            (slot.opcode() == Some(Opcode::LLVMAlloca) && slot.users().all(is_simple_use)).then(|| {
                let builder = Builder::before(self.module, slot, None);
                let slots = [(); 3].map(|()| builder.stack_slot(self.module.int(64)));
                // A pointer that is used before it is set vouches for nothing.
                let builder = self.after(slot);
                for companion in slots {
                    builder.store(self.module.int(64).zero(), companion);
                }
                self.unfinished.extend(
                    slot.users()
                        .filter(|user| user.opcode() == Some(Opcode::LLVMStore))
                        .map(|store| (store, slots)),
                );
                slots
            });
        *self.companions.entry(slot).or_insert(companions)
    }
}
