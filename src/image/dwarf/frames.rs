//! The unwind tables.
//!
//! ptxas writes a CIE and an FDE for each function. In relocatable code the FDEs' pointers to their CIEs drift,
//! and cuda-gdb then finds each variable at the wrong place on the stack. NVIDIA's register numbers are too wide
//! for gimli's parser of these tables, so only the entries' heads are read.

use super::{DebugInfo, Reader};
use anyhow::Result;
use gimli::{Format, Reader as _};
use object::{Object, ObjectSection};
use std::ops::Range;

pub const SECTION: &str = ".debug_frame";

struct Fde {
    pointer_field: Range<usize>,
    pointer: u64,
    preceding_cie: u64,
    function: u64,
}

/// The FDEs, and whether any of them points at something that is no CIE.
fn walk(section: &[u8]) -> gimli::Result<(Vec<Fde>, bool)> {
    let whole = Reader::new(section, gimli::LittleEndian);
    let mut rest = whole;
    let mut cies = Vec::new();
    let mut fdes = Vec::new();
    while !rest.is_empty() {
        let start = rest.offset_from(whole) as u64;
        let (length, format) = rest.read_initial_length()?;
        let mut entry = rest.split(length)?;
        if entry.is_empty() {
            continue;
        }
        let (field, width) = (entry.offset_from(whole), format.word_size());
        let pointer = entry.read_address(width)?;
        let cie_mark = if format == Format::Dwarf64 { u64::MAX } else { u32::MAX.into() };
        if pointer == cie_mark {
            cies.push(start);
        } else {
            let preceding_cie = cies.last().copied().unwrap_or(pointer);
            fdes.push(Fde {
                pointer_field: field..field + usize::from(width),
                pointer,
                preceding_cie,
                function: entry.read_u64()?,
            });
        }
    }
    let is_broken = fdes.iter().any(|fde| cies.binary_search(&fde.pointer).is_err());
    Ok((fdes, is_broken))
}

pub(super) fn read(section: &[u8], info: &mut DebugInfo) {
    let (fdes, is_broken) = match walk(section) {
        Ok(table) => table,
        Err(error) => {
            info.problems.push(format!("the unwind tables cannot be read ({error})"));
            return;
        }
    };
    if is_broken {
        info.problems.push("unwind tables point at the wrong CIE, so cuda-gdb shows wrong values; link with cudainstr, which repairs them".into());
    }
    for fde in fdes {
        if let Some(function) = info.function_at(fde.function) {
            function.has_unwind_table = true;
        }
    }
}

pub fn repair_unwind_tables(cubin: &mut [u8]) -> Result<()> {
    let range = super::parse(cubin)?.section_by_name(SECTION).and_then(|section| section.file_range());
    let section =
        range.and_then(|(start, length)| cubin.get_mut(start as usize..)?.get_mut(..length as usize));
    repair(section.unwrap_or_default())?;
    Ok(())
}

fn repair(section: &mut [u8]) -> gimli::Result<()> {
    // A drifted pointer can land on another CIE by chance, so once the fault shows, no pointer is trusted.
    if let (fdes, true) = walk(section)? {
        for Fde { pointer_field, preceding_cie, .. } in fdes {
            let width = pointer_field.len();
            section[pointer_field].copy_from_slice(&preceding_cie.to_le_bytes()[..width]);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// A CIE and an FDE for each length of body. The k-th pointer is `drift` times k too large.
    fn table(bodies: &[usize], drift: u64) -> Vec<u8> {
        let entry = |id: u64, body: usize| {
            [&[0xff; 4][..], &(16 + body).to_le_bytes(), &id.to_le_bytes(), &vec![0; 8 + body]].concat()
        };
        (0..).zip(bodies).fold(Vec::new(), |table, (k, &body)| {
            let fde = entry(table.len() as u64 + drift * k, body);
            [table, entry(u64::MAX, 4), fde].concat()
        })
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]
        #[test]
        fn drifted_pointers_are_put_back(bodies in proptest::collection::vec(0..9usize, 0..40)) {
            let mut section = table(&bodies, 8);
            prop_assert_eq!(walk(&section).unwrap().1, bodies.len() > 1);
            repair(&mut section).unwrap();
            prop_assert_eq!(section, table(&bodies, 0));
        }
    }
}
