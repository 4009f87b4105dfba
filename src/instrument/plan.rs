//! Finds what accesses have in common, so that one hook can stand for several.
//!
//! A *stretch* is a run of operations that the same lanes execute together. Within it, a *group* is the accesses
//! that lie constant distances apart. Nothing here depends on what the hooks will do.

use super::access::{Access, Address, Effect, Operation};
use super::address::{self, Base};
use super::pointer::Target;
use crate::llvm::{Module, Opcode, Value};
use citrace::model::{Layout, Space};
use std::ops::Range;

/// Bounds the work on a stretch, which is quadratic.
const LONGEST_STRETCH: usize = citrace::model::MOST_FOLLOWERS as usize;

pub struct Plan<'c> {
    /// They cover the operations, in order.
    pub stretches: Vec<Range<usize>>,
    /// One for each operation.
    pub steps: Vec<Step<'c>>,
}

pub struct Step<'c> {
    /// The first operation of the group.
    pub leader: usize,
    /// Of an access through a pointer: its base, and its constant distance from that.
    pub place: Option<(Base<'c>, i64)>,
    pub layout: Layout,
}

impl Step<'_> {
    pub fn offset(&self) -> i64 {
        self.place.as_ref().map_or(0, |&(_, offset)| offset)
    }
}

impl<'c> Operation<'c> {
    pub fn access(&self) -> Option<&Access<'c>> {
        if let Effect::Access(access) = &self.effect { Some(access) } else { None }
    }

    /// The space, if every lane that gets here makes exactly one access, and to that space.
    pub fn sure_space(&self) -> Option<Space> {
        let Access { target: Target::Known(space), length: None, only_if: None, .. } = self.access()? else {
            return None;
        };
        Some(*space)
    }

    /// Atomics and volatile accesses may wait for other threads, and lanes can part or meet there.
    fn is_ordinary(&self) -> bool {
        let is_plain = match self.instruction.opcode() {
            Some(Opcode::LLVMLoad | Opcode::LLVMStore) => self.instruction.is_plain(),
            _ => self.instruction.callee().is_some_and(|callee| callee.name().starts_with("llvm.mem")),
        };
        is_plain && self.sure_space().is_some()
    }
}

/// Whether lanes that execute `from` go on to `to` together, with nothing between that orders or waits.
fn runs_into<'c>(from: Value<'c>, to: Value<'c>) -> bool {
    let is_quiet = |instruction: &Value| match instruction.callee() {
        Some(callee) if callee.is_function() => {
            callee.name().starts_with("llvm.")
                && callee.touches_no_memory()
                && !callee.has_attribute("convergent")
        }
        Some(callee) => callee.as_assembly().is_some_and(|(text, _)| text.is_empty()),
        None => instruction.opcode() != Some(Opcode::LLVMFence),
    };
    from == to
        || std::iter::successors(from.next(), |between| Some(*between).filter(is_quiet)?.next())
            .any(|next| next == to)
}

impl<'c> Plan<'c> {
    /// Without `grouping`, each operation stands alone, as a debugger needs.
    pub fn of(module: &Module<'c>, operations: &[Operation<'c>], grouping: bool) -> Plan<'c> {
        let mut plan = Plan { stretches: Vec::new(), steps: Vec::new() };
        for (index, operation) in operations.iter().enumerate() {
            let joins = |stretch: &&mut Range<usize>| {
                let previous = &operations[index - 1];
                grouping
                    && stretch.len() < LONGEST_STRETCH
                    && previous.is_ordinary()
                    && operation.is_ordinary()
                    && runs_into(previous.instruction, operation.instruction)
            };
            match plan.stretches.last_mut().filter(joins) {
                Some(stretch) => stretch.end += 1,
                None => plan.stretches.push(index..index + 1),
            }
            let mut step = Step { leader: index, place: None, layout: Layout::default() };
            if let Some(&Address::Pointer { pointer, offset }) =
                operation.access().map(|access| &access.address)
            {
                let linear = address::of(module, pointer);
                let root = Some(linear.base.root).filter(|root| root.is_variable());
                step.layout = Layout {
                    variable: root.map(|root| super::variables::describe(module, root).name),
                    struct_bytes: linear.struct_bytes,
                    ..step.layout
                };
                let is_akin = |&other: &usize| {
                    plan.steps[other].place.as_ref().is_some_and(|(base, _)| *base == linear.base)
                        && operations[other].sure_space() == operation.sure_space()
                };
                step.leader = (plan.stretches.last().map_or(index, |stretch| stretch.start)..index)
                    .find(is_akin)
                    .unwrap_or(index);
                step.place = Some((linear.base, linear.offset.wrapping_add(offset)));
            }
            plan.steps.push(step);
        }
        plan
    }
}
