//! The bounds that a pointer is held to. A variable's or a stack array's are known here, and any other pointer is
//! looked up by its value where it first appears.

use crate::instrument::emitter::{Emitter, Tables, call};
use crate::instrument::hooks::Hook;
use crate::instrument::operation::Function;
use crate::instrument::term::Term::{self, Value};
use crate::instrument::writer::{Extent, Line, Root, RootKind, Spot, Type, Writer};
use citrace::model::{Check, KNOWN_ORIGIN, LOCAL_ARRAY, Language};

/// How to look pointers up.
#[derive(Clone, Copy)]
struct Lookup {
    optimised: bool,
    /// Give a size of zero unless all of the object is initialised.
    if_initialised: bool,
    /// The kernel's pointer parameters are tensors.
    has_tensors: bool,
}

/// The current spot is lost.
pub fn of_pointer<W: Writer>(emitter: &mut Emitter<W>, pointer: W::Value) -> Extent<W::Value> {
    let lookup = Lookup::new(emitter, emitter.options.checks.has(Check::Init));
    let tables = &mut emitter.tables;
    emitter.code.extent_of(pointer, &mut |code, root| of_root(code, tables, root, lookup))
}

/// The whole allocation that a kernel's parameter or a variable lies in. It is computed before `start`.
pub fn of_written_object<W: Writer>(
    emitter: &mut Emitter<W>,
    pointer: W::Value,
    is_parameter: bool,
    start: W::Value,
) -> Extent<W::Value> {
    let kind = if is_parameter { RootKind::Parameter } else { RootKind::Other };
    let root = Root { pointer, kind, spot: Spot::Before(start), line: Line::Declaration };
    Lookup::new(emitter, false).write(&mut emitter.code, &root)
}

/// The current spot is lost.
pub fn of_shared_memory<W: Writer>(
    emitter: &mut Emitter<W>,
    function: &Function<W::Value>,
) -> Extent<W::Value> {
    emitter.move_to_start(function);
    let pair = emitter.call_in_line(Hook::SharedExtent, &[]);
    let code = &mut emitter.code;
    Extent {
        start: code.half_of_pair(pair, 0),
        size: code.half_of_pair(pair, 1),
        origin: code.constant(Type::Long, 0),
    }
}

fn of_root<W: Writer>(
    code: &mut W,
    tables: &mut Tables<W::Value>,
    root: Root<W::Value>,
    lookup: Lookup,
) -> Extent<W::Value> {
    let (size, name) = match &root.kind {
        RootKind::Variable(variable, size) => (size.clone(), tables.variable_id(variable)),
        RootKind::Local { bytes } => (Term::Number(*bytes), LOCAL_ARRAY),
        RootKind::Parameter | RootKind::Other => return lookup.write(code, &root),
    };
    code.move_to(root.spot, root.line);
    Extent {
        start: address_of(code, &root),
        size: size.write(code, Type::Long),
        origin: code.constant(Type::Long, KNOWN_ORIGIN | name),
    }
}

fn address_of<W: Writer>(code: &mut W, root: &Root<W::Value>) -> W::Value {
    let space = match &root.kind {
        RootKind::Variable(variable, _) => Some(variable.space),
        RootKind::Local { .. } => Some(citrace::model::Space::Local),
        RootKind::Parameter | RootKind::Other => None,
    };
    let pointer = code.generic_address(root.pointer, space);
    code.convert(pointer, Type::Long)
}

impl Lookup {
    fn new<W: Writer>(emitter: &Emitter<W>, if_initialised: bool) -> Self {
        let has_tensors = emitter.language == Language::Triton;
        Lookup { optimised: emitter.options.optimised, if_initialised, has_tensors }
    }

    /// The size is zero if the object cannot vouch for accesses.
    fn write<W: Writer>(self, code: &mut W, root: &Root<W::Value>) -> Extent<W::Value> {
        // The parameters' loads all come before any branch, and so take the time of one.
        let is_early = self.optimised && matches!(root.kind, RootKind::Parameter);
        if is_early {
            code.move_to(Spot::Top, Line::Declaration);
        } else {
            code.move_to(root.spot, root.line);
        }
        let origin = address_of(code, root);
        let shortcut = call(code, Hook::Shortcut, &[Value(origin), self.if_initialised.into()], true, None);
        if is_early {
            code.move_to(root.spot, root.line);
        }
        let arguments = [Value(origin), Value(shortcut), self.if_initialised.into()];
        let hook = if self.has_tensors && is_early { Hook::TensorExtent } else { Hook::Extent };
        let pair = call(code, hook, &arguments, true, None);
        Extent { start: code.half_of_pair(pair, 0), size: code.half_of_pair(pair, 1), origin }
    }
}
