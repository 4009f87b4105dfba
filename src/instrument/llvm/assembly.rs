//! Reads inline assembly and NVVM's intrinsics as PTX.
//!
//! An intrinsic is named like the instruction that it becomes. In assembly, the registers that it computes itself are
//! followed through the few instructions that usually prepare an access. Assembly that needs more than that has been taken
//! apart by `splitting`, or else is an unknown operation.

use super::{pointer, small_atomics};
use crate::instrument::instruction::Reader;
use crate::instrument::operation::{Access, Address, Effect, EventKind};
use crate::instrument::term::Term;
use crate::instrument::writer::{Arithmetic, Comparison};
use crate::llvm::Value;
use crate::ptx::{self, Instruction, Memory, Operand, Order, Statement};
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

const JUMPS: [&str; 5] = ["bra", "brx", "call", "ret", "exit"];

/// The values of the registers that are known.
type Registers<'c> = FxHashMap<String, Term<Value<'c>>>;

pub fn operand_name(index: impl std::fmt::Display) -> String {
    format!("%operand{index}")
}

fn term_of(value: Value) -> Term<Value> {
    if let Some(number) = value.as_integer() {
        Term::Number(number)
    } else if value.ty().address_space().is_some() {
        Term::Pointer(value, pointer::space_of(value))
    } else if value.ty().to_string() == "i1" {
        Term::Value(value).is(Comparison::Different, Term::Number(0))
    } else {
        Term::Value(value)
    }
}

/// None if it is not a call of assembly or of an intrinsic of NVVM's.
pub fn instructions_of(call: Value) -> Option<Vec<Instruction>> {
    match call.callee()?.as_assembly() {
        Some((text, _)) => Some(parse(&text).unwrap_or_default()),
        None => Some(vec![as_instruction(call)?]),
    }
}

/// With a register's name in place of each operand's number.
pub fn as_ptx(text: &str) -> String {
    static PLACEHOLDER: LazyLock<regex::Regex> =
        LazyLock::new(|| regex::Regex::new(r"\$\{?(\d+)(:\w*\})?").expect("it is valid"));
    let text = text.replace("${:uid}", "").replace("$$", "_");
    PLACEHOLDER.replace_all(&text, operand_name("$1")).into_owned()
}

/// None if the text is not PTX that cudainstr can parse.
fn parse(text: &str) -> Option<Vec<Instruction>> {
    let statements = ptx::parse_statements(&as_ptx(text)).ok()?;
    let as_instruction = |statement| match statement {
        Statement::Instruction(instruction) => Some(instruction),
        _ => None,
    };
    Some(statements.into_iter().filter_map(as_instruction).collect())
}

/// Whether a function may have this instruction twice. Assembly may not if it defines a variable, or a name that
/// outlasts it.
pub fn may_be_repeated(instruction: Value) -> bool {
    let Some((text, _)) = instruction.callee().and_then(Value::as_assembly) else { return true };
    let Ok(statements) = ptx::parse_statements(&as_ptx(&text)) else { return false };
    let mut depth = 0;
    for statement in statements {
        match statement {
            Statement::Open => depth += 1,
            Statement::Close => depth -= 1,
            Statement::Declare(declared) if declared.is_memory() => return false,
            Statement::Declare(_) | Statement::Label(_) | Statement::BranchTargets(..) if depth <= 0 => {
                return false;
            }
            _ => {}
        }
    }
    depth == 0
}

/// An intrinsic's arguments become the operands, and its pointers the addresses.
pub fn as_instruction(call: Value) -> Option<Instruction> {
    let name = call.callee()?.name().strip_prefix("llvm.nvvm.")?.to_owned();
    let mut instruction = Instruction { guard: None, name, operands: Vec::new() };
    for (index, argument) in call.arguments().into_iter().enumerate() {
        let register = Operand::Name(operand_name(index), 0);
        let is_pointer = argument.ty().address_space().is_some();
        instruction.operands.push(if is_pointer { Operand::Address(vec![register]) } else { register });
    }
    // The size of an asynchronous copy is in the intrinsic's name, and is the instruction's third operand.
    let size = instruction.which(&["4", "8", "16"]).and_then(|size| size.parse().ok());
    if let Some(size) = size.filter(|_| instruction.opcode() == "cp" && instruction.operands.len() >= 2) {
        instruction.operands.insert(2, Operand::Integer(size));
    }
    // These intrinsics take their mask first, and a barrier's reduction has no operand for its result.
    if ["shfl", "vote", "match"].contains(&instruction.opcode()) && instruction.has("sync") {
        instruction.operands.rotate_left(1);
    } else if instruction.opcode() == "barrier" && instruction.has("red") {
        instruction.operands.insert(0, Operand::Name("_".into(), 0));
    }
    Some(instruction)
}

pub fn of_intrinsic<'c>(call: Value<'c>, instruction: &Instruction) -> Vec<Effect<Value<'c>>> {
    let effects = effects_of(instruction, &registers_of(call));
    if effects.is_empty() && !instruction.is_in_table() {
        return vec![Effect::Unknown { reason: format!("the intrinsic llvm.nvvm.{}", instruction.name) }];
    }
    effects
}

pub fn of_inline<'c>(call: Value<'c>, text: &str, constraints: &str) -> Vec<Effect<Value<'c>>> {
    let unknown = |why: &str| vec![Effect::Unknown { reason: format!("inline PTX {why}") }];
    let Some(instructions) = parse(text) else {
        // Every instruction that touches memory writes its address in brackets, but for the warpgroup's multiply.
        let may_access = text.contains('[') || text.contains("wgmma.mma_async");
        return if may_access { unknown("that cudainstr cannot parse") } else { Vec::new() };
    };
    let mut registers = inputs_of(call, constraints);
    let mut effects = Vec::new();
    for instruction in &instructions {
        effects.extend(effects_of(instruction, &registers));
        track(instruction, &mut registers);
    }
    if !effects.is_empty() && instructions.iter().any(|instruction| JUMPS.contains(&instruction.opcode())) {
        return unknown("that both jumps and accesses memory");
    }

    // The text can only be skipped as a whole.
    let is_collective = instructions.iter().any(|instruction| instruction.semantics().is_collective);
    for effect in &mut effects {
        if let Effect::Access(access) = effect {
            access.semantics.is_collective = is_collective;
            narrow_if_small_atomic(access);
        }
    }
    effects
}

/// Whether it has an access or a synchronisation that can be followed only one instruction at a time.
pub fn needs_splitting(call: Value) -> bool {
    let Some((text, constraints)) = call.callee().and_then(Value::as_assembly) else { return false };
    let instructions = parse(&text).unwrap_or_default();
    let has_steps = |instruction: &Instruction| {
        instruction.memory() == Memory::BulkCopy
            || !matches!(instruction.semantics().order, Order::Nothing | Order::Release | Order::WarpBarrier)
    };
    let is_one_plain_instruction = matches!(&instructions[..], [only] if only.guard.is_none());
    let is_unknown = |effect: &Effect<Value>| matches!(effect, Effect::Unknown { .. });
    !is_one_plain_instruction
        && (instructions.iter().any(has_steps) || of_inline(call, &text, &constraints).iter().any(is_unknown))
}

/// Whether it jumps, or has a barrier that could not be set apart from the rest of its text.
pub fn may_leave_its_course(call: Value) -> bool {
    let jumps = |instruction: &Instruction| JUMPS.contains(&instruction.opcode());
    needs_splitting(call) || instructions_of(call).is_some_and(|instructions| instructions.iter().any(jumps))
}

/// The call that commits the group of a `wgmma`, if it is in the same block.
pub fn commit_after(product: Value) -> Option<Value> {
    let commits = |call: &Value| {
        instructions_of(*call).is_some_and(|all| all.iter().any(Instruction::commits_products))
    };
    std::iter::successors(Some(product), |instruction| instruction.next()).find(commits)
}

/// None if it is not a call of assembly or of an intrinsic of NVVM's.
pub fn events_of(call: Value) -> Option<Vec<EventKind<Value>>> {
    let (instructions, mut registers) = (instructions_of(call)?, registers_of(call));
    let jumps = instructions.iter().any(|instruction| JUMPS.contains(&instruction.opcode()));
    let mut events = Vec::new();
    for instruction in &instructions {
        let mut own = Reader { instruction, value_of: &|name| registers.get(name).cloned() }.events();
        // Which lanes get to such an instruction is not known.
        if jumps || instruction.guard.is_some() {
            own.retain(|event| !matches!(event, EventKind::Mask(_)));
        }
        events.extend(own);
        track(instruction, &mut registers);
    }
    Some(events)
}

/// As a call of assembly or of an intrinsic starts.
fn registers_of(call: Value) -> Registers {
    if let Some((_, constraints)) = call.callee().and_then(Value::as_assembly) {
        return inputs_of(call, &constraints);
    }
    call.arguments()
        .into_iter()
        .enumerate()
        .map(|(index, argument)| (operand_name(index), term_of(argument)))
        .collect()
}

fn effects_of<'c>(instruction: &Instruction, registers: &Registers<'c>) -> Vec<Effect<Value<'c>>> {
    Reader { instruction, value_of: &|name| registers.get(name).cloned() }.effects()
}

/// Outputs are numbered first and have no argument, unless an input is tied to them.
fn inputs_of<'c>(call: Value<'c>, constraints: &str) -> Registers<'c> {
    let inputs =
        constraints.split(',').enumerate().filter(|(_, constraint)| !constraint.starts_with(['=', '~']));
    let names = inputs.map(|(index, constraint)| operand_name(constraint.parse().unwrap_or(index)));
    names.zip(call.arguments().into_iter().map(term_of)).collect()
}

fn narrow_if_small_atomic(access: &mut Access<Value>) {
    if let Address::Computed(address) = &mut access.address
        && let Some((pointer, bytes)) = address.pointer().and_then(small_atomics::meant_by)
    {
        *address = term_of(pointer);
        access.size = bytes;
        access.alignment = bytes.into();
    }
}

/// Notes what an instruction does to the registers.
fn track(instruction: &Instruction, registers: &mut Registers) {
    let result = result_of(&Reader { instruction, value_of: &|name| registers.get(name).cloned() });
    match (instruction.operands.first(), result) {
        (Some(Operand::Name(name, _)), Some(value)) => {
            registers.insert(name.clone(), value);
        }
        (Some(Operand::Address(_)) | None, _) => {}
        (Some(written), _) => written.each_name(&mut |name| {
            registers.remove(name);
        }),
    }
}

/// None unless it is one of the instructions that are followed.
fn result_of<V: Copy>(reader: &Reader<V>) -> Option<Term<V>> {
    let instruction = reader.instruction;
    if instruction.guard.is_some() {
        return None;
    }
    match instruction.opcode() {
        "mov" => reader.operand(1),
        "cvta" if instruction.has("global") => reader.operand(1),
        "setp" if instruction.operands.len() == 3 && !instruction.types().any(ptx::Type::is_float) => {
            let is_equality = instruction.which(&["eq", "ne"])? == "eq";
            let bits = instruction.types().map(|ty| ty.bits).min()?;
            let mask = u64::MAX.checked_shr(64u32.checked_sub(bits)?)?;
            let narrowed = |index| Some(reader.operand(index)?.with(Arithmetic::And, Term::Number(mask)));
            Some(
                narrowed(1)?
                    .is(if is_equality { Comparison::Equal } else { Comparison::Different }, narrowed(2)?),
            )
        }
        _ => None,
    }
}
