//! Reads PTX into a syntax tree. The parser knows only the language's shape, and `effects` what instructions do.

mod effects;
mod lexer;
mod parser;
pub mod strings;

pub use effects::{Consistency, Memory, Order, Scope, Semantics};
pub use parser::{parse_module, parse_statements, target_in};

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line} of the PTX: {problem}")]
pub struct SyntaxError {
    pub line: u32,
    pub problem: String,
}

#[derive(Debug, Default)]
pub struct Module {
    /// 90 for `.target sm_90`.
    pub target: u64,
    /// It was compiled with `-G`.
    pub is_debug: bool,
    pub version: (u64, u64),
    /// Spans and positions count bytes of the text.
    pub version_span: Range<usize>,
    /// After the directives that must come first.
    pub head_end: usize,
    /// The strings of the debug info, by their labels.
    pub strings: BTreeMap<String, String>,
    pub variables: Vec<Declaration>,
    pub functions: Vec<Function>,
    /// Each `.alias`, and the function that it stands for.
    pub aliases: Vec<(String, String)>,
    pub files: BTreeMap<u32, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Linkage {
    #[default]
    Internal,
    Visible,
    Extern,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum StateSpace {
    #[default]
    Register,
    Global,
    Shared,
    Local,
    Constant,
    Parameter,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Declaration {
    pub name: String,
    pub linkage: Linkage,
    pub space: StateSpace,
    pub element_bytes: u64,
    /// Each element is a vector of so many such parts.
    pub vector_length: Option<u32>,
    pub alignment: u64,
    /// None for a scalar, and 0 for an array of unknown length.
    pub elements: Option<u64>,
    /// `%r<8>` declares every register whose name is `%r` and a number.
    pub is_family: bool,
    pub is_predicate: bool,
    pub is_managed: bool,
    /// A parameter that is declared to point into global memory.
    pub points_to_global: bool,
    pub initial: Vec<Operand>,
}

impl Declaration {
    pub fn bytes(&self) -> u64 {
        let declared = self.elements.unwrap_or(1).saturating_mul(self.vector_length.unwrap_or(1).into());
        self.element_bytes.saturating_mul(declared.max(self.initial.len() as u64))
    }

    /// Whether it is a variable in memory, and not a register or a call's argument.
    pub fn is_memory(&self) -> bool {
        !matches!(self.space, StateSpace::Register | StateSpace::Parameter)
    }
}

#[derive(Debug, Default)]
pub struct Function {
    pub name: String,
    pub linkage: Linkage,
    pub is_kernel: bool,
    pub results: Vec<Declaration>,
    pub parameters: Vec<Declaration>,
    pub max_threads: Option<u64>,
    /// The blocks of a cluster along each axis, if it fixes them.
    pub cluster: Option<[u64; 3]>,
    /// It can only be launched in clusters.
    pub needs_cluster: bool,
    /// Its launches count clusters where others count blocks.
    pub counts_clusters: bool,
    pub min_blocks: Option<u64>,
    pub max_registers: Option<u64>,
    /// From `.entry` or `.func` up to the body or the semicolon.
    pub head: Range<usize>,
    pub body: Vec<Statement>,
    /// One for each statement.
    pub spans: Vec<Range<usize>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    pub file: u32,
    pub line: u32,
    pub column: u32,
}

/// A `.loc`.
#[derive(Debug, PartialEq)]
pub struct Location {
    pub position: Position,
    /// In inlined code: the label of its function's symbol, and where that is called.
    pub function: Option<String>,
    pub inlined_at: Option<Position>,
}

#[derive(Debug, PartialEq)]
pub enum Statement {
    Open,
    Close,
    Declare(Declaration),
    Label(String),
    /// A label, and the labels that `brx.idx` picks from.
    BranchTargets(String, Vec<Operand>),
    Location(Location),
    Instruction(Instruction),
}

#[derive(Debug, PartialEq)]
pub struct Instruction {
    pub guard: Option<Operand>,
    /// With all its modifiers, such as `ld.global.u32`.
    pub name: String,
    pub operands: Vec<Operand>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    /// A register, a variable, a function or a label, plus an offset.
    Name(String, i64),
    Integer(u64),
    /// The bits of a `0f` literal.
    Single(u32),
    Double(f64),
    /// `!p`
    Not(Box<Operand>),
    /// `[a]`. Texture instructions have several entries.
    Address(Vec<Operand>),
    /// `{a, b}`, `(a, b)` or `a|b`.
    List(Vec<Operand>),
    /// `generic(a)` in an initialiser, plus an offset.
    Generic(String, i64),
    /// `0xFF00(a)` in an initialiser: one byte of an address.
    Masked(u64, Box<Operand>),
}

impl Operand {
    /// Calls `visit` with every name in the operand.
    pub fn each_name<'o>(&'o self, visit: &mut impl FnMut(&'o str)) {
        match self {
            Operand::Name(name, _) | Operand::Generic(name, _) => visit(name),
            Operand::Not(inner) | Operand::Masked(_, inner) => inner.each_name(visit),
            Operand::Address(parts) | Operand::List(parts) => {
                parts.iter().for_each(|part| part.each_name(visit))
            }
            Operand::Integer(_) | Operand::Single(_) | Operand::Double(_) => {}
        }
    }

    /// The bits of a literal, as a value of this type.
    pub fn literal_bits(&self, ty: Type) -> Option<u64> {
        match *self {
            Operand::Integer(bits) => Some(bits),
            Operand::Single(bits) => Some(bits.into()),
            Operand::Double(number) if ty.bits == 64 => Some(number.to_bits()),
            Operand::Double(number) => Some((number as f32).to_bits().into()),
            _ => None,
        }
    }

    /// The members of a list, or the operand alone.
    pub fn items(&self) -> &[Operand] {
        if let Operand::List(items) = self { items } else { std::slice::from_ref(self) }
    }
}

impl Instruction {
    pub fn opcode(&self) -> &str {
        self.name.split('.').next().unwrap_or_default()
    }

    pub fn modifiers(&self) -> impl Iterator<Item = &str> {
        self.name.split('.').skip(1)
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.modifiers().any(|own| own == modifier)
    }

    /// The first of `choices` that the instruction has.
    pub fn which<'c>(&self, choices: &[&'c str]) -> Option<&'c str> {
        choices.iter().copied().find(|choice| self.has(choice))
    }

    pub fn types(&self) -> impl Iterator<Item = Type> {
        self.modifiers().filter_map(Type::named)
    }

    pub fn vector_length(&self) -> u32 {
        self.which(&["v2", "v4", "v8"]).and_then(|name| name[1..].parse().ok()).unwrap_or(1)
    }

    /// The state spaces that it names, in order.
    pub fn spaces(&self) -> impl Iterator<Item = StateSpace> {
        self.modifiers().filter_map(|modifier| StateSpace::named(modifier.split("::").next()?))
    }
}

impl StateSpace {
    fn named(name: &str) -> Option<StateSpace> {
        Some(match name {
            "reg" => StateSpace::Register,
            "global" => StateSpace::Global,
            "shared" => StateSpace::Shared,
            "local" => StateSpace::Local,
            "const" => StateSpace::Constant,
            "param" => StateSpace::Parameter,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Unsigned,
    Signed,
    Float,
    BrainFloat,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Type {
    pub kind: Kind,
    /// Of one value; a predicate has 1.
    pub bits: u32,
    /// Two values side by side, as in `f16x2`.
    pub paired: bool,
}

impl Type {
    pub const fn new(kind: Kind, bits: u32) -> Type {
        Type { kind, bits, paired: false }
    }

    pub fn named(name: &str) -> Option<Type> {
        if name == "pred" {
            return Some(Type::new(Kind::Unsigned, 1));
        }
        let single = name.strip_suffix("x2").unwrap_or(name);
        let (letters, digits) = single.split_at(single.find(|letter: char| letter.is_ascii_digit())?);
        let kind = match letters {
            "b" | "u" => Kind::Unsigned,
            "s" => Kind::Signed,
            "f" => Kind::Float,
            "bf" => Kind::BrainFloat,
            _ => return None,
        };
        let bits = digits.parse().ok().filter(|bits| [8, 16, 32, 64, 128].contains(bits))?;
        Some(Type { kind, bits, paired: single != name })
    }

    pub fn bytes(self) -> u32 {
        self.bits.div_ceil(8) << u32::from(self.paired)
    }

    pub fn is_float(self) -> bool {
        matches!(self.kind, Kind::Float | Kind::BrainFloat)
    }
}
