//! The kernels' summaries, for a terminal and for the page.

use super::kernels::Kernel;
use super::summary::Report;
use super::text::KERNEL_WIDTH;
use citrace::words::{binary_size, printable, table, with_commas};
use std::io::{self, Write};

pub struct Column {
    pub heading: &'static str,
    pub cell: fn(&Kernel) -> Option<String>,
}

const COLUMNS: [Column; 10] = [
    Column {
        heading: "launches",
        cell: |kernel| kernel.launches.or(kernel.time.map(|time| time.launches)).map(with_commas),
    },
    Column { heading: "time", cell: |kernel| Some(duration(kernel.time?.seconds)) },
    Column { heading: "of peak", cell: |kernel| Some(percent(kernel.time?.share_of_peak?)) },
    Column { heading: "registers", cell: |kernel| Some(kernel.registers?.to_string()) },
    Column { heading: "spills", cell: |kernel| kernel.spill_bytes.map(binary_size) },
    Column { heading: "shared", cell: |kernel| kernel.shared_bytes.map(binary_size) },
    Column { heading: "occupancy", cell: occupancy },
    Column { heading: "lanes", cell: |kernel| Some(format!("{:.1}", kernel.active_lanes?)) },
    Column { heading: "traffic/launch", cell: |kernel| traffic_per_launch(kernel).map(binary_size) },
    Column { heading: "footprint", cell: footprint },
];

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

fn duration(seconds: f64) -> String {
    match seconds {
        1.0.. => format!("{seconds:.2} s"),
        1e-3.. => format!("{:.2} ms", seconds * 1e3),
        _ => format!("{:.1} µs", seconds * 1e6),
    }
}

fn occupancy(kernel: &Kernel) -> Option<String> {
    let limit = kernel.occupancy_limit.map_or(String::new(), |limit| format!(" ({})", limit.words()));
    Some(percent(kernel.occupancy?) + &limit)
}

fn traffic_per_launch(kernel: &Kernel) -> Option<u64> {
    kernel.traffic_bytes?.checked_div(kernel.launches?)
}

/// With how many times the traffic is that, if it is more.
fn footprint(kernel: &Kernel) -> Option<String> {
    let bytes = kernel.footprint_bytes?;
    let mut text = format!("{}{}", if kernel.footprint_is_estimate { "~" } else { "" }, binary_size(bytes));
    let times = traffic_per_launch(kernel).unwrap_or(0) as f64 / bytes.max(1) as f64;
    if bytes > 0 && times >= 1.05 {
        text += &format!(" ({times:.1}x)");
    }
    Some(text)
}

/// Those that have figures, the slowest or else the busiest first, and the columns that any of them fills.
pub fn contents<'k>(report: &'k Report) -> (Vec<&'k Kernel<'k>>, Vec<&'static Column>) {
    let mut kernels = Vec::from_iter(
        report.kernels.iter().filter(|kernel| kernel.traffic_bytes.is_some() || kernel.time.is_some()),
    );
    if kernels.iter().all(|kernel| kernel.time.is_none()) {
        kernels.sort_by_key(|kernel| std::cmp::Reverse(kernel.traffic_bytes));
    }
    let is_filled = |column: &&Column| kernels.iter().any(|kernel| (column.cell)(kernel).is_some());
    let columns = COLUMNS.iter().filter(is_filled).collect();
    (kernels, columns)
}

pub fn write(report: &Report, most: usize, out: &mut dyn Write) -> io::Result<()> {
    let (kernels, columns) = contents(report);
    if kernels.is_empty() {
        return Ok(());
    }
    let right_aligned = Vec::from_iter(columns.iter().map(|column| format!(">{}", column.heading)));
    let headings = Vec::from_iter(["kernel"].into_iter().chain(right_aligned.iter().map(String::as_str)));
    let row = |kernel: &&Kernel| {
        let cells = columns.iter().map(|column| (column.cell)(kernel).unwrap_or("-".into()));
        [printable(kernel.name, KERNEL_WIDTH)].into_iter().chain(cells).collect()
    };
    writeln!(out)?;
    table(&headings, kernels.iter().take(most).map(row), out)?;
    if kernels.len() > most {
        writeln!(out, "and {} more kernels, which `cudainstr report` shows", kernels.len() - most)?;
    }
    Ok(())
}
