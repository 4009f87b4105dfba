//! Comparisons.

use super::float::{Format, Modifiers};
use super::{Compute, Int, each_half, lanewise};
use crate::ptx::{Instruction, Type};
use std::cmp::Ordering;

const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

/// The outcomes for which an instruction's comparison holds.
pub fn accepted_orders(instruction: &Instruction) -> Option<u8> {
    instruction.modifiers().find_map(|name| {
        let ordered = name.strip_suffix('u').unwrap_or(name);
        let accepted = match ordered {
            "eq" => EQUAL,
            "ne" => LESS | GREATER,
            "lt" | "lo" => LESS,
            "le" | "ls" => LESS | EQUAL,
            "gt" | "hi" => GREATER,
            "ge" | "hs" => GREATER | EQUAL,
            "num" => LESS | EQUAL | GREATER,
            "nan" => UNORDERED,
            _ => return None,
        };
        Some(if ordered == name { accepted } else { accepted | UNORDERED })
    })
}

pub fn is_accepted(accepted: u8, order: Option<Ordering>) -> bool {
    let outcome = match order {
        Some(Ordering::Less) => LESS,
        Some(Ordering::Equal) => EQUAL,
        Some(Ordering::Greater) => GREATER,
        None => UNORDERED,
    };
    accepted & outcome != 0
}

/// A comparison of sources 0 and 1, combined with source 2 as the instruction says.
fn test(instruction: &Instruction, ty: Type, inverted: bool) -> Option<impl Fn([u64; 4]) -> bool + use<>> {
    let accepted =
        accepted_orders(instruction)? ^ if inverted { LESS | EQUAL | GREATER | UNORDERED } else { 0 };
    let int = Int::of(ty);
    let float = Format::of(ty).map(|format| (format, Modifiers::of(instruction, format)));
    // A truth table, indexed by the comparison's outcome and the third source. A missing one reads as false.
    let table = match instruction.which(&["and", "xor"]) {
        Some("and") => 0b1000,
        Some(_) => 0b0110,
        None => 0b1110,
    };
    Some(move |[a, b, c, _]: [u64; 4]| {
        let order = match float {
            Some((format, modifiers)) => {
                format.decode(modifiers.prepare(a)).partial_cmp(&format.decode(modifiers.prepare(b)))
            }
            None => Some(int.value(a).cmp(&int.value(b))),
        };
        table >> (u64::from(is_accepted(accepted, order)) * 2 + (c & 1)) & 1 != 0
    })
}

/// One of the two results of `setp`. The second is the opposite test, or for a packed type the upper half's.
pub fn comparison(instruction: &Instruction, second: bool) -> Option<Compute> {
    let ty = instruction.types().last()?;
    // Nearly every comparison is a plain one of integers. Shifted to the top, any width orders as 64 bits do.
    if !ty.is_float() && !second && instruction.operands.len() == 3 {
        let accepted = u64::from(accepted_orders(instruction)?);
        let int = Int::of(ty);
        let key = move |value: u64| value << (64 - int.bits) ^ u64::from(int.signed) << 63;
        return Some(lanewise(move |[a, b, ..]| {
            accepted >> (u32::from(key(a) >= key(b)) + u32::from(key(a) > key(b))) & 1
        }));
    }
    let test = test(instruction, ty, second && !ty.paired)?;
    let shift = if second && ty.paired { 16 } else { 0 };
    Some(lanewise(move |[a, b, c, d]| test([a >> shift, b >> shift, c, d]).into()))
}

/// `set` and `slct`.
pub fn build(instruction: &Instruction) -> Option<Compute> {
    let result = instruction.types().next()?;
    let source = instruction.types().last()?;
    if instruction.opcode() == "slct" {
        let float = Format::of(source).map(|format| (format, Modifiers::of(instruction, format)));
        let is_positive = move |c| {
            float.map_or(c as i32 >= 0, |(format, modifiers)| format.decode(modifiers.prepare(c)) >= 0.0)
        };
        return Some(lanewise(move |[a, b, c, _]| if is_positive(c) { a } else { b }));
    }
    if source.paired && instruction.operands.len() > 3 {
        return None;
    }
    let test = test(instruction, source, false)?;
    let truth = Format::of(result).map_or(u64::MAX, |format| format.nearest(1.0));
    Some(each_half(source, move |sources| if test(sources) { truth } else { 0 }))
}
