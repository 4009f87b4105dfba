//! Integer arithmetic.

use super::{Compute, Int, each_half, lanewise};
use crate::ptx::{Instruction, Type};

pub fn build(instruction: &Instruction, ty: Type) -> Option<Compute> {
    let int = Int::of(ty);
    let saturating = instruction.has("sat");
    let part = instruction.which(&["lo", "hi", "wide"]).unwrap_or("lo");
    let floor = if instruction.has("relu") { 0 } else { i128::MIN };
    let high = move |a, b| int.value(a).wrapping_mul(int.value(b)) >> int.bits;
    Some(match (instruction.opcode(), part) {
        ("add", _) if saturating => lanewise(move |[a, b, ..]| int.saturate(int.value(a) + int.value(b))),
        ("sub", _) if saturating => lanewise(move |[a, b, ..]| int.saturate(int.value(a) - int.value(b))),
        ("mad", "hi") if saturating => lanewise(move |[a, b, c, _]| int.saturate(high(a, b) + int.value(c))),
        ("add", _) => each_half(ty, |[a, b, ..]| a.wrapping_add(b)),
        ("sub", _) => each_half(ty, |[a, b, ..]| a.wrapping_sub(b)),
        // A multiplication's missing third source reads as zero.
        ("mul" | "mad", "lo") => lanewise(|[a, b, c, _]| a.wrapping_mul(b).wrapping_add(c)),
        ("mul" | "mad", "wide") => {
            lanewise(move |[a, b, c, _]| int.extend(a).wrapping_mul(int.extend(b)).wrapping_add(c))
        }
        ("mul" | "mad", _) => lanewise(move |[a, b, c, _]| (high(a, b) as u64).wrapping_add(c)),
        ("mul24" | "mad24", _) if !saturating => {
            let narrow = Int { bits: 24, ..int };
            let shift = if part == "hi" { 16 } else { 0 };
            lanewise(move |[a, b, c, _]| {
                (((narrow.value(a) * narrow.value(b)) >> shift) as u64).wrapping_add(c)
            })
        }
        // PTX leaves division by zero to the machine, and an H200 sets every bit.
        ("div", _) => lanewise(move |[a, b, ..]| int.value(a).checked_div(int.value(b)).unwrap_or(-1) as u64),
        ("rem", _) => lanewise(move |[a, b, ..]| int.value(a).checked_rem(int.value(b)).unwrap_or(-1) as u64),
        ("abs", _) => lanewise(move |[a, ..]| int.value(a).unsigned_abs() as u64),
        ("neg", _) => lanewise(|[a, ..]| a.wrapping_neg()),
        ("min", _) => each_half(ty, move |[a, b, ..]| int.value(a).min(int.value(b)).max(floor) as u64),
        ("max", _) => each_half(ty, move |[a, b, ..]| int.value(a).max(int.value(b)).max(floor) as u64),
        ("sad", _) => {
            lanewise(move |[a, b, c, _]| (int.value(a).abs_diff(int.value(b)) as u64).wrapping_add(c))
        }
        ("dp4a" | "dp2a", _) => {
            let (a_bits, skipped) =
                if instruction.opcode() == "dp4a" { (8, 0) } else { (16, if part == "hi" { 16 } else { 0 }) };
            let left = Int { bits: a_bits, ..Int::of(instruction.types().next()?) };
            let right = Int { bits: 8, ..int };
            let product = move |a: u64, b: u64, index| {
                left.value(a >> (index * a_bits)) * right.value(b >> (skipped + index * 8))
            };
            lanewise(move |[a, b, c, _]| {
                c.wrapping_add((0..32 / a_bits).map(|index| product(a, b, index)).sum::<i128>() as u64)
            })
        }
        _ => return packed_video(instruction),
    })
}

/// `vadd4` and its kin, without byte selectors, which is how the SIMD intrinsics use them.
fn packed_video(instruction: &Instruction) -> Option<Compute> {
    let name = instruction.opcode().strip_prefix('v')?;
    let (name, bits) =
        name.strip_suffix('2').map(|name| (name, 16)).or(name.strip_suffix('4').map(|name| (name, 8)))?;
    let types: Vec<_> = instruction.types().map(|ty| Int { bits, ..Int::of(ty) }).collect();
    let result = types.first().copied()?;
    let &[left, right] = types.last_chunk()?;
    let function: Box<dyn Fn(i128, i128) -> i128> = match name {
        "add" => Box::new(|a, b| a + b),
        "sub" => Box::new(|a, b| a - b),
        "avrg" => Box::new(|a, b| (a + b + i128::from(a + b >= 0)) >> 1),
        "absdiff" => Box::new(|a, b| (a - b).abs()),
        "min" => Box::new(i128::min),
        "max" => Box::new(i128::max),
        "set" => {
            let accepted = super::compare::accepted_orders(instruction)?;
            Box::new(move |a, b| super::compare::is_accepted(accepted, Some(a.cmp(&b))).into())
        }
        _ => return None,
    };
    let saturating = instruction.has("sat");
    let summing = instruction.has("add");
    Some(lanewise(move |[a, b, c, _]| {
        let parts = (0..32)
            .step_by(bits as usize)
            .map(|shift| (shift, function(left.value(a >> shift), right.value(b >> shift))));
        if summing {
            return parts.fold(c, |sum, (_, part)| sum.wrapping_add(part as u64));
        }
        parts
            .map(|(shift, part)| {
                result.truncate(if saturating { result.saturate(part) } else { part as u64 }) << shift
            })
            .sum()
    }))
}

/// For the instructions of multi-word arithmetic: the result and the carry out. The carry in is source 3.
pub fn with_carry(instruction: &Instruction) -> Option<[Compute; 2]> {
    let int = Int::of(instruction.types().last()?);
    let opcode = instruction.opcode();
    let high = instruction.has("hi");
    let subtracts = opcode.starts_with("sub");
    let multiplies = opcode.starts_with("mad");
    let takes_carry = opcode.ends_with('c');
    let sum = move |[a, b, c, carry]: [u64; 4]| {
        let product = || (int.value(a).wrapping_mul(int.value(b)) >> if high { int.bits } else { 0 }) as u64;
        let [left, right] =
            if multiplies { [product(), c] } else { [a, b] }.map(|term| i128::from(int.truncate(term)));
        let carry = i128::from(takes_carry && carry != 0);
        if subtracts { left - right - carry } else { left + right + carry }
    };
    Some([
        lanewise(move |sources| sum(sources) as u64),
        lanewise(move |sources| (sum(sources) >> int.bits != 0).into()),
    ])
}
