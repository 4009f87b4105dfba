//! The line tables.

use super::{DebugInfo, LineRow, Reader};
use crate::ptx::strings::unescape;
use gimli::{AttributeValue, DebugLineOffset, Section};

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
    let directory = file.directory(header).map(text_of).unwrap_or_default();
    path_clean::clean(join(directory, text_of(file.path_name()))).to_string_lossy().into_owned()
}

/// ptxas writes names in place, and never refers to a table of strings.
fn text_of<'d>(value: AttributeValue<Reader<'d>>) -> &'d [u8] {
    match value {
        AttributeValue::String(text) => text.slice(),
        _ => &[],
    }
}

/// ptxas leaves a path escaped as it was in the PTX, and cuts it in two at its last slash or backslash, which it drops.
/// So a cut in a file's own name, as in `caf\303\251.cu`, shows only by the escape or the letter that it breaks.
fn join(directory: &[u8], name: &[u8]) -> String {
    let is_whole = directory.is_empty() || name.starts_with(b"/");
    let path = if is_whole {
        unescape(name)
    } else if was_cut_at_backslash(directory, name) {
        joined_by(b'\\', directory, name)
    } else {
        joined_by(b'/', directory, name)
    };
    String::from_utf8_lossy(&path).into_owned()
}

fn joined_by(mark: u8, directory: &[u8], name: &[u8]) -> Vec<u8> {
    unescape(&[directory, &[mark], name].concat())
}

fn was_cut_at_backslash(directory: &[u8], name: &[u8]) -> bool {
    let trailing_backslashes = directory.iter().rev().take_while(|&&byte| byte == b'\\').count();
    let ends_in_half_an_escape = trailing_backslashes % 2 == 1;
    let is_utf8_with = |mark| str::from_utf8(&joined_by(mark, directory, name)).is_ok();
    let ends_in_half_a_letter = !is_utf8_with(b'/') && is_utf8_with(b'\\');
    ends_in_half_an_escape || ends_in_half_a_letter
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_ptxas_cut_is_whole_again() {
        for (directory, name, path) in [
            ("", "a.cu", "a.cu"),
            (r"/caf\303\251", "a.cu", "/café/a.cu"),
            (r"/caf\303\251", "251.cu", "/café/251.cu"),
            (r"/src/caf\303", "251.cu", "/src/café.cu"),
            (r"C:\\src\", "test.cu", r"C:\src\test.cu"),
        ] {
            assert_eq!(join(directory.as_bytes(), name.as_bytes()), path);
        }
    }
}
