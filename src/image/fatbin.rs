//! Reads fat binaries: the containers in which host code carries its cubins and PTX.
//!
//! A fat binary is a header and a run of entries, each a header and a payload. A linker puts those of all its inputs
//! into one section. NVIDIA does not document the layout, so only the fields below are trusted, and whatever does not
//! fit within its container ends the list. Compressed entries are listed, and not unpacked.

use anyhow::{Result, bail};
use memchr::memmem;
use object::{Object, ObjectSection};
use zerocopy::FromBytes;

/// Holds the fat binaries that a program registers with the runtime.
pub const SECTION: &str = ".nv_fatbin";
/// Holds relocatable code, until it is linked.
const RELOCATABLE_SECTION: &str = "__nv_relfatbin";

const MAGIC: u32 = 0xba55_ed50;
const KIND_PTX: u16 = 1;
const KIND_CUBIN: u16 = 2;

#[derive(FromBytes)]
#[repr(C)]
struct Header {
    _magic: u32,
    _version: u16,
    header_bytes: u16,
    payload_bytes: u64,
}

/// How every entry's header starts.
#[derive(FromBytes)]
#[repr(C)]
struct EntryHeader {
    kind: u16,
    _version: u16,
    header_bytes: u32,
    payload_bytes: u64,
}

pub struct Fatbin<'d> {
    /// From the start of the bytes in which it was found.
    pub offset: usize,
    entries: &'d [u8],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Ptx,
    Cubin,
    Other,
}

#[derive(Debug, PartialEq)]
pub struct Entry<'d> {
    pub kind: Kind,
    /// As it is stored, which may be compressed.
    pub payload: &'d [u8],
}

/// The whole fat binaries in a section. Padding may lie between them.
pub fn fatbins_in(section: &[u8]) -> impl Iterator<Item = Fatbin<'_>> {
    let mut rest = section;
    std::iter::from_fn(move || {
        rest = &rest[memmem::find(rest, &MAGIC.to_le_bytes())?..];
        let offset = section.len() - rest.len();
        let (header, _) = Header::read_from_prefix(rest).ok()?;
        let entries = take_payload::<Header>(&mut rest, header.header_bytes.into(), header.payload_bytes)?;
        Some(Fatbin { offset, entries })
    })
}

impl<'d> Fatbin<'d> {
    pub fn entries(&self) -> impl Iterator<Item = Entry<'d>> + use<'d> {
        let mut rest = self.entries;
        std::iter::from_fn(move || {
            let (header, _) = EntryHeader::read_from_prefix(rest).ok()?;
            let payload = take_payload::<EntryHeader>(&mut rest, header.header_bytes, header.payload_bytes)?;
            let kind = match header.kind {
                KIND_PTX => Kind::Ptx,
                KIND_CUBIN => Kind::Cubin,
                _ => Kind::Other,
            };
            Some(Entry { kind, payload })
        })
    }
}

impl Entry<'_> {
    /// Whether it is a cubin, and not compressed.
    pub fn is_plain_cubin(&self) -> bool {
        self.kind == Kind::Cubin && self.payload.starts_with(b"\x7fELF")
    }
}

/// Takes a header and its payload off the front. A header that claims to be shorter than `H` still takes that much,
/// so that every step makes progress.
fn take_payload<'d, H>(rest: &mut &'d [u8], header_bytes: u32, payload_bytes: u64) -> Option<&'d [u8]> {
    let after_header = rest.get((header_bytes as usize).max(size_of::<H>())..)?;
    let (payload, after_payload) = after_header.split_at_checked(payload_bytes as usize)?;
    *rest = after_payload;
    Some(payload)
}

/// The cubins that can be read in a program, a library or an object file, and how many more are compressed, as
/// nvcc's usually are. A cubin holds itself.
pub fn cubins_in(bytes: &[u8]) -> Result<(Vec<&[u8]>, usize)> {
    if super::dwarf::parse(bytes).is_ok() {
        return Ok((vec![bytes], 0));
    }
    let Ok(file) = object::File::parse(bytes) else {
        bail!("it is not a whole program, library, object file or cubin")
    };
    let section =
        [SECTION, RELOCATABLE_SECTION].iter().find_map(|name| file.section_by_name(name)?.data().ok());
    let mut plain = Vec::new();
    let mut compressed = 0;
    for entry in fatbins_in(section.unwrap_or_default()).flat_map(|fatbin| fatbin.entries()) {
        if entry.is_plain_cubin() {
            plain.push(entry.payload);
        } else if entry.kind == Kind::Cubin {
            compressed += 1;
        }
    }
    Ok((plain, compressed))
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;

    /// A fat binary with these kinds of entry and their payloads. An entry's header has 64 bytes, as nvcc's do.
    pub fn packed(entries: &[(u16, &[u8])]) -> Vec<u8> {
        let mut body = Vec::new();
        for (kind, payload) in entries {
            body.extend([*kind, 0x101, 64, 0].map(u16::to_le_bytes).as_flattened());
            body.extend(payload.len().to_le_bytes());
            body.extend([0; 48]);
            body.extend(*payload);
        }
        [&[0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0], &body.len().to_le_bytes(), &body[..]].concat()
    }

    #[test]
    fn entries_have_their_kinds_and_fat_binaries_their_places() {
        let first = packed(&[(1, b".version"), (2, b"\x7fELF...."), (8, b"LTO code")]);
        let section = [&first[..], &[0; 24], &packed(&[])].concat();
        let found: Vec<_> = fatbins_in(&section).collect();
        assert_eq!(Vec::from_iter(found.iter().map(|fatbin| fatbin.offset)), [0, 16 + 3 * 72 + 24]);
        let kinds: Vec<_> = found[0].entries().map(|entry| (entry.kind, entry.is_plain_cubin())).collect();
        assert_eq!(kinds, [(Kind::Ptx, false), (Kind::Cubin, true), (Kind::Other, false)]);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]
        #[test]
        fn a_cut_section_gives_its_whole_images(payloads in vec(vec(any::<u8>(), 0..32), 0..5), cut in 0..500usize) {
            let fatbins: Vec<_> = payloads.iter().map(|payload| packed(&[(KIND_CUBIN, payload)])).collect();
            let whole = (0..=fatbins.len()).rfind(|&count| fatbins[..count].concat().len() <= cut).unwrap();
            let mut section = fatbins.concat();
            section.truncate(cut);
            let entries = fatbins_in(&section).flat_map(|fatbin| fatbin.entries());
            prop_assert_eq!(Vec::from_iter(entries.map(|entry| entry.payload)), &payloads[..whole]);
        }
    }
}
