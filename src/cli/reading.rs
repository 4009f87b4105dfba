//! What the commands that read recordings share: opening them, and the filters.

use super::{Usage, values};
use crate::support::output::{Content, Output};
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
        let lines = |text: &String| {
            let ranged = text
                .rsplit_once(':')
                .and_then(|(file, range)| Some((file.into(), values::range(range).ok()?)));
            ranged.unwrap_or((text.clone(), 0..=u64::MAX))
        };
        Filter {
            kernel: self.common.kernel.clone(),
            launches: self.common.launch.clone(),
            lines: self.line.as_ref().map(lines),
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
        let (mut recordings, filter, typed) = (Vec::new(), self.filter(), self.as_typed());
        paths
            .iter()
            .try_for_each(|path| Recording::open_any(path).map(|opened| recordings.extend(opened)))?;
        Recording::name_apart(&mut recordings);
        let is_check = |recording: &Recording| recording.info().mode == Mode::Check;
        if recordings.iter().any(is_check) && !recordings.iter().all(is_check) {
            bail!(Usage(
                "a recording by `check` has findings and the others have costs; report them apart".into()
            ));
        }
        if let Some((file, _)) = &filter.lines {
            let mut frames = recordings.iter().flat_map(Recording::sites).flat_map(|site| &site.chain);
            if !frames.any(|frame| Path::new(&*frame.file).ends_with(file)) {
                bail!(Usage(format!(
                    "no file named `{file}` has an access; write --line as a.cu, a.cu:12 or a.cu:12-20"
                )));
            }
        }
        for recording in recordings.iter_mut().filter(|_| !typed.is_empty()) {
            let mode = recording.info().mode;
            let lacks = match mode {
                Mode::Trace => false,
                Mode::Profile => filter.launches.is_some() || filter.picks_requests(),
                Mode::Check => {
                    filter.launches.is_some() || filter.picks_requests() || filter.kernel.is_some()
                }
            };
            if lacks {
                let others = if mode == Mode::Profile { "--kernel, " } else { "" };
                bail!(Usage(format!(
                    "a recording by `{0}` holds sums, and takes only {others}--line, --spaces and --ops; filter when you run `{0}`",
                    mode.name()
                )));
            }
            recording.restrict(filter.clone(), &typed);
        }
        Ok(recordings)
    }
}

pub fn require_accesses(recording: &Recording) -> Result<()> {
    let mode = recording.info().mode;
    ensure!(
        mode == Mode::Trace,
        "a recording by `{}` holds no accesses; use `report` on it, or make one with `cudainstr run`",
        mode.name()
    );
    Ok(())
}

pub fn warn_of_gaps(recording: &Recording) {
    for reason in recording.gaps() {
        eprintln!("cudainstr: incomplete: {}", citrace::words::printable(&reason, usize::MAX));
    }
}

/// For the commands that make one output of recordings. Without a path, it goes to stdout.
pub fn vet_output(path: Option<&Path>, content: Content, traces: &[PathBuf]) -> Result<()> {
    let outputs = Vec::from_iter(path.map(|path| Output { option: "-o", path, content }));
    super::outputs::vet(&outputs, &Vec::from_iter(traces.iter().map(PathBuf::as_path)))
}
