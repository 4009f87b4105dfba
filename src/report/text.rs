//! The report for a terminal.

use super::summary::{Line, Report};
use indicatif::HumanCount;
use std::io::{self, Write};

const HEADINGS: [&str; 8] = ["line", "kernel", "space", "op", "requests", "accesses", "bytes", "source"];
const NUMERIC_COLUMNS: std::ops::Range<usize> = 4..7;
const KERNEL_WIDTH: usize = 32;
const SOURCE_WIDTH: usize = 72;
const LONGEST_PATH: usize = 40;

/// Shows at most `most_rows` rows of the table, the busiest, in source order.
pub fn write(report: &Report, most_rows: usize, out: &mut dyn Write) -> io::Result<()> {
    let requests = report.lines.iter().map(|line| line.requests).sum();
    let device = printable(&report.device.name, usize::MAX)
        + if report.device.simulated { " (simulated)" } else { "" };
    write!(
        out,
        "{} in {} on {device}",
        counted(requests, "request", "requests"),
        counted(report.launches as u64, "launch", "launches")
    )?;
    if !report.filters.is_empty() {
        write!(out, ", with {}", printable(&report.filters.join(" "), usize::MAX))?;
    }
    writeln!(out)?;
    write_table(&busiest(&report.lines, most_rows), out)?;
    if let Some(hidden @ 1..) = report.lines.len().checked_sub(most_rows) {
        writeln!(out, "and {hidden} quieter rows, which `cudainstr report` shows")?;
    }
    if report.lines.iter().any(|line| line.approximate) {
        writeln!(out, "\n~ includes an access whose line the optimiser dropped; -G gives exact lines")?;
    }
    write_uninstrumented(report, out)?;
    if !report.complete {
        writeln!(out, "\nincomplete:")?;
    }
    report.missing.iter().try_for_each(|reason| writeln!(out, "  {}", printable(reason, 400)))
}

fn busiest<'a>(lines: &'a [Line<'a>], most: usize) -> Vec<&'a Line<'a>> {
    let mut order: Vec<_> = (0..lines.len()).collect();
    order.sort_by_key(|&index| std::cmp::Reverse(lines[index].requests));
    order.truncate(most);
    order.sort_unstable();
    order.into_iter().map(|index| &lines[index]).collect()
}

fn write_table(lines: &[&Line], out: &mut dyn Write) -> io::Result<()> {
    if lines.is_empty() {
        return Ok(());
    }
    let mut rows = vec![HEADINGS.map(String::from)];
    for (index, line) in lines.iter().enumerate() {
        let repeats = index > 0 && (lines[index - 1].file, lines[index - 1].line) == (line.file, line.line);
        let [requests, accesses, bytes] =
            [line.requests, line.accesses, line.bytes].map(|count| HumanCount(count).to_string());
        let source = line.text.filter(|_| !repeats).unwrap_or_default();
        rows.push([
            place(line.file, line.line) + if line.approximate { "~" } else { "" },
            printable(line.kernel, KERNEL_WIDTH),
            line.space.name().into(),
            line.op.name().into(),
            requests,
            accesses,
            bytes,
            printable(source, SOURCE_WIDTH),
        ]);
    }
    let widths: [usize; 8] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    writeln!(out)?;
    for row in rows {
        let pad = |(column, cell): (usize, &String)| match widths[column] {
            width if NUMERIC_COLUMNS.contains(&column) => format!("{cell:>width$}"),
            width => format!("{cell:<width$}"),
        };
        writeln!(out, "{}", row.iter().enumerate().map(pad).collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

fn write_uninstrumented(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    if report.uninstrumented.is_empty() {
        return Ok(());
    }
    writeln!(out, "\nnot instrumented:")?;
    let (ran, idle): (Vec<_>, Vec<_>) =
        report.uninstrumented.iter().partition(|operation| operation.requests > 0);
    for operation in ran {
        let (reason, times) =
            (printable(operation.reason, 200), counted(operation.requests, "request", "requests"));
        writeln!(out, "  {}: {reason} ({times})", place(operation.file, operation.line))?;
    }
    if !idle.is_empty() {
        writeln!(
            out,
            "  {} that did not run; the JSON report has the list",
            counted(idle.len() as u64, "operation", "operations")
        )?;
    }
    Ok(())
}

/// A long path, such as a library header's, is cut to its last parts.
fn place(file: &str, line: u32) -> String {
    let tails = file.match_indices('/').map(|(slash, _)| format!("…{}", &file[slash..]));
    let mut forms = std::iter::once(file.to_owned()).chain(tails).peekable();
    let shown = std::iter::from_fn(|| Some((forms.next()?, forms.peek().is_none())))
        .find(|(form, last)| *last || form.chars().count() <= LONGEST_PATH);
    format!("{}:{line}", printable(&shown.unwrap_or_default().0, 200))
}

fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", HumanCount(count), if count == 1 { one } else { many })
}

/// Users' text, cut to a width, with nothing in it that a terminal would act on.
fn printable(text: &str, width: usize) -> String {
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
