//! Floating-point arithmetic in the four formats.
//!
//! IEEE operations are exact in every rounding mode. The `.approx` ones come from tables in the GPU that are
//! not public; here they are computed to full precision, which is within the error that PTX allows them.

use super::{Compute, each_half, lanewise};
use crate::ptx::{Instruction, Kind, Type};
pub use rustc_apfloat::Round;
use rustc_apfloat::ieee::{BFloat, Double, Half, Single};
use rustc_apfloat::{Float, FloatConvert};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Half,
    Brain,
    Single,
    Double,
}

/// Evaluates an expression with `$F` as the software type of a format.
macro_rules! in_software {
    ($format:expr, $F:ident => $body:expr) => {
        match $format {
            Format::Half => {
                type $F = Half;
                $body
            }
            Format::Brain => {
                type $F = BFloat;
                $body
            }
            Format::Single => {
                type $F = Single;
                $body
            }
            Format::Double => {
                type $F = Double;
                $body
            }
        }
    };
}

#[derive(Clone, Copy, PartialEq)]
enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Fused,
}

impl Format {
    pub fn of(ty: Type) -> Option<Format> {
        match (ty.kind, ty.bits) {
            (Kind::Float, 16) => Some(Format::Half),
            (Kind::BrainFloat, 16) => Some(Format::Brain),
            (Kind::Float, 32) => Some(Format::Single),
            (Kind::Float, 64) => Some(Format::Double),
            _ => None,
        }
    }

    pub fn sign(self) -> u64 {
        1 << [15, 15, 31, 63][self as usize]
    }

    fn exponent(self) -> u64 {
        [0x7c00, 0x7f80, 0x7f80_0000, 0x7ff << 52][self as usize]
    }

    fn own_bits(self, register: u64) -> u64 {
        register & (self.sign() | (self.sign() - 1))
    }

    /// Every value of every format is a double too.
    pub fn decode(self, bits: u64) -> f64 {
        match self {
            Format::Double => f64::from_bits(bits),
            Format::Single => f32::from_bits(bits as u32).into(),
            Format::Brain => f32::from_bits((bits as u32) << 16).into(),
            Format::Half => {
                let wide: Double = Half::from_bits(self.own_bits(bits).into()).convert(&mut false).value;
                f64::from_bits(wide.to_bits() as u64)
            }
        }
    }

    pub fn encode(self, value: f64, round: Round) -> u64 {
        match self {
            Format::Double => value.to_bits(),
            Format::Single if round == Round::NearestTiesToEven => (value as f32).to_bits().into(),
            _ => in_software!(self, F => {
                let narrow: F = Double::from_bits(value.to_bits().into()).convert_r(round, &mut false).value;
                narrow.to_bits() as u64
            }),
        }
    }

    pub fn nearest(self, value: f64) -> u64 {
        self.encode(value, Round::NearestTiesToEven)
    }

    pub fn encode_integer(self, value: i128, round: Round) -> u64 {
        match i32::try_from(value) {
            Ok(small) => self.encode(small.into(), round),
            Err(_) => in_software!(self, F => F::from_i128_r(value, round).value.to_bits() as u64),
        }
    }

    pub fn is_nan(self, bits: u64) -> bool {
        bits & (self.sign() - 1) > self.exponent()
    }

    /// A subnormal number becomes a zero of its sign.
    pub fn flush(self, bits: u64) -> u64 {
        if bits & self.exponent() == 0 { bits & self.sign() } else { bits }
    }

    pub fn add(self, a: u64, b: u64) -> u64 {
        Modifiers { format: self, flush: false, saturate: false, rectify: false }.finish(self.apply(
            Arithmetic::Add,
            Round::NearestTiesToEven,
            [a, b, 0],
        ))
    }

    /// The lesser or greater. A NaN loses to a number, and -0 is less than +0.
    pub fn extreme(self, a: u64, b: u64, greater: bool) -> u64 {
        let a_wins =
            self.is_nan(b) || !self.is_nan(a) && self.decode(a).total_cmp(&self.decode(b)).is_gt() == greater;
        if a_wins { a } else { b }
    }

    #[inline(always)]
    fn apply(self, operation: Arithmetic, round: Round, sources: [u64; 3]) -> u64 {
        macro_rules! in_hardware {
            ($values:expr) => {{
                let [a, b, c] = $values;
                match operation {
                    Arithmetic::Add => a + b,
                    Arithmetic::Subtract => a - b,
                    Arithmetic::Multiply => a * b,
                    Arithmetic::Divide => a / b,
                    Arithmetic::Fused => a.mul_add(b, c),
                }
            }};
        }
        match (self, round) {
            (Format::Single, Round::NearestTiesToEven) => {
                in_hardware!(sources.map(|bits| f32::from_bits(bits as u32))).to_bits().into()
            }
            (Format::Double, Round::NearestTiesToEven) => in_hardware!(sources.map(f64::from_bits)).to_bits(),
            _ => {
                in_software!(self, F => software::<F>(operation, round, sources.map(|bits| self.own_bits(bits))))
            }
        }
    }

    fn square_root(self, bits: u64, round: Round) -> u64 {
        let value = self.decode(bits);
        let nearest = self.nearest(value.sqrt());
        // The sign of root * root - value tells which way it was rounded. The scaling stops that underflowing.
        let scale = if value < 1e-200 { 2f64.powi(300) } else { 1.0 };
        let root = self.decode(nearest) * scale;
        let excess = root.mul_add(root, -value * scale * scale);
        match round {
            Round::TowardZero | Round::TowardNegative if excess > 0.0 => nearest - 1,
            Round::TowardPositive if excess < 0.0 => nearest + 1,
            _ => nearest,
        }
    }
}

fn software<F: Float>(operation: Arithmetic, round: Round, sources: [u64; 3]) -> u64 {
    let [a, b, c] = sources.map(|bits| F::from_bits(bits.into()));
    let result = match operation {
        Arithmetic::Add => a.add_r(b, round),
        Arithmetic::Subtract => a.sub_r(b, round),
        Arithmetic::Multiply => a.mul_r(b, round),
        Arithmetic::Divide => a.div_r(b, round),
        Arithmetic::Fused => a.mul_add_r(b, c, round),
    };
    result.value.to_bits() as u64
}

pub fn rounding(instruction: &Instruction) -> Round {
    match instruction.which(&["rz", "rzi", "rm", "rmi", "rp", "rpi"]) {
        Some("rz" | "rzi") => Round::TowardZero,
        Some("rm" | "rmi") => Round::TowardNegative,
        Some(_) => Round::TowardPositive,
        None => Round::NearestTiesToEven,
    }
}

/// `.ftz`, `.sat` and `.relu`.
#[derive(Clone, Copy)]
pub struct Modifiers {
    format: Format,
    flush: bool,
    saturate: bool,
    rectify: bool,
}

impl Modifiers {
    pub fn of(instruction: &Instruction, format: Format) -> Self {
        let flush = instruction.has("ftz") && (format == Format::Single || instruction.opcode() != "cvt");
        Modifiers { format, flush, saturate: instruction.has("sat"), rectify: instruction.has("relu") }
    }

    pub fn prepare(self, source: u64) -> u64 {
        if self.flush { self.format.flush(source) } else { source }
    }

    pub fn finish(self, result: u64) -> u64 {
        let format = self.format;
        match format.is_nan(result) {
            true if self.saturate => 0,
            // Only double precision keeps a NaN's payload.
            true if format == Format::Double => result | 1 << 51,
            true => format.sign() - 1,
            false if (self.saturate || self.rectify) && result & format.sign() != 0 => 0,
            false if self.saturate => format.own_bits(self.prepare(result)).min(format.nearest(1.0)),
            false => self.prepare(result),
        }
    }
}

pub fn build(instruction: &Instruction, ty: Type) -> Option<Compute> {
    let format = Format::of(ty)?;
    let round = rounding(instruction);
    let opcode = instruction.opcode();
    let modifiers = Modifiers::of(instruction, format);
    macro_rules! finished {
        ($function:expr) => {
            Some(each_half(ty, move |[a, b, c, _]| {
                modifiers.finish($function([a, b, c].map(|source| modifiers.prepare(source))))
            }))
        };
    }
    let approximate =
        |function: fn(f64) -> f64| finished!(|[a, ..]: [u64; 3]| format.nearest(function(format.decode(a))));
    match opcode {
        "add" => finished!(|sources| format.apply(Arithmetic::Add, round, sources)),
        "sub" => finished!(|sources| format.apply(Arithmetic::Subtract, round, sources)),
        "mul" => finished!(|sources| format.apply(Arithmetic::Multiply, round, sources)),
        "fma" | "mad" if !instruction.has("oob") => {
            finished!(|sources| format.apply(Arithmetic::Fused, round, sources))
        }
        "div" => finished!(|sources| format.apply(Arithmetic::Divide, round, sources)),
        "rcp" => finished!(|[a, ..]: [u64; 3]| format.apply(
            Arithmetic::Divide,
            round,
            [format.nearest(1.0), a, 0]
        )),
        "sqrt" => finished!(|[a, ..]: [u64; 3]| format.square_root(a, round)),
        "rsqrt" => approximate(|value| value.sqrt().recip()),
        "sin" => approximate(f64::sin),
        "cos" => approximate(f64::cos),
        "lg2" => approximate(f64::log2),
        "ex2" => approximate(f64::exp2),
        "tanh" => approximate(f64::tanh),
        "abs" => finished!(|[a, ..]: [u64; 3]| a & !format.sign()),
        "neg" => finished!(|[a, ..]: [u64; 3]| a ^ format.sign()),
        "copysign" => {
            Some(lanewise(move |[sign, magnitude, ..]| sign & format.sign() | magnitude & !format.sign()))
        }
        "min" | "max" if instruction.operands.len() == 3 && !instruction.has("abs") => {
            let greater = opcode == "max";
            let nan_wins = instruction.has("NaN");
            finished!(|[a, b, _]: [u64; 3]| [a, b]
                .into_iter()
                .find(|&source| nan_wins && format.is_nan(source))
                .unwrap_or(format.extreme(a, b, greater)))
        }
        "testp" => test_class(instruction, format),
        _ => None,
    }
}

/// `testp`.
fn test_class(instruction: &Instruction, format: Format) -> Option<Compute> {
    let class = instruction.which(&["finite", "infinite", "number", "notanumber", "normal", "subnormal"])?;
    let holds: fn(f64, bool) -> bool = match class {
        "finite" => |value, _| value.is_finite(),
        "infinite" => |value, _| value.is_infinite(),
        "number" => |value, _| !value.is_nan(),
        "notanumber" => |value, _| value.is_nan(),
        "normal" => |value, is_subnormal| value.is_finite() && !is_subnormal,
        _ => |_, is_subnormal| is_subnormal,
    };
    Some(lanewise(move |[a, ..]| {
        let is_subnormal = format.own_bits(format.flush(a)) != format.own_bits(a);
        holds(format.decode(a), is_subnormal).into()
    }))
}
