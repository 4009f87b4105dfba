//! Follows pointers through registers, back to the parameters and variables that they come from.
//!
//! PTX has no pointer type, so each register is first rated by how it is made and used. A sum comes from the operand
//! that is more surely a pointer. Where neither is, or where one may be the difference of two pointers, the trail ends,
//! and the sum is looked up by its value. That loses precision and raises no false alarm.

use super::handle::{Handle, RegisterId, SymbolId};
use super::names::{Named, Names, Symbols};
use crate::ptx::{Instruction, Operand, StateSpace};
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;

/// Past this many registers, the pointers that merge into one are not searched for a common root.
const MOST_MERGED: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Rating {
    #[default]
    Integer,
    /// 64 bits that were loaded or passed in.
    Either,
    Pointer,
    /// Added to one pointer, it may give another object's.
    Difference,
}

/// Where the value that a statement writes comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trail {
    Register(RegisterId),
    /// A parameter or a variable.
    Fixed(Handle),
    /// It may be a pointer, of which nothing more is known.
    Unknown,
    NoPointer,
}

/// What a statement does to the trail. A `selp` has two.
pub enum Step {
    Follows(Trail),
    Chooses([Trail; 2]),
}

#[derive(Default)]
pub struct Flow {
    ratings: Vec<Rating>,
}

struct Operands<'a, 'p> {
    ratings: &'a [Rating],
    names: &'a Names<'p>,
    symbols: &'a Symbols,
    statement: usize,
    instruction: &'p Instruction,
}

impl Flow {
    pub fn of(names: &Names, symbols: &Symbols) -> Flow {
        let mut ratings = vec![Rating::Integer; names.registers.len()];
        for statement in 0..names.body.len() {
            for id in used_as_pointers(names, statement) {
                ratings[id as usize] = Rating::Pointer;
            }
        }
        // Ratings only rise, so each register is taken up again a few times at most.
        let mut pending: Vec<usize> = (0..names.body.len()).rev().collect();
        while let Some(statement) = pending.pop() {
            let Some(instruction) = names.instruction(statement) else { continue };
            let (rating, _) =
                Operands { ratings: &ratings, names, symbols, statement, instruction }.outcome();
            for id in names.written_by(statement) {
                let register = names.register(id);
                let rating =
                    if rating == Rating::Either && register.bits != 64 { Rating::Integer } else { rating };
                if rating > ratings[id as usize] {
                    ratings[id as usize] = rating;
                    pending.extend(&register.readers);
                }
            }
        }
        Flow { ratings }
    }

    pub fn step(&self, names: &Names, symbols: &Symbols, statement: usize) -> Step {
        let Some(instruction) = names.instruction(statement) else { return Step::Follows(Trail::NoPointer) };
        Operands { ratings: &self.ratings, names, symbols, statement, instruction }.outcome().1
    }

    /// The parameter or variable that a register surely comes from.
    pub fn fixed_root(&self, names: &Names, symbols: &Symbols, register: RegisterId) -> Option<Handle> {
        let mut pending = vec![Trail::Register(register)];
        let mut seen = FxHashSet::default();
        let mut root = None;
        let mut steps = 0;
        while let Some(trail) = pending.pop() {
            match trail {
                Trail::Fixed(handle) if root.is_none_or(|root| root == handle) => root = Some(handle),
                Trail::Register(id) if !seen.insert(id) => {}
                Trail::Register(id) => {
                    let writers = &names.register(id).writers;
                    steps += writers.len();
                    if steps > MOST_MERGED {
                        return None;
                    }
                    for &writer in writers {
                        match self.step(names, symbols, writer) {
                            Step::Follows(trail) => pending.push(trail),
                            Step::Chooses(trails) => pending.extend(trails),
                        }
                    }
                }
                _ => return None,
            }
        }
        root
    }

    /// For a sum whose operands may each be the pointer: all the parameters that it is made of, in order. None if
    /// anything else may be its pointer.
    pub fn parameters_in_sum(&self, names: &Names, symbols: &Symbols, sum: usize) -> Option<Vec<Handle>> {
        let mut parameters = BTreeSet::new();
        let mut pending = vec![sum];
        let mut seen = FxHashSet::from_iter([sum]);
        while let Some(statement) = pending.pop() {
            let instruction = names.instruction(statement)?;
            for trail in (Operands { ratings: &self.ratings, names, symbols, statement, instruction })
                .possible_trails()
            {
                match trail {
                    Trail::Register(id) => {
                        let writers = names.register(id).writers.iter().copied();
                        pending.extend(writers.filter(|&writer| seen.insert(writer)));
                    }
                    Trail::Fixed(Handle::Parameter(id, offset)) => _ = parameters.insert((id, offset)),
                    Trail::NoPointer => {}
                    Trail::Fixed(_) | Trail::Unknown => return None,
                }
            }
            if seen.len() > MOST_MERGED {
                return None;
            }
        }
        if parameters.is_empty() {
            return None;
        }
        Some(parameters.into_iter().map(|(id, offset)| Handle::Parameter(id, offset)).collect())
    }
}

/// What is converted to a global address surely is one. An address operand may be a mere offset, in a variable's place.
fn used_as_pointers(names: &Names, statement: usize) -> Vec<RegisterId> {
    match names.instruction(statement) {
        Some(instruction)
            if instruction.opcode() == "cvta"
                && instruction.has("global")
                && instruction.operands.len() == 2 =>
        {
            names.registers_in(statement, &instruction.operands[1])
        }
        _ => Vec::new(),
    }
}

impl Operands<'_, '_> {
    fn source(&self, index: usize) -> (Rating, Trail) {
        let operand = self.instruction.operands.get(index);
        match operand.and_then(|operand| self.names.base_of(self.statement, operand)) {
            Some((Named::Register(id), _)) => match self.ratings[id as usize] {
                Rating::Integer => (Rating::Integer, Trail::NoPointer),
                rating => (rating, Trail::Register(id)),
            },
            Some((Named::Symbol(id), _)) if self.symbols[id].is_always_in_scope => {
                (Rating::Pointer, Trail::Fixed(Handle::Symbol(id)))
            }
            // Two halves that are packed, or a variable of an inner scope.
            _ if matches!(operand, Some(Operand::List(_) | Operand::Name(..))) && self.has_64_bits() => {
                (Rating::Either, Trail::Unknown)
            }
            _ => (Rating::Integer, Trail::NoPointer),
        }
    }

    fn has_64_bits(&self) -> bool {
        self.instruction.types().next().is_some_and(|ty| ty.bits == 64 && !ty.is_float())
    }

    fn outcome(&self) -> (Rating, Step) {
        let instruction = self.instruction;
        let writes_one = matches!(instruction.operands.first(), Some(Operand::Name(..)));
        let (rating, trail) = match instruction.opcode() {
            "selp" => {
                let [(first, yes), (second, no)] = [1, 2].map(|index| self.source(index));
                return (first.max(second), Step::Chooses([yes, no]));
            }
            "ld" | "ldu" | "atom" if self.has_64_bits() => match self.parameter() {
                Some(root @ Handle::Parameter(id, _)) if self.symbols[id].is_pointer => {
                    (Rating::Pointer, Trail::Fixed(root))
                }
                root => (Rating::Either, root.map_or(Trail::Unknown, Trail::Fixed)),
            },
            _ if !writes_one => (Rating::Integer, Trail::NoPointer),
            "mov" => self.source(1),
            "cvta" => match self.source(1) {
                (Rating::Integer, _) => (Rating::Pointer, Trail::Unknown),
                (_, trail) => (Rating::Pointer, trail),
            },
            // Shared addresses pass between 32 and 64 bits.
            "cvt" if self.source(1).0 == Rating::Pointer => self.source(1),
            "add" | "or" => sum(self.source(1), self.source(2)),
            "mad" => self.source(3),
            "sub" if self.source(2).0 == Rating::Integer => self.source(1),
            "sub" => (Rating::Difference, Trail::Unknown),
            "neg" | "not" if self.source(1).0 >= Rating::Pointer => (Rating::Difference, Trail::Unknown),
            "and" if self.rounds_down() => self.source(1),
            _ if self.has_64_bits()
                && ["xor", "and", "mapa", "min", "max"].contains(&instruction.opcode()) =>
            {
                (self.source(1).0.min(Rating::Either), Trail::Unknown)
            }
            _ => (Rating::Integer, Trail::NoPointer),
        };
        (rating, Step::Follows(trail))
    }

    /// Where the result may come from. A sum or a difference whose trail ends may come from either operand.
    fn possible_trails(&self) -> [Trail; 2] {
        match self.outcome().1 {
            Step::Follows(Trail::Unknown) if matches!(self.instruction.opcode(), "add" | "sub") => {
                [1, 2].map(|index| self.source(index).1)
            }
            Step::Follows(trail) => [trail, Trail::NoPointer],
            Step::Chooses(trails) => trails,
        }
    }

    /// Whether it clears low bits and no others.
    fn rounds_down(&self) -> bool {
        matches!(self.instruction.operands.get(2), Some(&Operand::Integer(mask)) if (mask as i64) < 0 && mask.wrapping_neg().is_power_of_two())
    }

    /// What it loads, if that is one of the function's own parameters.
    fn parameter(&self) -> Option<Handle> {
        let (id, offset) = variable_behind(self.names, self.statement, self.instruction.operands.get(1)?)?;
        let symbol = &self.symbols[id];
        let is_scalar = self.instruction.vector_length() == 1;
        (symbol.space == StateSpace::Parameter && symbol.is_always_in_scope && is_scalar)
            .then_some(Handle::Parameter(id, offset))
    }
}

/// The variable that an address surely lies in, and how far in. nvcc reads a large struct through a register.
fn variable_behind<'p>(
    names: &Names<'p>,
    mut statement: usize,
    mut address: &'p Operand,
) -> Option<(SymbolId, i64)> {
    const MOST_STEPS: usize = 4;
    let mut distance = 0i64;
    for _ in 0..MOST_STEPS {
        let (named, displacement) = names.base_of(statement, address)?;
        distance = distance.checked_add(displacement)?;
        let register = match named {
            Named::Symbol(id) => return Some((id, distance)),
            Named::Register(register) => names.register(register),
        };
        let &[writer] = &register.writers[..] else { return None };
        let instruction = names.instruction(writer).filter(|instruction| instruction.guard.is_none())?;
        match (instruction.opcode(), &instruction.operands[..]) {
            ("mov", [_, source @ Operand::Name(..)]) => address = source,
            ("add", [_, source, Operand::Integer(number)]) => {
                distance = distance.checked_add(*number as i64)?;
                address = source;
            }
            _ => return None,
        }
        statement = writer;
    }
    None
}

fn sum(first: (Rating, Trail), second: (Rating, Trail)) -> (Rating, Trail) {
    let (higher, lower) = if first.0 >= second.0 { (first, second) } else { (second, first) };
    match (higher.0, lower.0) {
        (Rating::Integer, _) => (Rating::Integer, Trail::NoPointer),
        (Rating::Difference, Rating::Integer) => (Rating::Difference, Trail::Unknown),
        (Rating::Difference, rating) => (rating, Trail::Unknown),
        (rating, other) if rating == other => (rating, Trail::Unknown),
        _ => higher,
    }
}
