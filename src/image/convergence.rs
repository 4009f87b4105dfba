//! Keeps the hooks from splitting warps.
//!
//! ptxas puts a `YIELD` into any function or loop that has an atomic or a volatile load, in case it spins on
//! another lane. Lanes that yield inside a branch let the other lanes run past the point where they would have
//! met, and the warp stays split. The hooks would then change the very masks that they record.
//!
//! No hook waits for a lane of its own warp, so all their atomics and volatile loads are in the library, and
//! its `YIELD`s become `NOP`s here, as NVIDIA's linker does for code that needs no such guarantee.

use super::instructions::INSTRUCTION_BYTES;
use anyhow::Result;
use object::{Object, ObjectSection, ObjectSymbol};
use std::path::Path;

// ptxas uses these opcodes from sm_75 to sm_120.
const OPCODE: u128 = 0xfff;
const YIELD: u128 = 0x946;
const NOP: u128 = 0x918;
/// An operand that `YIELD` has and `NOP` has not.
const YIELD_PREDICATE: u128 = 0xf << 87;

/// For a library of hooks.
pub fn remove_yields(cubin: &Path) -> Result<()> {
    let bytes = fs_err::read(cubin)?;
    let is_code = |section: &object::Section| section.name().is_ok_and(|name| name.starts_with(".text."));
    let code: Vec<_> = object::File::parse(&*bytes)?
        .sections()
        .filter(is_code)
        .filter_map(|section| section.file_range())
        .collect();
    patch(cubin, bytes, code)
}

/// For a module that was assembled with its hooks inside. Each kernel has its own copies of them, which symbols name.
pub fn remove_yields_of_hooks(cubin: &Path) -> Result<()> {
    let bytes = fs_err::read(cubin)?;
    let file = object::File::parse(&*bytes)?;
    let range_of_hook = |symbol: object::Symbol| {
        let (_, function) = symbol.name().ok()?.strip_prefix('$')?.split_once('$')?;
        let (start, _) = file.section_by_index(symbol.section_index()?).ok()?.file_range()?;
        function.contains("cudainstr").then_some((start + symbol.address(), symbol.size()))
    };
    let code = file.symbols().filter_map(range_of_hook).collect();
    patch(cubin, bytes, code)
}

/// Each piece of `code` is a start and a length.
fn patch(cubin: &Path, mut bytes: Vec<u8>, code: Vec<(u64, u64)>) -> Result<()> {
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
