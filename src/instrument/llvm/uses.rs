//! What becomes of a value that is read, which tells a poll, a ticket and a copy from other reads.
//!
//! The walks are short, and must give the same answer under `-G` as optimised. So they follow a value through stack
//! slots, and ignore the arms that the optimiser would remove. A use that is further away is missed.

use crate::instrument::operation::Uses;
use crate::llvm::{Opcode::*, Value};

const DEEPEST_USE: u32 = 4;
const DEEPEST_BRANCH: u32 = 8;
const DEEPEST_MOVE: u32 = 3;
/// The users of each value that the search for a branch follows.
const WIDEST_SEARCH: usize = 4;

pub fn of(value: Value) -> Uses {
    Uses {
        is_kept: value.users().next().is_some(),
        is_used: reaches(value, &|_| true, DEEPEST_USE),
        decides_a_branch: decides_a_branch(value, DEEPEST_BRANCH),
        is_compared: reaches(value, &Value::tests_equality, DEEPEST_USE),
    }
}

/// Whether it is only stored again, whole or in parts.
pub fn is_only_moved(value: Value) -> bool {
    is_only_moved_within(value, DEEPEST_MOVE)
}

fn is_only_moved_within(value: Value, depth: u32) -> bool {
    value.users().all(|user| match user.opcode() {
        Some(LLVMStore) => user.operand(0) == value,
        Some(LLVMExtractElement | LLVMInsertElement | LLVMShuffleVector | LLVMBitCast) => {
            depth > 0 && is_only_moved_within(user, depth - 1)
        }
        _ => false,
    })
}

fn live_users<'c>(value: Value<'c>) -> impl Iterator<Item = Value<'c>> {
    value.users().filter(|user| !user.is_in_dead_arm())
}

/// The stack slot that an instruction stores to.
fn slot_of(user: Value) -> Option<Value> {
    (user.opcode() == Some(LLVMStore) && user.operand(1).opcode() == Some(LLVMAlloca))
        .then(|| user.operand(1))
}

/// Whether such an instruction may use the value.
fn reaches<'c>(value: Value<'c>, is_sought: &dyn Fn(Value<'c>) -> bool, depth: u32) -> bool {
    let reaches_from_slot = |slot: Value<'c>| {
        live_users(slot).any(|user| match user.opcode() {
            Some(LLVMStore) if user.operand(0) != slot => false,
            Some(LLVMLoad) => reaches(user, is_sought, depth - 1),
            _ => is_sought(user),
        })
    };
    live_users(value).any(|user| {
        if depth == 0 {
            is_sought(user)
        } else if let Some(slot) = slot_of(user) {
            reaches_from_slot(slot)
        } else if user.opcode() == Some(LLVMBitCast) {
            reaches(user, is_sought, depth - 1)
        } else {
            is_sought(user)
        }
    })
}

fn decides_a_branch(value: Value, depth: u32) -> bool {
    let leads_to_branch = |user: Value| {
        if let Some(slot) = slot_of(user) {
            let mut loads =
                live_users(slot).take(WIDEST_SEARCH).filter(|load| load.opcode() == Some(LLVMLoad));
            return loads.any(|load| decides_a_branch(load, depth / 2));
        }
        match user.opcode() {
            Some(LLVMBr | LLVMSwitch) => true,
            Some(
                LLVMICmp | LLVMFCmp | LLVMAnd | LLVMOr | LLVMXor | LLVMLShr | LLVMTrunc | LLVMZExt | LLVMSExt
                | LLVMSelect | LLVMPHI | LLVMExtractValue,
            ) => decides_a_branch(user, depth - 1),
            _ => user.is_empty_assembly() && decides_a_branch(user, depth - 1),
        }
    };
    depth > 0 && live_users(value).take(WIDEST_SEARCH).any(leads_to_branch)
}
