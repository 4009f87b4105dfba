use super::build::{BuildOptions, FLAGS_HELP, refuse_to_overwrite_inputs};
use super::device::{self, Device};
use super::words::Words;
use super::{Usage, values};
use crate::build::{Flags, Input, Target};
use crate::model::{RunInfo, Space};
use crate::record::{self, Filters, Recorded, Settings};
use crate::report::{Report, export, text};
use crate::trace::Recording;
use crate::{embedded, output};
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::io::Write;
use std::ops::RangeInclusive;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The closing summary has at most this many rows.
const SUMMARY_ROWS: usize = 60;

/// Build and run a program, record every memory access, and print them by source line
#[derive(clap::Args)]
#[command(override_usage = "cudainstr run SOURCES... [COMPILER FLAGS] [OPTIONS] [-- PROGRAM ARGS]\n       \
                            cudainstr run EXE [OPTIONS] [-- PROGRAM ARGS]", after_help = FLAGS_HELP)]
pub struct Arguments {
    /// Where the kernels run
    #[arg(long, default_value = "auto")]
    device: device::Choice,
    /// The recording; a name ending in .json or .jsonl gets that format [default: <first source's stem>.citrace]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also write the report, as `report --format json` prints it
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Stop recording at this size, and let the program finish
    #[arg(long, value_name = "SIZE", default_value = "4G", value_parser = |text: &str| values::size(text, 16 << 10..=u64::MAX))]
    max_size: u64,
    /// Pinned host memory per multiprocessor, through which records leave the GPU
    #[arg(long, value_name = "SIZE", default_value = "512K", value_parser = |text: &str| values::size(text, 1 << 10..=16 << 20))]
    ring_size: u64,
    /// Run the rest of the line as a command, such as ctest or mpirun, and record each process that it starts
    #[arg(long)]
    exec: bool,
    /// On the CPU device, check that the recording holds exactly the accesses that were executed
    #[arg(long, conflicts_with_all = ["kernel", "launch", "block", "spaces"])]
    audit: bool,
    #[command(flatten)]
    filters: FilterOptions,
    #[command(flatten)]
    building: BuildOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Recording less")]
struct FilterOptions {
    /// Only the kernels whose names this matches
    #[arg(long, value_name = "REGEX")]
    kernel: Option<regex::Regex>,
    /// Only these launches, counted from 0: 7, 2-9 or 5-
    #[arg(long, value_name = "RANGE", value_parser = values::range)]
    launch: Option<RangeInclusive<u64>>,
    /// Only these blocks, by linear index with x fastest
    #[arg(long, value_name = "RANGE", value_parser = values::range)]
    block: Option<RangeInclusive<u64>>,
    /// Only these kinds of memory, separated by commas
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    spaces: Vec<Space>,
}

impl FilterOptions {
    fn filters(&self) -> Filters {
        let spaces = if self.spaces.is_empty() { &Space::ALL[..] } else { &self.spaces };
        let [launches, blocks] =
            [&self.launch, &self.block].map(|range| range.clone().unwrap_or(0..=u64::MAX));
        Filters {
            kernel: self.kernel.clone(),
            launches,
            blocks,
            spaces: spaces.iter().fold(0, |bits, space| bits | space.bit()),
        }
    }

    fn as_typed(&self) -> Vec<String> {
        let spaces: Vec<_> = self.spaces.iter().map(|space| space.name()).collect();
        let options = [
            ("kernel", self.kernel.as_ref().map(ToString::to_string)),
            ("launch", self.launch.as_ref().map(values::show_range)),
            ("block", self.block.as_ref().map(values::show_range)),
            ("spaces", (!spaces.is_empty()).then(|| spaces.join(","))),
        ];
        options.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?))).collect()
    }
}

pub fn run(arguments: Arguments, words: Words) -> Result<u8> {
    let (launcher, program_arguments) = match words.program.split_first() {
        Some((launcher, rest)) if arguments.exec && words.compiler.is_empty() => (
            Some(which::which(launcher).with_context(|| format!("cannot start {}", launcher.display()))?),
            rest,
        ),
        _ if arguments.exec => bail!(Usage(
            "--exec takes a command in place of sources, as in `cudainstr run --exec ctest`".into()
        )),
        _ => (None, &words.program[..]),
    };
    let flags = if arguments.exec { Flags::default() } else { arguments.building.flags(&words)? };
    super::build::refuse_other_actions(&flags)?;
    let stem =
        launcher.as_deref().or(flags.files().next()).and_then(Path::file_stem).unwrap_or_default().to_owned();
    let output = arguments.output.clone().unwrap_or_else(|| Path::new(&stem).with_added_extension("citrace"));
    [Some(&output), arguments.json.as_ref()]
        .into_iter()
        .flatten()
        .try_for_each(|path| refuse_to_overwrite_inputs(path, &flags))?;

    if arguments.audit && arguments.device != device::Choice::Cpu {
        bail!(Usage("--audit needs --device cpu".into()));
    }
    let optimised = !flags.compile.device_debug;

    let device = Device::choose(arguments.device)?;
    let target = Target::choose(&flags.architectures, Some(device.architecture()));
    let prebuilt = launcher.or(executable_in(&flags));
    if prebuilt.is_some() {
        arguments.building.refuse_for_prebuilt()?;
    }
    let builder = arguments.building.builder(flags, target)?;
    if let Device::Gpu(gpu) = &device {
        gpu.check_driver(builder.toolkit.version)?;
    }
    let (executable, libraries) = std::thread::scope(|scope| {
        let libraries = scope.spawn(|| device.libraries(&builder));
        (prebuilt.clone().map_or_else(|| builder.program(), Ok), crate::parallel::join(libraries))
    });
    let executable = executable?;
    match prebuilt {
        Some(_) if arguments.exec => {}
        Some(_) => check_executable(&executable, &device)?,
        None => device.check_runs("the program", target.machine)?,
    }
    let mut program = Command::new(std::path::absolute(&executable)?);
    program.arg0(prebuilt.unwrap_or_else(|| Path::new(".").join(&stem))).args(program_arguments);
    device::preload(&mut program, libraries?, &builder)?;

    let export_format = super::export::named_by::<export::Format>(Some(&output));
    let staging = export_format.map(|_| tempfile::tempdir_in(output::folder_of(&output))).transpose()?;
    let directory = std::env::current_dir()?.to_string_lossy().into_owned();
    let settings = Settings {
        output: staging.as_ref().map_or(output.clone(), |staging| staging.path().join("run.citrace")),
        max_bytes: arguments.max_size,
        ring_slots: 1 << (arguments.ring_size / record::SLOT_BYTES as u64).ilog2(),
        filters: arguments.filters.filters(),
        info: RunInfo { device: device.info(), directory, filters: arguments.filters.as_typed() },
        library_directories: builder.library_directories(),
    };
    let (outcome, audits) =
        device.serve(&builder, arguments.audit, program, |program| record::record(program, &settings))?;
    let (status, recordings) = outcome?;
    for recorded in &recordings {
        deliver(recorded, &output, export_format, arguments.json.as_deref())?;
    }
    if let Some(reason) = recordings.iter().find_map(|recorded| recorded.fatal.clone()) {
        bail!(reason);
    }
    for (audit, recorded) in audits.into_iter().zip(&recordings) {
        let differences = audit.compare(&Recording::open(&recorded.path)?, optimised);
        ensure!(differences.is_empty(), "the audit failed:\n  {}", differences.join("\n  "));
        eprintln!("cudainstr: the audit found exactly the executed accesses in the recording");
    }
    Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(0) as u8)
}

/// The target, if it is a program rather than something to build one from.
fn executable_in(flags: &Flags) -> Option<PathBuf> {
    let [Input::Binary(path)] = &flags.inputs[..] else { return None };
    let is_linkable = path
        .extension()
        .is_some_and(|extension| ["o", "a", "so"].iter().any(|linkable| extension == *linkable));
    (!is_linkable).then(|| path.clone())
}

fn check_executable(path: &Path, device: &Device) -> Result<()> {
    let (name, mut seen) = (path.display().to_string(), false);
    let first = embedded::read(path, |_| !std::mem::replace(&mut seen, true))?.pop();
    let Some(entry) =
        first.filter(|_| path.metadata().is_ok_and(|file| file.permissions().mode() & 0o111 != 0))
    else {
        bail!(
            "{name} is neither a CUDA source nor a program that cudainstr built; name the .cu files, or build it with `cudainstr build`"
        );
    };
    device.check_runs(&name, entry.architecture.parse().map_err(|error: String| anyhow!(error))?)
}

/// Prints one process's summary, and writes the files that were asked for.
fn deliver(
    recorded: &Recorded,
    output: &Path,
    format: Option<export::Format>,
    json: Option<&Path>,
) -> Result<()> {
    let labelled = |path| record::with_label(path, recorded.label.as_deref());
    let recording = Recording::open(&recorded.path)?;
    if let Some(reason) = &recorded.unwritten_gap {
        recording.add_gap(reason);
    }
    let report = Report::of(&recording);
    let mut summary = b"cudainstr: ".to_vec();
    text::write(&report, SUMMARY_ROWS, &mut summary)?;
    _ = std::io::stderr().write_all(&summary);
    let output = labelled(output);
    if let Some(format) = format {
        output::replace_file(&output, |out| Ok(export::write(&recording, format, out)?))?;
    }
    _ = writeln!(
        std::io::stderr(),
        "\ncudainstr: wrote {} ({})",
        output.display(),
        indicatif::BinaryBytes(fs_err::metadata(&output)?.len())
    );
    json.map_or(Ok(()), |json| output::write_to(Some(&labelled(json)), |out| Ok(report.write_json(out)?)))
}
