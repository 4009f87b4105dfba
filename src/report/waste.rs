//! Ranks lines by the traffic that they waste, and shows each as a compiler would.

use super::summary::{Line, Report};
use citrace::model::Space;
use citrace::words::{binary_size, excerpt, printable, with_commas};
use std::io::{self, Write};

pub fn ranked<'a>(report: &'a Report) -> Vec<&'a Line<'a>> {
    let mut lines: Vec<_> = report.lines.iter().filter(|line| line.wasted_bytes > 0).collect();
    lines.sort_by_key(|line| std::cmp::Reverse(line.wasted_bytes));
    lines
}

fn measure(space: Space) -> &'static str {
    if space == Space::Shared { "wavefronts" } else { "sectors" }
}

pub fn headline(line: &Line) -> String {
    let (actual, ideal) = (line.totals.actual, line.totals.ideal);
    let subject = format!(
        "{} {}s in {} take {} {}",
        line.space.name(),
        line.op.name(),
        printable(line.kernel, 60),
        with_commas(actual),
        measure(line.space)
    );
    match line.space {
        Space::Local => subject,
        _ => {
            format!("{subject} where {} would do ({:.2}x)", with_commas(ideal), actual as f64 / ideal as f64)
        }
    }
}

pub fn write(report: &Report, most: usize, out: &mut dyn Write) -> io::Result<()> {
    let lines = ranked(report);
    for line in lines.iter().take(most) {
        writeln!(out, "\nwaste: {}", headline(line))?;
        let gutter = excerpt(line.file, line.line, line.column, line.source, out)?;
        if let Some(advice) = &line.advice {
            writeln!(
                out,
                "{gutter} = pattern: {}\n{gutter} = cure: {}",
                printable(&advice.pattern, 400),
                printable(&advice.cure, 400)
            )?;
        }
    }
    let hidden = lines.len().saturating_sub(most);
    if hidden > 0 {
        writeln!(out, "\nand {hidden} that waste less, which `cudainstr report` shows")?;
    }
    let mut totals = Vec::new();
    for space in [Space::Global, Space::Shared] {
        let sums = report.totals(space);
        if sums.actual > 0 {
            let (actual, excess) = (with_commas(sums.actual), with_commas(sums.excess()));
            totals.push(format!("{actual} {} {}, {excess} in excess", space.name(), measure(space)));
        }
    }
    let totals = totals.join("; ");
    match lines.iter().fold(0u64, |sum, line| sum.saturating_add(line.wasted_bytes)) {
        0 if totals.is_empty() => Ok(()),
        0 => writeln!(out, "\nno wasted traffic: {totals}"),
        wasted => writeln!(out, "\n{} of wasted traffic: {totals}", binary_size(wasted)),
    }
}
