//! Logic, shifts and bit fields.

use super::{Compute, Int, lanewise};
use crate::ptx::{Instruction, Type};

const NOT_FOUND: u64 = u32::MAX as u64;

/// The low `count` bits set.
fn ones(count: u64) -> u64 {
    !u64::MAX.checked_shl(count.min(64) as u32).unwrap_or(0)
}

pub fn build(instruction: &Instruction, ty: Type) -> Option<Compute> {
    let int = Int::of(ty);
    let bits = u64::from(ty.bits);
    let clamping = instruction.has("clamp");
    let limited = move |amount: u64| if clamping { (amount as u32).min(32).into() } else { amount & 31 };
    Some(match instruction.opcode() {
        "and" => lanewise(|[a, b, ..]| a & b),
        "or" => lanewise(|[a, b, ..]| a | b),
        "xor" => lanewise(|[a, b, ..]| a ^ b),
        "not" => lanewise(|[a, ..]| !a),
        "cnot" => lanewise(move |[a, ..]| (int.truncate(a) == 0).into()),
        "lop3" => lanewise(by_truth_table),
        "shl" => lanewise(|[a, amount, ..]| a.checked_shl(amount as u32).unwrap_or(0)),
        "shr" if int.signed => {
            lanewise(move |[a, amount, ..]| (int.extend(a) as i64 >> (amount as u32).min(63)) as u64)
        }
        "shr" => lanewise(move |[a, amount, ..]| int.truncate(a).checked_shr(amount as u32).unwrap_or(0)),
        "shf" if instruction.has("l") => {
            lanewise(move |[low, high, amount, _]| (high << 32 | int.truncate(low)) << limited(amount) >> 32)
        }
        "shf" => lanewise(move |[low, high, amount, _]| (high << 32 | int.truncate(low)) >> limited(amount)),
        "popc" => lanewise(move |[a, ..]| int.truncate(a).count_ones().into()),
        "clz" => lanewise(move |[a, ..]| u64::from(int.truncate(a).leading_zeros()) + bits - 64),
        "brev" => lanewise(move |[a, ..]| a.reverse_bits() >> (64 - bits)),
        "bfind" => {
            let as_shift = instruction.has("shiftamt");
            lanewise(move |[a, ..]| {
                let top = int.truncate(if int.value(a) < 0 { !a } else { a }).checked_ilog2().map(u64::from);
                top.map_or(NOT_FOUND, |top| if as_shift { bits - 1 - top } else { top })
            })
        }
        "bfe" => lanewise(move |[a, start, length, _]| match (start & 0xff, length & 0xff) {
            (_, 0) => 0,
            (start, length) => {
                Int { bits: length.min(64) as u32, ..int }.extend((int.value(a) >> start.min(127)) as u64)
            }
        }),
        "bfi" => lanewise(|[field, into, start, length]| {
            let place = |value: u64| value.checked_shl(start as u32 & 0xff).unwrap_or(0);
            into & !place(ones(length & 0xff)) | place(field & ones(length & 0xff))
        }),
        "bmsk" => lanewise(move |[start, length, ..]| ones(limited(length)) << limited(start)),
        "szext" => lanewise(move |[a, length, ..]| match limited(length) {
            0 => 0,
            length => Int { bits: length as u32, ..int }.extend(a),
        }),
        "fns" => lanewise(find_nth_set),
        "prmt" if instruction.modifiers().count() == 1 => {
            lanewise(move |[low, high, selectors, _]| permute(high << 32 | int.truncate(low), selectors))
        }
        _ => return None,
    })
}

/// `lop3`. Each row of the table is one combination of the three sources' bits, with the first source highest.
#[inline(always)]
fn by_truth_table([a, b, c, table]: [u64; 4]) -> u64 {
    let mut result = 0;
    for row in (0..8).filter(|row| table >> row & 1 != 0) {
        let matching = |source: u64, bit: u32| if row & bit != 0 { source } else { !source };
        result |= matching(a, 4) & matching(b, 2) & matching(c, 1);
    }
    result
}

/// `fns`: the place of the `offset`th set bit from `base` on, downwards if that is negative. Zero tests `base` alone.
fn find_nth_set([mask, base, offset, _]: [u64; 4]) -> u64 {
    let base = i64::from(base as u32);
    let offset = i64::from(offset as i32);
    let steps = if offset == 0 { 1 } else { 32 };
    let places = (0..steps).map(|step| base + step * offset.signum()).take_while(|bit| (0..32).contains(bit));
    let skipped = offset.unsigned_abs().max(1) as usize - 1;
    places.filter(|bit| mask >> bit & 1 != 0).nth(skipped).map_or(NOT_FOUND, |bit| bit as u64)
}

/// `prmt`. Each four bits of `selectors` pick one of eight bytes, and their highest asks for its sign instead.
#[inline(always)]
fn permute(bytes: u64, selectors: u64) -> u64 {
    let mut result = 0;
    for index in 0..4 {
        let selector = selectors >> (4 * index);
        let byte = (bytes >> (8 * (selector & 7))) as u8;
        let picked = if selector & 8 != 0 { (byte as i8 >> 7) as u8 } else { byte };
        result |= u64::from(picked) << (8 * index);
    }
    result
}
