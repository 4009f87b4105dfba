//! Ranks the lines that waste traffic or fetch the same bytes again, and shows each as a compiler would.

use super::cures::Repeat;
use super::kernel_table::percent;
use super::kernels::Kernel;
use super::summary::{Line, Report};
use citrace::analysis::trials::Prediction;
use citrace::model::Space;
use citrace::words::{binary_size, counted, excerpt, printable, with_commas};
use rustc_hash::FxHashMap;
use std::io::{self, Write};

/// From this share of the card's peak on, a kernel has little to gain.
const NEAR_PEAK: f64 = 0.7;

pub enum Remark<'a> {
    Waste(&'a Line<'a>),
    Reuse(&'a Repeat<'a>),
}

pub struct Ranked<'a> {
    pub remark: Remark<'a>,
    pub kernel: Option<&'a Kernel<'a>>,
}

impl Ranked<'_> {
    fn bytes(&self) -> u64 {
        match self.remark {
            Remark::Waste(line) => line.wasted_bytes,
            Remark::Reuse(repeat) => repeat.reuse.predicted.as_ref().map_or(0, Prediction::saved_bytes),
        }
    }

    /// Why its cure will do little, if the kernel's time shows that.
    pub fn doubt(&self) -> Option<String> {
        let share = self.kernel?.time?.share_of_peak.filter(|&share| share >= NEAR_PEAK)?;
        Some(format!(
            "the kernel already moves its footprint at {} of the card's peak, so this costs little",
            percent(share)
        ))
    }
}

/// By the time that their kernels could lose, if they were timed, and then by bytes. What has no tried gain comes last.
pub fn remarks<'a>(report: &'a Report) -> Vec<Ranked<'a>> {
    let measured = report.kernels.iter().filter(|kernel| kernel.reason.is_none());
    let by_name = FxHashMap::from_iter(measured.clone().map(|kernel| (kernel.name, kernel)));
    let mut all = Vec::new();
    for line in report.lines.iter().filter(|line| line.wasted_bytes > 0) {
        all.push(Ranked { remark: Remark::Waste(line), kernel: by_name.get(line.kernel).copied() });
    }
    for kernel in measured {
        all.extend(
            kernel.reuse.iter().map(|repeat| Ranked { remark: Remark::Reuse(repeat), kernel: Some(kernel) }),
        );
    }
    let seconds =
        |ranked: &Ranked| ranked.kernel.filter(|_| ranked.bytes() > 0).map_or(0.0, Kernel::spare_seconds);
    all.sort_by(|first, second| {
        seconds(second).total_cmp(&seconds(first)).then(second.bytes().cmp(&first.bytes()))
    });
    all
}

/// The lines that waste, in the same order.
pub fn ranked<'a>(report: &'a Report) -> Vec<&'a Line<'a>> {
    let line_of = |ranked: Ranked<'a>| match ranked.remark {
        Remark::Waste(line) => Some(line),
        Remark::Reuse(_) => None,
    };
    remarks(report).into_iter().filter_map(line_of).collect()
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

fn write_remark(ranked: &Ranked, out: &mut dyn Write) -> io::Result<()> {
    let mut notes = Vec::new();
    let (gutter, predicted) = match ranked.remark {
        Remark::Waste(line) => {
            writeln!(out, "\nwaste: {}", headline(line))?;
            if let Some(advice) = &line.advice {
                notes.extend([("pattern", advice.pattern.clone()), ("cure", advice.cure.clone())]);
            }
            let gutter = excerpt(line.file, line.line, line.column, line.source, out)?;
            (gutter, line.advice.as_ref().and_then(|advice| advice.predicted.as_ref()))
        }
        Remark::Reuse(Repeat { file, line, column, source, reuse, .. }) => {
            let kernel = printable(ranked.kernel.map_or("", |kernel| kernel.name), 60);
            writeln!(out, "\nreuse: in {kernel}, {}", printable(&reuse.pattern, 400))?;
            notes.push(("cure", reuse.cure.clone()));
            (excerpt(file, *line, *column, *source, out)?, reuse.predicted.as_ref())
        }
    };
    notes.extend(predicted.map(|predicted| ("predicted", predicted.to_string())));
    notes.extend(ranked.doubt().map(|doubt| ("note", doubt)));
    notes.iter().try_for_each(|(label, text)| writeln!(out, "{gutter} = {label}: {}", printable(text, 400)))
}

pub fn write(report: &Report, most: usize, out: &mut dyn Write) -> io::Result<()> {
    let remarks = remarks(report);
    for ranked in remarks.iter().take(most) {
        write_remark(ranked, out)?;
    }
    let hidden = remarks.len().saturating_sub(most);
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
    let is_curable = |ranked: &&Ranked| matches!(ranked.remark, Remark::Reuse(_)) && ranked.bytes() > 0;
    let repeats = remarks.iter().filter(is_curable).count() as u64;
    match report.lines.iter().fold(0u64, |sum, line| sum.saturating_add(line.wasted_bytes)) {
        0 if totals.is_empty() => Ok(()),
        0 if repeats > 0 => {
            writeln!(
                out,
                "\n{} the same bytes again: {totals}",
                counted(repeats, "line fetches", "lines fetch")
            )
        }
        0 => writeln!(out, "\nno wasted traffic: {totals}"),
        wasted => writeln!(out, "\n{} of wasted traffic: {totals}", binary_size(wasted)),
    }
}
