//! What a cubin's attributes say of its kernels.

use object::elf::SectionHeader64;
use object::read::elf::FileHeader;
use object::{Endianness, Object, ObjectSection};

/// A run of attributes. Each is a format, a kind and 16 bits, which in one format are the length of what follows.
const ATTRIBUTES: &str = ".nv.info";
const HEAD_BYTES: usize = 4;
const FORMAT_WITH_LENGTH: u8 = 4;
/// The values of these are a function's symbol and a number, in 32 bits each.
const KIND_STACK_SIZE: u8 = 0x12;
const KIND_REGISTERS: u8 = 0x2f;
/// This one is in a function's own run. Its value is pairs of a remark and an instruction's offset, in 32 bits each.
const KIND_ANNOTATIONS: u8 = 0x55;
/// So is this one, whose value is a byte of its head.
const KIND_BARRIERS: u8 = 0x4c;
const REMARK_OF_SPILL: u32 = 1;
const UNKNOWN_SIZE: u32 = u32::MAX;

/// Whether the linker could not size some kernel's stack, as recursion causes.
pub fn has_unsized_stack(cubin: &[u8]) -> bool {
    names_unsized_stack(attributes_of(cubin))
}

/// The offset of a function's first instruction that spills or refills a register.
pub fn first_spill(cubin: &[u8], symbol: &str) -> Option<u32> {
    spills(section_of(cubin, &format!("{ATTRIBUTES}.{symbol}"))).next()
}

/// The offsets of all such instructions. `own` is a function's run of attributes.
pub(super) fn spills(own: &[u8]) -> impl Iterator<Item = u32> {
    let pairs = values_in(own, KIND_ANNOTATIONS).into_iter().flat_map(|value| value.as_chunks().0);
    let remarks = pairs.map(|&pair| u64::from_le_bytes(pair));
    remarks.filter(|&pair| pair as u32 == REMARK_OF_SPILL).map(|pair| (pair >> 32) as u32)
}

pub(super) fn barriers(own: &[u8]) -> u32 {
    let attribute = list_in(own).into_iter().find(|attribute| attribute.kind == KIND_BARRIERS);
    attribute.map_or(0, |attribute| attribute.whole[2].into())
}

/// Each function's index among the symbols, and its registers. `attributes` is the cubin's own run.
pub(super) fn registers_by_symbol(attributes: &[u8]) -> impl Iterator<Item = (u32, u32)> {
    let pairs = values_in(attributes, KIND_REGISTERS).into_iter().filter_map(<[u8]>::first_chunk);
    pairs.map(|&pair| u64::from_le_bytes(pair)).map(|pair| (pair as u32, (pair >> 32) as u32))
}

/// Takes out the attribute that marks the spills of each function that is wanted. Returns whether any had one.
pub fn remove_marks_of_spills(cubin: &mut [u8], is_wanted: &dyn Fn(&str) -> bool) -> bool {
    let original = cubin.to_vec();
    let Ok(file) = super::dwarf::parse(&original) else { return false };
    let prefix = format!("{ATTRIBUTES}.");
    let mut has_removed = false;
    for section in file.sections() {
        let Some(symbol) = section.name().ok().and_then(|name| name.strip_prefix(&prefix)) else { continue };
        let (Ok(attributes), Some((start, _))) = (section.data(), section.file_range()) else { continue };
        if !is_wanted(symbol) || values_in(attributes, KIND_ANNOTATIONS).is_empty() {
            continue;
        }
        let others = list_in(attributes).into_iter().filter(|attribute| attribute.kind != KIND_ANNOTATIONS);
        let kept = Vec::from_iter(others.flat_map(|attribute| attribute.whole).copied());
        cubin[start as usize..][..kept.len()].copy_from_slice(&kept);

        type Header = SectionHeader64<Endianness>;
        let header =
            file.elf_header().e_shoff(file.endian()) as usize + section.index().0 * size_of::<Header>();
        let size = (kept.len() as u64).to_le_bytes();
        cubin[header + std::mem::offset_of!(Header, sh_size)..][..size.len()].copy_from_slice(&size);
        has_removed = true;
    }
    has_removed
}

fn attributes_of(cubin: &[u8]) -> &[u8] {
    section_of(cubin, ATTRIBUTES)
}

fn section_of<'c>(cubin: &'c [u8], name: &str) -> &'c [u8] {
    let section = || object::File::parse(cubin).ok()?.section_by_name(name)?.data().ok();
    section().unwrap_or_default()
}

fn names_unsized_stack(attributes: &[u8]) -> bool {
    numbers_in(attributes, KIND_STACK_SIZE).contains(&UNKNOWN_SIZE)
}

fn numbers_in(attributes: &[u8], wanted: u8) -> Vec<u32> {
    let numbers = values_in(attributes, wanted).into_iter().filter_map(<[u8]>::last_chunk);
    numbers.map(|&number| u32::from_le_bytes(number)).collect()
}

fn values_in(attributes: &[u8], wanted: u8) -> Vec<&[u8]> {
    let of_kind = list_in(attributes).into_iter().filter(|attribute| attribute.kind == wanted);
    of_kind.map(|attribute| &attribute.whole[HEAD_BYTES..]).collect()
}

struct Attribute<'c> {
    kind: u8,
    whole: &'c [u8],
}

fn list_in(mut attributes: &[u8]) -> Vec<Attribute<'_>> {
    let mut list = Vec::new();
    while let &[format, kind, low, high, ..] = attributes {
        let length = if format == FORMAT_WITH_LENGTH { u16::from_le_bytes([low, high]) } else { 0 };
        let Some((whole, rest)) = attributes.split_at_checked(HEAD_BYTES + usize::from(length)) else {
            break;
        };
        list.push(Attribute { kind, whole });
        attributes = rest;
    }
    list
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spills_lose_their_marks_and_nothing_else_changes() {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("spills.cubin");
        let mut nvcc =
            std::process::Command::new(crate::toolchain::Toolkit::find(None).unwrap().tool("nvcc"));
        assert!(
            nvcc.args(["-arch=sm_90", "-cubin", "testdata/programs/spills.cu", "-o"])
                .arg(&path)
                .status()
                .unwrap()
                .success()
        );
        let (marked, symbol) = (fs_err::read(&path).unwrap(), "_Z7crowdedPVf");
        assert!(first_spill(&marked, symbol).is_some());

        let mut unmarked = marked.clone();
        assert!(!remove_marks_of_spills(&mut unmarked, &|other| other != symbol));
        assert_eq!(unmarked, marked);
        assert!(remove_marks_of_spills(&mut unmarked, &|_| true));
        let kinds_in = |cubin| {
            Vec::from_iter(
                list_in(section_of(cubin, ".nv.info._Z7crowdedPVf")).iter().map(|attribute| attribute.kind),
            )
        };
        let mut others = kinds_in(&marked);
        others.retain(|&kind| kind != KIND_ANNOTATIONS);
        assert_eq!(kinds_in(&unmarked), others);
        assert_eq!(section_of(&unmarked, ".text._Z7crowdedPVf"), section_of(&marked, ".text._Z7crowdedPVf"));
    }

    #[test]
    fn only_a_whole_attribute_of_the_stack_counts() {
        let (flag, frame, sized) = (
            b"\x01\x12\x08\0",
            b"\x04\x11\x08\0\x01\0\0\0\xff\xff\xff\xff",
            b"\x04\x12\x08\0\x01\0\0\0\x70\0\0\0",
        );
        let others = [&flag[..], frame, sized].concat();
        let whole = [&others[..], b"\x04\x12\x08\0\x02\0\0\0\xff\xff\xff\xff"].concat();
        assert!(names_unsized_stack(&whole));
        assert!((0..whole.len()).all(|cut| !names_unsized_stack(&whole[..cut])));
    }
}
