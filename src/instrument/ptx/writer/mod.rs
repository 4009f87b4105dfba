//! Writes hooks as PTX. Every value gets a new register, and ptxas removes the copies.

use super::flow::{Flow, Step, Trail};
use super::handle::{Handle, RegisterId, SymbolId};
use super::inlining::{self, InlineHooks, REGISTERS_PER_PARAMETER};
use super::names::{self, Named, Names, Symbol, Symbols};
use super::splice::{Edits, Layer};
use crate::instrument::hooks::Hook;
use crate::instrument::operation::Variable;
use crate::instrument::term::Term;
use crate::instrument::writer::*;
use crate::ptx::{Function, Instruction, Module, Operand, StateSpace};
use citrace::model::{Language, Space};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::fmt::Write;

/// Appends a line to the current spot.
macro_rules! emit {
    ($writer:expr, $($format:tt)*) => {{
        let line = format!($($format)*);
        $writer.push_line(&line)
    }};
}

mod calls;
mod extents;
mod rounding;
mod skipping;

pub struct PtxWriter<'p> {
    text: &'p str,
    module: &'p Module,
    hooks: &'p InlineHooks,
    pub language: Language,
    pub symbols: Symbols,
    edits: Edits,
    /// Declares what was added to global memory.
    globals: String,
    /// Makes the names of those and of labels unique.
    serial: u32,

    // The rest is of the current function.
    function: Option<&'p Function>,
    pub names: Names<'p>,
    flow: Flow,
    first_edit: usize,
    /// The edit that code goes to.
    current: usize,
    /// How many registers of each kind were added: predicates, words and longs.
    temporaries: [u32; 3],
    fixed_roots: FxHashMap<RegisterId, Option<Handle>>,
    /// By root, and by register for the companions that are kept beside it.
    extents: FxHashMap<Handle, Extent<Handle>>,
    /// By the parameters that a sum is made of.
    likely_extents: FxHashMap<Vec<Handle>, Extent<Handle>>,
    /// By statement: the flag under which it runs.
    conditions: BTreeMap<usize, Handle>,
    branched_on_guard: FxHashSet<usize>,
    /// A label.
    end_of_if: String,
}

const REGISTER_NAMES: [&str; 3] = ["%ci_p", "%ci_w", "%ci_l"];
const REGISTER_TYPES: [&str; 3] = ["pred", "b32", "b64"];

fn kind_of(ty: Type) -> usize {
    match ty {
        Type::Flag => 0,
        Type::Word => 1,
        Type::Long | Type::Pointer | Type::Pair => 2,
    }
}

/// For `mov`, `selp` and logic.
fn bits_type(ty: Type) -> &'static str {
    REGISTER_TYPES[kind_of(ty)]
}

fn unsigned_type(ty: Type) -> &'static str {
    if ty == Type::Word { "u32" } else { "u64" }
}

fn space_name(space: Space) -> &'static str {
    match space {
        Space::Shared => "shared",
        Space::Local => "local",
        Space::Constant => "const",
        _ => "global",
    }
}

impl<'p> PtxWriter<'p> {
    pub fn new(text: &'p str, module: &'p Module, hooks: &'p InlineHooks) -> Self {
        PtxWriter {
            text,
            module,
            hooks,
            language: super::language::of(module),
            symbols: Symbols::of_module(&module.variables),
            edits: Edits::default(),
            globals: String::new(),
            serial: 0,
            function: None,
            names: Names::default(),
            flow: Flow::default(),
            first_edit: 0,
            current: 0,
            temporaries: [0; 3],
            fixed_roots: FxHashMap::default(),
            extents: FxHashMap::default(),
            likely_extents: FxHashMap::default(),
            conditions: BTreeMap::new(),
            branched_on_guard: FxHashSet::default(),
            end_of_if: String::new(),
        }
    }

    pub fn begin(&mut self, function: &'p Function) {
        self.function = Some(function);
        self.names = Names::of(function, &mut self.symbols);
        self.flow = Flow::of(&self.names, &self.symbols);
        self.first_edit = self.edits.count();
        self.temporaries = [0; 3];
        self.fixed_roots = FxHashMap::default();
        self.extents = FxHashMap::default();
        self.likely_extents = FxHashMap::default();
        self.branched_on_guard = FxHashSet::default();
    }

    pub fn end(&mut self, register_limit: Option<u32>) {
        for (statement, flag) in std::mem::take(&mut self.conditions) {
            self.make_conditional(statement, flag);
        }
        self.keep_rounding();
        self.current = self.edits.insert(self.top(), Layer::Declarations, "");
        for kind in 0..REGISTER_NAMES.len() {
            emit!(
                self,
                ".reg .{} {}<{}>;",
                REGISTER_TYPES[kind],
                REGISTER_NAMES[kind],
                self.temporaries[kind] + 1
            );
        }
        if let Some(limit) = register_limit {
            self.edits.insert(self.function().head.end, Layer::Before, format!("\n.maxnreg {limit}\n"));
        }
    }

    /// The whole module, with `declaration` added to its head.
    pub fn spliced(&mut self, declaration: &str) -> String {
        let (major, minor) = self.module.version.max(self.hooks.version);
        self.edits.replace(self.module.version_span.clone(), format!("{major}.{minor}"));
        let head = format!("\n{declaration}{}{}", self.hooks.declarations, self.globals);
        self.edits.insert(self.module.head_end, Layer::After, head);
        self.edits.apply(self.text)
    }

    /// GCC compiled it, and so gave each OpenMP thread a whole warp.
    pub fn is_gccs(&self) -> bool {
        self.text.starts_with("// BEGIN PREAMBLE")
    }

    /// What the parser skipped between a statement and the one before, such as a pragma.
    pub fn text_before(&self, statement: usize) -> &'p str {
        let spans = &self.function().spans;
        let start = statement.checked_sub(1).map_or(spans[statement].start, |previous| spans[previous].end);
        self.text.get(start..spans[statement].start).unwrap_or_default()
    }

    pub fn function(&self) -> &'p Function {
        self.function.expect("a function has begun")
    }

    pub fn variable(&self, id: SymbolId) -> Variable<Handle> {
        let symbol = &self.symbols[id];
        Variable {
            address: Handle::Symbol(id),
            space: symbol.model_space(),
            description: symbol.description(),
        }
    }

    /// Copies what a name in a statement holds, at the current spot. None for a name that is not known.
    pub fn copy_of(&mut self, statement: usize, name: &str) -> Option<Handle> {
        let (ty, operation) = match self.names.named(statement, name)? {
            Named::Symbol(_) => (Type::Long, "mov.u64"),
            Named::Register(id) => match self.names.register(id).bits {
                1 => (Type::Flag, "mov.pred"),
                8 => (Type::Word, "cvt.u32.u8"),
                16 => (Type::Word, "cvt.u32.u16"),
                32 => (Type::Word, "mov.b32"),
                64 => (Type::Long, "mov.b64"),
                _ => return None,
            },
        };
        Some(self.compute(ty, operation, name))
    }

    /// Whether `moved_value` works for it.
    pub fn can_give_value(&self, statement: usize) -> bool {
        let is_usable = |element: &Operand| match element {
            Operand::Integer(_) | Operand::Single(_) | Operand::Double(_) => true,
            _ => {
                matches!(self.names.base_of(statement, element), Some((Named::Register(id), 0)) if self.names.register(id).bits <= 64)
            }
        };
        self.names
            .instruction(statement)
            .and_then(moved_operand)
            .is_some_and(|moved| moved.items().iter().all(is_usable))
    }

    fn top(&self) -> usize {
        let function = self.function();
        function.spans[names::first_code(&function.body)].start
    }

    fn push_line(&mut self, line: &str) {
        let text = self.edits.text_of(self.current);
        text.push_str(line);
        text.push('\n');
    }

    fn unique(&mut self, stem: &str) -> String {
        self.serial += 1;
        format!("{stem}_{}", self.serial)
    }

    fn temporary(&mut self, ty: Type) -> Handle {
        let count = &mut self.temporaries[kind_of(ty)];
        let number = *count;
        *count += if ty == Type::Pair { 2 } else { 1 };
        Handle::Temporary(ty, number)
    }

    /// Writes an instruction whose result goes to a new register.
    fn compute(&mut self, ty: Type, operation: &str, sources: &str) -> Handle {
        let result = self.temporary(ty);
        emit!(self, "{operation} {}, {sources};", self.operand(result));
        result
    }

    /// How an instruction names the value. One that has no register is first put into one.
    fn operand(&mut self, value: Handle) -> String {
        let loaded = match value {
            Handle::Temporary(ty, number) => return format!("{}{number}", REGISTER_NAMES[kind_of(ty)]),
            Handle::Register(id) => return self.names.register(id).name.to_owned(),
            Handle::Number(Type::Flag, number) => self.compute(Type::Flag, "mov.pred", &number.to_string()),
            Handle::Number(_, number) => return format!("{number:#x}"),
            Handle::Symbol(id) => self.compute(Type::Long, "mov.u64", &self.symbols[id].name.clone()),
            Handle::Parameter(id, offset) => {
                self.compute(Type::Long, "ld.param.u64", &format!("[{}+{offset}]", self.symbols[id].name))
            }
            Handle::Statement(_) | Handle::Setup => unreachable!("a place is no value"),
        };
        self.operand(loaded)
    }

    fn operands(&mut self, values: &[Handle]) -> String {
        values.iter().map(|&value| self.operand(value)).collect::<Vec<_>>().join(", ")
    }

    fn add_to_global_memory(&mut self, name: String, alignment: u64, rest: &str) -> Handle {
        _ = writeln!(self.globals, ".global .align {alignment} {}", rest.replace("NAME", &name));
        self.add_symbol(name, StateSpace::Global, alignment)
    }

    fn add_symbol(&mut self, name: String, space: StateSpace, alignment: u64) -> Handle {
        let symbol = Symbol {
            name,
            space,
            bytes: 0,
            alignment,
            is_extern: false,
            is_pointer: false,
            is_always_in_scope: true,
        };
        Handle::Symbol(self.symbols.add(symbol))
    }

    /// One element of what a statement moves, with nothing above its own bits.
    fn element(&mut self, statement: usize, element: &Operand, ty: crate::ptx::Type) -> Handle {
        let value = match element {
            Operand::Name(name, _) => self.copy_of(statement, name),
            literal => literal.literal_bits(ty).map(|bits| Handle::Number(Type::Long, bits)),
        };
        let mask = Term::Number(u64::MAX >> (64 - (ty.bytes() * 8).min(64)));
        value.map_or(Term::Number(0), Term::Value).with(Arithmetic::And, mask).write(self, Type::Long)
    }
}

/// What a store writes, or a load or an atomic receives.
fn moved_operand(instruction: &Instruction) -> Option<&Operand> {
    match instruction.opcode() {
        "st" => instruction.operands.get(1),
        _ => instruction.destination(),
    }
}

impl Writer for PtxWriter<'_> {
    type Value = Handle;

    /// Inserted code has the line of the statement beside it.
    fn move_to(&mut self, spot: Spot<Handle>, _: Line<Handle>) {
        let spans = &self.function().spans;
        let (position, layer) = match spot {
            Spot::Before(Handle::Statement(statement)) => (spans[statement].start, Layer::Before),
            Spot::After(Handle::Statement(statement)) => (spans[statement].end, Layer::After),
            Spot::Top => (self.top(), Layer::Top),
            Spot::Before(_) | Spot::After(_) => (self.top(), Layer::Setup),
        };
        self.current = self.edits.insert(position, layer, "");
    }

    fn set_line(&mut self, _: Line<Handle>) {}

    fn constant(&mut self, ty: Type, number: u64) -> Handle {
        let kept_bits = [1, u32::MAX.into(), u64::MAX][kind_of(ty)];
        Handle::Number(ty, number & kept_bits)
    }

    fn as_number(&self, value: Handle) -> Option<u64> {
        if let Handle::Number(_, number) = value { Some(number) } else { None }
    }

    fn read(&mut self, register: Special) -> Handle {
        let name = match register {
            Special::Lane => "%laneid",
            Special::DynamicSharedBytes => "%dynamic_smem_size",
        };
        self.compute(Type::Word, "mov.u32", name)
    }

    fn arithmetic(&mut self, operation: Arithmetic, left: Handle, mut right: Handle) -> Handle {
        let ty = left.ty();
        let (bits, unsigned) = (bits_type(ty), unsigned_type(ty));
        let operation = match operation {
            Arithmetic::Add => format!("add.{unsigned}"),
            Arithmetic::Subtract => format!("sub.{unsigned}"),
            Arithmetic::Multiply => format!("mul.lo.{unsigned}"),
            Arithmetic::Divide => format!("div.{unsigned}"),
            Arithmetic::And => format!("and.{bits}"),
            Arithmetic::Or => format!("or.{bits}"),
            Arithmetic::ShiftRight => {
                right = self.convert(right, Type::Word);
                format!("shr.{unsigned}")
            }
        };
        let sources = self.operands(&[left, right]);
        self.compute(ty, &operation, &sources)
    }

    fn compare(&mut self, comparison: Comparison, left: Handle, right: Handle) -> Handle {
        let test = match comparison {
            Comparison::Equal => "eq",
            Comparison::Different => "ne",
            Comparison::Below => "lt",
            Comparison::Above => "gt",
            Comparison::AtLeast => "ge",
        };
        let sources = self.operands(&[left, right]);
        self.compute(Type::Flag, &format!("setp.{test}.{}", unsigned_type(left.ty())), &sources)
    }

    fn select(&mut self, flag: Handle, yes: Handle, no: Handle) -> Handle {
        let sources = self.operands(&[yes, no, flag]);
        self.compute(yes.ty(), &format!("selp.{}", bits_type(yes.ty())), &sources)
    }

    fn convert(&mut self, value: Handle, ty: Type) -> Handle {
        if kind_of(value.ty()) == kind_of(ty) {
            return value;
        }
        if let Some(number) = self.as_number(value) {
            return self.constant(ty, number);
        }
        let source = self.operand(value);
        match (value.ty(), ty) {
            (Type::Flag, _) => {
                self.compute(ty, &format!("selp.{}", bits_type(ty)), &format!("1, 0, {source}"))
            }
            (from, Type::Flag) => {
                self.compute(ty, &format!("setp.ne.{}", unsigned_type(from)), &format!("{source}, 0"))
            }
            (from, _) => {
                self.compute(ty, &format!("cvt.{}.{}", unsigned_type(ty), unsigned_type(from)), &source)
            }
        }
    }

    fn sign_extend(&mut self, value: Handle) -> Handle {
        if value.ty() != Type::Word {
            return value;
        }
        let source = self.operand(value);
        self.compute(Type::Long, "cvt.s64.s32", &source)
    }

    fn half_of_pair(&mut self, pair: Handle, index: u32) -> Handle {
        let Handle::Temporary(_, first) = pair else { unreachable!("only a hook gives a pair") };
        Handle::Temporary(Type::Long, first + index)
    }

    fn offset(&mut self, pointer: Handle, bytes: i64) -> Handle {
        if bytes == 0 {
            pointer
        } else {
            self.arithmetic(Arithmetic::Add, pointer, Handle::Number(Type::Long, bytes as u64))
        }
    }

    fn generic_address(&mut self, address: Handle, space: Option<Space>) -> Handle {
        let address = self.convert(address, Type::Long);
        let space = match (address, space) {
            (Handle::Symbol(id), _) => self.symbols[id].model_space(),
            (_, Some(space)) => space,
            (_, None) => Space::Global,
        };
        // Generic and global addresses are the same numbers.
        if matches!(space, Space::Global | Space::Texture) {
            return address;
        }
        let own = self.address_in(address, space);
        let source = self.operand(own);
        self.compute(Type::Long, &format!("cvta.{}.u64", space_name(space)), &source)
    }

    /// The spaces other than the global one are 32 bits wide, and a sum may wrap there.
    fn address_in(&mut self, address: Handle, space: Space) -> Handle {
        let narrowed = if space == Space::Global { address } else { self.convert(address, Type::Word) };
        self.convert(narrowed, Type::Long)
    }

    fn moved_value(&mut self, instruction: Handle, offset: u64, bytes: u32) -> Handle {
        let mut word = Handle::Number(Type::Long, 0);
        let Handle::Statement(statement) = instruction else { return word };
        let Some(instruction) = self.names.instruction(statement) else { return word };
        let (Some(moved), Some(ty)) = (moved_operand(instruction), instruction.types().next()) else {
            return word;
        };
        for (start, element) in (0..).step_by(ty.bytes() as usize).zip(moved.items()) {
            if (offset..offset + u64::from(bytes)).contains(&start) {
                let place = Term::Number(1 << (8 * (start - offset)));
                let element =
                    Term::Value(self.element(statement, element, ty)).with(Arithmetic::Multiply, place);
                word = element.with(Arithmetic::Or, Term::Value(word)).write(self, Type::Long);
            }
        }
        word
    }

    fn new_variable(&mut self, ty: Type) -> Handle {
        let current = self.current;
        self.move_to(Spot::Top, Line::Declaration);
        let variable = self.compute(ty, &format!("mov.{}", bits_type(ty)), "0");
        self.current = current;
        variable
    }

    fn get(&mut self, variable: Handle, ty: Type) -> Handle {
        let source = self.operand(variable);
        self.compute(ty, &format!("mov.{}", bits_type(ty)), &source)
    }

    fn set(&mut self, variable: Handle, value: Handle) {
        emit!(self, "mov.{} {};", bits_type(variable.ty()), self.operands(&[variable, value]));
    }

    fn keep_hooks_only_if(&mut self, flag: Handle) {
        self.branch_to_plain_copy(flag);
    }

    fn add_slots(&mut self, count: usize) -> Handle {
        let (name, bytes) = (self.unique("__cudainstr_slots"), 8 * count as u64);
        self.edits.insert(self.top(), Layer::Declarations, format!(".local .align 8 .b8 {name}[{bytes}];\n"));
        self.add_symbol(name, StateSpace::Local, 8)
    }

    fn fill_slot_if(&mut self, flag: Handle, slots: Handle, index: usize, value: Handle) {
        let Handle::Symbol(id) = slots else { unreachable!("slots have a name") };
        let [flag, value] = [flag, value].map(|handle| self.operand(handle));
        emit!(self, "@{flag} st.local.b64 [{}+{}], {value};", self.symbols[id].name, 8 * index);
    }

    fn begin_if(&mut self, flag: Handle) {
        self.end_of_if = self.unique("$ci_end");
        emit!(self, "@!{} bra {};", self.operand(flag), self.end_of_if);
    }

    fn end_if(&mut self) {
        emit!(self, "{}:", self.end_of_if);
    }

    fn add_global(&mut self, name: &str, ty: Type) -> Handle {
        self.add_to_global_memory(name.into(), 8, &format!(".{} NAME;", unsigned_type(ty)))
    }

    fn add_table(&mut self, name: &str, words: &[u64]) -> Handle {
        let numbers: Vec<_> = words.iter().map(|word| format!("{word:#x}")).collect();
        let name = self.unique(name);
        self.add_to_global_memory(
            name,
            16,
            &format!(".u64 NAME[{}] = {{{}}};", words.len(), numbers.join(", ")),
        )
    }

    fn add_string(&mut self, text: &str) -> Handle {
        let numbers: Vec<_> = text.bytes().chain([0]).map(|byte| byte.to_string()).collect();
        let name = self.unique("__cudainstr_text");
        self.add_to_global_memory(
            name,
            1,
            &format!(".b8 NAME[{}] = {{{}}};", numbers.len(), numbers.join(", ")),
        )
    }

    fn call(&mut self, hook: Hook, arguments: &[Handle], inline: bool, only_if: Option<Handle>) -> Handle {
        self.write_call(hook, arguments, inline, only_if)
    }

    fn skip_unless(&mut self, instruction: Handle, flag: Handle) {
        let Handle::Statement(statement) = instruction else { return };
        let all = match self.conditions.get(&statement) {
            Some(&so_far) => self.arithmetic(Arithmetic::And, so_far, flag),
            None => flag,
        };
        self.conditions.insert(statement, all);
    }

    fn break_if(&mut self, wanted: Handle) {
        let flag = self.convert(wanted, Type::Flag);
        emit!(self, "@{} brkpt;", self.operand(flag));
    }

    fn extent_of(&mut self, pointer: Handle, of_root: OfRoot<Self>) -> Extent<Handle> {
        self.find_extent(pointer, of_root)
    }
}
