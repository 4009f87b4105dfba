//! Describes a function as plain data, for the modes to plan from.

use super::copies::CopyCall;
use super::{access, address, assembly, locations, members, origins, pointer, semantics, uses, variables};
use crate::instrument::Options;
use crate::instrument::machinery::Machinery;
use crate::instrument::operation::{
    Access, Address, Course, Effect, Event, EventKind, Function, KnownBits, Operation, Origin,
};
use crate::instrument::term::Term;
use crate::llvm::{Builder, Module, Opcode, Type, Value};
use crate::ptx::{Consistency, Order, Scope};
use citrace::model::{Mode, Op, Space};
use rustc_hash::FxHashMap;

/// What `cudainstr_pool.h` calls. Nothing defines them on the device.
const POOL_ALLOCATED: &str = "__cudainstr_pool_allocated";
const POOL_FREED: &str = "__cudainstr_pool_freed";

pub fn function<'c>(module: &Module<'c>, function: Value<'c>, options: &Options) -> Function<Value<'c>> {
    gather_stack_slots(module, function);
    let instructions: Vec<_> = function.instructions().collect();
    let operations = operations(module, function, options);
    let is_return = |instruction: &Value| instruction.opcode() == Some(Opcode::LLVMRet);
    let machinery = machinery_of(&instructions, options);
    let is_in_prelude = |&instruction: &Value| {
        machinery.grid_waits
            && !assembly::instructions_of(instruction)
                .into_iter()
                .flatten()
                .any(|each| Machinery::ends_prelude(&each))
    };
    Function {
        symbol: function.name(),
        is_kernel: function.is_kernel(),
        language: Default::default(),
        run_starts: Vec::new(),
        is_toolkits: function.declared_at().is_some_and(|location| !locations::is_users(location, options)),
        runs_in_lockstep: false,
        calls_out: instructions.iter().copied().any(calls_out),
        machinery,
        prelude: instructions.iter().copied().take_while(is_in_prelude).collect(),
        instruction_count: instructions.len(),
        start: start(module, function, &operations, options),
        operations,
        events: if options.mode == Mode::Check { events(&instructions, options) } else { Vec::new() },
        variables: variables::reached_by(function)
            .into_iter()
            .map(|variable| variables::describe(module, variable))
            .collect(),
        local_arrays: local_arrays(function, options),
        exits: instructions.iter().copied().filter(is_return).collect(),
        course: (options.mode == Mode::Check).then(|| course(&instructions)).flatten(),
    }
}

fn course<'c>(instructions: &[Value<'c>]) -> Option<Course<Value<'c>>> {
    if instructions.iter().copied().any(assembly::may_leave_its_course) {
        return None;
    }
    let indices: FxHashMap<Value, usize> = instructions.iter().copied().zip(0..).collect();
    let mut ways = Vec::new();
    for (index, instruction) in instructions.iter().enumerate() {
        ways.extend(instruction.successors().into_iter().map(|next| (index, indices[&next])));
    }
    Some(Course { stations: instructions.iter().copied().map(Some).collect(), ways })
}

fn machinery_of(instructions: &[Value], options: &Options) -> Machinery {
    let of_one = |&instruction: &Value| match assembly::instructions_of(instruction) {
        Some(assembly) => assembly.iter().map(Machinery::of).collect(),
        None => {
            let own = semantics::of_own(instruction, options.optimised);
            Machinery {
                fences: own.order == Order::Release && own.scope == Scope::Device,
                ..Machinery::default()
            }
        }
    };
    instructions.iter().map(of_one).collect()
}

/// Stack slots come first, so that they remain static once an inlined hook has split the block.
fn gather_stack_slots<'c>(module: &Module<'c>, function: Value<'c>) {
    let first = function.first_after_stack_slots();
    let rest_of_block = std::iter::successors(Some(first), |instruction| instruction.next());
    let late: Vec<_> =
        rest_of_block.filter(|slot| slot.is_stack_slot() && slot.operand(0).is_constant()).collect();
    let builder = Builder::before(module, first, None);
    for slot in late {
        builder.take(slot);
    }
}

/// Unoptimised code first saves its arguments, and a debugger cannot show them until it has.
fn start<'c>(
    module: &Module<'c>,
    function: Value<'c>,
    operations: &[Operation<Value<'c>>],
    options: &Options,
) -> Value<'c> {
    let first_operation = operations.first().map(|operation| operation.instruction);
    let saves_argument = |store: Value<'c>| {
        store.opcode() == Some(Opcode::LLVMStore) && store.operand(0).as_parameter().is_some()
    };
    let mut start = members::first_after(module, function);
    while !options.optimised
        && options.mode != Mode::Check
        && saves_argument(start)
        && Some(start) != first_operation
    {
        start = start.next().expect("a block ends in a jump or a return");
    }
    start
}

fn calls_out(instruction: Value) -> bool {
    instruction
        .callee()
        .is_some_and(|callee| callee.as_assembly().is_none() && !callee.name().starts_with("llvm."))
}

fn local_arrays<'c>(function: Value<'c>, options: &Options) -> Vec<Value<'c>> {
    let slots = function.instructions().take_while(|slot| slot.is_stack_slot());
    let (mut arrays, structs): (Vec<_>, Vec<_>) = slots
        .filter(|slot| slot.allocated_type().holds_array())
        .partition(|slot| slot.allocated_type().is_array());
    // The optimiser has copied to the stack each argument whose address is passed on.
    if !options.optimised {
        arrays.extend(
            function
                .parameters()
                .filter(|parameter| parameter.by_value_type().is_some_and(Type::holds_array)),
        );
    }
    arrays.extend(structs);
    arrays
}

fn operations<'c>(module: &Module<'c>, function: Value<'c>, options: &Options) -> Vec<Operation<Value<'c>>> {
    let shared_addresses = variables::shared_addresses(module, function, options.is_whole_program);
    let members = members::at_top(module, function);
    let mut operations: Vec<Operation<Value>> = Vec::new();
    for (instruction, mut effect) in access::collect(module, function, options) {
        if let Effect::Access(access) = &mut effect {
            add_linear_form(module, access, &shared_addresses);
            let may_signal =
                matches!(access.semantics.consistency, Consistency::Volatile | Consistency::Atomic(_));
            if access.op == Op::Atomic || may_signal {
                access.uses = uses::of(instruction);
            }
            if options.mode == Mode::Check {
                add_facts_for_checks(instruction, access, &members, options);
            }
        }
        if let Effect::Bulk(bulk) = &mut effect
            && bulk.write.is_none()
        {
            bulk.commit = assembly::commit_after(instruction);
        }
        let is_in_step =
            operations.last().is_some_and(|previous| are_in_step(previous.instruction, instruction));
        operations.push(Operation {
            instruction,
            source: locations::source_of(instruction),
            effect,
            is_in_step,
        });
    }
    operations
}

fn add_linear_form<'c>(
    module: &Module<'c>,
    access: &mut Access<Value<'c>>,
    shared_addresses: &FxHashMap<Value<'c>, KnownBits>,
) {
    let Address::Pointer { pointer, offset } = access.address else { return };
    let mut linear = address::of(module, pointer, offset);
    if linear.base.root.is_variable() {
        linear.variable = Some(variables::name_of(linear.base.root));
        linear.rows = variables::rows_of(module, linear.base.root);
    }
    if let Some(&KnownBits { count, value }) = shared_addresses.get(&linear.base.root) {
        linear.known_bits = Some(KnownBits { count: count.min(address::zero_bits(&linear.base)), value });
    }
    access.linear = Some(linear);
}

fn add_facts_for_checks<'c>(
    instruction: Value<'c>,
    access: &mut Access<Value<'c>>,
    members: &[Value<'c>],
    options: &Options,
) {
    let consistency = &mut access.semantics.consistency;
    // CUB moves any type, padding and all, as words.
    let is_assembly = instruction.callee().is_some_and(|callee| callee.as_assembly().is_some());
    let is_toolkits =
        || instruction.location().is_some_and(|location| !locations::is_users(location, options));
    if *consistency == Consistency::Weak && is_assembly && is_toolkits() {
        *consistency = Consistency::Untyped;
    }

    let pointer = match &access.address {
        Address::Pointer { pointer, .. } => Some(*pointer),
        Address::Computed(address) => address.pointer().or_else(|| pointer_in_number(address, access)),
        Address::Unknown => None,
    };
    access.origin = pointer.map(|pointer| {
        let root = origins::root_of(pointer);
        let variable_in_own_space = (root.is_variable() && root.ty() == pointer.ty()).then_some(root);
        Origin {
            pointer,
            fixed_root: origins::fixed_source(pointer, members),
            variable_in_own_space,
            is_narrow: false,
        }
    });
}

/// Only a pointer of the access's own space can be its origin. Any other merely lends its low bits.
fn pointer_in_number<'c>(address: &Term<Value<'c>>, access: &Access<Value<'c>>) -> Option<Value<'c>> {
    let pointer = origins::pointer_behind(address.first_value()?)?;
    let space = pointer::space_of(pointer).unwrap_or(Space::Global);
    (access.target.known_space() == Some(space)).then_some(pointer)
}

/// Atomics and volatile accesses may wait for other threads, and lanes can part or meet there.
fn is_ordinary(instruction: Value) -> bool {
    match instruction.opcode() {
        Some(Opcode::LLVMLoad | Opcode::LLVMStore) => instruction.is_plain(),
        _ => CopyCall::of(instruction).is_some(),
    }
}

/// Whether lanes pass it together, and it neither orders nor waits.
fn is_quiet(instruction: Value) -> bool {
    match instruction.callee() {
        None => instruction.opcode() != Some(Opcode::LLVMFence),
        Some(callee) if callee.is_function() => {
            callee.name().starts_with("llvm.")
                && callee.touches_no_memory()
                && !callee.has_attribute("convergent")
        }
        Some(_) => instruction.is_empty_assembly(),
    }
}

fn are_in_step<'c>(first: Value<'c>, second: Value<'c>) -> bool {
    if !is_ordinary(first) || !is_ordinary(second) {
        return false;
    }
    let mut instruction = first;
    while instruction != second {
        match instruction.next() {
            Some(next) if next == second || is_quiet(next) => instruction = next,
            _ => return false,
        }
    }
    true
}

fn events<'c>(instructions: &[Value<'c>], options: &Options) -> Vec<Event<Value<'c>>> {
    let mut events = Vec::new();
    for &instruction in instructions {
        let orderings = assembly::events_of(instruction).unwrap_or_else(|| {
            let own = semantics::of_own(instruction, options.optimised);
            Vec::from_iter((own.order != Order::Nothing).then_some(EventKind::Ordering(own)))
        });
        for kind in orderings.into_iter().chain(allocation_by(instruction)) {
            events.push(Event { instruction, source: locations::source_of(instruction), kind });
        }
    }
    events
}

fn allocation_by(call: Value) -> Option<EventKind<Value>> {
    let callee = call.callee().filter(|callee| callee.is_function() && callee.is_declaration())?;
    match (callee.name().as_str(), &call.arguments()[..]) {
        ("malloc", &[size]) => {
            Some(EventKind::Allocation { start: Term::Value(call), size, is_of_pool: false })
        }
        ("free", &[start]) => Some(EventKind::Free { start, is_of_pool: false }),
        (POOL_ALLOCATED, &[start, size]) => {
            Some(EventKind::Allocation { start: Term::Value(start), size, is_of_pool: true })
        }
        (POOL_FREED, &[start]) => Some(EventKind::Free { start, is_of_pool: true }),
        _ => None,
    }
}

/// Once hooks stand in their place.
pub fn remove_pool_calls(function: &Function<Value>) {
    for event in &function.events {
        if event
            .instruction
            .callee()
            .is_some_and(|callee| [POOL_ALLOCATED, POOL_FREED].contains(&&*callee.name()))
        {
            event.instruction.erase();
        }
    }
}
