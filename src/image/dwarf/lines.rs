//! The line tables.

use super::{DebugInfo, LineRow, Reader};
use gimli::{AttributeValue, DebugLineOffset, Section};
use std::path::PathBuf;

pub(super) const ADDRESS_BYTES: u8 = 8;

/// A build without `-G` has line tables and no units to name them, so the section is walked from its start.
pub(super) fn read(dwarf: &gimli::Dwarf<Reader>, info: &mut DebugInfo) -> gimli::Result<()> {
    let mut position = 0;
    while position < dwarf.debug_line.reader().len() {
        let program = dwarf.debug_line.program(DebugLineOffset(position), ADDRESS_BYTES, None, None)?;
        position +=
            program.header().unit_length() + usize::from(program.header().format().initial_length_size());
        let mut rows = program.rows();
        while let Some((header, row)) = rows.next_row()? {
            if row.end_sequence() {
                continue;
            }
            let (Some(function), Some(file)) = (info.function_at(row.address()), row.file(header)) else {
                continue;
            };
            function.lines.push(LineRow {
                offset: row.address() - function.address,
                file: path_of(file, header),
                line: row.line().map_or(0, u64::from),
            });
        }
    }
    for function in &mut info.functions {
        function.lines.sort_by_key(|row| row.offset);
    }
    Ok(())
}

pub(super) fn path_of(file: &gimli::FileEntry<Reader>, header: &gimli::LineProgramHeader<Reader>) -> String {
    let directory = PathBuf::from(file.directory(header).map(text_of).unwrap_or_default());
    path_clean::clean(directory.join(text_of(file.path_name()))).to_string_lossy().into_owned()
}

/// ptxas writes names in place, and never refers to a table of strings.
fn text_of(value: AttributeValue<Reader>) -> String {
    match value {
        AttributeValue::String(text) => text.to_string_lossy().into_owned(),
        _ => String::new(),
    }
}
