//! Gives every instruction a place in the source. The optimiser drops the lines of some, and those borrow a neighbour's.

use crate::instrument::Options;
use crate::instrument::sites::{Source, SourceFrame};
use crate::llvm::{self, Location, Opcode, Value};
use citrace::model::short_name;
use std::iter::successors;

/// How far to look for an instruction with a line. The bound keeps the pass linear.
const NEIGHBOURS: usize = 64;

fn with_line(value: Value) -> Option<Location> {
    value.location().filter(|location| location.line() != 0)
}

/// None only without debug info.
pub fn of(instruction: Value) -> Option<Location> {
    if let Some(own) = with_line(instruction) {
        return Some(own);
    }
    // A hoisted load was written where its value is used, a merged store where its operands were computed.
    let is_load = instruction.opcode() == Some(Opcode::LLVMLoad);
    let users = instruction.users().take(if is_load { NEIGHBOURS } else { 0 });
    let before = successors(instruction.previous(), |value| value.previous()).take(NEIGHBOURS);
    let after = successors(instruction.next(), |value| value.next()).take(NEIGHBOURS);
    let nearest = users.chain(instruction.operands()).chain(before).chain(after).find_map(with_line);
    nearest.or_else(|| instruction.function().declared_at())
}

pub fn is_users(location: Location, options: &Options) -> bool {
    options.is_users(&location.frame().path)
}

/// The innermost step of an inline chain that is in the user's own code, else the innermost.
pub fn users_step<'c>(location: Location<'c>, options: &Options) -> Location<'c> {
    location.chain().find(|&step| is_users(step, options)).unwrap_or(location)
}

pub fn source_of(instruction: Value) -> Source {
    let plain =
        |llvm::SourceFrame { path, line, column, function }| SourceFrame { path, line, column, function };
    let frames = match of(instruction) {
        Some(location) => location.frames().map(plain).collect(),
        None => {
            let function = short_name(&instruction.function().name());
            vec![SourceFrame { path: "<no debug info>".into(), line: 0, column: 0, function }]
        }
    };
    Source { frames, approximate: with_line(instruction).is_none() }
}
