//! Keeps the hooks from splitting warps.
//!
//! ptxas puts a `YIELD` into any function or loop that has an atomic or a volatile load, in case it spins on
//! another lane. Lanes that yield inside a branch let the other lanes run past the point where they would have
//! met, and the warp stays split. The hooks would then change the very masks that they record.
//!
//! No hook waits for a lane of its own warp, so all their atomics and volatile loads are in the library, and
//! its `YIELD`s become `NOP`s here, as NVIDIA's linker does for code that needs no such guarantee.

use anyhow::Result;
use object::{Object, ObjectSection};
use std::path::Path;

// ptxas uses these opcodes from sm_75 to sm_120.
const INSTRUCTION_BYTES: usize = 16;
const OPCODE: u128 = 0xfff;
const YIELD: u128 = 0x946;
const NOP: u128 = 0x918;
/// An operand that `YIELD` has and `NOP` has not.
const YIELD_PREDICATE: u128 = 0xf << 87;

pub fn remove_yields(cubin: &Path) -> Result<()> {
    let mut bytes = fs_err::read(cubin)?;
    let is_code = |section: &object::Section| section.name().is_ok_and(|name| name.starts_with(".text."));
    let code: Vec<_> = object::File::parse(&*bytes)?
        .sections()
        .filter(is_code)
        .filter_map(|section| section.file_range())
        .collect();
    for (start, length) in code {
        for slot in bytes[start as usize..][..length as usize].as_chunks_mut::<INSTRUCTION_BYTES>().0 {
            let instruction = u128::from_le_bytes(*slot);
            if instruction & OPCODE == YIELD {
                *slot = (instruction & !(OPCODE | YIELD_PREDICATE) | NOP).to_le_bytes();
            }
        }
    }
    fs_err::write(cubin, bytes)?;
    Ok(())
}
