//! The pieces of text that all output for a terminal is made of.

use crate::model::HostLine;
use std::io::{self, Write};
use thousands::Separable;
use unit_prefix::NumberPrefix;

const LONGEST_PATH: usize = 40;
/// For a path whose last part alone is longer than that.
const LONGEST_FILE_NAME: usize = 200;

/// Writes nothing if there are no rows. A heading that starts with `>` is aligned to the right.
pub fn table(
    headings: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
    out: &mut dyn Write,
) -> io::Result<()> {
    out.write_all(table_text(headings, rows).as_bytes())
}

/// The same as text, which is empty if there are no rows.
pub fn table_text(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut rows = Vec::from_iter(rows);
    if rows.is_empty() {
        return String::new();
    }
    rows.insert(0, headings.iter().map(|heading| heading.trim_start_matches('>').to_owned()).collect());
    let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..headings.len()).map(widest));
    let mut text = String::new();
    for row in &rows {
        let mut cells = Vec::new();
        for ((cell, heading), &width) in row.iter().zip(headings).zip(&widths) {
            cells.push(if heading.starts_with('>') {
                format!("{cell:>width$}")
            } else {
                format!("{cell:<width$}")
            });
        }
        text += cells.join("  ").trim_end();
        text.push('\n');
    }
    text
}

/// Points at a place in the source. Returns the blank gutter, for notes below.
pub fn excerpt(
    file: &str,
    line: u32,
    column: u32,
    source: Option<&str>,
    out: &mut dyn Write,
) -> io::Result<String> {
    const WIDTH: usize = 160;
    let gutter = " ".repeat(line.to_string().len());
    write!(out, "{gutter}--> {}:{line}", printable(file, usize::MAX))?;
    if column > 0 {
        write!(out, ":{column}")?;
    }
    writeln!(out)?;
    if let Some(source) = source {
        writeln!(out, "{line} | {}", printable(source.trim_end(), WIDTH))?;
        // A column counts bytes.
        let before = source.char_indices().take_while(|&(byte, _)| byte + 1 < column as usize).count();
        if column > 0 && before < WIDTH {
            writeln!(out, "{gutter} | {}^", " ".repeat(before))?;
        }
    }
    Ok(gutter)
}

/// ` at a.cu:3`, or nothing.
pub fn host_line(at: &Option<HostLine>) -> String {
    at.as_ref().map_or(String::new(), |at| format!(" at {}", place(&at.file, at.line)))
}

/// A long path, such as a library header's, is cut to its last parts.
pub fn place(file: &str, line: u32) -> String {
    let mut shown = file.to_owned();
    for (slash, _) in file.match_indices('/') {
        if shown.chars().count() <= LONGEST_PATH {
            break;
        }
        shown = format!("…{}", &file[slash..]);
    }
    format!("{}:{line}", printable(&shown, LONGEST_FILE_NAME))
}

/// `1,024 bytes`.
pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", with_commas(count), if count == 1 { one } else { many })
}

/// `1,024`.
pub fn with_commas(count: u64) -> String {
    count.separate_with_commas()
}

/// `1.50 KiB`.
pub fn binary_size(bytes: u64) -> String {
    match NumberPrefix::binary(bytes as f64) {
        NumberPrefix::Standalone(_) => format!("{bytes} B"),
        NumberPrefix::Prefixed(prefix, number) => format!("{number:.2} {prefix}B"),
    }
}

/// Users' text, cut to a width, with nothing in it that a terminal would act on.
pub fn printable(text: &str, width: usize) -> String {
    let mut shown: String =
        text.chars().map(|letter| if letter.is_control() { ' ' } else { letter }).take(width).collect();
    if text.chars().nth(width).is_some() {
        shown.pop();
        shown.push('…');
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_text_cannot_steer_the_terminal() {
        assert_eq!(printable("a\x1b[2J\tb", 10), "a [2J b");
        assert_eq!(printable("größer als", 5), "größ…");
    }

    #[test]
    fn numbers_are_easy_to_read() {
        assert_eq!([0, 999, 1000, 1_234_567].map(with_commas), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([1023, 1536, 4 << 30].map(binary_size), ["1023 B", "1.50 KiB", "4.00 GiB"]);
    }

    #[test]
    fn long_paths_keep_their_ends() {
        assert_eq!(place("src/a.cu", 3), "src/a.cu:3");
        assert_eq!(
            place("/opt/cuda-13.0/targets/linux/include/cccl/cub/block/block_load.cuh", 7),
            "…/include/cccl/cub/block/block_load.cuh:7"
        );
    }
}
