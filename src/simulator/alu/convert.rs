//! `cvt`.

use super::float::{Format, Modifiers, Round, rounding};
use super::{Compute, Int, lanewise};
use crate::ptx::Instruction;

fn to_integral(value: f64, round: Round) -> f64 {
    match round {
        Round::TowardZero => value.trunc(),
        Round::TowardNegative => value.floor(),
        Round::TowardPositive => value.ceil(),
        _ => value.round_ties_even(),
    }
}

pub fn build(instruction: &Instruction) -> Option<Compute> {
    let types: Vec<_> = instruction.types().collect();
    let (&[to, from], None) = (&types[..], instruction.which(&["pack", "satfinite", "rs"])) else {
        return None;
    };
    let round = rounding(instruction);
    let into = Int::of(to);
    let out_of = Int::of(from);
    let float = |ty| Format::of(ty).map(|format| (format, Modifiers::of(instruction, format)));
    Some(match (float(to), float(from)) {
        (None, None) if instruction.has("sat") => lanewise(move |[a, ..]| into.saturate(out_of.value(a))),
        (None, None) => lanewise(move |[a, ..]| into.extend(out_of.extend(a))),
        (Some((format, result)), None) => {
            lanewise(move |[a, ..]| result.finish(format.encode_integer(out_of.value(a), round)))
        }
        (None, Some((format, source))) => {
            let of_nan = if format == Format::Double || into.bits == 64 {
                into.extend(1 << (into.bits - 1))
            } else {
                0
            };
            lanewise(move |[a, ..]| match format.is_nan(a) {
                true => of_nan,
                false => into.saturate(to_integral(format.decode(source.prepare(a)), round) as i128),
            })
        }
        (Some((narrow, result)), Some((wide, source))) => {
            let integral = instruction.which(&["rni", "rzi", "rmi", "rpi"]).is_some();
            let keeps_payload =
                matches!((wide, narrow), (Format::Double, _) | (Format::Brain, Format::Single))
                    && !instruction.has("sat");
            let convert = move |bits| {
                let value = wide.decode(source.prepare(bits));
                let converted =
                    narrow.encode(if integral { to_integral(value, round) } else { value }, round);
                if keeps_payload && value.is_nan() { converted } else { result.finish(converted) }
            };
            match to.paired {
                true => lanewise(move |[upper, lower, ..]| convert(upper) << 16 | convert(lower) & 0xffff),
                false => lanewise(move |[a, ..]| convert(a)),
            }
        }
    })
}
