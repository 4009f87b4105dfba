//! Reads fat binaries: the containers in which host code carries its cubins and PTX.
//!
//! A fat binary is a header and a run of entries, each a header and a payload. A linker puts those of all its inputs
//! into one section. NVIDIA does not document the layout, so only the fields below are trusted, and whatever does not
//! fit within its container ends the list.

use anyhow::{Context, Result, bail};
use memchr::memmem;
use object::{Object, ObjectSection};
use std::borrow::Cow;
use zerocopy::FromBytes;

/// Holds the fat binaries that a program registers with the runtime.
pub const SECTION: &str = ".nv_fatbin";
/// Holds relocatable code, until it is linked.
const RELOCATABLE_SECTION: &str = "__nv_relfatbin";

const MAGIC: u32 = 0xba55_ed50;
const KIND_PTX: u16 = 1;
const KIND_CUBIN: u16 = 2;
const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
/// An entry that claims to unpack to more is refused.
const MOST_UNPACKED_BYTES: u64 = 1 << 30;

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
    /// Without the padding that the payload ends in.
    compressed_bytes: u32,
    _unknown: [u32; 2],
    architecture: u32,
    _name: [u32; 2],
    flags: u64,
    _reserved: u64,
    unpacked_bytes: u64,
}

pub struct Fatbin<'d> {
    /// From the start of the bytes in which it was found.
    pub offset: usize,
    pub end: usize,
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
    /// 90 for sm_90 and for sm_90a.
    pub architecture: u32,
    flags: u64,
    compressed_bytes: u32,
    unpacked_bytes: u64,
}

/// The fat binary that these bytes start with.
pub fn at_start(bytes: &[u8]) -> Option<Fatbin<'_>> {
    if bytes.starts_with(&MAGIC.to_le_bytes()) { fatbins_in(bytes).next() } else { None }
}

/// The whole fat binaries in a section. Padding may lie between them.
pub fn fatbins_in(section: &[u8]) -> impl Iterator<Item = Fatbin<'_>> {
    let mut rest = section;
    std::iter::from_fn(move || {
        rest = &rest[memmem::find(rest, &MAGIC.to_le_bytes())?..];
        let offset = section.len() - rest.len();
        let (header, _) = Header::read_from_prefix(rest).ok()?;
        let entries = take_payload::<Header>(&mut rest, header.header_bytes.into(), header.payload_bytes)?;
        Some(Fatbin { offset, end: section.len() - rest.len(), entries })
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
            let EntryHeader { architecture, flags, compressed_bytes, unpacked_bytes, .. } = header;
            Some(Entry { kind, payload, architecture, flags, compressed_bytes, unpacked_bytes })
        })
    }
}

impl<'d> Entry<'d> {
    pub fn unpack(&self) -> Result<Cow<'d, [u8]>> {
        const DAMAGED: &str = "its compressed code is damaged";
        if self.flags & (FLAG_LZ4 | FLAG_ZSTD) == 0 {
            return Ok(self.payload.into());
        }
        if self.unpacked_bytes > MOST_UNPACKED_BYTES {
            bail!("its code unpacks to more than {} MiB, which is the limit", MOST_UNPACKED_BYTES >> 20);
        }
        let packed = self.payload.get(..self.compressed_bytes as usize).context(DAMAGED)?;
        let size = self.unpacked_bytes as usize;
        let unpacked = match self.flags & FLAG_ZSTD {
            0 => lz4_flex::block::decompress(packed, size).context(DAMAGED)?,
            _ => zstd::bulk::decompress(packed, size).context(DAMAGED)?,
        };
        Ok(unpacked.into())
    }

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
pub(crate) mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;

    /// A fat binary with these kinds of entry and their payloads. An entry's header has 64 bytes, as nvcc's do.
    pub fn packed(entries: &[(u16, &[u8])]) -> Vec<u8> {
        packed_for(&Vec::from_iter(entries.iter().map(|&(kind, payload)| (kind, 90, payload))))
    }

    /// The same, with an architecture for each.
    pub fn packed_for(entries: &[(u16, u32, &[u8])]) -> Vec<u8> {
        let mut body = Vec::new();
        for (kind, architecture, payload) in entries {
            body.extend([*kind, 0x101, 64, 0].map(u16::to_le_bytes).as_flattened());
            body.extend(payload.len().to_le_bytes());
            body.extend([0, 0, 0, *architecture].map(u32::to_le_bytes).as_flattened());
            body.extend([0; 32]);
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
