//! What the commands that run a program share: their options, building it, and recording it.

use super::build::BuildOptions;
use super::delivery::Delivery;
use super::device::{self, Device};
use super::verdict::{Gates, Summary};
use super::words::Words;
use super::{Usage, outputs, reading, telling, values};
use crate::build::{Builder, Flags, Input, Target};
use crate::image::embedded;
use crate::record::{self, Filters, Recorded, Settings};
use crate::report::Report;
use crate::report::findings::live::Announcer;
use crate::simulator::Audit;
use anyhow::{Context, Result, anyhow, bail};
use citrace::model::{Mode, RunInfo, Space, Unit};
use citrace::trace::Recording;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::Command;

/// Only a trace sends much through the rings, and pinning large ones takes time.
const FEW_RING_SLOTS: u32 = 256;

#[derive(clap::Args)]
pub struct RecordOptions {
    /// Where the kernels run
    #[arg(long, default_value = "auto")]
    pub device: device::Choice,
    /// With --device cpu, interleave warps and blocks at random; the same seed gives the same order
    #[arg(long, value_name = "SEED")]
    shuffle: Option<u64>,
    /// The recording; a name ending in a format of `export` or `report`, such as .json or .html, gets that format [default: <first source's stem>.citrace]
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
    pub exec: bool,
    #[command(flatten)]
    filters: reading::Filters,
    #[command(flatten)]
    pub building: BuildOptions,
    #[command(flatten)]
    pub gates: Gates,
}

fn on_device(filters: &reading::Filters) -> Filters {
    let spaces = if filters.spaces.is_empty() { &Space::ALL[..] } else { &filters.spaces };
    let [launches, blocks] =
        [&filters.launch, &filters.block].map(|range| range.clone().unwrap_or(0..=u64::MAX));
    Filters {
        kernel: filters.kernel.clone(),
        launches,
        blocks,
        spaces: spaces.iter().fold(0, |bits, space| bits | space.bit()),
    }
}

/// A program that is ready to be recorded.
pub struct Job<'o> {
    options: &'o RecordOptions,
    pub device: Device,
    pub builder: Builder,
    pub settings: Settings,
    pub optimised: bool,
    pub audit: bool,
    delivery: Delivery,
}

/// The files that a command's own options name.
#[derive(Default)]
pub struct Files {
    pub sarif: Option<PathBuf>,
    pub inputs: Vec<PathBuf>,
}

pub struct Outcome {
    pub status: u8,
    pub recordings: Vec<Recorded>,
    pub audits: Vec<Audit>,
}

/// With `--exec`, the launcher; and the arguments of that or of the program.
fn command_in<'w>(options: &RecordOptions, words: &'w Words) -> Result<(Option<PathBuf>, &'w [OsString])> {
    match words.program.split_first() {
        Some((launcher, rest)) if options.exec && words.compiler.is_empty() => Ok((
            Some(which::which(launcher).with_context(|| format!("cannot start {}", launcher.display()))?),
            rest,
        )),
        _ if options.exec => bail!(Usage(
            "--exec takes a command in place of sources, as in `cudainstr run --exec ctest`".into()
        )),
        _ => Ok((None, &words.program)),
    }
}

/// The words that may name a file which is read, such as the program's data or `@flags`.
fn files_named_in(words: &Words) -> impl Iterator<Item = &Path> {
    let typed = words.compiler.iter().chain(&words.program).map(|word| word.as_bytes());
    typed.map(|word| Path::new(OsStr::from_bytes(word.strip_prefix(b"@").unwrap_or(word))))
}

impl<'o> Job<'o> {
    /// Builds what needs building, and returns the command that starts the program.
    pub fn prepare(options: &'o RecordOptions, words: &Words, files: Files) -> Result<(Self, Command)> {
        options.gates.refuse_budgets_for(options.building.mode)?;
        if options.shuffle.is_some() && options.device != device::Choice::Cpu {
            bail!(Usage("--shuffle needs --device cpu".into()));
        }
        let (launcher, program_arguments) = command_in(options, words)?;
        let flags = if options.exec { Flags::default() } else { options.building.flags(words)? };
        super::build::refuse_other_actions(&flags)?;
        let stem = launcher
            .as_deref()
            .or(flags.files().next())
            .and_then(Path::file_stem)
            .unwrap_or_default()
            .to_owned();
        let output =
            options.output.clone().unwrap_or_else(|| Path::new(&stem).with_added_extension("citrace"));
        let delivery = Delivery::plan(output, options.json.clone(), files.sarif, options.building.mode)?;
        let mut inputs = outputs::read_by_build(&flags);
        inputs.extend(launcher.as_deref());
        inputs.extend(files.inputs.iter().map(PathBuf::as_path));
        inputs.extend(files_named_in(words));
        outputs::vet(&delivery.outputs(), &inputs)?;

        let (mut optimised, mut mode) = (!flags.compile.device_debug, options.building.mode);
        let mut checks = options.building.checks();
        let device = Device::choose(options.device)?;
        let target = Target::choose(&flags.architectures, Some(device.architecture()));
        let prebuilt = launcher.or(executable_in(&flags));
        if prebuilt.is_some() {
            options.building.refuse_for_prebuilt()?;
        }
        let builder = options.building.builder(flags, target)?;
        if let Device::Gpu(gpu) = &device {
            gpu.check_driver(builder.toolkit.version)?;
        }
        let (executable, libraries) = std::thread::scope(|scope| {
            let libraries = scope.spawn(|| device.libraries(&builder));
            (prebuilt.clone().map_or_else(|| builder.program(), Ok), citrace::parallel::join(libraries))
        });
        let executable = executable?;
        match prebuilt {
            Some(_) if options.exec => {}
            Some(_) => {
                let unit = check_executable(&executable, &device)?;
                (optimised, mode) =
                    (!unit.has_stops, usable_mode(&executable, unit.mode.unwrap_or(mode), mode)?);
                if options.building.checks.is_empty() && unit.mode.is_some() {
                    checks = unit.checks;
                }
            }
            None => device.check_runs("the program", target.machine)?,
        }

        let mut program = Command::new(std::path::absolute(&executable)?);
        program.arg0(prebuilt.unwrap_or_else(|| Path::new(".").join(&stem))).args(program_arguments);
        device::preload(&mut program, libraries?, &builder)?;
        let text = |words: &[OsString]| {
            Vec::from_iter(
                words.iter().filter(|_| !options.exec).map(|word| word.to_string_lossy().into_owned()),
            )
        };
        let mut info = RunInfo::default();
        info.device = device.info();
        info.directory = std::env::current_dir()?.to_string_lossy().into_owned();
        info.filters = options.filters.as_typed();
        info.target = [text(&words.compiler), options.building.as_typed()].concat();
        info.arguments = text(program_arguments);
        info.checks = checks;
        info.mode = mode;
        let settings = Settings {
            output: delivery.recording_path(),
            has_launcher: options.exec,
            max_bytes: options.max_size,
            ring_slots: if mode == Mode::Trace {
                1 << (options.ring_size / record::SLOT_BYTES as u64).ilog2()
            } else {
                FEW_RING_SLOTS
            },
            filters: on_device(&options.filters),
            info,
            library_directories: builder.library_directories(),
            stops: None,
        };
        Ok((Job { options, device, builder, settings, optimised, audit: false, delivery }, program))
    }

    pub fn record(&self, program: Command) -> Result<Outcome> {
        let is_checked = self.settings.info.mode == Mode::Check;
        let announcer = Announcer::default();
        let announce = |so_far: &Recording| telling::new_findings(&announcer, so_far);
        // A debugger tells findings itself, by stopping at them.
        let observer: Option<record::Observer> =
            if is_checked && self.settings.stops.is_none() { Some(&announce) } else { None };
        let (outcome, audits) = self.device.serve(
            &self.builder,
            self.audit,
            self.options.shuffle,
            is_checked,
            program,
            |program| record::record(program, &self.settings, observer),
        )?;
        let (status, recordings) = outcome?;
        let status = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(0) as u8;
        Ok(Outcome { status, recordings, audits })
    }

    /// Prints one summary of all processes, and writes the files that were asked for. There must be a recording.
    pub fn deliver(&self, outcome: &Outcome) -> Result<Summary> {
        let recordings = self.delivery.open(&outcome.recordings)?;
        let report = Report::of(&recordings);
        if self.settings.stops.is_none() {
            let keeps_recording = self.delivery.keeps_recording();
            telling::summary(&report, self.options.building.mode, outcome.status, keeps_recording)?;
        }
        // One file that cannot be written is no reason to lose the others.
        let reports = self.delivery.write_reports(&recordings, &report);
        telling::fates(&self.delivery.write_output(&outcome.recordings, &recordings, &report)?);
        reports?;
        if let Some(reason) = outcome.recordings.iter().find_map(|recorded| recorded.fatal.clone()) {
            bail!(reason);
        }
        Ok(Summary::of(&report))
    }
}

fn usable_mode(program: &Path, built: Mode, wanted: Mode) -> Result<Mode> {
    let (program, cure) = (program.display(), format!("build it with --mode {}", wanted.name()));
    match (built, wanted) {
        _ if built == wanted => {}
        (Mode::Trace, Mode::Profile) => eprintln!(
            "cudainstr: {program} is built for tracing, which gives the same figures more slowly; for speed, {cure}"
        ),
        _ => bail!("{program} is built with --mode {}; {cure}", built.name()),
    }
    Ok(built)
}

/// The target, if it is a program rather than something to build one from.
fn executable_in(flags: &Flags) -> Option<PathBuf> {
    let [Input::Binary(path)] = &flags.inputs[..] else { return None };
    let is_linkable = path
        .extension()
        .is_some_and(|extension| ["o", "a", "so"].iter().any(|linkable| extension == *linkable));
    (!is_linkable).then(|| path.clone())
}

fn check_executable(path: &Path, device: &Device) -> Result<Unit> {
    let (name, mut seen) = (path.display().to_string(), false);
    let first = embedded::read(path, |_| !std::mem::replace(&mut seen, true))?.pop();
    let Some(entry) =
        first.filter(|_| path.metadata().is_ok_and(|file| file.permissions().mode() & 0o111 != 0))
    else {
        bail!(
            "{name} is neither a CUDA source nor a program that cudainstr built; name the .cu files, or build it with `cudainstr build`"
        );
    };
    device.check_runs(&name, entry.architecture.parse().map_err(|error: String| anyhow!(error))?)?;
    Ok(entry.unit)
}
