//! The line tables.

use super::{DebugInfo, LineRow, Reader};
use gimli::{DebugLineOffset, Section};

/// A build without `-G` has line tables and no units to name them, so the section is walked from its start.
pub(super) fn read(dwarf: &gimli::Dwarf<Reader>, info: &mut DebugInfo) -> gimli::Result<()> {
    let mut position = 0;
    while position < dwarf.debug_line.reader().len() {
        let program = dwarf.debug_line.program(DebugLineOffset(position), 8, None, None)?;
        position +=
            program.header().unit_length() + usize::from(program.header().format().initial_length_size());
        let mut rows = program.rows();
        while let Some((header, row)) = rows.next_row()? {
            let (Some(function), Some(file), false) =
                (info.function_at(row.address()), row.file(header), row.end_sequence())
            else {
                continue;
            };
            let text = |value: Option<_>| match value {
                Some(gimli::AttributeValue::String(text)) => Reader::to_string_lossy(&text).into_owned(),
                _ => String::new(),
            };
            let path = path_clean::clean(
                std::path::Path::new(&text(file.directory(header))).join(text(Some(file.path_name()))),
            );
            function.lines.push(LineRow {
                offset: row.address() - function.address,
                file: path.to_string_lossy().into_owned(),
                line: row.line().map_or(0, u64::from),
            });
        }
    }
    Ok(info.functions.iter_mut().for_each(|function| function.lines.sort_by_key(|row| row.offset)))
}
