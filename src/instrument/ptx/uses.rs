//! What becomes of a value that is read, which tells a poll, a ticket and a copy from other reads.
//!
//! Any instruction that reads a register is taken to see every value that the register ever has. The walks are short,
//! and a use that is further away, or behind a call or a stack slot, is missed.

use super::names::Names;
use crate::instrument::operation::Uses;
use crate::ptx::Instruction;

const DEEPEST: u32 = 6;
/// The readers of each register that a search follows.
const WIDEST: usize = 4;

const COPIES: [&str; 2] = ["mov", "cvt"];
const ON_THE_WAY_TO_A_BRANCH: [&str; 10] =
    ["mov", "cvt", "setp", "selp", "and", "or", "xor", "not", "shr", "vote"];

pub fn of(names: &Names, statement: usize) -> Uses {
    let is_used = names.written_by(statement).into_iter().any(|id| !names.register(id).readers.is_empty());
    let is_branch = |reader: &Instruction| matches!(reader.opcode(), "bra" | "brx");
    let tests_equality =
        |reader: &Instruction| reader.opcode() == "setp" && reader.which(&["eq", "ne"]).is_some();
    Uses {
        is_kept: is_used,
        is_used,
        decides_a_branch: reaches(names, statement, &is_branch, &ON_THE_WAY_TO_A_BRANCH, DEEPEST),
        is_compared: reaches(names, statement, &tests_equality, &COPIES, DEEPEST),
    }
}

/// Whether a load may cover bytes that the program never looks at. nvcc loads three fields of four as one vector.
pub fn may_cover_padding(names: &Names, statement: usize) -> bool {
    let elements = names.written_by(statement);
    let read = elements.iter().filter(|&&id| !names.register(id).readers.is_empty()).count();
    let length = names.instruction(statement).map_or(1, Instruction::vector_length);
    read < length as usize || is_only_moved(names, statement)
}

/// Whether all that a statement loads is only stored again.
fn is_only_moved(names: &Names, statement: usize) -> bool {
    names.written_by(statement).into_iter().all(|id| {
        let stores_it = |&reader: &usize| {
            let store =
                names.instruction(reader).filter(|reader| reader.opcode() == "st" && !reader.has("param"));
            store.is_some_and(|store| {
                store.addresses().all(|address| !names.registers_in(reader, address).contains(&id))
            })
        };
        let readers = &names.register(id).readers;
        readers.len() <= WIDEST && readers.iter().all(stores_it)
    })
}

/// Whether what a statement writes gets to such an instruction, by way of those with these opcodes.
fn reaches(
    names: &Names,
    statement: usize,
    is_sought: &dyn Fn(&Instruction) -> bool,
    by_way_of: &[&str],
    depth: u32,
) -> bool {
    let leads_there = |&reader: &usize| {
        let Some(instruction) = names.instruction(reader) else { return false };
        let next =
            if by_way_of.contains(&instruction.opcode()) { Some(reader) } else { reload_of(names, reader) };
        is_sought(instruction)
            || next.is_some_and(|next| depth > 0 && reaches(names, next, is_sought, by_way_of, depth - 1))
    };
    names
        .written_by(statement)
        .into_iter()
        .any(|id| names.register(id).readers.iter().take(WIDEST).any(leads_there))
}

/// Under -G, `a = b[i] = value` stores the value and loads it again at once.
fn reload_of(names: &Names, store: usize) -> Option<usize> {
    let stored = names.instruction(store).filter(|stored| stored.opcode() == "st")?;
    let (next, load) =
        (store + 1..names.body.len()).find_map(|next| Some((next, names.instruction(next)?)))?;
    (load.opcode() == "ld" && load.addresses().eq(stored.addresses())).then_some(next)
}
