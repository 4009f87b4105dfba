//! Runs a trace through `citrace::analysis::caches`, and gives the estimates by line.

use super::summary::{Line, Report};
use citrace::analysis::caches::{Residence, Touches, Traffic};
use citrace::analysis::{costs, occupancy};
use citrace::model::{Hardware, Space};
use citrace::trace::{Launch, Recording};
use citrace::words::{binary_size, place, printable, table};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::io::{self, Write};

#[derive(Clone, Copy, Serialize)]
pub struct Estimate {
    /// Of the sectors that are loaded. None for stores and atomics.
    pub l1_hit_rate: Option<f64>,
    /// Of those that miss L1.
    pub l2_hit_rate: Option<f64>,
    pub dram_bytes: u64,
}

/// Each recording must be a trace that knows its hardware.
pub fn estimate(recordings: &[Recording], lines: &mut [Line]) {
    let mut by_line = FxHashMap::<_, Traffic>::default();
    for recording in recordings {
        for_each_launch(recording, |launch, touches| {
            let Some(hardware) = recording.info().hardware else { return };
            for (site, traffic) in touches.estimate(&hardware, &residence_of(launch, &hardware)) {
                let site = &recording.sites()[site as usize];
                *by_line
                    .entry((&*site.location.file, site.location.line, &*launch.kernel, site.op))
                    .or_default() += traffic;
            }
        });
    }
    for line in lines.iter_mut().filter(|line| line.space == Space::Global) {
        let share = |part: f64, whole: f64| (whole >= 0.5).then(|| (part / whole).min(1.0));
        line.estimated =
            by_line.get(&(line.file, line.line, line.kernel, Some(line.op))).map(|traffic| Estimate {
                l1_hit_rate: share(traffic.l1_hits, traffic.loaded),
                l2_hit_rate: share(traffic.l2_hits, traffic.loaded - traffic.l1_hits),
                dram_bytes: traffic.dram_bytes.round() as u64,
            });
    }
}

fn residence_of(launch: &Launch, hardware: &Hardware) -> Residence {
    let (resources, dynamic) = (launch.resources.unwrap_or_default(), launch.shared_bytes.unwrap_or(0));
    Residence {
        blocks_per_multiprocessor: occupancy::of(hardware, &resources, launch.block, dynamic)
            .map_or(1, |found| found.blocks),
        shared_bytes_per_block: dynamic.saturating_add(resources.shared_bytes.into()),
    }
}

/// Launches mingle in the file, so each is held until its last frame is read.
fn for_each_launch<'r>(recording: &'r Recording, mut take: impl FnMut(&'r Launch, Touches)) {
    let last_frames = recording.last_frames();
    let mut open = FxHashMap::<usize, (&Launch, Touches)>::default();
    let mut sectors = Vec::new();
    for frame in 0..recording.access_frames() {
        recording.visit_frame(frame, |access| {
            let (Space::Global, Some(op)) = (access.space(), access.site.op) else { return };
            sectors.clear();
            costs::for_each_sector(access.site.size, access.addresses(&mut [0; 32]), |sector| {
                sectors.push(sector)
            });
            if !sectors.is_sorted() {
                sectors.sort_unstable();
                sectors.dedup();
            }
            let (_, touches) =
                open.entry(access.launch.id).or_insert_with(|| (access.launch, Touches::default()));
            touches.add(access.block(), access.site.id as u32, op, &sectors);
        });
        for (_, (launch, touches)) in
            open.extract_if(|id, _| last_frames.get(id).is_none_or(|&last| last <= frame))
        {
            take(launch, touches);
        }
    }
}

/// The lines that move most to and from memory.
pub fn write(report: &Report, most: usize, out: &mut dyn Write) -> io::Result<()> {
    let mut lines = Vec::from_iter(report.lines.iter().filter_map(|line| Some((line, line.estimated?))));
    if lines.is_empty() {
        return Ok(());
    }
    lines.sort_by_key(|(_, estimate)| std::cmp::Reverse(estimate.dram_bytes));
    let percent = |rate: Option<f64>| rate.map_or("-".into(), |rate| format!("{:.0}%", 100.0 * rate));
    let row = |&(line, estimate): &(&Line, Estimate)| {
        vec![
            place(line.file, line.line),
            printable(line.kernel, super::text::KERNEL_WIDTH),
            line.op.name().into(),
            percent(estimate.l1_hit_rate),
            percent(estimate.l2_hit_rate),
            binary_size(estimate.dram_bytes),
        ]
    };
    writeln!(out, "\nestimates from a model of the caches, not measurements:")?;
    table(&["line", "kernel", "op", ">L1 hits", ">L2 hits", ">DRAM"], lines.iter().take(most).map(row), out)?;
    if lines.len() > most {
        writeln!(out, "and {} that move less", lines.len() - most)?;
    }
    Ok(())
}
