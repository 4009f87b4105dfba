//! What ptxas can know of the low bits of a shared address, which decides what it merges.
//!
//! It lays a kernel's shared variables out in the order of their declarations. From there the bits are followed through
//! the usual arithmetic. A register that is written twice keeps only what both values agree on, and a loop's counter is
//! assumed to keep its start's alignment until its step says otherwise.

use super::handle::{RegisterId, SymbolId};
use super::names::{Named, Names, Symbols};
use crate::instrument::merging;
use crate::instrument::operation::KnownBits;
use crate::ptx::{Operand, StateSpace};
use rustc_hash::FxHashMap;

/// Merging needs no more.
const MOST: u32 = merging::WIDEST.ilog2();
const NOTHING: KnownBits = KnownBits { count: 0, value: 0 };

pub struct LowBits {
    variables: FxHashMap<SymbolId, KnownBits>,
    /// None until a value has been seen.
    registers: Vec<Option<KnownBits>>,
}

fn known(count: u32, value: u64) -> KnownBits {
    let count = count.min(MOST);
    KnownBits { count, value: value % (1 << count) }
}

fn zeros(bits: KnownBits) -> u32 {
    bits.value.trailing_zeros().min(bits.count)
}

fn sum(first: KnownBits, second: KnownBits) -> KnownBits {
    known(first.count.min(second.count), first.value + second.value)
}

fn product(first: KnownBits, second: KnownBits) -> KnownBits {
    known((first.count + zeros(second)).min(second.count + zeros(first)), first.value * second.value)
}

fn in_common(first: KnownBits, second: KnownBits) -> KnownBits {
    known(first.count.min(second.count).min((first.value ^ second.value).trailing_zeros()), first.value)
}

impl LowBits {
    pub fn of(names: &Names, symbols: &Symbols, is_kernel: bool) -> LowBits {
        let mut bits = LowBits {
            variables: lay_out(names, symbols, is_kernel),
            registers: vec![None; names.registers.len()],
        };
        // What is known only shrinks, so each register is taken up again a few times at most.
        let mut pending: Vec<usize> = (0..names.body.len()).rev().collect();
        while !bits.variables.is_empty()
            && let Some(statement) = pending.pop()
        {
            let Some(result) = bits.result_of(names, statement) else { continue };
            for id in names.written_by(statement) {
                let before = bits.registers[id as usize];
                let after = before.map_or(result, |before| in_common(before, result));
                if before.is_none_or(|before| after.count < before.count) {
                    bits.registers[id as usize] = Some(after);
                    pending.extend(&names.register(id).readers);
                }
            }
        }
        bits
    }

    pub fn of_name(&self, named: Named) -> Option<KnownBits> {
        match named {
            Named::Register(id) => self.of_register(id),
            Named::Symbol(id) => Some(self.variables.get(&id).copied().unwrap_or(NOTHING)),
        }
    }

    fn of_register(&self, id: RegisterId) -> Option<KnownBits> {
        self.registers[id as usize]
    }

    /// None while an operand has no value yet.
    fn result_of(&self, names: &Names, statement: usize) -> Option<KnownBits> {
        let instruction = names.instruction(statement)?;
        let source = |index: usize| match instruction.operands.get(index) {
            Some(&Operand::Integer(number)) => Some(known(MOST, number)),
            Some(operand) => match names.base_of(statement, operand) {
                Some((named, offset)) => Some(sum(self.of_name(named)?, known(MOST, offset as u64))),
                None => Some(NOTHING),
            },
            None => Some(NOTHING),
        };
        let is_plain = matches!(instruction.operands.first(), Some(Operand::Name(..)))
            && !instruction.has("hi")
            && !instruction.types().any(|ty| ty.is_float());
        Some(match (instruction.opcode(), instruction.operands.get(2)) {
            _ if !is_plain => NOTHING,
            ("mov" | "cvt", _) => source(1)?,
            ("add", _) => sum(source(1)?, source(2)?),
            ("sub", _) => sum(source(1)?, product(source(2)?, known(MOST, u64::MAX))),
            ("mul", _) => product(source(1)?, source(2)?),
            ("mad", _) => sum(product(source(1)?, source(2)?), source(3)?),
            ("shl", Some(&Operand::Integer(shift))) => {
                product(source(1)?, known(MOST, 1 << shift.min(MOST.into())))
            }
            ("and", _) => known(zeros(source(1)?).max(zeros(source(2)?)), 0),
            ("or" | "xor", _) => known(zeros(source(1)?).min(zeros(source(2)?)), 0),
            ("selp", _) => in_common(source(1)?, source(2)?),
            _ => NOTHING,
        })
    }
}

/// In a device function, ptxas knows only each variable's alignment.
fn lay_out(names: &Names, symbols: &Symbols, is_kernel: bool) -> FxHashMap<SymbolId, KnownBits> {
    let mut addresses = FxHashMap::default();
    let mut end = 0u64;
    for id in names.symbols_used().into_iter().filter(|&id| symbols[id].space == StateSpace::Shared) {
        let symbol = &symbols[id];
        if !is_kernel || symbol.is_extern {
            addresses.insert(id, known(if is_kernel { MOST } else { symbol.alignment.ilog2() }, 0));
            continue;
        }
        let start = end.checked_next_multiple_of(symbol.alignment).unwrap_or(0);
        end = start.saturating_add(symbol.bytes);
        addresses.insert(id, known(MOST, start));
    }
    addresses
}
