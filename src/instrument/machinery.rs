//! Which kinds of synchronisation some code has. `check` gives a block only the state that those need.

use crate::ptx::{Instruction, Memory, Order, Scope};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Machinery {
    /// Asynchronous accesses.
    pub groups: bool,
    /// Some warps meet without the others, or meet other blocks.
    pub clocks: bool,
    /// `mbarrier` objects.
    pub gates: bool,
    /// Shuffles and the like.
    pub masks: bool,
    /// Releases that other kernels can acquire.
    pub fences: bool,
    /// `griddepcontrol.wait`.
    pub grid_waits: bool,
}

impl Machinery {
    pub fn of(instruction: &Instruction) -> Machinery {
        let (memory, semantics) = (instruction.memory(), instruction.semantics());
        let gates = semantics.order == Order::BarrierInMemory;
        let clocks = gates
            || matches!(memory, Memory::BulkCopy | Memory::Descriptors)
            || matches!(semantics.order, Order::PartialBarrier { .. })
            || semantics.scope == Scope::Cluster && semantics.order == Order::Release;
        Machinery {
            groups: clocks || memory == Memory::Copy,
            clocks,
            gates,
            masks: instruction.lane_mask().is_some(),
            fences: semantics.order == Order::Release && semantics.scope == Scope::Device,
            grid_waits: instruction.opcode() == "griddepcontrol" && instruction.has("wait"),
        }
    }

    /// Whether a thread that has run it may have waited for the grid before its own, or have met one that has.
    pub fn ends_prelude(instruction: &Instruction) -> bool {
        Machinery::of(instruction).grid_waits || instruction.semantics().order != Order::Nothing
    }

    /// A kernel that calls nothing has its own alone.
    pub fn within(self, unit: Machinery, is_self_contained: bool) -> Machinery {
        if is_self_contained { self } else { unit }
    }
}

impl FromIterator<Machinery> for Machinery {
    fn from_iter<I: IntoIterator<Item = Machinery>>(parts: I) -> Machinery {
        parts.into_iter().fold(Machinery::default(), |all, part| Machinery {
            groups: all.groups || part.groups,
            clocks: all.clocks || part.clocks,
            gates: all.gates || part.gates,
            masks: all.masks || part.masks,
            fences: all.fences || part.fences,
            grid_waits: all.grid_waits || part.grid_waits,
        })
    }
}
