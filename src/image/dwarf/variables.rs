//! Each function's arguments and variables, those of what was inlined into it included.

use super::{DebugInfo, Reader, Variable};
use gimli::{AttributeValue, constants::*};

pub(super) fn read(dwarf: &gimli::Dwarf<Reader>, info: &mut DebugInfo) -> gimli::Result<()> {
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        let unit = dwarf.unit(header)?;
        let mut entries = unit.entries();
        // The depth and the address of the function whose entries are being read.
        let mut inside = None;
        while let Some(entry) = entries.next_dfs()? {
            inside = inside.filter(|&(depth, _)| entry.depth() > depth);
            if let (gimli::DW_TAG_subprogram, Some(AttributeValue::Addr(address))) =
                (entry.tag(), entry.attr_value(DW_AT_low_pc))
            {
                inside = Some((entry.depth(), address));
            }
            let Some(function) = inside.and_then(|(_, address)| info.function_at(address)) else { continue };
            let variables = function.variables.get_or_insert_default();
            if ![DW_TAG_variable, DW_TAG_formal_parameter].contains(&entry.tag()) {
                continue;
            }
            let name = match entry.attr_value(DW_AT_abstract_origin) {
                Some(AttributeValue::UnitRef(origin)) => unit.entry(origin)?.attr_value(DW_AT_name),
                _ => entry.attr_value(DW_AT_name),
            };
            if let Some(name) = name {
                variables.push(Variable {
                    name: dwarf.attr_string(&unit, name)?.to_string_lossy().into_owned(),
                    has_location: entry.has_attr(DW_AT_location) || entry.has_attr(DW_AT_const_value),
                });
            }
        }
    }
    Ok(())
}
