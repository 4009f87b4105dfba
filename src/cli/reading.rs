//! What the commands that read recordings share: opening them, and the filters.

use super::{Usage, telling, values};
use crate::record;
use crate::support::output::{self, Content, Output};
use anyhow::{Result, bail, ensure};
use citrace::model::{Mode, Op, Space};
use citrace::trace::{Filter, Recording};
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Only the kernels whose names this matches
    #[arg(long, value_name = "REGEX")]
    pub kernel: Option<regex::Regex>,
    /// Only these launches, counted from 0: 7, 2-9 or 5-
    #[arg(long, value_name = "RANGE", value_parser = values::range)]
    pub launch: Option<RangeInclusive<u64>>,
    /// Only these blocks, by linear index with x fastest
    #[arg(long, value_name = "RANGE", value_parser = values::range)]
    pub block: Option<RangeInclusive<u64>>,
    /// Only these kinds of memory, separated by commas
    #[arg(long, alias = "space", value_name = "LIST", value_delimiter = ',')]
    pub spaces: Vec<Space>,
}

/// Those that only a finished recording can be given.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Filters")]
pub struct AllFilters {
    #[command(flatten)]
    common: Filters,
    /// Only these lines, or what is inlined into them: a.cu, a.cu:12 or a.cu:12-20
    #[arg(long, value_name = "FILE[:RANGE]")]
    line: Option<String>,
    /// Only these threads, by linear index in their block
    #[arg(long, value_name = "RANGE", value_parser = values::range)]
    thread: Option<RangeInclusive<u64>>,
    /// Only these operations, separated by commas
    #[arg(long, alias = "op", value_name = "LIST", value_delimiter = ',')]
    ops: Vec<Op>,
    /// Only the allocation with this id, or the variable with this name
    #[arg(long, value_name = "ID|NAME")]
    pub allocation: Option<String>,
    /// Only these addresses: 0x7f1200, 0x7f1200+64 or 0x7f1200-0x7f123f
    #[arg(long, value_name = "RANGE", value_parser = values::addresses)]
    address: Option<Range<u64>>,
}

fn typed<const N: usize>(options: [(&str, Option<String>); N]) -> Vec<String> {
    options.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?))).collect()
}

fn listed<'n>(names: impl Iterator<Item = &'n str>) -> Option<String> {
    Some(Vec::from_iter(names).join(",")).filter(|list| !list.is_empty())
}

impl Filters {
    /// For a run, in which the hooks apply them.
    pub fn on_device(&self) -> record::Filters {
        let spaces = if self.spaces.is_empty() { &Space::ALL[..] } else { &self.spaces };
        record::Filters {
            kernel: self.kernel.clone(),
            launches: self.launch.clone().unwrap_or(0..=u64::MAX),
            blocks: self.block.clone().unwrap_or(0..=u64::MAX),
            spaces: spaces.iter().fold(0, |bits, space| bits | space.bit()),
            sample: 1.0,
        }
    }

    pub fn as_typed(&self) -> Vec<String> {
        typed([
            ("kernel", self.kernel.as_ref().map(ToString::to_string)),
            ("launch", self.launch.as_ref().map(values::show_range)),
            ("block", self.block.as_ref().map(values::show_range)),
            ("spaces", listed(self.spaces.iter().map(|space| space.name()))),
        ])
    }
}

impl AllFilters {
    fn as_typed(&self) -> Vec<String> {
        let own = typed([
            ("line", self.line.clone()),
            ("thread", self.thread.as_ref().map(values::show_range)),
            ("ops", listed(self.ops.iter().map(|op| op.name()))),
            ("allocation", self.allocation.clone()),
            (
                "address",
                self.address.as_ref().map(|range| format!("{:#x}-{:#x}", range.start, range.end - 1)),
            ),
        ]);
        [self.common.as_typed(), own].concat()
    }

    fn filter(&self) -> Filter {
        Filter {
            kernel: self.common.kernel.clone(),
            launches: self.common.launch.clone(),
            lines: self.line.as_deref().map(file_and_lines),
            blocks: self.common.block.clone(),
            threads: self.thread.clone(),
            spaces: self.common.spaces.clone(),
            ops: self.ops.clone(),
            object: self.allocation.clone(),
            addresses: self.address.clone(),
        }
    }

    /// Opens recordings, or exports of them, of which `-` is on stdin.
    pub fn open(&self, paths: &[PathBuf]) -> Result<Vec<Recording>> {
        let mut recordings = Vec::new();
        for path in paths {
            recordings.extend(Recording::open_any(path)?);
        }
        Recording::name_apart(&mut recordings);
        let is_check = |recording: &Recording| recording.info().mode == Mode::Check;
        if recordings.iter().any(is_check) && !recordings.iter().all(is_check) {
            bail!(Usage(
                "a recording by `check` has findings and the others have costs; report them apart".into()
            ));
        }
        let typed = self.as_typed();
        if typed.is_empty() {
            return Ok(recordings);
        }
        let filter = self.filter();
        if let Some((file, _)) = &filter.lines {
            let mut frames = recordings.iter().flat_map(Recording::sites).flat_map(|site| &site.chain);
            if !frames.any(|frame| Path::new(&*frame.file).ends_with(file)) {
                bail!(Usage(format!(
                    "no file named `{file}` has an access; write --line as a.cu, a.cu:12 or a.cu:12-20"
                )));
            }
        }
        for recording in &mut recordings {
            refuse_for_sums(&filter, recording.info().mode)?;
            recording.restrict(filter.clone(), &typed);
        }
        Ok(recordings)
    }
}

/// A file's name may have a colon too, so what follows one is taken for lines only if it reads as such.
fn file_and_lines(text: &str) -> (String, RangeInclusive<u64>) {
    if let Some((file, lines)) = text.rsplit_once(':')
        && let Ok(lines) = values::range(lines)
    {
        return (file.into(), lines);
    }
    (text.into(), 0..=u64::MAX)
}

/// Only a trace knows each request's launch, threads and addresses.
fn refuse_for_sums(filter: &Filter, mode: Mode) -> Result<()> {
    let needs_requests = filter.launches.is_some() || filter.picks_requests();
    let usable = match mode {
        Mode::Profile if needs_requests => "--kernel, --line, --spaces and --ops",
        Mode::Check if needs_requests || filter.kernel.is_some() => "--line, --spaces and --ops",
        _ => return Ok(()),
    };
    let mode = mode.name();
    bail!(Usage(format!(
        "a recording by `{mode}` holds sums, and takes only {usable}; filter when you run `{mode}`"
    )))
}

pub fn require_accesses(recordings: &[Recording]) -> Result<()> {
    for recording in recordings {
        let mode = recording.info().mode;
        ensure!(
            mode == Mode::Trace,
            "a recording by `{}` holds no accesses; use `report` on it, or make one with `cudainstr run`",
            mode.name()
        );
    }
    Ok(())
}

pub fn warn_of_gaps(recordings: &[Recording]) {
    for reason in recordings.iter().flat_map(Recording::gaps) {
        telling::note(&format!("incomplete: {}", citrace::words::printable(&reason, usize::MAX)));
    }
}

/// For the commands that make one output of recordings. Without a path, it goes to stdout.
pub fn vet_output(path: Option<&Path>, content: Content, traces: &[PathBuf]) -> Result<()> {
    let outputs = Vec::from_iter(path.map(|path| Output { option: "-o", path, content }));
    output::vet(&outputs, &Vec::from_iter(traces.iter().map(PathBuf::as_path)))
}
