//! Finds the cubins in a program, a library or an object file.

use anyhow::{Result, bail};
use object::{Object, ObjectSection};

const SECTIONS: [&str; 2] = [".nv_fatbin", "__nv_relfatbin"];
const MAGIC: u32 = 0xba55_ed50;
const HEADER_BYTES: usize = 16;
const KIND_CUBIN: u64 = 2;

/// The cubins that can be read, and how many more are compressed, as nvcc's usually are. A cubin holds itself.
pub fn cubins_in(bytes: &[u8]) -> Result<(Vec<&[u8]>, usize)> {
    if super::parse(bytes).is_ok() {
        return Ok((vec![bytes], 0));
    }
    let Ok(file) = object::File::parse(bytes) else {
        bail!("it is not a whole program, library, object file or cubin")
    };
    let section = SECTIONS.iter().find_map(|name| file.section_by_name(name)?.data().ok());
    let (plain, compressed): (Vec<_>, Vec<_>) =
        images(section.unwrap_or_default()).into_iter().partition(|image| image.starts_with(b"\x7fELF"));
    Ok((plain, compressed.len()))
}

fn number(bytes: &[u8], range: std::ops::Range<usize>) -> Option<u64> {
    Some(bytes.get(range)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// Takes a header and its payload off the front. Both kinds of header keep the payload's size in one place.
fn take_payload<'d>(rest: &mut &'d [u8], header_bytes: u64) -> Option<&'d [u8]> {
    let payload_bytes = number(rest, 8..16)? as usize;
    rest.split_off(..(header_bytes as usize).max(HEADER_BYTES))?;
    rest.split_off(..payload_bytes)
}

fn images(mut section: &[u8]) -> Vec<&[u8]> {
    let mut images = Vec::new();
    while let (Some(magic), Some(header_bytes)) = (number(section, 0..4), number(section, 6..8)) {
        if magic != u64::from(MAGIC) {
            section = &section[8..];
            continue;
        }
        let Some(mut entries) = take_payload(&mut section, header_bytes) else { break };
        while let (Some(kind), Some(header_bytes)) = (number(entries, 0..2), number(entries, 4..8)) {
            let Some(image) = take_payload(&mut entries, header_bytes) else { break };
            images.extend((kind == KIND_CUBIN).then_some(image));
        }
    }
    images
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]
        #[test]
        fn a_cut_section_gives_its_whole_images(payloads in vec(vec(any::<[u8; 8]>(), 0..4), 0..5), cut in 0..300usize) {
            let wrap = |head: [u32; 2], body: &[u8]| [head.map(u32::to_le_bytes).as_flattened(), &body.len().to_le_bytes(), body].concat();
            let fatbins: Vec<_> = payloads.iter().map(|payload| wrap([MAGIC, 16 << 16], &wrap([2, 16], payload.as_flattened()))).collect();
            let whole = (0..=fatbins.len()).rfind(|&count| fatbins[..count].concat().len() <= cut).unwrap();
            let section = fatbins.concat();
            prop_assert_eq!(images(&section[..cut.min(section.len())]), Vec::from_iter(payloads[..whole].iter().map(|payload| payload.as_flattened())));
        }
    }
}
