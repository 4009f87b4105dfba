//! Predicts which shared accesses ptxas merges into wider ones, which changes their wavefronts.
//!
//! ptxas knows where each `__shared__` array lies, which LLVM does not. Among the 4- and 8-byte accesses to an
//! aligned 16 bytes, with no access of the other kind between, it makes one load of those that read 12 bytes or
//! more, and one store of those that write all 16. Failing that, it merges the two words of an aligned 8 bytes.

use super::access::Operation;
use super::plan::Plan;
use super::{pointer, variables};
use crate::llvm::{Module, Value};
use citrace::model::{Op, Space};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

const WIDEST: u64 = 16;

/// For each shared variable: how many low bits of its address ptxas knows, and those bits.
pub fn known_addresses<'c>(
    module: &Module<'c>,
    function: Value<'c>,
    is_whole_program: bool,
) -> FxHashMap<Value<'c>, (u32, u64)> {
    let mut reached = variables::reached_by(function);
    reached.retain(|&variable| pointer::space_of(variable) == Some(Space::Shared));
    let mut end = 0u64;
    let place = |variable: Value<'c>| {
        if !is_whole_program || !function.is_kernel() {
            return (variable, (variable.alignment().ilog2(), 0));
        }
        let start = if variable.is_declaration() { 0 } else { end.next_multiple_of(variable.alignment()) };
        end = end.max(start + module.size_of(variable.value_type()));
        (variable, (WIDEST.ilog2(), start))
    };
    module.globals().filter(|variable| reached.contains(variable)).take(reached.len()).map(place).collect()
}

pub fn predict<'c>(
    plan: &mut Plan<'c>,
    operations: &[Operation<'c>],
    known: &FxHashMap<Value<'c>, (u32, u64)>,
) {
    for stretch in plan.stretches.clone() {
        let shared: Vec<_> = stretch
            .filter(|&index| operations[index].sure_space() == Some(Space::Shared))
            .filter_map(|index| Some((index, operations[index].access()?)))
            .collect();
        for alike in shared.chunk_by(|(_, first), (_, second)| first.op == second.op) {
            for width in [WIDEST, 8] {
                let mut chunks: BTreeMap<_, Vec<_>> = BTreeMap::new();
                for &(index, access) in
                    alike.iter().filter(|(_, access)| (4..width).contains(&access.size.into()))
                {
                    let step = &plan.steps[index];
                    let Some((base, offset)) =
                        step.place.as_ref().filter(|_| step.layout.merged_size.is_none())
                    else {
                        continue;
                    };
                    if let Some((_, start)) = known
                        .get(&base.root)
                        .filter(|(bits, _)| (*bits).min(base.zero_bits()) >= width.ilog2())
                    {
                        let address = start.wrapping_add_signed(*offset);
                        chunks
                            .entry((step.leader, access.size, address / width))
                            .or_default()
                            .push((index, address));
                    }
                }
                for ((_, size, _), mut members) in chunks {
                    let first = members[0].0;
                    members.sort_by_key(|&(index, address)| (address, index));
                    members.dedup_by_key(|&mut (_, address)| address);
                    let needed = if width == WIDEST && alike[0].1.op == Op::Load { 12 } else { width };
                    if members.len() as u64 * u64::from(size) >= needed {
                        members.iter().for_each(|&(index, _)| {
                            plan.steps[index].layout.merged_size =
                                Some(if index == first { width as u32 } else { 0 })
                        });
                    }
                }
            }
        }
    }
}
