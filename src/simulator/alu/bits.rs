//! Logic, shifts and bit fields.

use super::{Compute, Int, lanewise};
use crate::ptx::{Instruction, Type};

const NOT_FOUND: u64 = u32::MAX as u64;

/// The low `count` bits set.
fn ones(count: u64) -> u64 {
    !u64::MAX.checked_shl(count.min(64) as u32).unwrap_or(0)
}

pub fn build(instruction: &Instruction, ty: Type) -> Option<Compute> {
    let (int, bits) = (Int::of(ty), u64::from(ty.bits));
    let clamping = instruction.has("clamp");
    let limited = move |amount: u64| if clamping { (amount as u32).min(32).into() } else { amount & 31 };
    Some(match instruction.opcode() {
        "and" => lanewise(|[a, b, ..]| a & b),
        "or" => lanewise(|[a, b, ..]| a | b),
        "xor" => lanewise(|[a, b, ..]| a ^ b),
        "not" => lanewise(|[a, ..]| !a),
        "cnot" => lanewise(move |[a, ..]| (int.truncate(a) == 0).into()),
        "lop3" => lanewise(|[a, b, c, table]| {
            let term = |row: u64| {
                [(a, 4), (b, 2), (c, 1)]
                    .iter()
                    .fold(!0, |all, &(source, bit)| all & if row & bit != 0 { source } else { !source })
            };
            (0..8).filter(|row| table >> row & 1 != 0).fold(0, |any, row| any | term(row))
        }),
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
        "fns" => lanewise(|[mask, base, offset, _]| {
            let (base, offset) = (base as u32 as i64, offset as i32 as i64);
            let walk = (0..if offset == 0 { 1 } else { 32 })
                .map(|step| base + step * offset.signum())
                .take_while(|bit| (0..32).contains(bit));
            walk.filter(|bit| mask >> bit & 1 != 0)
                .nth(offset.unsigned_abs().max(1) as usize - 1)
                .map_or(NOT_FOUND, |bit| bit as u64)
        }),
        "prmt" if instruction.modifiers().count() == 1 => lanewise(move |[low, high, selectors, _]| {
            let pick = |selector: u64| {
                let byte = ((high << 32 | int.truncate(low)) >> (8 * (selector & 7))) as u8;
                u64::from(if selector & 8 != 0 { (byte as i8 >> 7) as u8 } else { byte })
            };
            (0..4).map(|index| pick(selectors >> (4 * index)) << (8 * index)).sum()
        }),
        _ => return None,
    })
}
