//! The accesses that one PTX instruction makes, given what its registers hold.
//!
//! `ptx::Memory` says what kind of access an instruction is. This works out the addresses, the sizes and the lanes.
//! Whatever needs a register that is not known makes the whole instruction an unknown operation.

use super::operation::{Access, Address, Bulk, Effect, Target};
use super::term::Term;
use super::writer::{Arithmetic, Comparison, Special};
use crate::ptx::{Instruction, Memory, Operand, StateSpace};
use citrace::model::{Op, Space};

const BARRIER_OBJECT_BYTES: u64 = 8;
const TENSOR_MAP_BYTES: u64 = 128;
const MATRIX_ROW_BYTES: u64 = 16;

pub struct Reader<'a, V> {
    pub instruction: &'a Instruction,
    /// The value of a register or a variable, by its name.
    pub value_of: &'a dyn Fn(&str) -> Option<Term<V>>,
}

/// One side of an operation.
struct Side<V> {
    op: Op,
    /// None for a generic address.
    space: Option<Space>,
    /// Which of the instruction's addresses, if it has one that counts bytes.
    address: Option<usize>,
    /// None if it is not known at compile time.
    size: Option<u64>,
    only_if: Option<Term<V>>,
    per_lane_step: Option<Term<V>>,
    bytes_read: Option<Term<V>>,
}

impl<V> Side<V> {
    fn new(op: Op, space: Option<Space>, address: Option<usize>, size: Option<u64>) -> Self {
        Side { op, space, address, size, only_if: None, per_lane_step: None, bytes_read: None }
    }
}

fn is_among_first_lanes<V: Copy>(count: u64) -> Term<V> {
    Term::Special(Special::Lane).is(Comparison::Below, Term::Number(count))
}

impl<V: Copy> Reader<'_, V> {
    pub fn effects(&self) -> Vec<Effect<V>> {
        let as_effects = |all: Vec<Bulk<V>>| all.into_iter().map(|bulk| Effect::Bulk(bulk.into())).collect();
        let known = match self.instruction.memory() {
            Memory::BulkCopy => self.bulk_copy().map(|copy| as_effects(vec![copy])),
            Memory::Descriptors => self.matrices().map(as_effects),
            _ => self.accesses(),
        };
        known.unwrap_or_else(|| {
            let name = &self.instruction.name;
            vec![Effect::Unknown {
                reason: format!("the PTX instruction {name}, in a form that cudainstr cannot follow"),
            }]
        })
    }

    pub fn term(&self, operand: &Operand) -> Option<Term<V>> {
        match operand {
            Operand::Name(name, 0) => (self.value_of)(name),
            Operand::Name(name, offset) => {
                Some((self.value_of)(name)?.with(Arithmetic::Add, Term::Number(*offset as u64)))
            }
            Operand::Integer(value) => Some(Term::Number(*value)),
            Operand::Not(predicate) => Some(self.term(predicate)?.is(Comparison::Equal, Term::Number(0))),
            Operand::Address(parts) if parts.len() == 1 => self.term(&parts[0]),
            _ => None,
        }
    }

    pub fn operand(&self, index: usize) -> Option<Term<V>> {
        self.term(self.instruction.operands.get(index)?)
    }

    /// The instruction's spaces come in the order of its addresses.
    pub fn space(&self, index: usize) -> Option<Space> {
        match self.instruction.spaces().nth(index)? {
            StateSpace::Shared => Some(Space::Shared),
            StateSpace::Local => Some(Space::Local),
            StateSpace::Constant => Some(Space::Constant),
            _ => Some(Space::Global),
        }
    }

    fn accesses(&self) -> Option<Vec<Effect<V>>> {
        let is_machinery =
            matches!(self.instruction.memory(), Memory::BarrierObject(_) | Memory::MapEdit | Memory::MapCopy);
        let effect_of = |side| Some(Effect::Access(Access { is_machinery, ..self.access(side)? }.into()));
        self.sides()?.into_iter().map(effect_of).collect()
    }

    fn sides(&self) -> Option<Vec<Side<V>>> {
        let instruction = self.instruction;
        let at_address = |op, size| Side::new(op, self.space(0), Some(0), size);
        let side = match instruction.memory() {
            Memory::Unknown | Memory::BulkCopy | Memory::Descriptors => return None,
            Memory::Nothing => return Some(Vec::new()),
            Memory::Copy => return self.copy_sides().map(Vec::from),
            Memory::Typed(op) => {
                let element = instruction.types().next();
                at_address(op, element.map(|ty| u64::from(ty.bytes() * instruction.vector_length())))
            }
            Memory::BarrierObject(op) => at_address(op, Some(BARRIER_OBJECT_BYTES)),
            Memory::MatrixRows(op) => {
                let matrices: u64 = instruction.which(&["x1", "x2", "x4"])?[1..].parse().ok()?;
                let only_if = (matrices < 4).then(|| is_among_first_lanes(8 * matrices));
                Side { only_if, ..at_address(op, Some(MATRIX_ROW_BYTES)) }
            }
            Memory::Matrix(op) => self.matrix_side(op)?,
            Memory::MapEdit => at_address(Op::Store, Some(TENSOR_MAP_BYTES)),
            Memory::MapCopy => {
                let word_of = |op, index| Side {
                    per_lane_step: Some(Term::Number(TENSOR_MAP_BYTES / 32)),
                    ..Side::new(op, self.space(index), Some(index), Some(TENSOR_MAP_BYTES / 32))
                };
                return Some(vec![word_of(Op::Load, 1), word_of(Op::Store, 0)]);
            }
            Memory::Texture(op) => Side::new(op, Some(Space::Texture), None, None),
        };
        Some(vec![side])
    }

    /// The load and the store.
    fn copy_sides(&self) -> Option<[Side<V>; 2]> {
        let instruction = self.instruction;
        let (to, from) = (self.space(0)?, self.space(1)?);
        let size = self.operand(2).and_then(|size| size.as_number());
        let mut load = Side::new(Op::Load, Some(from), Some(1), size);
        let usual_operands = 3 + usize::from(instruction.has("L2::cache_hint"));
        if instruction.operands.len() > usual_operands {
            // What is not read is filled with zeros. If that is all of it, the source may be anywhere.
            match self.operand(3)? {
                ignores_source @ Term::Compare(..) => {
                    load.only_if = Some(ignores_source.is(Comparison::Equal, Term::Number(0)));
                }
                source_size => {
                    load.only_if = Some(source_size.clone().is(Comparison::Different, Term::Number(0)));
                    load.bytes_read = Some(source_size);
                }
            }
        }
        Some([load, Side::new(Op::Store, Some(to), Some(0), size)])
    }

    /// Of a matrix product.
    pub fn shape(&self) -> Option<[u64; 3]> {
        self.instruction.modifiers().find_map(shape_in)
    }

    /// Which lane holds which element is not specified, so a matrix is recorded as a lane for each of its lines.
    fn matrix_side(&self, op: Op) -> Option<Side<V>> {
        let instruction = self.instruction;
        let [m, n, k] = self.shape()?;
        let (rows, columns) = match instruction.which(&["a", "b"]) {
            Some("a") => (m, k),
            Some(_) => (k, n),
            None => (m, n),
        };
        let (lines, length) = if instruction.has("row") { (rows, columns) } else { (columns, rows) };
        let bits = match instruction.which(&["tf32", "s4", "u4", "b1"]) {
            Some(odd_type) => odd_type.trim_start_matches(char::is_alphabetic).parse().ok()?,
            None => u64::from(instruction.types().last()?.bits),
        };
        // An intrinsic names its stride, and an instruction just has one more operand.
        let has_stride =
            instruction.has("stride") || instruction.has("sync") && instruction.operands.len() == 3;
        let stride = if has_stride { self.term(instruction.operands.last()?)? } else { Term::Number(length) };
        let step =
            stride.with(Arithmetic::Multiply, Term::Number(bits)).with(Arithmetic::Divide, Term::Number(8));
        Some(Side {
            only_if: Some(is_among_first_lanes(lines)),
            per_lane_step: Some(step),
            ..Side::new(op, self.space(0), Some(0), Some(length * bits / 8))
        })
    }

    fn access(&self, side: Side<V>) -> Option<Access<V>> {
        let mut space = side.space;
        let mut address = Address::Unknown;
        if let Some(index) = side.address {
            let mut start = self.term(self.instruction.addresses().nth(index)?)?;
            // An intrinsic's pointer says which space it is in.
            if let Term::Pointer(_, Some(own_space)) = start {
                space = Some(own_space);
            }
            if let Some(step) = side.per_lane_step {
                start = start
                    .with(Arithmetic::Add, step.with(Arithmetic::Multiply, Term::Special(Special::Lane)));
            }
            address = Address::Computed(start);
        }
        let guard = match &self.instruction.guard {
            Some(guard) => Some(self.term(guard)?),
            None => None,
        };
        let target = space.map_or(Target::Generic { record_local: true }, Target::Known);
        let mut access = Access::new(side.op, address, target, side.size.unwrap_or(0) as u32);
        access.only_if =
            guard.into_iter().chain(side.only_if).reduce(|first, second| first.with(Arithmetic::And, second));
        access.bytes_read = side.bytes_read;
        access.semantics = self.instruction.semantics();
        Some(access)
    }
}

/// The lengths in a modifier such as `m16n16k8`.
fn shape_in(modifier: &str) -> Option<[u64; 3]> {
    let (m, rest) = modifier.strip_prefix('m')?.split_once('n')?;
    let (n, k) = rest.split_once('k')?;
    Some([m.parse().ok()?, n.parse().ok()?, k.parse().ok()?])
}
