//! The one table of what PTX instructions do to memory and to the order of threads' accesses.
//!
//! It serves whole modules, inline assembly, and NVVM's intrinsics, which are named like the instructions that they
//! become. The simulator has a decoder of its own and must not use this one: `--audit` compares the two.
//!
//! The ordering is coarser than the PTX manual's. Every fence is a release, a proxy fence too. Cluster scope is taken
//! for device scope, and a wait for some asynchronous copies for a wait for all.

use super::{Instruction, Operand};
use citrace::model::Op;

/// How an instruction names the memory that it touches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Memory {
    Nothing,
    /// One value of the instruction's type, at its address.
    Typed(Op),
    /// An `mbarrier` object of 8 bytes.
    BarrierObject(Op),
    /// From its second address to its first.
    Copy,
    /// Each of the first lanes names one 16-byte row.
    MatrixRows(Op),
    /// A whole matrix, by its start and its stride.
    Matrix(Op),
    /// Shared memory that only descriptors name.
    Descriptors,
    Texture(Op),
    /// It has an address, and is not in the table.
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Scope {
    Block,
    #[default]
    Device,
}

/// What an access promises about other threads.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Consistency {
    #[default]
    Weak,
    /// It moves bytes whatever they mean, so some may be padding.
    Untyped,
    /// It happens at some time before its thread waits for it.
    Asynchronous,
    Volatile,
    Atomic(Scope),
}

/// How an instruction orders other accesses.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Order {
    #[default]
    Nothing,
    WarpBarrier,
    /// All the block's threads meet. If it `is_aligned`, they must do so at this very instruction.
    BlockBarrier {
        is_aligned: bool,
    },
    /// Some threads meet, at a named barrier, a cluster's or an `mbarrier`.
    Meeting {
        arrives: bool,
        completes_copies: bool,
    },
    CopyWait,
    /// A fence, or an access that makes earlier ones visible.
    Release,
}

/// What an operation means for other threads. The LLVM front end gives its own instructions one too.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Semantics {
    pub consistency: Consistency,
    pub order: Order,
    /// Of the order, and of what a read acquires.
    pub scope: Scope,
    /// An atomic that writes a value which owes nothing to the old one.
    pub is_exchange: bool,
    /// A compare-and-swap that orders nothing, as `atomicCAS` is.
    pub is_relaxed_swap: bool,
    /// The whole warp must execute it, so no lane can skip it.
    pub is_collective: bool,
}

/// The part that an instruction plays in ordering, before its modifiers are looked at.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// None, unless it is marked as a release or signals an `mbarrier`.
    AsMarked,
    Fence,
    Barrier,
    WarpBarrier,
    CopyWait,
}

/// Opcodes, the modifiers of which one must be there if any are named, and the meaning. The first match counts.
type Row = (&'static [&'static str], &'static [&'static str], Memory, Role);

const WAITS: &[&str] = &["wait", "test_wait", "try_wait", "wait_group", "wait_all"];

#[rustfmt::skip]
const TABLE: &[Row] = {
    use {Memory::*, Op::*, Role::*};
    &[
        (&["ld", "st"],                   &["param"],                            Nothing,               AsMarked),
        (&["ld", "ldu"],                  &[],                                   Typed(Load),           AsMarked),
        (&["st"],                         &[],                                   Typed(Store),          AsMarked),
        (&["atom", "red", "atomic"],      &[],                                   Typed(Atomic),         AsMarked),
        (&["mbarrier"],                   &["pending_count", "pending"],         Nothing,               AsMarked),
        (&["mbarrier"],                   &["init", "inval"],                    BarrierObject(Store),  AsMarked),
        (&["mbarrier"],                   WAITS,                                 BarrierObject(Load),   AsMarked),
        (&["mbarrier"],                   &[],                                   BarrierObject(Atomic), AsMarked),
        (&["cp"],                         WAITS,                                 Nothing,               CopyWait),
        (&["cp"],                         &["commit", "commit_group", "prefetch"], Nothing,             AsMarked),
        (&["cp"],                         &["arrive"],                           BarrierObject(Atomic), AsMarked),
        (&["cp"],                         &[],                                   Copy,                  AsMarked),
        (&["ldmatrix"],                   &["m8n8"],                             MatrixRows(Load),      AsMarked),
        (&["stmatrix"],                   &["m8n8"],                             MatrixRows(Store),     AsMarked),
        (&["wmma"],                       &["load"],                             Matrix(Load),          AsMarked),
        (&["wmma"],                       &["store"],                            Matrix(Store),         AsMarked),
        (&["wgmma"],                      &["mma_async"],                        Descriptors,           AsMarked),
        (&["wgmma", "tcgen05"],           &["fence"],                            Nothing,               Fence),
        (&["tex", "tld4", "suld"],        &[],                                   Texture(Load),         AsMarked),
        (&["sust"],                       &[],                                   Texture(Store),        AsMarked),
        (&["sured"],                      &[],                                   Texture(Atomic),       AsMarked),
        (&["bar"],                        &["warp"],                             Nothing,               WarpBarrier),
        (&["bar", "barrier", "barrier0"], &[],                                   Nothing,               Barrier),
        (&["membar", "fence"],            &[],                                   Nothing,               Fence),
        (WITHOUT_ACCESS,                  &[],                                   Nothing,               AsMarked),
    ]
};

/// These take an address and move no data, or are intrinsics that LLVM says have side effects.
const WITHOUT_ACCESS: &[&str] = &[
    "activemask",
    "applypriority",
    "createpolicy",
    "discard",
    "elect",
    "exit",
    "getctarank",
    "griddepcontrol",
    "isspacep",
    "istypep",
    "mapa",
    "match",
    "mma",
    "nanosleep",
    "pm",
    "prefetch",
    "prefetchu",
    "read",
    "redux",
    "setmaxnreg",
    "shfl",
    "suq",
    "txq",
    "vote",
    "wgmma",
    "wmma",
];

impl Instruction {
    /// Whether a modifier is this word, alone or beside a `::`.
    fn says(&self, word: &str) -> bool {
        self.name.split(['.', ':']).any(|part| part == word)
    }

    fn says_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.says(word))
    }

    fn row(&self) -> Option<&'static Row> {
        let opcode = self.opcode();
        TABLE.iter().find(|(opcodes, words, ..)| {
            opcodes.contains(&opcode) && (words.is_empty() || self.says_any(words))
        })
    }

    pub fn is_in_table(&self) -> bool {
        self.row().is_some()
    }

    pub fn addresses(&self) -> impl Iterator<Item = &Operand> {
        self.operands.iter().filter(|operand| matches!(operand, Operand::Address(_)))
    }

    pub fn memory(&self) -> Memory {
        match self.row() {
            Some(&(_, _, memory, _)) => memory,
            None if self.addresses().next().is_some() => Memory::Unknown,
            None => Memory::Nothing,
        }
    }

    pub fn semantics(&self) -> Semantics {
        let order = self.order();
        let is_barrier = matches!(order, Order::Meeting { .. } | Order::BlockBarrier { .. });
        let is_within_block = (self.has("cta") || is_barrier) && !self.says("cluster");
        Semantics {
            consistency: self.consistency(),
            order,
            scope: if is_within_block { Scope::Block } else { Scope::Device },
            is_exchange: self.has("exch"),
            is_relaxed_swap: self.has("cas") && !self.says_any(&["relaxed", "acquire", "release", "acq_rel"]),
            is_collective: self.says_any(&["sync", "ldmatrix", "stmatrix", "wmma", "mbarrier"]),
        }
    }

    fn consistency(&self) -> Consistency {
        // `shared::cta` names a space, and no scope.
        let atomic = Consistency::Atomic(if self.has("cta") { Scope::Block } else { Scope::Device });
        match self.memory() {
            Memory::Typed(Op::Atomic) | Memory::BarrierObject(_) => atomic,
            Memory::Copy if self.has("bulk") => Consistency::Untyped,
            Memory::Copy => Consistency::Asynchronous,
            _ if self.says_any(&["relaxed", "acquire", "release", "mbarrier"]) => atomic,
            _ if self.has("volatile") => Consistency::Volatile,
            _ => Consistency::Weak,
        }
    }

    fn order(&self) -> Order {
        let meeting =
            Order::Meeting { arrives: !self.says_any(WAITS), completes_copies: self.opcode() == "cp" };
        match self.row().map_or(Role::AsMarked, |&(.., role)| role) {
            Role::Fence => Order::Release,
            Role::WarpBarrier => Order::WarpBarrier,
            Role::CopyWait => Order::CopyWait,
            Role::Barrier if self.says_any(&["cluster", "arrive"]) || self.has_thread_count() => meeting,
            Role::Barrier => {
                Order::BlockBarrier { is_aligned: self.opcode() != "barrier" || self.has("aligned") }
            }
            Role::AsMarked if self.says("mbarrier") => meeting,
            Role::AsMarked if self.says_any(&["release", "acq_rel"]) => Order::Release,
            Role::AsMarked => Order::Nothing,
        }
    }

    /// Of a barrier: whether it names how many threads take part, which may be fewer than the block has.
    fn has_thread_count(&self) -> bool {
        // A reduction has a result and a vote beside the barrier's number.
        let without_count = if self.has("red") { 3 } else { 1 };
        self.has("count") || self.operands.len() > without_count
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ptx::{Statement, parse_statements};

    fn instruction(text: &str) -> Instruction {
        let Some(Statement::Instruction(instruction)) = parse_statements(text).unwrap().pop() else {
            panic!("{text}")
        };
        instruction
    }

    #[test]
    fn an_unknown_instruction_counts_only_if_it_has_an_address() {
        assert_eq!(instruction("novel.u32 %r, [%a];").memory(), Memory::Unknown);
        assert_eq!(instruction("novel.u32 %r, %a;").memory(), Memory::Nothing);
        assert_eq!(instruction("prefetch.global.L2 [%a];").memory(), Memory::Nothing);
        assert_eq!(instruction("ld.param::entry.u32 %r, [p];").memory(), Memory::Nothing);
    }

    #[test]
    fn accesses_promise_what_the_manual_says() {
        let cases = [
            ("ld.global.nc.u32 %r, [%a];", Consistency::Weak),
            ("ld.volatile.shared.u32 %r, [%a];", Consistency::Volatile),
            ("ld.relaxed.cta.u32 %r, [%a];", Consistency::Atomic(Scope::Block)),
            ("atom.shared::cta.add.u32 %r, [%a], 1;", Consistency::Atomic(Scope::Device)),
            ("cp.async.ca.shared.global [%a], [%b], 4;", Consistency::Asynchronous),
        ];
        for (text, consistency) in cases {
            assert_eq!(instruction(text).semantics().consistency, consistency, "{text}");
        }
    }

    #[test]
    fn a_barrier_is_the_blocks_unless_it_counts_threads() {
        let partial = Order::Meeting { arrives: true, completes_copies: false };
        let cases = [
            ("bar.sync 1;", Order::BlockBarrier { is_aligned: true }),
            ("barrier.sync 0;", Order::BlockBarrier { is_aligned: false }),
            ("bar.red.popc.u32 %r, 1, %p;", Order::BlockBarrier { is_aligned: true }),
            ("bar.sync 1, 64;", partial),
            ("bar.red.popc.u32 %r, 1, 64, %p;", partial),
            ("barrier.cluster.wait;", Order::Meeting { arrives: false, completes_copies: false }),
            ("bar.warp.sync 0xffffffff;", Order::WarpBarrier),
        ];
        for (text, order) in cases {
            assert_eq!(instruction(text).semantics().order, order, "{text}");
        }
    }
}
