//! Puts what `citrace::analysis::trials` finds into the report: tried cures on the lines, and reuse on the kernels.

use super::kernels::Kernel;
use super::summary::{Line, Part};
use citrace::analysis::advice::Advice;
use citrace::analysis::trials::{self, Adviser, Reuse, Touched};
use citrace::model::{Op, Space, Totals};
use citrace::trace::{PackedSpecimen, Recording, SiteInfo};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::BTreeMap;

/// Bytes that are fetched many times, at the line that does so most.
#[derive(Serialize)]
pub struct Repeat<'r> {
    pub file: &'r str,
    pub line: u32,
    pub column: u32,
    pub op: Option<Op>,
    #[serde(flatten)]
    pub reuse: Reuse<'r>,
    #[serde(skip)]
    pub source: Option<&'r str>,
}

/// All that one recording has of one kernel.
#[derive(Default)]
struct Subject<'s, 'r> {
    /// Each with the launch before it.
    specimens: Vec<(&'s PackedSpecimen<'r>, Option<&'s PackedSpecimen<'r>>)>,
    totals: Vec<(&'r SiteInfo, Space, Totals)>,
    /// The lines that have advice, by their indices.
    advised: Vec<(usize, &'r SiteInfo, Advice)>,
    distinct_bytes: Option<u64>,
}

pub fn add<'r>(
    recordings: &'r [Recording],
    parts: &[Part<'r>],
    lines: &mut [Line<'r>],
    kernels: &mut [Kernel<'r>],
) {
    for recording in recordings {
        let specimens = recording.specimens();
        let mut subjects = BTreeMap::<&str, Subject>::new();
        for (index, specimen) in specimens.iter().enumerate() {
            let before = specimens[..index].last().filter(|before| {
                before.launch.id + 1 == specimen.launch.id && before.launch.kernel != specimen.launch.kernel
            });
            subjects.entry(&specimen.launch.kernel).or_default().specimens.push((specimen, before));
        }
        for part in parts.iter().filter(|part| std::ptr::eq(part.recording, recording)) {
            if let Some(subject) = subjects.get_mut(part.kernel) {
                subject.totals.push((part.site, part.space, part.entry.totals));
            }
        }
        for (index, line) in
            lines.iter().enumerate().filter(|(_, line)| std::ptr::eq(line.recording, recording))
        {
            if let (Some(subject), Some(advice)) = (subjects.get_mut(line.kernel), &line.advice) {
                subject.advised.push((index, line.site, advice.clone()));
            }
        }
        let mut measured = FxHashMap::default();
        for kernel in kernels.iter_mut().filter(|kernel| kernel.reason.is_none()) {
            // The kernel's figures are those of all recordings.
            if let Some(subject) = subjects.get_mut(kernel.name).filter(|_| recordings.len() == 1) {
                subject.distinct_bytes = kernel.distinct_bytes();
            }
            measured.insert(kernel.name, kernel);
        }

        let (names, subjects): (Vec<_>, Vec<_>) = subjects.into_iter().unzip();
        let results = citrace::parallel::map(subjects.len(), |index| subjects[index].examine());
        for (name, (advised, reuse)) in names.into_iter().zip(results) {
            for (index, advice) in advised {
                lines[index].advice = Some(advice);
            }
            if let Some(kernel) = measured.get_mut(name).filter(|kernel| kernel.reuse.is_empty()) {
                kernel.reuse = reuse.into_iter().map(|reuse| Repeat::of(recording, reuse)).collect();
            }
        }
    }
}

impl<'r> Subject<'_, 'r> {
    fn examine(&self) -> (Vec<(usize, Advice)>, Vec<Reuse<'r>>) {
        let specimens = self.specimens.iter().map(|(specimen, _)| specimen.unpack()).collect();
        let kernel = trials::Kernel { specimens, totals: &self.totals };
        let mut adviser = Adviser::new(&kernel);
        let mut advised = Vec::new();
        for (index, site, advice) in &self.advised {
            let mut advice = advice.clone();
            adviser.improve(&mut advice, site);
            advised.push((*index, advice));
        }
        if adviser.has_offered_swap() {
            return (advised, Vec::new());
        }
        let mut reuse = kernel.reuse(self.distinct_bytes);
        let after_another = kernel.specimens.iter().zip(&self.specimens).find_map(|(own, (_, before))| {
            let before = (*before)?;
            kernel.reuse_after(own, &Touched::by(&before.unpack()), &before.launch.kernel)
        });
        // A kernel that repeats itself has that to mend first.
        if reuse.is_empty() {
            reuse.extend(after_another);
        }
        (advised, reuse)
    }
}

impl<'r> Repeat<'r> {
    fn of(recording: &'r Recording, reuse: Reuse<'r>) -> Self {
        let at = &reuse.site.location;
        let source = recording.source_line(&at.file, at.line);
        Repeat { file: &at.file, line: at.line, column: at.column, op: reuse.site.op, source, reuse }
    }
}
