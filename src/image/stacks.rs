//! Tells whether a cubin has a kernel whose stack the linker could not size, as recursion causes.

use object::{Object, ObjectSection};

/// A run of attributes. Each is a format, a kind and 16 bits, which in one format are the length of what follows.
const ATTRIBUTES: &str = ".nv.info";
const FORMAT_WITH_LENGTH: u8 = 4;
/// Its value is a kernel's symbol and that kernel's stack, in 32 bits each.
const KIND_STACK_SIZE: u8 = 0x12;
const UNKNOWN_SIZE: [u8; 4] = [0xff; 4];

pub fn has_unsized_stack(cubin: &[u8]) -> bool {
    let Ok(file) = object::File::parse(cubin) else { return false };
    file.section_by_name(ATTRIBUTES).and_then(|section| section.data().ok()).is_some_and(names_unsized_stack)
}

fn names_unsized_stack(mut attributes: &[u8]) -> bool {
    while let &[format, kind, low, high, ref rest @ ..] = attributes {
        let length = if format == FORMAT_WITH_LENGTH { u16::from_le_bytes([low, high]) } else { 0 };
        let Some((value, rest)) = rest.split_at_checked(length.into()) else { return false };
        if kind == KIND_STACK_SIZE && value.ends_with(&UNKNOWN_SIZE) {
            return true;
        }
        attributes = rest;
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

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
