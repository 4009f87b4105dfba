//! What each access promises about other kernels, for the check of streams and for `query races`.

use super::modes::check::ordering;
use super::operation::{Access, Function, Handle};
use crate::abi::checks::Strength;
use citrace::model::{Op, Sharing};
use rustc_hash::FxHashSet;

/// What a whole function adds to that.
pub struct Surroundings<V> {
    may_fence: bool,
    /// None if it never waits for the grid before it.
    before_grid_wait: Option<FxHashSet<V>>,
}

impl<V> Default for Surroundings<V> {
    fn default() -> Self {
        Surroundings { may_fence: false, before_grid_wait: None }
    }
}

impl<V: Handle> Surroundings<V> {
    pub fn of(function: &Function<V>) -> Self {
        let is_self_contained = function.is_kernel && !function.calls_out;
        let prelude = function.prelude.iter().copied().filter(|_| is_self_contained);
        Surroundings {
            may_fence: function.machinery.fences || !is_self_contained,
            before_grid_wait: function.machinery.grid_waits.then(|| prelude.collect()),
        }
    }

    /// Of an instruction's accesses, if they are plain.
    pub fn plain(&self, instruction: V) -> Sharing {
        let follows_grid_wait =
            self.before_grid_wait.as_ref().is_some_and(|before| !before.contains(&instruction));
        Sharing { follows_grid_wait, ..Sharing::default() }
    }

    pub fn of_access(&self, instruction: V, access: &Access<V>) -> Sharing {
        let promised = of_strength(access.op, ordering::strength(access), self.may_fence);
        Sharing {
            acquires: promised.acquires && access.uses.is_kept,
            follows_grid_wait: self.plain(instruction).follows_grid_wait,
            ..promised
        }
    }
}

/// An atomic that is only for its block or its cluster promises other kernels nothing.
pub fn of_strength(op: Op, strength: Strength, may_fence: bool) -> Sharing {
    let is_strong = matches!(strength, Strength::Polled | Strength::AtomicEverywhere)
        || (strength == Strength::Volatile && op == Op::Store);
    Sharing {
        is_strong,
        releases: is_strong && op != Op::Load && may_fence,
        acquires: is_strong && op != Op::Store,
        follows_grid_wait: false,
    }
}
