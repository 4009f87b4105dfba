//! The report for a terminal.

use super::summary::{Line, Report, Uninstrumented};
use citrace::model::Mode;
use citrace::words::{counted, place, printable, table, with_commas};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

const HEADINGS: [&str; 10] =
    ["line", "kernel", "space", "op", ">requests", ">accesses", ">bytes", ">cost", ">ideal", "source"];
pub(super) const KERNEL_WIDTH: usize = 32;
const FEW_KERNELS: usize = 5;
const LONG_NAME: usize = 120;
const SOURCE_WIDTH: usize = 72;

/// The most that is shown.
#[derive(Clone, Copy)]
pub struct Extent {
    /// Of the table: the busiest, in source order.
    pub rows: usize,
    pub kernels: usize,
    pub wasteful_lines: usize,
    pub findings: usize,
}

impl Extent {
    pub const WHOLE: Extent =
        Extent { rows: usize::MAX, kernels: usize::MAX, wasteful_lines: usize::MAX, findings: usize::MAX };
}

fn write_heading(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let requests = report.lines.iter().map(|line| line.totals.requests).fold(0, u64::saturating_add);
    let mut device = printable(&report.device.name, usize::MAX);
    if report.device.simulated {
        device += " (simulated)";
    }
    let mut launches = counted(report.launches, "launch", "launches");
    if report.recordings > 1 {
        launches += &format!(" of {} recordings", report.recordings);
    }
    match report.mode {
        Mode::Check => write!(out, "checked {launches} for {} on {device}", report.checks.join(", "))?,
        _ => write!(out, "{} in {launches} on {device}", counted(requests, "request", "requests"))?,
    }
    if !report.filters.is_empty() {
        write!(out, ", with {}", printable(&report.filters.join(" "), usize::MAX))?;
    }
    writeln!(out)?;
    match super::coverage::note_on_sample(report.filters) {
        Some(note) => writeln!(out, "{}", printable(&note, usize::MAX)),
        None => Ok(()),
    }
}

pub fn write(report: &Report, extent: Extent, out: &mut dyn Write) -> io::Result<()> {
    write_heading(report, out)?;
    write_table(&busiest(&report.lines, extent.rows), out)?;
    let hidden = report.lines.len().saturating_sub(extent.rows);
    if extent.rows > 0 && hidden > 0 {
        writeln!(out, "and {hidden} quieter rows, which `cudainstr report` shows")?;
    }
    if extent.rows > 0 && report.lines.iter().any(|line| line.approximate) {
        writeln!(out, "\n~ includes an access whose line the optimiser dropped; -G gives exact lines")?;
    }
    super::kernel_table::write(report, extent.kernels, out)?;
    super::caches::write(report, extent.rows, out)?;
    super::waste::write(report, extent.wasteful_lines, out)?;
    for finding in report.findings.iter().chain(&report.warnings).take(extent.findings) {
        super::findings::write(finding, out)?;
    }
    super::processes::write(&report.processes, report.mode, out)?;
    write_count_of_findings(report, extent.findings, out)?;
    write_uninstrumented(report, out)?;
    write_strays(report, out)?;
    for note in report.notes() {
        writeln!(out, "\nnote: {}", printable(note, 400))?;
    }
    if !report.complete {
        writeln!(out, "\nincomplete:")?;
    }
    write_gaps(report, out)
}

/// A framework has hundreds of kernels that are left out for one reason, and their names are long.
fn write_gaps(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut by_reason = BTreeMap::<&str, BTreeSet<&str>>::new();
    for kernel in &report.kernels {
        if let Some(reason) = kernel.reason.filter(|&reason| reason != citrace::model::LEFT_OUT_BY_NAME) {
            by_reason.entry(reason).or_default().insert(kernel.name);
        }
    }
    let is_unwieldy =
        |names: &BTreeSet<&str>| names.len() > FEW_KERNELS || names.iter().any(|name| name.len() > LONG_NAME);
    by_reason.retain(|_, names| is_unwieldy(names));
    for gap in &report.missing {
        let is_summed_up = gap
            .split_once(" ran, but is not instrumented: ")
            .is_some_and(|(_, reason)| by_reason.contains_key(reason));
        if !is_summed_up {
            writeln!(out, "  {}", printable(gap, 400))?;
        }
    }
    for (reason, names) in by_reason {
        let kernels = counted(names.len() as u64, "kernel ran that is", "kernels ran that are");
        let example = names.first().and_then(|name| name.split('<').next()).unwrap_or_default();
        writeln!(
            out,
            "  {kernels} not instrumented, such as {}: {}",
            printable(example, LONG_NAME),
            printable(reason, 400)
        )?;
    }
    Ok(())
}

fn busiest<'a>(lines: &'a [Line<'a>], most: usize) -> Vec<&'a Line<'a>> {
    let mut order: Vec<_> = (0..lines.len()).collect();
    order.sort_by_key(|&index| std::cmp::Reverse(lines[index].totals.requests));
    order.truncate(most);
    order.sort_unstable();
    order.into_iter().map(|index| &lines[index]).collect()
}

fn write_table(lines: &[&Line], out: &mut dyn Write) -> io::Result<()> {
    if lines.is_empty() {
        return Ok(());
    }
    let mut rows = Vec::new();
    for (index, line) in lines.iter().enumerate() {
        let repeats = index > 0 && (lines[index - 1].file, lines[index - 1].line) == (line.file, line.line);
        let [requests, accesses, bytes] =
            [line.totals.requests, line.totals.accesses, line.bytes].map(with_commas);
        let [cost, ideal] = [line.totals.actual, line.totals.ideal]
            .map(|count| if count == 0 { "-".into() } else { with_commas(count) });
        let source = line.text.filter(|_| !repeats).unwrap_or_default();
        rows.push(vec![
            place(line.file, line.line) + if line.approximate { "~" } else { "" },
            printable(line.kernel, KERNEL_WIDTH),
            line.space.name().into(),
            line.op.name().into(),
            requests,
            accesses,
            bytes,
            cost,
            ideal,
            printable(source, SOURCE_WIDTH),
        ]);
    }
    writeln!(out)?;
    table(&HEADINGS, rows, out)
}

fn write_count_of_findings(report: &Report, shown: usize, out: &mut dyn Write) -> io::Result<()> {
    if report.mode != Mode::Check {
        return Ok(());
    }
    let errors = counted(report.findings.len() as u64, "error", "errors");
    let warnings = counted(report.warnings.len() as u64, "warning", "warnings");
    write!(out, "\n{errors}, {warnings}")?;
    if report.suppressed > 0 {
        write!(out, ", {} suppressed", report.suppressed)?;
    }
    if report.findings.len() + report.warnings.len() > shown {
        write!(out, "; `cudainstr report` shows them all")?;
    }
    writeln!(out)?;
    for rule in &report.unused_suppressions {
        writeln!(out, "note: the suppression `{}` matches no finding", printable(rule, 400))?;
    }
    Ok(())
}

fn write_strays(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    if !report.faults.is_empty() {
        writeln!(out, "\nbefore the fault, these accesses were misaligned or outside all known memory:")?;
    }
    for stray in &report.faults {
        let others = if stray.count > 1 {
            format!(", and {} more", with_commas(stray.count - 1))
        } else {
            String::new()
        };
        write!(out, "  {}{others}\n    {}", stray.access, stray.object)?;
        writeln!(out, "    to stop there: {}", printable(&stray.debug, usize::MAX))?;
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
    for on_line in ran.chunk_by(|first, second| (first.file, first.line) == (second.file, second.line)) {
        write_unhooked_line(report, on_line, out)?;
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

fn write_unhooked_line(
    report: &Report,
    operations: &[&Uninstrumented],
    out: &mut dyn Write,
) -> io::Result<()> {
    const MOST_REASONS: usize = 3;
    for operation in operations.iter().take(MOST_REASONS) {
        let reason = printable(operation.reason, 200);
        let times = match report.mode {
            Mode::Check => "it ran".into(),
            _ => counted(operation.requests, "request", "requests"),
        };
        writeln!(out, "  {}: {reason} ({times})", place(operation.file, operation.line))?;
    }
    if operations.len() > MOST_REASONS {
        writeln!(out, "    and {} more on that line", operations.len() - MOST_REASONS)?;
    }
    Ok(())
}
