//! Tells which fat binaries of a program or library cudainstr built, and from which units.
//!
//! The pass leaves a variable named after each unit, and cudainstr stores cubins uncompressed, so the names can be
//! read from the bytes. A cubin that another tool has compressed since then counts as foreign.

use super::attributes::has_unsized_stack;
use super::fatbin::{self, Entry, Fatbin};
use crate::abi::message::CodeTraits;
use crate::abi::symbols::{TRACKING_KERNEL, UNIT_MARKER};
use anyhow::{Context, Result};
use memchr::memmem;
use object::{Object, ObjectSection};
use std::path::Path;

/// An instrumented fat binary.
#[derive(Debug, PartialEq)]
pub struct Instrumented {
    /// In the file's own terms, before the loader's bias.
    pub address: u64,
    /// Sorted, and never empty.
    pub units: Vec<u64>,
    pub traits: CodeTraits,
}

/// The instrumented fat binaries of a file, among those whose addresses `wanted` accepts. A substitute has one, at zero.
pub fn find(path: &Path, wanted: impl Fn(u64) -> bool) -> Result<Vec<Instrumented>> {
    let bytes = super::map(path)?;
    if let Some(fatbin) = fatbin::at_start(&bytes) {
        return Ok(Vec::from_iter(describe(&fatbin, 0)));
    }
    let elf = object::File::parse(&*bytes).with_context(|| format!("{} is damaged", path.display()))?;
    let mut found = Vec::new();
    for section in elf.sections().filter(|section| section.name() == Ok(fatbin::SECTION)) {
        let data = section.data().with_context(|| format!("{} is cut short", path.display()))?;
        for fatbin in fatbin::fatbins_in(data) {
            let address = section.address().wrapping_add(fatbin.offset as u64);
            if wanted(address) {
                found.extend(describe(&fatbin, address));
            }
        }
    }
    Ok(found)
}

fn describe(fatbin: &Fatbin, address: u64) -> Option<Instrumented> {
    let cubins = || fatbin.entries().filter(Entry::is_plain_cubin).map(|entry| entry.payload);
    let mut units: Vec<_> = cubins().flat_map(units_in).collect();
    if units.is_empty() {
        return None;
    }
    units.sort_unstable();
    units.dedup();
    let can_track = cubins().any(|cubin| memmem::find(cubin, TRACKING_KERNEL.as_bytes()).is_some());
    let traits =
        CodeTraits { can_track: can_track.into(), has_unsized_stack: cubins().any(has_unsized_stack).into() };
    Some(Instrumented { address, units, traits })
}

fn units_in(cubin: &[u8]) -> impl Iterator<Item = u64> {
    memmem::find_iter(cubin, UNIT_MARKER).filter_map(|start| {
        let rest = &cubin[start + UNIT_MARKER.len()..];
        let digits = rest.iter().take_while(|byte| byte.is_ascii_hexdigit()).count();
        u64::from_str_radix(str::from_utf8(&rest[..digits]).ok()?, 16).ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::fatbin::tests::packed;
    use proptest::prelude::*;

    const CHECKED: &[u8] =
        b"\x7fELF__cudainstr_unit_2b\0__cudainstr_unit_a\0__cudainstr_track\0__cudainstr_unit_2b";
    const TRACED: &[u8] = b"\x7fELF__cudainstr_unit_\0__cudainstr_unit_c";

    fn instrumented_in(section: &[u8]) -> Vec<Instrumented> {
        fatbin::fatbins_in(section).filter_map(|fatbin| describe(&fatbin, fatbin.offset as u64)).collect()
    }

    #[test]
    fn each_unit_is_found_once_and_foreign_code_is_left_out() {
        let parts =
            [packed(&[(2, CHECKED)]), packed(&[(2, b"\x7fELF"), (1, TRACED)]), packed(&[(2, TRACED)])];
        let expected = [
            Instrumented {
                address: 0,
                units: vec![0xa, 0x2b],
                traits: CodeTraits { can_track: 1, has_unsized_stack: 0 },
            },
            Instrumented {
                address: (parts[0].len() + parts[1].len()) as u64,
                units: vec![0xc],
                traits: CodeTraits::default(),
            },
        ];
        assert_eq!(instrumented_in(&parts.concat()), expected);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]
        /// Every byte of the second fat binary has its turn, so each size and kind is hit.
        #[test]
        fn damage_spoils_nothing_before_it(damage in proptest::collection::vec(any::<u8>(), 1..9)) {
            let (first, second) = (packed(&[(2, TRACED)]), packed(&[(1, b".version"), (2, CHECKED)]));
            for start in 0..second.len() - damage.len() {
                for bytes in [damage.clone(), vec![0; damage.len()], vec![0xff; damage.len()]] {
                    let mut section = [&first[..], &second].concat();
                    section[first.len() + start..][..bytes.len()].copy_from_slice(&bytes);
                    let found = instrumented_in(&section);
                    prop_assert_eq!(&found[0].units, &[0xc]);
                    prop_assert!(found.len() <= 2);
                }
            }
        }
    }
}
