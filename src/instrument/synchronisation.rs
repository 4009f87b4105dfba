//! What each instruction means for the order of threads' accesses.

use crate::llvm::{Opcode, Value};
use citrace::model::Op;

/// `Strength` in `hooks/check/checks.h`.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Strength {
    Plain,
    Copied,
    Async,
    Volatile,
    Polled,
    AtomicInBlock,
    AtomicEverywhere,
}

/// `Synchronisation` in `hooks/check/checks.h`.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    WarpBarrier,
    CopiesWaitedFor,
    ReleaseInBlock,
    Release,
    AcquireInBlock,
    Acquire,
    Lock,
}

#[derive(Default)]
pub struct Meaning {
    pub before: Vec<Step>,
    pub after: Vec<Step>,
    /// A barrier of the whole block, and whether all threads must reach this very instruction.
    pub block_barrier: Option<bool>,
}

/// An intrinsic's name without its prefix, or the text of inline assembly. Both read as PTX.
fn ptx_of(instruction: Value) -> Option<String> {
    let callee = instruction.callee()?;
    callee
        .as_assembly()
        .map(|(text, _)| text)
        .or_else(|| Some(callee.name().strip_prefix("llvm.nvvm.")?.to_owned()))
}

fn mentions(ptx: &str, words: &[&str]) -> bool {
    ptx.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')
        .any(|word| words.contains(&word))
}

fn is_of_block(instruction: Value) -> bool {
    // `shared::cta` names a space, and no scope.
    ptx_of(instruction)
        .map_or(instruction.has_block_scope(), |ptx| mentions(&ptx.replace("::cta", ""), &["cta"]))
}

/// Whether the whole warp must execute it, so that no lane can skip it.
pub fn is_collective(instruction: Value) -> bool {
    ptx_of(instruction)
        .is_some_and(|ptx| mentions(&ptx, &["sync", "ldmatrix", "stmatrix", "wmma", "mbarrier"]))
}

pub fn strength(instruction: Value, op: Op, optimised: bool) -> Strength {
    let ptx = ptx_of(instruction).unwrap_or_default();
    let is_memory = matches!(instruction.opcode(), Some(Opcode::LLVMLoad | Opcode::LLVMStore));
    if op == Op::Atomic
        || is_memory && instruction.is_atomic()
        || mentions(&ptx, &["volatile", "relaxed", "acquire", "release", "mbarrier"])
            && !mentions(&ptx, &["cp"])
    {
        return if is_of_block(instruction) { Strength::AtomicInBlock } else { Strength::AtomicEverywhere };
    }
    match instruction.opcode() {
        _ if mentions(&ptx, &["cp"]) => {
            if mentions(&ptx, &["bulk"]) {
                Strength::Copied
            } else {
                Strength::Async
            }
        }
        Some(Opcode::LLVMLoad) if !instruction.is_plain() && decides_a_branch(instruction, 8) => {
            Strength::Polled
        }
        _ if is_memory && !instruction.is_plain() => Strength::Volatile,
        // The optimiser turns a struct's copy into loads and stores that have no type.
        Some(Opcode::LLVMLoad)
            if optimised && !instruction.has_metadata("tbaa") && is_only_moved(instruction, 3) =>
        {
            Strength::Copied
        }
        Some(Opcode::LLVMCall)
            if ptx.is_empty()
                && instruction.ty().float_suffix().is_none()
                && instruction.users().next().is_none() =>
        {
            Strength::Copied
        }
        _ => Strength::Plain,
    }
}

/// Whether it is an atomic that writes a value that owes nothing to the old one.
pub fn is_exchange(instruction: Value) -> bool {
    instruction.is_atomic_exchange() || ptx_of(instruction).is_some_and(|ptx| mentions(&ptx, &["exch"]))
}

pub fn is_used(value: Value) -> bool {
    reaches(value, &|_| true, 4)
}

/// Of an atomic: whether its result is compared for equality, as by a block that asks whether it is the last.
pub fn draws_ticket(instruction: Value) -> bool {
    reaches(instruction, &Value::tests_equality, 4)
}

/// Leaves out what the optimiser would remove, so that an access means the same under `-G`.
fn live_users<'c>(value: Value<'c>) -> impl Iterator<Item = Value<'c>> {
    value.users().filter(|user| !user.is_in_dead_arm())
}

/// Whether such an instruction may use the value. Unoptimised code passes it through stack slots first.
fn reaches<'c>(value: Value<'c>, is_sought: &dyn Fn(Value<'c>) -> bool, depth: u32) -> bool {
    use Opcode::*;
    let leads_on = |slot: Value<'c>| {
        live_users(slot).any(|user| match user.opcode() {
            Some(LLVMStore) if user.operand(0) != slot => false,
            Some(LLVMLoad) => reaches(user, is_sought, depth - 1),
            _ => is_sought(user),
        })
    };
    live_users(value).any(|user| match user.opcode() {
        _ if depth == 0 => is_sought(user),
        Some(LLVMStore) if user.operand(1).opcode() == Some(LLVMAlloca) => leads_on(user.operand(1)),
        Some(LLVMBitCast) => reaches(user, is_sought, depth - 1),
        _ => is_sought(user),
    })
}

fn is_only_moved(value: Value, depth: u32) -> bool {
    value.users().all(|user| match user.opcode() {
        Some(Opcode::LLVMStore) => user.operand(0) == value,
        Some(
            Opcode::LLVMExtractElement
            | Opcode::LLVMInsertElement
            | Opcode::LLVMShuffleVector
            | Opcode::LLVMBitCast,
        ) => depth > 0 && is_only_moved(user, depth - 1),
        _ => false,
    })
}

fn decides_a_branch(value: Value, depth: u32) -> bool {
    use Opcode::*;
    let leads_on = |user: Value| match user.opcode() {
        Some(LLVMBr | LLVMSwitch) => true,
        Some(
            LLVMICmp | LLVMFCmp | LLVMAnd | LLVMOr | LLVMXor | LLVMLShr | LLVMTrunc | LLVMZExt | LLVMSExt
            | LLVMSelect | LLVMPHI,
        ) => decides_a_branch(user, depth - 1),
        Some(LLVMCall) => {
            user.callee().and_then(Value::as_assembly).is_some_and(|(text, _)| text.is_empty())
                && decides_a_branch(user, depth - 1)
        }
        Some(LLVMStore) if user.operand(1).opcode() == Some(LLVMAlloca) => live_users(user.operand(1))
            .take(4)
            .any(|load| load.opcode() == Some(LLVMLoad) && decides_a_branch(load, depth / 2)),
        _ => false,
    };
    depth > 0 && live_users(value).take(4).any(leads_on)
}

/// Of a barrier: whether it names how many threads take part, which may be fewer than the block has.
fn has_thread_count(barrier: Value) -> bool {
    let Some((text, _)) = barrier.callee().and_then(Value::as_assembly) else {
        return ptx_of(barrier).is_some_and(|name| mentions(&name, &["count"]));
    };
    let names_count = |instruction: &crate::ptx::Instruction| {
        // A reduction has a result and a vote beside the barrier's number.
        let without_count = if instruction.has("red") { 3 } else { 1 };
        ["bar", "barrier"].contains(&instruction.opcode()) && instruction.operands.len() > without_count
    };
    super::assembly::parse(&text).is_none_or(|instructions| instructions.iter().any(names_count))
}

/// `reads` is the strength with which the instruction reads memory, if it does.
pub fn meaning(instruction: Value, reads: Option<Strength>) -> Meaning {
    let (ptx, mut meaning) = (ptx_of(instruction).unwrap_or_default(), Meaning::default());
    let says = |words: &[&str]| mentions(&ptx, words);
    let in_block = !says(&["cluster"]) && (is_of_block(instruction) || says(&["bar", "barrier", "mbarrier"]));
    let (release, acquire) =
        if in_block { (Step::ReleaseInBlock, Step::AcquireInBlock) } else { (Step::Release, Step::Acquire) };
    let is_barrier = says(&["bar", "barrier", "barrier0"]);
    if is_barrier && says(&["warp"]) {
        // Lanes may meet there from different branches: each marks its arrival, and then the meeting.
        (meaning.before, meaning.after) = (vec![Step::WarpBarrier], vec![Step::WarpBarrier]);
    } else if is_barrier && !says(&["cluster", "arrive"]) && !has_thread_count(instruction) {
        meaning.block_barrier = Some(says(&["bar", "aligned", "barrier0"]));
    } else if is_barrier || says(&["mbarrier"]) {
        meaning.before.extend(says(&["cp"]).then_some(Step::CopiesWaitedFor));
        meaning.before.extend((!ptx.contains("wait")).then_some(release));
        meaning.after.push(acquire);
    } else if says(&["cp"]) {
        meaning.after.extend(ptx.contains("wait").then_some(Step::CopiesWaitedFor));
    } else {
        let is_lock = instruction.is_relaxed_exchange() || says(&["atomic"]) && says(&["cas"]);
        meaning.before.extend(
            (says(&["membar", "fence", "release", "acq_rel"]) || instruction.releases()).then_some(release),
        );
        meaning.after.extend(
            reads
                .filter(|&strength| strength >= Strength::Polled && instruction.users().next().is_some())
                .map(|_| if is_lock { Step::Lock } else { acquire }),
        );
    }
    meaning
}
