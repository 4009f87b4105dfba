//! The pieces of text that all output for a terminal is made of.

use crate::model::HostLine;
use indicatif::HumanCount;
use std::io::{self, Write};

const LONGEST_PATH: usize = 40;

/// Writes nothing if there are no rows. A heading that starts with `>` is aligned to the right.
pub fn table(
    headings: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let head = headings.iter().map(|heading| heading.trim_start_matches('>').to_owned()).collect();
    let rows: Vec<Vec<String>> = [head].into_iter().chain(rows).collect();
    let widths: Vec<_> = (0..headings.len())
        .map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0))
        .collect();
    let pad = |(column, cell): (usize, &String)| match widths[column] {
        width if headings[column].starts_with('>') => format!("{cell:>width$}"),
        width => format!("{cell:<width$}"),
    };
    rows.iter().filter(|_| rows.len() > 1).try_for_each(|row| {
        writeln!(out, "{}", row.iter().enumerate().map(pad).collect::<Vec<_>>().join("  ").trim_end())
    })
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
    writeln!(
        out,
        "{gutter}--> {}:{line}{}",
        printable(file, usize::MAX),
        if column > 0 { format!(":{column}") } else { String::new() }
    )?;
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
    let tails = file.match_indices('/').map(|(slash, _)| format!("…{}", &file[slash..]));
    let mut forms = std::iter::once(file.to_owned()).chain(tails).peekable();
    let shown = std::iter::from_fn(|| Some((forms.next()?, forms.peek().is_none())))
        .find(|(form, last)| *last || form.chars().count() <= LONGEST_PATH);
    format!("{}:{line}", printable(&shown.unwrap_or_default().0, 200))
}

pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", HumanCount(count), if count == 1 { one } else { many })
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
    fn long_paths_keep_their_ends() {
        assert_eq!(place("src/a.cu", 3), "src/a.cu:3");
        assert_eq!(
            place("/opt/cuda-13.0/targets/linux/include/cccl/cub/block/block_load.cuh", 7),
            "…/include/cccl/cub/block/block_load.cuh:7"
        );
    }
}
