//! What `check` takes on trust in Triton's kernels.
//!
//! Their author has no threads and no shared memory. The compiler reads shared slots that it never wrote, and has
//! spare threads repeat others' loads, and is right to. So only global memory is checked, and a block is one actor.
//!
//! The race check keeps the shared memory of a kernel that has bulk copies, and holds those and `wgmma` against the rest.

use super::ordering;
use crate::abi::checks::Strength;
use crate::instrument::machinery::Machinery;
use crate::instrument::operation::{Function, Operation};
use citrace::model::{Check, Checks, Language, Space};

pub fn leave_out_what_is_trusted<V>(function: &mut Function<V>, checks: Checks) {
    let has_bulk_copies =
        function.operations.iter().filter_map(Operation::bulk).any(|bulk| bulk.write.is_some());
    if function.language != Language::Triton || (has_bulk_copies && checks.has(Check::Race)) {
        return;
    }
    let is_shared = |operation: &Operation<V>| {
        operation.bulk().is_some_and(|bulk| bulk.write.is_none())
            || operation.access().is_some_and(|access| access.target.known_space() == Some(Space::Shared))
    };
    // What follows is in step with what is left only if that which is left out was.
    let mut is_in_step = true;
    function.operations.retain_mut(|operation| {
        is_in_step &= operation.is_in_step;
        if is_shared(operation) {
            return false;
        }
        operation.is_in_step = std::mem::replace(&mut is_in_step, true);
        true
    });
    function.variables.retain(|variable| variable.space != Space::Shared);

    // Barriers matter only to carry one thread's signal from another block to the rest of its own.
    let mut accesses = function.operations.iter().filter_map(Operation::access);
    if !function.calls_out
        && function.is_kernel
        && accesses.all(|access| ordering::strength(access) < Strength::Volatile)
    {
        function.events.clear();
        function.machinery = Machinery { grid_waits: function.machinery.grid_waits, ..Machinery::default() };
    }
}
