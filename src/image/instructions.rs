//! Finds the instructions of a kernel's machine code that may touch global memory.
//!
//! NVIDIA does not publish the encodings. These hold from sm_75 to sm_120.

use super::dwarf;
use anyhow::{Context, Result};
use citrace::model::Op;
use object::{Object, ObjectSection};

pub const INSTRUCTION_BYTES: usize = 16;
/// The three bits above these only say what kinds of operands follow.
const OPCODE: u128 = 0x1ff;
const WIDTH_SHIFT: u32 = 73;
/// By the three bits of a load's or a store's width. The narrow ones come signed and unsigned.
const WIDTHS: [&[u32]; 8] = [&[1], &[1], &[2], &[2], &[4], &[8], &[16], &[]];
/// Atomics and copies encode theirs differently on each architecture.
const ANY_WIDTH: &[u32] = &[4, 8, 16];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// Its size is one of these. A generic address may turn out to be of another space.
    Access { op: Op, sizes: &'static [u32] },
    /// A copy in bulk, or through a tensor descriptor.
    BulkCopy,
    /// Or a surface.
    Texture,
}

/// With the functions that were linked into the kernel's own section.
pub fn code_of<'c>(cubin: &'c [u8], kernel: &str) -> Result<&'c [u8]> {
    let file = dwarf::parse(cubin)?;
    let section =
        file.section_by_name(&format!(".text.{kernel}")).context("its module has no code for it")?;
    Ok(section.data()?)
}

/// One for each instruction.
pub fn effects_in(code: &[u8]) -> impl Iterator<Item = Option<Effect>> {
    code.as_chunks::<INSTRUCTION_BYTES>().0.iter().map(|bytes| effect_of(u128::from_le_bytes(*bytes)))
}

fn effect_of(instruction: u128) -> Option<Effect> {
    let sizes = WIDTHS[(instruction >> WIDTH_SHIFT) as usize % WIDTHS.len()];
    Some(match instruction & OPCODE {
        // LD and LDG
        0x180 | 0x181 => Effect::Access { op: Op::Load, sizes },
        // ST and STG
        0x185 | 0x186 => Effect::Access { op: Op::Store, sizes },
        // ATOM, ATOMG and RED
        0x18a | 0x18b | 0x1a2 | 0x1a3 | 0x1a8 | 0x1a9 | 0x18e | 0x1a6 => {
            Effect::Access { op: Op::Atomic, sizes: ANY_WIDTH }
        }
        // LDGSTS
        0x1ae => Effect::Access { op: Op::Load, sizes: ANY_WIDTH },
        // UTMALDG, UTMASTG, UTMAREDG, UBLKCP and UBLKRED
        0x1b4..=0x1b6 | 0x1ba | 0x1bb => Effect::BulkCopy,
        // TEX, TLD4, TLD, TXD, SULD and SUST
        0x160 | 0x163 | 0x166 | 0x16c | 0x199 | 0x19d => Effect::Texture,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instructions_are_what_nvdisasm_calls_them() {
        let access = |op, sizes| Some(Effect::Access { op, sizes });
        for (name, instruction, expected) in [
            ("sm_75 LDG.E.U8", 0x000ea2000c1ee100_0000000406067981, access(Op::Load, &[1])),
            ("sm_75 STG.E.64", 0x004fe8000010eb00_0000000c10007386, access(Op::Store, &[8])),
            ("sm_80 LD.E.128", 0x000ee2000c101d00_0000000414147980, access(Op::Load, &[16])),
            ("sm_80 RED.E.ADD.F32", 0x000fe8000c10e784_000000130600798e, access(Op::Atomic, ANY_WIDTH)),
            ("sm_80 LDGSTS.E", 0x000fe8000b921844_00000000100d7fae, access(Op::Load, ANY_WIDTH)),
            ("sm_90 LDG.E.U16", 0x000ea8000c1e1500_0000000406027981, access(Op::Load, &[2])),
            ("sm_90 ST.E.U8", 0x0001e2000c101104_0000000d08007985, access(Op::Store, &[1])),
            ("sm_90 ATOMG.E.CAS.64", 0x000f2200001ee50a_00001808140a73a9, access(Op::Atomic, ANY_WIDTH)),
            ("sm_90 LDS.64", 0x000e280000000a00_000000000a0a7984, None),
            ("sm_90 STL.64", 0x0041e80000100a00_0000000201007387, None),
            ("sm_90 UBLKCP.S.G", 0x0001f40008000206_00000004080073ba, Some(Effect::BulkCopy)),
            ("sm_120 STG.E.128", 0x0083e4000c101d04_0000001c0a007986, access(Op::Store, &[16])),
            ("sm_120 REDG.E.ADD.F64", 0x0001e8000c12ff04_0000000e100079a6, access(Op::Atomic, ANY_WIDTH)),
            ("sm_120 LDG.E", 0x002ea8000c1e1900_0000000614027981, access(Op::Load, &[4])),
            ("sm_120 TEX", 0x004f6200081e01ff_20ff04ff0a037f60, Some(Effect::Texture)),
        ] {
            assert_eq!(effect_of(instruction), expected, "{name}");
        }
    }
}
