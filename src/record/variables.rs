//! Names the variables of instrumented code for `check`, since the driver cannot list them.

use crate::abi::framing::Message;
use crate::abi::message::Variables;
use crate::image::fatbin::{self, Entry};
use object::{Object, ObjectSection, ObjectSymbol};
use std::collections::BTreeSet;

/// How the names start that the hooks and the compilers give to data of their own, such as string literals.
const NOT_THE_PROGRAMS: [&str; 9] =
    ["__cudainstr", "_ZN9cudainstr", "_ZZN9cudainstr", "__cudart", "__nv_", "__unnamed", "$", "_$_", "."];

/// The answer to `FindVariables`.
pub fn listed_in(image: &[u8]) -> Message {
    let entries = fatbin::fatbins_in(image).flat_map(|fatbin| fatbin.entries());
    let mut symbols = BTreeSet::new();
    for cubin in entries.filter(Entry::is_plain_cubin) {
        symbols.extend(global_variables(cubin.payload));
    }
    Message::new(Variables {}).with(Vec::from_iter(symbols).join("\n").as_bytes())
}

fn global_variables(cubin: &[u8]) -> Vec<&str> {
    let Ok(file) = object::File::parse(cubin) else { return Vec::new() };
    let is_global = |symbol: &object::Symbol| {
        let section = symbol.section_index().and_then(|index| file.section_by_index(index).ok());
        section.is_some_and(|section| section.name().is_ok_and(|name| name.starts_with(".nv.global")))
    };
    file.symbols()
        .filter(|symbol| symbol.size() > 0 && is_global(symbol))
        .filter_map(|symbol| symbol.name().ok())
        .filter(|name| !NOT_THE_PROGRAMS.iter().any(|start| name.starts_with(start)))
        .collect()
}
