//! Carries out a command that builds or runs a program: prepare, choose a device, run, deliver.
//!
//! The caller hands over one complete request as plain data. What there is to tell on the way goes to its `Audience`,
//! and what decides the exit status comes back as an `Outcome`.

mod building;
mod debugging;
mod delivery;
mod device;
mod export;
mod loading;
mod patching;
mod program;
mod python;
mod request;
mod timing;
mod watcher;

pub use building::{Recipe, build, compile_like_nvcc};
pub use delivery::{Fate, Form};
pub use device::DeviceChoice;
pub use export::Export;
pub use request::{Debugging, MachineCode, Outputs, Regions, Request};

use crate::record::{self, Deadline, Recorded, Stops};
use crate::report::{Coverage, Report, Spending};
use crate::simulator::Audit;
use anyhow::{Result, bail, ensure};
use citrace::model::{Mode, RunInfo};
use delivery::Delivery;
use device::Device;
use program::{Origin, Program};
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use watcher::Watcher;

/// Only a trace sends much through the rings, and pinning large ones takes time.
const FEW_RING_SLOTS: u32 = 256;
const SPECIMEN_RING_SLOTS: u32 = 1024;

/// Whoever is told how a session goes. It may be called from any thread, also while the program runs.
pub trait Audience: Sync {
    /// One sentence.
    fn note(&self, sentence: &str);
    /// The report of all processes, once the program has ended with `status`.
    fn summary(&self, report: &Report, mode: Mode, status: u8, keeps_recording: bool) -> Result<()>;
    /// What became of the files that `-o` names.
    fn fates(&self, fates: &[Fate]);
}

pub struct Outcome {
    /// The program's, as a shell would give it. None if `--timeout` ended it.
    pub status: Option<u8>,
    pub summary: Summary,
}

/// What a verdict needs of a report.
pub struct Summary {
    pub coverage: Coverage,
    pub findings: usize,
    pub spending: Spending,
    pub missing: Vec<String>,
}

impl Summary {
    pub fn of(report: &Report) -> Summary {
        Summary {
            coverage: report.coverage(),
            findings: report.findings.len(),
            spending: report.spending(),
            missing: report.missing.clone(),
        }
    }
}

/// Builds what needs building, records the program, and writes the files that were asked for.
pub fn run(request: &Request, audience: &dyn Audience) -> Result<Outcome> {
    let job = Job::prepare(request, audience)?;
    let mut command = job.program.command(request)?;
    patching::prepare_environment(&mut command, request, &job.program, &job.device)?;
    let mut settings = job.settings(None)?;
    if request.times_launches {
        settings.earlier_events = timing::time_launches(&job)?;
    }
    let ran = job.record(command, &settings)?;
    let summary = job.deliver(&ran, true)?;
    for (audit, recorded) in ran.audits.into_iter().zip(&ran.recordings) {
        let differences = audit.compare(&recorded.open("the recording")?, job.program.is_optimised);
        ensure!(differences.is_empty(), "the audit failed:\n  {}", differences.join("\n  "));
        audience.note("the audit found exactly the executed accesses in the recording");
    }
    Ok(Outcome { status: ran.status, summary })
}

/// The same under a debugger. Returns the debugger's status.
pub fn debug(request: &Request, debugging: &Debugging, audience: &dyn Audience) -> Result<u8> {
    let job = Job::prepare(request, audience)?;
    let start = debugging::prepare(&job, debugging)?;
    let settings = job.settings(Some(start.stops))?;
    let ran = job.record(start.command, &settings)?;
    for stop in settings.stops.iter().flat_map(Stops::never_hit) {
        audience.note(&format!("never reached: {stop}"));
    }
    // The user may never have started the program.
    if !ran.recordings.is_empty() {
        job.deliver(&ran, false)?;
    }
    Ok(ran.status.expect("a debugger has no time limit"))
}

/// A request whose program is ready to start.
struct Job<'r> {
    request: &'r Request,
    audience: &'r dyn Audience,
    delivery: Delivery,
    origin: Origin,
    device: Device,
    program: Program,
}

struct Ran {
    status: Option<u8>,
    recordings: Vec<Recorded>,
    audits: Vec<Audit>,
}

impl<'r> Job<'r> {
    /// What is wrong with the request is said before any work is done.
    fn prepare(request: &'r Request, audience: &'r dyn Audience) -> Result<Job<'r>> {
        let (origin, flags) = Origin::of(request)?;
        let delivery = Delivery::plan(&request.outputs, origin.stem())?;
        let mut inputs = flags.files_read();
        inputs.push(origin.path());
        inputs.extend(request.files_named());
        delivery.vet(&inputs)?;
        let device = Device::choose(request.device, audience)?;
        let program = Program::prepare(&origin, &flags, &request.recipe, &device, audience)?;
        Ok(Job { request, audience, delivery, origin, device, program })
    }

    fn settings(&self, stops: Option<Stops>) -> Result<record::Settings> {
        let ring_slots = match self.program.mode {
            Mode::Trace => 1 << (self.request.ring_bytes / record::SLOT_BYTES as u64).ilog2(),
            Mode::Profile => SPECIMEN_RING_SLOTS,
            Mode::Check => FEW_RING_SLOTS,
        };
        Ok(record::Settings {
            output: self.delivery.recording_path(),
            has_launcher: self.request.launcher.is_some(),
            max_bytes: self.request.max_bytes,
            ring_slots,
            filters: self.request.filters.clone(),
            info: self.info()?,
            library_directories: self.program.library_directories.clone(),
            loader: Box::new(loading::loader(
                &self.program,
                &self.device,
                &self.request.filters,
                self.request.recipe.values,
                stops.is_some(),
            )),
            stops,
            architecture: self.device.architecture().number,
            prefers_machine_code: self.request.prefers_machine_code(),
            earlier_events: Vec::new(),
            deadline: Deadline::after(self.request.timeout),
        })
    }

    /// What the recording says about its run.
    fn info(&self) -> Result<RunInfo> {
        let request = self.request;
        let text = |words: &[OsString]| Vec::from_iter(words.iter().map(|word| word.display().to_string()));
        let mut info = RunInfo::default();
        info.device = self.device.info();
        info.hardware = Some(self.device.hardware());
        info.directory = std::env::current_dir()?.display().to_string();
        info.filters = request.filters_as_typed.clone();
        // Under a launcher, each process says for itself what it is.
        if request.launcher.is_none() {
            info.target = [text(&request.recipe.words), request.recipe.options_as_typed()].concat();
            info.arguments = text(&request.arguments);
        }
        info.mode = self.program.mode;
        info.checks = self.program.checks;
        info.suppressions = request.suppressions.clone();
        info.hides_warnings = request.hides_warnings;
        Ok(info)
    }

    fn record(&self, command: Command, settings: &record::Settings) -> Result<Ran> {
        let watcher = Watcher::new(self.audience);
        // A debugger tells findings itself, by stopping at them.
        let announces = self.program.mode == Mode::Check && settings.stops.is_none();
        let observer: Option<&dyn record::Observer> = if announces { Some(&watcher) } else { None };
        let (recorded, audits) = self.device.serve(self.request, &self.program, command, |command| {
            record::record(command, settings, observer)
        })?;
        let (status, recordings) = recorded?;
        let mut status = Some(as_a_shell_gives(status));
        if let Some(limit) = settings.deadline.passed() {
            self.audience
                .note(&format!("the program was stopped, since it ran for longer than --timeout {limit:?}"));
            status = None;
        }
        Ok(Ran { status, recordings, audits })
    }

    /// There must be a recording.
    fn deliver(&self, ran: &Ran, with_summary: bool) -> Result<Summary> {
        let recordings = self.delivery.open(&ran.recordings)?;
        let mut report = Report::of(&recordings);
        if self.request.estimates_caches {
            report.estimate_caches(&recordings)?;
        }
        if with_summary {
            let mode = self.request.recipe.mode;
            self.audience.summary(&report, mode, ran.status.unwrap_or(0), self.delivery.keeps_recording())?;
        }
        // One file that cannot be written is no reason to lose the others.
        let reports = self.delivery.write_reports(&recordings, &report);
        self.audience.fates(&self.delivery.write_output(&ran.recordings, &recordings, &report)?);
        reports?;
        if let Some(reason) = ran.recordings.iter().find_map(|recorded| recorded.fatal.clone()) {
            bail!(reason);
        }
        Ok(Summary::of(&report))
    }
}

fn as_a_shell_gives(status: ExitStatus) -> u8 {
    match status.signal() {
        Some(signal) => 128 + signal as u8,
        None => status.code().unwrap_or(0) as u8,
    }
}
