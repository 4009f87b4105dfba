//! The registers, spills and shared memory of a cubin's kernels. They are what `ptxas -v` prints.

use super::attributes;
use super::instructions::{self, Effect, INSTRUCTION_BYTES};
use citrace::model::{Op, Resources};
use object::{Object, ObjectKind, ObjectSection, ObjectSymbol};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// A finished cubin that has this symbol counts the system's shared memory among each kernel's.
const RESERVED_SHARED_SYMBOL: &str = ".nv.reservedSmem.offset0";
const RESERVED_SHARED_BYTES: u64 = 1024;

/// By symbol. In relocatable code, a kernel that calls others is left out, since only the linker knows its needs.
pub fn of(cubin: &[u8], architecture: u32) -> BTreeMap<String, Resources> {
    let Ok(file) = object::File::parse(cubin) else { return BTreeMap::new() };
    // Looking a section up by its name takes time in proportion to their number.
    let sections =
        FxHashMap::from_iter(file.sections().filter_map(|section| Some((section.name().ok()?, section))));
    let data_of = |name: &str| sections.get(name).and_then(|section| section.data().ok()).unwrap_or_default();
    let is_finished = file.kind() != ObjectKind::Relocatable;
    let reserves = is_finished && file.symbol_by_name(RESERVED_SHARED_SYMBOL).is_some();
    let callers = if is_finished { FxHashSet::default() } else { callers_in(data_of(".nv.callgraph")) };

    let mut all = BTreeMap::new();
    for (symbol, registers) in attributes::registers_by_symbol(data_of(".nv.info")) {
        let name =
            file.symbol_by_index(object::SymbolIndex(symbol as usize)).and_then(|symbol| symbol.name());
        let Some(name) = name.ok().filter(|_| !callers.contains(&symbol)) else { continue };
        let own = data_of(&format!(".nv.info.{name}"));
        let shared = sections.get(&*format!(".nv.shared.{name}")).map_or(0, |section| section.size());
        let mut resources = Resources {
            registers,
            shared_bytes: shared.saturating_sub(if reserves { RESERVED_SHARED_BYTES } else { 0 }) as u32,
            barriers: attributes::barriers(own),
            ..Resources::default()
        };
        add_spills(&mut resources, own, data_of(&format!(".text.{name}")), architecture);
        all.insert(name.to_owned(), resources);
    }
    all
}

/// The graph is pairs of a caller's and a callee's symbols. Pairs with a negative half only divide it into parts.
fn callers_in(graph: &[u8]) -> FxHashSet<u32> {
    let pairs = graph.as_chunks().0.iter().map(|&pair| i64::from_le_bytes(pair));
    pairs.filter(|&pair| pair >= 0).map(|pair| pair as u32).collect()
}

fn add_spills(resources: &mut Resources, own_attributes: &[u8], code: &[u8], architecture: u32) {
    for offset in attributes::spills(own_attributes) {
        let instruction = code.get(offset as usize..offset as usize + INSTRUCTION_BYTES).unwrap_or_default();
        let effect = instructions::effects_in(instruction, architecture).next().flatten();
        let Some(Effect::Access { op, sizes: &[size], .. }) = effect else { continue };
        let sum =
            if op == Op::Load { &mut resources.spill_load_bytes } else { &mut resources.spill_store_bytes };
        *sum = sum.saturating_add(size);
    }
}
