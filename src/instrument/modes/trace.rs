//! The hooks of `run` and `debug`, which `hooks/trace/` defines.
//!
//! Each access gets a hook that records it, unless the record of an earlier one in its group can stand for it too.

use crate::instrument::emitter::{Emitter, MOST_INLINED_HOOKS};
use crate::instrument::grouping::Grouping;
use crate::instrument::hooks::Hook;
use crate::instrument::operation::{Access, Address, Function, Operation, Variable};
use crate::instrument::term::Term::{Number, Value};
use crate::instrument::writer::{Arithmetic, Type, Writer};
use citrace::model::{Layout, Op, SiteKind, Space};
use rustc_hash::FxHashMap;

/// A value is recorded in words of this size.
const VALUE_WORD_BYTES: u32 = 8;
const LARGEST_VALUE: u32 = 32;

/// For each operation, the earlier one whose record stands for it too. A reader puts it right after that one, so
/// only loads may lie between the two, and only if it is a load itself.
fn plan<V>(operations: &[Operation<V>], grouping: &Grouping) -> Vec<Option<usize>> {
    let is_load = |index: usize| operations[index].op() == Some(Op::Load);
    let mut stand_ins = Vec::new();
    for stretch in &grouping.stretches {
        // By group: the operation whose record is still open to followers.
        let mut open = FxHashMap::default();
        for index in stretch.clone() {
            let group = grouping.leaders[index];
            if index > stretch.start {
                let are_both_loads = is_load(index - 1) && is_load(index);
                let continues_only_record = grouping.leaders[index - 1] == group && open.len() == 1;
                if !are_both_loads && !continues_only_record {
                    open.clear();
                }
            }
            let recorded = *open.entry(group).or_insert(index);
            stand_ins.push((recorded != index).then_some(recorded));
        }
    }
    stand_ins
}

pub fn hook<W: Writer>(emitter: &mut Emitter<W>, function: &Function<W::Value>, grouping: &Grouping) {
    let operations = &function.operations;
    if operations.is_empty() && function.variables.is_empty() && !function.is_kernel {
        return;
    }
    // Each access's value follows its own record.
    let stand_ins =
        if emitter.options.values { vec![None; operations.len()] } else { plan(operations, grouping) };
    emitter.inlines = stand_ins.iter().filter(|stand_in| stand_in.is_none()).count() <= MOST_INLINED_HOOKS;
    let token = enter(emitter, function);
    emitter.offer_plain_path(function, token);

    for (index, operation) in operations.iter().enumerate() {
        let site = emitter.add_site(operation, grouping.merged_sizes[index]);
        if let Some(stand_in) = stand_ins[index] {
            let distance = operation.offset().wrapping_sub(operations[stand_in].offset());
            let unit = &mut emitter.tables.sites.unit;
            unit.sites[(site - unit.id) as usize].layout.follows =
                Some(((index - stand_in) as u32, distance));
            continue;
        }
        emitter.move_before(operation.instruction);
        if let Some(bulk) = operation.bulk() {
            emitter.call_for_bulk(
                Hook::RecordBulk,
                &[Value(token), Number(site)],
                operation.instruction,
                bulk,
            );
            continue;
        }
        let Some(access) = operation.access() else {
            emitter.call(Hook::Unknown, &[Value(token), Number(site)]);
            continue;
        };
        record_access(emitter, token, site, access);
        if emitter.options.values {
            record_value(emitter, token, site, operation, access);
        }
    }
}

/// Returns the token that the other hooks take.
fn enter<W: Writer>(emitter: &mut Emitter<W>, function: &Function<W::Value>) -> W::Value {
    emitter.move_to_start(function);
    let token = if function.is_kernel {
        let kernel = emitter.tables.add_kernel(function);
        emitter.call(Hook::EnterKernel, &[Number(kernel)])
    } else {
        emitter.call(Hook::EnterFunction, &[])
    };
    for variable in &function.variables {
        announce(emitter, token, variable);
    }
    token
}

fn announce<W: Writer>(emitter: &mut Emitter<W>, token: W::Value, variable: &Variable<W::Value>) {
    let id = emitter.tables.variable_id(variable);
    let code = &mut emitter.code;
    let announced = *emitter
        .announced
        .entry(id)
        .or_insert_with(|| code.add_global(&format!("__cudainstr_announced_{id:x}"), Type::Word));
    let address = code.address_in(variable.address, variable.space);
    let announced = code.generic_address(announced, Some(Space::Global));
    let space = Number(variable.space as u64);
    emitter.call(Hook::Variable, &[Value(token), Number(id), space, Value(address), Value(announced)]);
}

fn record_access<W: Writer>(
    emitter: &mut Emitter<W>,
    mut token: W::Value,
    site: u64,
    access: &Access<W::Value>,
) {
    if let Some(is_made) = &access.only_if {
        // A token of zero records nothing.
        let is_made = is_made.write(&mut emitter.code, Type::Long);
        token = emitter.code.arithmetic(Arithmetic::Multiply, token, is_made);
    }
    let (token, site) = (Value(token), Number(site));
    let spaces = access.target.spaces().into();
    match (access.length, access.target.known_space()) {
        (None, Some(space)) => {
            let address = Value(emitter.address_in(access, space));
            emitter.call(Hook::Access, &[token, site, Number(space as u64), address]);
        }
        (None, None) => {
            let address = Value(emitter.generic_address(access));
            emitter.call(Hook::Generic, &[token, site, spaces, address]);
        }
        (Some(length), _) => {
            let address = Value(emitter.generic_address(access));
            emitter.call(Hook::Range, &[token, site, spaces, address, Value(length), access.size.into()]);
        }
    }
}

/// Records what a store wrote, or what a load or an atomic read.
fn record_value<W: Writer>(
    emitter: &mut Emitter<W>,
    token: W::Value,
    site: u64,
    operation: &Operation<W::Value>,
    access: &Access<W::Value>,
) {
    if !access.has_value || access.size > LARGEST_VALUE {
        return;
    }
    // An instruction that is cut into several accesses has one value, of which this is a part.
    let start = if let Address::Pointer { offset, .. } = access.address { offset as u64 } else { 0 };
    let of = (site - emitter.tables.sites.unit.id) as u32;
    emitter.move_after(operation.instruction);
    for word in 0..access.size.div_ceil(VALUE_WORD_BYTES) {
        let offset = start + u64::from(word * VALUE_WORD_BYTES);
        let value =
            emitter.code.moved_value(operation.instruction, offset, access.size.min(VALUE_WORD_BYTES));
        let carrier =
            emitter.tables.sites.add(SiteKind::Value { of, word }, &operation.source, Layout::default());
        emitter.call(Hook::Value, &[Value(token), Number(carrier), Value(value)]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::instrument::testing::{A, B, Name, global, hooks_written, kernel, options};
    use citrace::model::Mode;
    use citrace::model::Op::{Load, Store};

    fn stand_ins(accesses: Vec<Access<Name>>) -> Vec<Option<usize>> {
        let operations = kernel(accesses).operations;
        plan(&operations, &Grouping::of(&operations, true))
    }

    #[test]
    fn loads_share_a_record_across_other_loads() {
        let accesses = vec![global(Load, A, 0), global(Load, B, 0), global(Load, A, 4), global(Load, B, 4)];
        assert_eq!(stand_ins(accesses), [None, None, Some(0), Some(1)]);
    }

    #[test]
    fn no_access_is_moved_past_a_store() {
        assert_eq!(stand_ins(vec![global(Load, A, 0), global(Store, B, 0), global(Load, A, 4)]), [None; 3]);
        assert_eq!(stand_ins(vec![global(Load, A, 0), global(Store, A, 0)]), [None, Some(0)]);
    }

    #[test]
    fn a_follower_gets_a_site_and_no_hook() {
        let function = kernel(vec![global(Load, A, 0), global(Load, A, 12)]);
        let (hooks, unit) = hooks_written(&function, &options(Mode::Trace));
        assert_eq!(hooks, [Hook::EnterKernel, Hook::Access]);
        assert_eq!(unit.sites[1].layout.follows, Some((1, 12)));
    }
}
