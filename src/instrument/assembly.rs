//! What inline PTX and NVVM's intrinsics do to memory.
//!
//! An intrinsic is named like the instruction that it becomes, so both are read as PTX. Registers that the
//! assembly computes itself are followed through the few instructions that usually prepare an access.

use super::access::{Access, Address, Effect};
use super::pointer::{self, Target};
use super::term::Term;
use crate::llvm::{Comparison, Opcode, Value};
use crate::ptx::{self, Instruction, Operand, StateSpace, Statement};
use citrace::model::{Op, Space};
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

/// Instructions that take an address and move no data.
const HINTS: &[&str] = &[
    "prefetch",
    "prefetchu",
    "applypriority",
    "discard",
    "createpolicy",
    "fence",
    "txq",
    "suq",
    "istypep",
    "mapa",
    "getctarank",
    "isspacep",
];

/// The values of the registers that are known.
type Registers<'c> = FxHashMap<String, Term<'c>>;

fn operand_name(index: impl std::fmt::Display) -> String {
    format!("%operand{index}")
}

/// None if the text is not PTX that cudainstr can parse.
pub fn parse(text: &str) -> Option<Vec<Instruction>> {
    static PLACEHOLDER: LazyLock<regex::Regex> =
        LazyLock::new(|| regex::Regex::new(r"\$\{?(\d+)(:\w*\})?").expect("it is valid"));
    let text = text.replace("${:uid}", "").replace("$$", "_");
    let statements = ptx::parse_statements(&PLACEHOLDER.replace_all(&text, operand_name("$1"))).ok()?;
    let as_instruction = |statement| match statement {
        Statement::Instruction(instruction) => Some(instruction),
        _ => None,
    };
    Some(statements.into_iter().filter_map(as_instruction).collect())
}

pub fn of_inline<'c>(call: Value<'c>, text: &str, constraints: &str) -> Vec<Effect<'c>> {
    let unknown = |why: &str| vec![Effect::Unknown { reason: format!("inline PTX {why}") }];
    // Every instruction that touches memory writes its address in brackets, but for the warpgroup's multiply.
    if !text.contains('[') && !text.contains("wgmma.mma_async") {
        return Vec::new();
    }
    let Some(instructions) = parse(text) else { return unknown("that cudainstr cannot parse") };

    // Outputs are numbered first and have no argument, unless an input is tied to them.
    let inputs =
        constraints.split(',').enumerate().filter(|(_, constraint)| !constraint.starts_with(['=', '~']));
    let names = inputs.map(|(index, constraint)| operand_name(constraint.parse().unwrap_or(index)));
    let mut registers: Registers = names.zip(call.arguments().into_iter().map(Term::Value)).collect();
    let (mut effects, mut has_jumped) = (Vec::new(), false);
    for instruction in &instructions {
        has_jumped |= ["bra", "brx", "call", "ret", "exit"].contains(&instruction.opcode());
        effects.extend(Reader { instruction, registers: &registers }.effects());
        track(instruction, &mut registers);
    }
    if has_jumped && !effects.is_empty() { unknown("that both jumps and accesses memory") } else { effects }
}

pub fn of_intrinsic<'c>(call: Value<'c>, name: &str) -> Vec<Effect<'c>> {
    let arguments = call.arguments();
    let registers: Registers = arguments
        .iter()
        .enumerate()
        .map(|(index, &argument)| (operand_name(index), Term::Value(argument)))
        .collect();
    let operand = |(index, argument): (usize, &Value)| match (
        Operand::Name(operand_name(index), 0),
        argument.ty().address_space(),
    ) {
        (name, Some(_)) => Operand::Address(vec![name]),
        (name, None) => name,
    };
    let mut instruction = Instruction {
        guard: None,
        name: name.into(),
        operands: arguments.iter().enumerate().map(operand).collect(),
    };
    // The size of an asynchronous copy is in the intrinsic's name, and is the instruction's third operand.
    let size = instruction.which(&["4", "8", "16"]).and_then(|size| size.parse().ok());
    if let Some(size) = size.filter(|_| instruction.opcode() == "cp" && instruction.operands.len() >= 2) {
        instruction.operands.insert(2, Operand::Integer(size));
    }
    let effects = Reader { instruction: &instruction, registers: &registers }.effects();
    if effects.is_empty() && !HINTS.contains(&instruction.opcode()) {
        vec![Effect::Unknown { reason: format!("the intrinsic llvm.nvvm.{name}") }]
    } else {
        effects
    }
}

/// Notes what an instruction does to the registers.
fn track(instruction: &Instruction, registers: &mut Registers) {
    let reader = Reader { instruction, registers };
    let source = |index: usize| reader.term(instruction.operands.get(index)?);
    let bits =
        instruction.types().map(|ty| ty.bits).min().filter(|_| instruction.types().all(|ty| !ty.is_float()));
    let narrowed = |index| {
        Some(
            source(index)?
                .with(Opcode::LLVMAnd, Term::Number(u64::MAX.checked_shr(64u32.checked_sub(bits?)?)?)),
        )
    };
    let value = (|| match (instruction.opcode(), instruction.which(&["eq", "ne"])) {
        _ if instruction.guard.is_some() => None,
        ("mov", _) => source(1),
        ("cvta", _) if instruction.has("global") => source(1),
        ("setp", Some(test)) if instruction.operands.len() == 3 => Some(
            narrowed(1)?
                .is(if test == "eq" { Comparison::LLVMIntEQ } else { Comparison::LLVMIntNE }, narrowed(2)?),
        ),
        _ => None,
    })();
    match (instruction.operands.first(), value) {
        (Some(Operand::Name(name, _)), Some(value)) => _ = registers.insert(name.clone(), value),
        (Some(Operand::Address(_)) | None, _) => {}
        (Some(written), _) => written.each_name(&mut |name| _ = registers.remove(name)),
    }
}

struct Reader<'a, 'c> {
    instruction: &'a Instruction,
    registers: &'a Registers<'c>,
}

/// One side of an operation.
struct Side<'c> {
    op: Op,
    /// None for a generic address.
    space: Option<Space>,
    /// Which of the instruction's addresses, if it has one that counts bytes.
    address: Option<usize>,
    /// None if it is not known at compile time.
    size: Option<u64>,
    only_if: Option<Term<'c>>,
    per_lane_step: Option<Term<'c>>,
    bytes_read: Option<Term<'c>>,
}

fn side<'c>(op: Op, space: Option<Space>, address: Option<usize>, size: Option<u64>) -> Side<'c> {
    Side { op, space, address, size, only_if: None, per_lane_step: None, bytes_read: None }
}

fn first_lanes<'c>(count: u64) -> Option<Term<'c>> {
    Some(Term::Lane.is(Comparison::LLVMIntULT, Term::Number(count)))
}

impl<'c> Reader<'_, 'c> {
    fn effects(&self) -> Vec<Effect<'c>> {
        let effects = self
            .sides()
            .and_then(|sides| sides.into_iter().map(|side| self.access(side).map(Effect::Access)).collect());
        effects.unwrap_or_else(|| {
            vec![Effect::Unknown {
                reason: format!(
                    "the PTX instruction {}, in a form that cudainstr cannot follow",
                    self.instruction.name
                ),
            }]
        })
    }

    fn term(&self, operand: &Operand) -> Option<Term<'c>> {
        match operand {
            Operand::Name(name, 0) => self.registers.get(name).cloned(),
            Operand::Name(name, offset) => {
                Some(self.registers.get(name)?.clone().with(Opcode::LLVMAdd, Term::Number(*offset as u64)))
            }
            Operand::Integer(value) => Some(Term::Number(*value)),
            Operand::Not(predicate) => Some(self.term(predicate)?.is(Comparison::LLVMIntEQ, Term::Number(0))),
            Operand::Address(parts) if parts.len() == 1 => self.term(&parts[0]),
            _ => None,
        }
    }

    fn addresses(&self) -> impl Iterator<Item = &Operand> {
        self.instruction.operands.iter().filter(|operand| matches!(operand, Operand::Address(_)))
    }

    fn space(&self, index: usize) -> Option<Space> {
        match self.instruction.spaces().nth(index)? {
            StateSpace::Shared => Some(Space::Shared),
            StateSpace::Local => Some(Space::Local),
            StateSpace::Constant => Some(Space::Constant),
            _ => Some(Space::Global),
        }
    }

    /// None if the instruction has an address and is not known.
    fn sides(&self) -> Option<Vec<Side<'c>>> {
        let instruction = self.instruction;
        let size = instruction.types().next().map(|ty| u64::from(ty.bytes() * instruction.vector_length()));
        let plain = |op, size| vec![side(op, self.space(0), Some(0), size)];
        let texture = |op| vec![side(op, Some(Space::Texture), None, None)];
        Some(match instruction.opcode() {
            "ld" | "st" if instruction.spaces().next() == Some(StateSpace::Parameter) => Vec::new(),
            "ld" | "ldu" => plain(Op::Load, size),
            "st" => plain(Op::Store, size),
            "atom" | "red" => plain(Op::Atomic, size),
            "mbarrier" if instruction.which(&["pending_count", "pending"]).is_some() => Vec::new(),
            "mbarrier" if instruction.which(&["init", "inval"]).is_some() => plain(Op::Store, Some(8)),
            "mbarrier" if instruction.name.contains("wait") => plain(Op::Load, Some(8)),
            "mbarrier" => plain(Op::Atomic, Some(8)),
            "cp" if self.addresses().next().is_some() => self.copy_sides()?,
            // Each of the first lanes names one 16-byte row of the matrices.
            opcode @ ("ldmatrix" | "stmatrix") if instruction.has("m8n8") => {
                let rows = 8 * instruction.which(&["x1", "x2", "x4"])?[1..].parse::<u64>().ok()?;
                let op = if opcode == "ldmatrix" { Op::Load } else { Op::Store };
                vec![Side { only_if: first_lanes(rows), ..side(op, self.space(0), Some(0), Some(16)) }]
            }
            "wmma" if !instruction.has("mma") => vec![self.matrix_side()?],
            "wgmma" if instruction.has("mma_async") => vec![side(Op::Load, Some(Space::Shared), None, None)],
            "tex" | "tld4" | "suld" => texture(Op::Load),
            "sust" => texture(Op::Store),
            "sured" => texture(Op::Atomic),
            opcode if HINTS.contains(&opcode) || self.addresses().next().is_none() => Vec::new(),
            _ => return None,
        })
    }

    fn copy_sides(&self) -> Option<Vec<Side<'c>>> {
        let instruction = self.instruction;
        let number = |index: usize| self.term(instruction.operands.get(index)?);
        let writes = if instruction.has("reduce") { Op::Atomic } else { Op::Store };
        if instruction.has("prefetch") {
            return Some(Vec::new());
        }
        if instruction.has("mbarrier") && !instruction.has("bulk") {
            return Some(vec![side(Op::Atomic, self.space(0), Some(0), Some(8))]);
        }
        let (to, from) = (self.space(0)?, self.space(1)?);
        if instruction.has("tensor") {
            // The global side is a descriptor and coordinates, and only the descriptor knows the extent.
            let address = |space, index| (space == Space::Shared).then_some(index);
            return Some(vec![
                side(Op::Load, Some(from), address(from, 1), None),
                side(writes, Some(to), address(to, 0), None),
            ]);
        }
        let size = number(2).and_then(|size| size.as_number());
        let mut load = side(Op::Load, Some(from), Some(1), size);
        // With a source size of zero the copy only fills, and its source may be anywhere.
        if !instruction.has("bulk")
            && instruction.operands.len() > 3 + usize::from(instruction.has("L2::cache_hint"))
        {
            let is_predicate = matches!(number(3)?, Term::Compare(..));
            load.only_if = Some(number(3)?.is(
                if is_predicate { Comparison::LLVMIntEQ } else { Comparison::LLVMIntNE },
                Term::Number(0),
            ));
            if !is_predicate {
                load.bytes_read = number(3);
            }
        }
        Some(vec![load, side(writes, Some(to), Some(0), size)])
    }

    /// Which lane holds which element is not specified, so a matrix is recorded as a lane for each of its rows.
    fn matrix_side(&self) -> Option<Side<'c>> {
        let instruction = self.instruction;
        let lengths = |shape: &str| {
            <[u64; 3]>::try_from(
                shape
                    .strip_prefix('m')?
                    .split(['n', 'k'])
                    .filter_map(|length| length.parse().ok())
                    .collect::<Vec<_>>(),
            )
            .ok()
        };
        let [m, n, k] = instruction.modifiers().find_map(lengths)?;
        let (rows, columns) = if instruction.has("a") {
            (m, k)
        } else if instruction.has("b") {
            (k, n)
        } else {
            (m, n)
        };
        let (lines, length) = if instruction.has("row") { (rows, columns) } else { (columns, rows) };
        let odd_width = instruction
            .which(&["tf32", "s4", "u4", "b1"])
            .and_then(|name| name.trim_start_matches(char::is_alphabetic).parse().ok());
        let bits = u64::from(odd_width.or(instruction.types().last().map(|ty| ty.bits))?);
        let has_stride =
            instruction.has("stride") || instruction.has("sync") && instruction.operands.len() == 3;
        let stride = if has_stride { self.term(instruction.operands.last()?)? } else { Term::Number(length) };
        let step = stride.with(Opcode::LLVMMul, Term::Number(bits)).with(Opcode::LLVMUDiv, Term::Number(8));
        let op = if instruction.has("load") { Op::Load } else { Op::Store };
        Some(Side {
            only_if: first_lanes(lines),
            per_lane_step: Some(step),
            ..side(op, self.space(0), Some(0), Some(length * bits / 8))
        })
    }

    fn access(&self, side: Side<'c>) -> Option<Access<'c>> {
        let mut space = side.space;
        let address = match side.address {
            None => Address::Unknown,
            Some(index) => {
                let start = self.term(self.addresses().nth(index)?)?;
                // An intrinsic's pointer says which space it is in.
                space = if let Term::Value(pointer) = start {
                    pointer::space_of(pointer).or(space)
                } else {
                    space
                };
                Address::Computed(side.per_lane_step.into_iter().fold(start, |start, step| {
                    start.with(Opcode::LLVMAdd, step.with(Opcode::LLVMMul, Term::Lane))
                }))
            }
        };
        let guard = match &self.instruction.guard {
            Some(guard) => Some(self.term(guard)?),
            None => None,
        };
        let only_if =
            guard.into_iter().chain(side.only_if).reduce(|first, second| first.with(Opcode::LLVMAnd, second));
        let target = space.map_or(Target::Generic { record_local: true }, Target::Known);
        Some(Access {
            op: side.op,
            address,
            target,
            size: side.size.unwrap_or(0) as u32,
            length: None,
            only_if,
            bytes_read: side.bytes_read,
        })
    }
}
