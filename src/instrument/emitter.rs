//! What the modes share as they write: the unit's tables, calls of hooks, and an access's address.

use super::grouping::Grouping;
use super::hooks::Hook;
use super::operation::{Access, Address, Effect, Function, Handle, Operation, Variable};
use super::sharing::Surroundings;
use super::sites::SiteTable;
use super::term::Term::{self, Number, Value};
use super::writer::{Arithmetic, Comparison, Line, Spot, Type, Writer};
use super::{Options, modes};
use citrace::model::{Language, Layout, Mode, SiteKind, Space, Unit, shown_path};
use rustc_hash::FxHashMap;
use std::path::PathBuf;

/// Past this many hooks in a function, they are called rather than inlined: ptxas's time grows faster than
/// the code, and such a kernel waits for the ring, not for the calls.
pub const MOST_INLINED_HOOKS: usize = 48;

/// Instruments the functions of one unit.
pub struct Emitter<'o, W: Writer> {
    pub code: W,
    pub options: &'o Options<'o>,
    pub tables: Tables<'o, W::Value>,
    /// Whether the current function's hooks are inlined.
    pub inlines: bool,
    /// The current function's.
    pub language: Language,
    pub surroundings: Surroundings<W::Value>,
    /// By a variable's id: the word that remembers which grid announced it last.
    pub announced: FxHashMap<u64, W::Value>,
    /// For the user's hook.
    file_names: FxHashMap<PathBuf, W::Value>,
}

/// Numbers what the hooks name.
pub struct Tables<'o, V> {
    pub sites: SiteTable<'o>,
    variable_ids: FxHashMap<V, u64>,
}

/// An access as the hooks for any space take it.
pub struct Described<V> {
    /// A bit for each that it may be in. There are none in a lane that skips it.
    pub spaces: Term<V>,
    pub generic_address: Term<V>,
    pub bytes: Term<V>,
}

impl<V: Handle> Tables<'_, V> {
    pub fn variable_id(&mut self, variable: &Variable<V>) -> u64 {
        let unit = &mut self.sites.unit;
        *self.variable_ids.entry(variable.address).or_insert_with(|| {
            unit.variables.push(variable.description.clone());
            unit.id + unit.variables.len() as u64 - 1
        })
    }

    /// Returns the kernel's id.
    pub fn add_kernel(&mut self, kernel: &Function<V>) -> u64 {
        let unit = &mut self.sites.unit;
        unit.kernels.push(kernel.symbol.clone());
        unit.id + unit.kernels.len() as u64 - 1
    }
}

/// Calls a hook, with each argument converted to what its signature says.
pub fn call<W: Writer>(
    code: &mut W,
    hook: Hook,
    arguments: &[Term<W::Value>],
    inline: bool,
    only_if: Option<W::Value>,
) -> W::Value {
    let parameters = hook.signature().parameters;
    assert_eq!(arguments.len(), parameters.len(), "the arguments of {hook:?}");
    let values: Vec<_> =
        arguments.iter().zip(parameters).map(|(argument, &ty)| argument.write(code, ty)).collect();
    code.call(hook, &values, inline, only_if)
}

impl<'o, W: Writer> Emitter<'o, W> {
    pub fn new(code: W, unit_id: u64, options: &'o Options) -> Self {
        Emitter {
            code,
            options,
            tables: Tables { sites: SiteTable::new(unit_id, options), variable_ids: FxHashMap::default() },
            inlines: false,
            language: Language::default(),
            surroundings: Surroundings::default(),
            announced: FxHashMap::default(),
            file_names: FxHashMap::default(),
        }
    }

    pub fn finish(self) -> Unit {
        self.tables.sites.unit
    }

    pub fn hook_function(&mut self, function: &Function<W::Value>) {
        self.language = function.language;
        self.surroundings = Surroundings::of(function);
        if !function.is_kernel {
            self.tables.sites.unit.definitions.push(function.symbol.clone());
        }
        let grouping = Grouping::of(&function.operations, self.options.optimised);
        match self.options.mode {
            Mode::Trace => modes::trace::hook(self, function, &grouping),
            Mode::Profile => modes::profile::hook(self, function, &grouping),
            Mode::Check => modes::check::hook(self, function, &grouping),
        }
    }

    pub fn move_to_start(&mut self, function: &Function<W::Value>) {
        self.code.move_to(Spot::Before(function.start), Line::Declaration);
    }

    /// Lets the blocks that a filter leaves out, whose token is zero, run as fast as without hooks.
    pub fn offer_plain_path(&mut self, function: &Function<W::Value>, token: W::Value) {
        if self.options.wants_plain_path(function) {
            let is_taken =
                Value(token).is(Comparison::Different, Number(0)).write(&mut self.code, Type::Flag);
            self.code.keep_hooks_only_if(is_taken);
        }
    }

    pub fn move_before(&mut self, instruction: W::Value) {
        self.code.move_to(Spot::Before(instruction), Line::Of(instruction));
    }

    pub fn move_after(&mut self, instruction: W::Value) {
        self.code.move_to(Spot::After(instruction), Line::Of(instruction));
    }

    pub fn call(&mut self, hook: Hook, arguments: &[Term<W::Value>]) -> W::Value {
        self.call_if(None, hook, arguments)
    }

    /// For a hook that is shorter than a call of it, however long the function.
    pub fn call_in_line(&mut self, hook: Hook, arguments: &[Term<W::Value>]) -> W::Value {
        call(&mut self.code, hook, arguments, true, None)
    }

    /// With no flag, the call is always made. One that is not made gives zero.
    pub fn call_if(&mut self, flag: Option<W::Value>, hook: Hook, arguments: &[Term<W::Value>]) -> W::Value {
        call(&mut self.code, hook, arguments, self.inlines, flag)
    }

    /// Inserts what every mode has before an operation, and returns the id of its first site.
    pub fn add_site(&mut self, operation: &Operation<W::Value>, merged_size: Option<u32>) -> u64 {
        let kind = match &operation.effect {
            Effect::Access(access) => {
                let no_address = matches!(access.address, Address::Unknown);
                SiteKind::Access { op: access.op, size: access.size, no_address }
            }
            Effect::Bulk(bulk) => return self.add_bulk_sites(bulk, operation),
            Effect::InArgument(access) => {
                SiteKind::Access { op: access.op, size: access.size, no_address: false }
            }
            Effect::Call { symbol } => SiteKind::Call { symbol: symbol.clone() },
            Effect::Unknown { reason } => SiteKind::Uninstrumented { reason: reason.clone() },
        };
        let argument = operation.access().and_then(|access| self.options.arguments.get(access.parameter?));
        let layout = Layout {
            variable: operation.linear().and_then(|linear| linear.variable.clone()),
            struct_bytes: operation.linear().and_then(|linear| linear.struct_bytes),
            rows: operation.linear().and_then(|linear| linear.rows),
            is_machinery: operation.access().is_some_and(|access| access.is_machinery),
            merged_size,
            follows: None,
            argument: argument.filter(|name| !name.is_empty()).map(|&name| name.to_owned()),
            language: self.language,
            sharing: operation
                .access()
                .filter(|access| access.target.may_be(Space::Global))
                .map(|access| self.surroundings.of_access(operation.instruction, access))
                .unwrap_or_default(),
        };
        if let Some(access) = operation.access() {
            if !self.options.optimised && self.options.mode == Mode::Trace {
                self.offer_stop(operation, access);
            }
            if self.options.user_hook {
                self.call_users_hook(operation, access);
            }
        }
        self.tables.sites.add(kind, &operation.source, layout)
    }

    /// The trap stands in the user's own frame, so that a debugger shows no hook there.
    fn offer_stop(&mut self, operation: &Operation<W::Value>, access: &Access<W::Value>) {
        self.code.move_to(Spot::Before(operation.instruction), Line::UsersOf(operation.instruction));
        let place = Number(operation.source.place_key(self.options));
        let Described { spaces, generic_address, bytes } = self.describe(access);
        let wanted =
            self.call(Hook::ShouldStop, &[place, Number(access.op as u64), spaces, generic_address, bytes]);
        self.code.break_if(wanted);
    }

    fn call_users_hook(&mut self, operation: &Operation<W::Value>, access: &Access<W::Value>) {
        self.move_before(operation.instruction);
        let frame = operation.source.users_frame(self.options);
        let file = *self.file_names.entry(frame.path.clone()).or_insert_with(|| {
            self.code.add_string(shown_path(&frame.path.to_string_lossy(), self.options.directory))
        });
        let Described { spaces, generic_address, bytes } = self.describe(access);
        let file = Value(self.code.generic_address(file, Some(Space::Global)));
        self.call(
            Hook::User,
            &[spaces, generic_address, bytes, Number(access.op as u64), file, frame.line.into()],
        );
    }

    pub fn describe(&mut self, access: &Access<W::Value>) -> Described<W::Value> {
        let generic_address = Value(self.generic_address(access));
        let mut spaces = self.code.constant(Type::Word, access.target.spaces().into());
        if let Some(is_made) = &access.only_if {
            let is_made = is_made.write(&mut self.code, Type::Word);
            spaces = self.code.arithmetic(Arithmetic::Multiply, spaces, is_made);
        }
        Described {
            spaces: Value(spaces),
            generic_address,
            bytes: access.length.map_or(access.size.into(), Value),
        }
    }

    pub fn generic_address(&mut self, access: &Access<W::Value>) -> W::Value {
        let address = self.address(access);
        let space =
            if matches!(access.address, Address::Unknown) { None } else { access.target.known_space() };
        self.code.generic_address(address, space)
    }

    pub fn address_in(&mut self, access: &Access<W::Value>, space: Space) -> W::Value {
        let address = self.address(access);
        self.code.address_in(address, space)
    }

    /// A pointer, or a number that counts from the start of the access's space.
    fn address(&mut self, access: &Access<W::Value>) -> W::Value {
        match &access.address {
            Address::Pointer { pointer, offset } => self.code.offset(*pointer, *offset),
            Address::Computed(address) => address.write(&mut self.code, Type::Long),
            Address::Unknown => self.code.constant(Type::Long, 0),
        }
    }
}
