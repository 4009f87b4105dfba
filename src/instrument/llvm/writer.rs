//! Writes hooks as LLVM IR.

use super::pointer::{self, GENERIC};
use super::{assembly, locations, members, origins};
use crate::instrument::Options;
use crate::instrument::hooks::Hook;
use crate::instrument::writer::{Arithmetic, Comparison, Extent, Line, OfRoot, Special, Spot, Type, Writer};
use crate::llvm::{self, Builder, Location, Module, Opcode, Value};
use anyhow::{Context, Result};
use citrace::model::Space;
use rustc_hash::FxHashMap;

/// Tells the inlinable copy of a hook from the library's, which has the plain name.
const INLINE_SUFFIX: &str = "_inline";

pub struct IrWriter<'m, 'c> {
    module: &'m Module<'c>,
    options: &'m Options<'m>,
    builder: Builder<'m, 'c>,
    /// A placeholder at the top of the current function. Extents that hold for all of it go before this, and so
    /// before every hook that uses them.
    mark: Option<Value<'c>>,
    /// The first of the function's own instructions after that.
    start: Option<Value<'c>>,
    /// Nothing that needs an argument's members may come before this.
    last_member: Option<Value<'c>>,
    origins: Option<origins::Finder<'m, 'c>>,
    /// By instruction: the flag under which it runs. Blocks are split only at the end, when all handles are done with.
    conditions: FxHashMap<Value<'c>, Value<'c>>,
}

impl<'m, 'c> IrWriter<'m, 'c> {
    pub fn new(module: &'m Module<'c>, fast_hooks: Option<Module<'c>>, options: &'m Options) -> Result<Self> {
        if let Some(hooks) = fast_hooks {
            link_for_inlining(module, hooks)?;
        }
        let builder = Builder::nowhere(module);
        Ok(IrWriter {
            module,
            options,
            builder,
            mark: None,
            start: None,
            last_member: None,
            origins: None,
            conditions: FxHashMap::default(),
        })
    }

    pub fn begin(&mut self, function: Value<'c>) {
        let members = members::at_top(self.module, function);
        self.last_member = members.last().copied();
        let builder =
            Builder::before(self.module, members::first_after(self.module, function), function.declared_at());
        let mark = builder.opaque(self.module.int(32).zero(), "=r,0");
        self.mark = Some(mark);
        self.start = mark.next();
        self.origins = Some(origins::Finder::new(self.module, mark, members));
    }

    pub fn end(&mut self) {
        let function = self.function();
        if let Some(mark) = self.mark.take() {
            mark.erase();
        }
        let instructions: Vec<_> = function.instructions().collect();
        for instruction in instructions {
            if let Some(condition) = self.conditions.remove(&instruction) {
                self.module.guard(instruction, condition);
            }
        }
    }

    fn function(&self) -> Value<'c> {
        self.mark.expect("a function has begun").function()
    }

    fn ty(&self, ty: Type) -> llvm::Type<'c> {
        match ty {
            Type::Flag => self.module.int(1),
            Type::Word => self.module.int(32),
            Type::Long => self.module.int(64),
            Type::Pointer => self.module.pointer(GENERIC),
            Type::Pair => self.module.vector(self.module.int(64), 2),
        }
    }

    fn location(&self, line: Line<Value<'c>>) -> Option<Location<'c>> {
        match line {
            Line::Declaration => self.function().declared_at(),
            Line::Of(instruction) => locations::of(instruction),
            Line::UsersOf(instruction) => {
                Some(locations::users_step(locations::of(instruction)?, self.options))
            }
        }
    }

    fn declare(&self, hook: Hook) -> Value<'c> {
        let signature = hook.signature();
        let parameters: Vec<_> = signature.parameters.iter().map(|&ty| self.ty(ty)).collect();
        let result = signature.result.map_or(self.module.void(), |ty| self.ty(ty));
        let function = self.module.declare(signature.symbol, result, &parameters);
        function.add_attribute("convergent");
        function.add_attribute("nounwind");
        function
    }
}

fn link_for_inlining<'c>(module: &Module<'c>, hooks: Module<'c>) -> Result<()> {
    let mut names = Vec::new();
    for hook in hooks.defined_functions() {
        let name = hook.name() + INLINE_SUFFIX;
        hook.set_name(&name);
        names.push(name);
    }
    module.link_in(hooks).context("cannot link the hooks' bitcode")?;
    for hook in names.iter().filter_map(|name| module.function(name)) {
        hook.make_internal();
        hook.add_attribute("alwaysinline");
    }
    Ok(())
}

impl<'c> Writer for IrWriter<'_, 'c> {
    type Value = Value<'c>;

    fn move_to(&mut self, spot: Spot<Value<'c>>, line: Line<Value<'c>>) {
        let next = match spot {
            Spot::Top => {
                let after_members = self.last_member.and_then(Value::next);
                after_members.unwrap_or_else(|| self.function().first_after_stack_slots())
            }
            Spot::Before(instruction) => instruction,
            Spot::After(instruction) => instruction.next().expect("a block ends in a jump or a return"),
        };
        self.builder = Builder::before(self.module, next, self.location(line));
    }

    fn set_line(&mut self, line: Line<Value<'c>>) {
        self.builder.set_location(self.location(line));
    }

    fn constant(&mut self, ty: Type, number: u64) -> Value<'c> {
        self.ty(ty).constant(number)
    }

    fn as_number(&self, value: Value<'c>) -> Option<u64> {
        value.as_integer()
    }

    fn read(&mut self, register: Special) -> Value<'c> {
        let intrinsic = match register {
            Special::Lane => "llvm.nvvm.read.ptx.sreg.laneid",
            Special::DynamicSharedBytes => "llvm.nvvm.read.ptx.sreg.dynamic_smem_size",
        };
        self.builder.call(self.module.declare(intrinsic, self.module.int(32), &[]), &[])
    }

    fn arithmetic(&mut self, operation: Arithmetic, left: Value<'c>, right: Value<'c>) -> Value<'c> {
        let opcode = match operation {
            Arithmetic::Add => Opcode::LLVMAdd,
            Arithmetic::Subtract => Opcode::LLVMSub,
            Arithmetic::Multiply => Opcode::LLVMMul,
            Arithmetic::Divide => Opcode::LLVMUDiv,
            Arithmetic::And => Opcode::LLVMAnd,
            Arithmetic::Or => Opcode::LLVMOr,
            Arithmetic::ShiftRight => Opcode::LLVMLShr,
        };
        self.builder.arithmetic(opcode, [left, right])
    }

    fn compare(&mut self, comparison: Comparison, left: Value<'c>, right: Value<'c>) -> Value<'c> {
        let predicate = match comparison {
            Comparison::Equal => llvm::Comparison::LLVMIntEQ,
            Comparison::Different => llvm::Comparison::LLVMIntNE,
            Comparison::Below => llvm::Comparison::LLVMIntULT,
            Comparison::Above => llvm::Comparison::LLVMIntUGT,
            Comparison::AtLeast => llvm::Comparison::LLVMIntUGE,
        };
        self.builder.compare(predicate, [left, right])
    }

    fn select(&mut self, flag: Value<'c>, yes: Value<'c>, no: Value<'c>) -> Value<'c> {
        self.builder.select(flag, [yes, no])
    }

    fn convert(&mut self, value: Value<'c>, ty: Type) -> Value<'c> {
        match ty {
            Type::Flag => self.builder.to_integer(value, 1),
            Type::Word => self.builder.to_integer(value, 32),
            Type::Long => self.builder.to_integer(value, 64),
            Type::Pointer => self.generic_address(value, None),
            Type::Pair => value,
        }
    }

    fn sign_extend(&mut self, value: Value<'c>) -> Value<'c> {
        self.builder.sign_extend(value)
    }

    fn half_of_pair(&mut self, pair: Value<'c>, index: u32) -> Value<'c> {
        self.builder.element(pair, index.into())
    }

    fn offset(&mut self, pointer: Value<'c>, bytes: i64) -> Value<'c> {
        self.builder.offset(pointer, bytes)
    }

    /// A pointer's own type says which space it is in.
    fn generic_address(&mut self, mut address: Value<'c>, space: Option<Space>) -> Value<'c> {
        if let Some(space) = space.filter(|_| address.ty().is_integer()) {
            address = self.builder.to_pointer(address, self.module.pointer(pointer::address_space(space)));
        }
        self.builder.to_pointer(address, self.module.pointer(GENERIC))
    }

    fn address_in(&mut self, address: Value<'c>, space: Space) -> Value<'c> {
        // Generic and global addresses are the same numbers.
        if space == Space::Global {
            return self.builder.to_integer(address, 64);
        }
        // The other spaces are 32 bits wide, and assembly may hold their addresses in registers of either width.
        let pointer = self.builder.to_pointer(address, self.module.pointer(pointer::address_space(space)));
        self.builder.to_integer(self.builder.to_integer(pointer, 32), 64)
    }

    fn moved_value(&mut self, instruction: Value<'c>, offset: u64, bytes: u32) -> Value<'c> {
        let value = match instruction.opcode() {
            Some(Opcode::LLVMStore) => instruction.operand(0),
            Some(Opcode::LLVMAtomicCmpXchg) => self.builder.first_member(instruction),
            _ => instruction,
        };
        let mut bits = self.builder.to_bits(value);
        if offset != 0 {
            bits = self.builder.arithmetic(Opcode::LLVMLShr, [bits, bits.ty().constant(offset * 8)]);
        }
        self.builder.to_integer(self.builder.to_integer(bits, bytes * 8), 64)
    }

    fn new_variable(&mut self, ty: Type) -> Value<'c> {
        let top = Builder::before(self.module, self.function().first_after_stack_slots(), None);
        let slot = top.stack_slot(self.ty(ty));
        top.store(self.ty(ty).zero(), slot);
        slot
    }

    fn get(&mut self, variable: Value<'c>, ty: Type) -> Value<'c> {
        self.builder.load(self.ty(ty), variable, variable.alignment())
    }

    fn set(&mut self, variable: Value<'c>, value: Value<'c>) {
        self.builder.store(value, variable);
    }

    fn add_global(&mut self, name: &str, ty: Type) -> Value<'c> {
        let global = self.module.add_global(name, self.ty(ty).zero());
        global.make_internal();
        global
    }

    fn add_table(&mut self, name: &str, words: &[u64]) -> Value<'c> {
        self.module.add_table(name, words)
    }

    fn add_string(&mut self, text: &str) -> Value<'c> {
        self.module.add_string(text)
    }

    fn call(
        &mut self,
        hook: Hook,
        arguments: &[Value<'c>],
        inline: bool,
        only_if: Option<Value<'c>>,
    ) -> Value<'c> {
        let inlinable = self.module.function(&format!("{}{INLINE_SUFFIX}", hook.signature().symbol));
        let function = inlinable.filter(|_| inline).unwrap_or_else(|| self.declare(hook));
        let call = self.builder.call(function, arguments);
        if let Some(flag) = only_if {
            self.conditions.insert(call, flag);
        }
        call
    }

    fn skip_unless(&mut self, instruction: Value<'c>, flag: Value<'c>) {
        let all = match self.conditions.get(&instruction) {
            Some(&so_far) => self.builder.arithmetic(Opcode::LLVMAnd, [so_far, flag]),
            None => flag,
        };
        self.conditions.insert(instruction, all);
    }

    fn break_if(&mut self, wanted: Value<'c>) {
        self.builder.assembly(
            "{ .reg .pred p; setp.ne.u32 p, $0, 0; @p brkpt; }",
            "r",
            self.module.void(),
            wanted,
        );
    }

    fn extent_of(&mut self, pointer: Value<'c>, of_root: OfRoot<Self>) -> Extent<Value<'c>> {
        let mut origins = self.origins.take().expect("a function has begun");
        let extent = origins.extent_of(pointer, &mut |root| of_root(self, root));
        self.origins = Some(origins);
        extent
    }

    fn keep_hooks_only_if(&mut self, flag: Value<'c>) {
        let start = self.start.expect("a function has begun");
        if self.function().instructions().all(assembly::may_be_repeated) {
            self.module.branch_to_copy(start, flag);
        }
    }
}
