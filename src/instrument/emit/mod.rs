//! Inserts the hook calls. Each mode has a file, and this one has what they share.

mod check;
mod profile;
mod trace;

use super::access::{Access, Address, Effect, Operation};
use super::plan::{Plan, Step};
use super::pointer::{self, GENERIC, Target};
use super::sites::{self, SiteTable};
use super::{MAX_REGISTERS, Options};
use crate::llvm::{Builder, Location, Module, Opcode, Type, Value};
use anyhow::{Context, Result};
use citrace::model::{Mode, SiteKind, Space, Unit, place_key};
use rustc_hash::FxHashMap;

/// Past this many hooks in a function, they are called rather than inlined: ptxas's time grows faster than
/// the code, and such a kernel waits for the ring, not for the calls.
const MOST_INLINED_HOOKS: usize = 48;

/// A kernel of at most this many instructions is held to the registers that let a multiprocessor fill up. Given
/// more, ptxas spends them on the rare calls.
const SMALL_KERNEL: usize = 120;
const FULL_OCCUPANCY_REGISTERS: u32 = 32;

/// Tells the inlinable copy of a hook from the library's, which has the plain name.
const INLINE_SUFFIX: &str = "_inline";

pub struct Emitter<'m, 'c> {
    module: &'m Module<'c>,
    options: &'m Options<'m>,
    table: SiteTable<'m>,
    /// Each variable's id.
    variables: FxHashMap<Value<'c>, u64>,
    /// By that id: the word that remembers which grid announced it last.
    announced: FxHashMap<u64, Value<'c>>,
    inlining: bool,
    /// For the user's hook, by index in the unit.
    file_names: FxHashMap<u32, Value<'c>>,
}

impl<'m, 'c> Emitter<'m, 'c> {
    pub fn new(
        module: &'m Module<'c>,
        id: u64,
        fast_hooks: Option<Module<'c>>,
        options: &'m Options,
    ) -> Result<Self> {
        if let Some(hooks) = fast_hooks {
            let names: Vec<_> = hooks
                .defined_functions()
                .into_iter()
                .map(|hook| (hook, hook.name() + INLINE_SUFFIX))
                .collect();
            names.iter().for_each(|(hook, name)| hook.set_name(name));
            module.link_in(hooks).context("cannot link the hooks' bitcode")?;
            for hook in names.iter().filter_map(|(_, name)| module.function(name)) {
                hook.make_internal();
                hook.add_attribute("alwaysinline");
            }
        }
        Ok(Emitter {
            module,
            options,
            table: SiteTable::new(id, options),
            variables: FxHashMap::default(),
            announced: FxHashMap::default(),
            inlining: false,
            file_names: FxHashMap::default(),
        })
    }

    pub fn finish(self) -> Result<Unit> {
        if self.options.optimised {
            self.module.run_passes(if self.options.mode != Mode::Trace {
                "always-inline,function(mem2reg)"
            } else {
                "always-inline"
            })?;
        }
        Ok(self.table.unit)
    }

    pub fn hook_function(&mut self, function: Value<'c>, operations: &[Operation<'c>], plan: &Plan<'c>) {
        withdraw_promises(function);
        let opening = Vec::from_iter(function.instructions().take(SMALL_KERNEL + 1));
        let is_small = function.is_kernel() && opening.len() <= SMALL_KERNEL && !calls_out(&opening);
        if is_small && self.options.optimised && self.options.mode != Mode::Trace && !self.options.user_hook {
            self.limit_registers(function, FULL_OCCUPANCY_REGISTERS);
        }
        self.table.unit.definitions.extend((!function.is_kernel()).then(|| function.name()));
        // Unoptimised code first saves its arguments, and a debugger cannot show them until it has.
        let saves_argument = |store: &Value<'c>| {
            !self.options.optimised
                && store.opcode() == Some(Opcode::LLVMStore)
                && store.operand(0).as_parameter().is_some()
                && operations.first().is_none_or(|first| first.instruction != *store)
        };
        let first = self.first_after_slots(function);
        let start =
            std::iter::successors(Some(first), |value| value.next()).find(|value| !saves_argument(value));
        let builder = Builder::before(self.module, start.unwrap_or(first), function.declared_at());
        match self.options.mode {
            Mode::Trace => self.trace_function(&builder, function, operations, plan),
            Mode::Check => self.check_function(function, operations, plan),
            Mode::Profile if operations.is_empty() && !function.is_kernel() => {}
            Mode::Profile => self.profile_function(&builder, function, operations, plan),
        }
    }

    /// Stack slots stay first, so that they remain static once an inlined hook has split the block.
    fn first_after_slots(&self, function: Value<'c>) -> Value<'c> {
        let is_slot = |value: &Value| value.opcode() == Some(Opcode::LLVMAlloca);
        let first = function
            .instructions()
            .find(|first| !is_slot(first))
            .expect("a block ends in a jump or a return");
        let late = std::iter::successors(Some(first), |value| value.next())
            .filter(|value| is_slot(value) && value.operand(0).is_constant());
        let builder = Builder::before(self.module, first, None);
        Vec::from_iter(late).into_iter().for_each(|slot| builder.take(slot));
        first
    }

    /// Returns the variable's id.
    fn add_variable(&mut self, variable: Value<'c>) -> u64 {
        *self.variables.entry(variable).or_insert_with(|| {
            let unit = &mut self.table.unit;
            unit.variables.push(super::variables::describe(self.module, variable));
            unit.id + unit.variables.len() as u64 - 1
        })
    }

    /// Unless the kernel has a limit already.
    fn limit_registers(&self, kernel: Value<'c>, registers: u32) {
        let bounded = ["nvvm.maxntid", "nvvm.reqntid", "nvvm.maxnreg"]
            .iter()
            .any(|name| kernel.string_attribute(name).is_some());
        if self.options.limit_registers && !bounded {
            kernel.set_string_attribute("nvvm.maxnreg", &registers.to_string());
        }
    }

    /// Returns the kernel's id.
    fn add_kernel(&mut self, kernel: Value<'c>) -> u64 {
        self.limit_registers(kernel, MAX_REGISTERS);
        let unit = &mut self.table.unit;
        unit.kernels.push(kernel.name());
        unit.id + unit.kernels.len() as u64 - 1
    }

    /// Inserts what every mode has before an operation, and returns its site's id.
    fn add_site(&mut self, operation: &Operation<'c>, step: &Step<'c>) -> u64 {
        let place = sites::locate(operation.instruction);
        let kind = match &operation.effect {
            Effect::Access(access) => SiteKind::Access {
                op: access.op,
                size: access.size,
                no_address: matches!(access.address, Address::Unknown),
            },
            Effect::InArgument(access) => {
                SiteKind::Access { op: access.op, size: access.size, no_address: false }
            }
            Effect::Call { symbol } => SiteKind::Call { symbol: symbol.clone() },
            Effect::Unknown { reason } => SiteKind::Uninstrumented { reason: reason.clone() },
        };
        let site = self.table.add(kind, operation.instruction.function(), place, step.layout.clone());
        if let Some(access) = operation.access() {
            if !self.options.optimised && self.options.mode == Mode::Trace {
                self.offer_stop(operation.instruction, access);
            }
            self.call_users_hook(&Builder::before(self.module, operation.instruction, place.0), access);
        }
        site
    }

    /// For the site that was added last. `hooks/include/cudainstr.h` defines what is called.
    fn call_users_hook(&mut self, builder: &Builder<'_, 'c>, access: &Access<'c>) {
        let (module, unit) = (self.module, &self.table.unit);
        let Some(frame) =
            unit.sites.last().filter(|_| self.options.user_hook).map(|site| unit.reported_frame(site))
        else {
            return;
        };
        let path = citrace::model::shown_path(&unit.files[frame.file as usize].path, self.options.directory);
        let file = *self.file_names.entry(frame.file).or_insert_with(|| module.add_string(path));
        let ([spaces, address, size], file) =
            (self.describe(builder, access), builder.to_pointer(file, module.pointer(GENERIC)));
        let arguments = [spaces, address, size, self.word(access.op as u32), file, self.word(frame.line)];
        self.call(builder, "user_v1", module.void(), &arguments);
    }

    /// The innermost location in the user's own code, and the key by which a stop names it.
    fn users_place(&self, instruction: Value<'c>) -> (Option<Location<'c>>, u64) {
        let location = sites::locate(instruction).0;
        let own = location
            .and_then(|location| location.chain().find(|step| self.options.is_users(&step.frame().path)))
            .or(location);
        (
            own,
            own.map(Location::frame).map_or(0, |frame| place_key(&frame.path.to_string_lossy(), frame.line)),
        )
    }

    fn offer_stop(&self, instruction: Value<'c>, access: &Access<'c>) {
        let (own, place) = self.users_place(instruction);
        let builder = Builder::before(self.module, instruction, own);
        let [spaces, address, size] = self.describe(&builder, access);
        let arguments = [self.long(place), self.word(access.op as u32), spaces, address, size];
        self.stop_if(&builder, self.call(&builder, "should_stop", self.module.int(32), &arguments));
    }

    /// The trap stands in the user's own frame, so that a debugger shows no hook there.
    fn stop_if(&self, builder: &Builder<'_, 'c>, wanted: Value<'c>) {
        builder.assembly(
            "{ .reg .pred p; setp.ne.u32 p, $0, 0; @p brkpt; }",
            "r",
            self.module.void(),
            wanted,
        );
    }

    /// The spaces that the access may be in, which are none in a lane that skips it; its generic address; its bytes.
    fn describe(&self, builder: &Builder<'_, 'c>, access: &Access<'c>) -> [Value<'c>; 3] {
        let (module, mut address) = (self.module, self.build_address(builder, access));
        if let (Target::Known(space), Address::Computed(_)) = (access.target, &access.address) {
            address = builder.to_pointer(address, module.pointer(pointer::address_space(space)));
        }
        let enable = |spaces, holds: &super::term::Term<'c>| {
            builder
                .arithmetic(Opcode::LLVMMul, [spaces, builder.to_integer(holds.build(module, builder), 32)])
        };
        [
            access.only_if.iter().fold(self.word(access.target.spaces()), enable),
            builder.to_pointer(address, module.pointer(GENERIC)),
            access.length.map_or(self.long(access.size.into()), |length| builder.to_integer(length, 64)),
        ]
    }

    /// A pointer, or an integer that counts from the start of the access's space.
    fn build_address(&self, builder: &Builder<'_, 'c>, access: &Access<'c>) -> Value<'c> {
        match &access.address {
            Address::Pointer { pointer, offset } => builder.offset(*pointer, *offset),
            Address::Computed(address) => address.build(self.module, builder),
            Address::Unknown => self.long(0),
        }
    }

    fn address_in(&self, builder: &Builder<'_, 'c>, pointer: Value<'c>, space: Space) -> Value<'c> {
        // Generic and global addresses are the same numbers.
        if space == Space::Global {
            return builder.to_integer(pointer, 64);
        }
        // The other spaces are 32 bits wide, and assembly may hold their addresses in registers of either width.
        let ty = self.module.pointer(pointer::address_space(space));
        builder.to_integer(builder.to_integer(builder.to_pointer(pointer, ty), 32), 64)
    }

    fn call(
        &self,
        builder: &Builder<'_, 'c>,
        hook: &str,
        result: Type<'c>,
        arguments: &[Value<'c>],
    ) -> Value<'c> {
        let name = format!("__cudainstr_{hook}");
        let inlinable = self.module.function(&format!("{name}{INLINE_SUFFIX}")).filter(|_| self.inlining);
        let function = inlinable.unwrap_or_else(|| {
            let parameters: Vec<_> = arguments.iter().map(|argument| argument.ty()).collect();
            let declared = self.module.declare(&name, result, &parameters);
            declared.add_attribute("convergent");
            declared.add_attribute("nounwind");
            declared
        });
        builder.call(function, arguments)
    }

    fn word(&self, value: u32) -> Value<'c> {
        self.module.int(32).constant(value.into())
    }

    fn long(&self, value: u64) -> Value<'c> {
        self.module.int(64).constant(value)
    }
}

fn calls_out(instructions: &[Value]) -> bool {
    instructions
        .iter()
        .filter_map(|call| call.callee())
        .any(|callee| callee.as_assembly().is_none() && !callee.name().starts_with("llvm."))
}

/// With hooks inside, a function is no longer free of side effects, and calls to it may not be merged or moved.
fn withdraw_promises(function: Value) {
    for holder in function.users().filter(|user| user.callee() == Some(function)).chain([function]) {
        for promise in ["memory", "nosync", "speculatable"] {
            holder.remove_attribute(promise);
        }
        holder.add_attribute("convergent");
    }
}
