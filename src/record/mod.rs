//! Starts a program and collects a recording from each of its processes that uses CUDA.
//!
//! This is the collector. The shim, which is preloaded into the program, connects to its socket. For each process a
//! `session` takes the host's calls from there, and a `drain` for each CUDA context takes the kernels' records from the
//! `ring`s in shared memory. Both write to the process's `file`.

mod checkpoint;
mod counters;
mod deadline;
mod drain;
mod events;
mod file;
mod images;
mod modules;
mod patched;
mod process;
mod progress;
mod ring;
mod session;
mod signals;
mod stops;
mod variables;
mod watch;

pub use crate::abi::channel::SLOT_BYTES;
pub use deadline::Deadline;
pub use stops::Stops;
pub use watch::Observer;

use crate::abi::framing::{Body, Message};
use crate::abi::message::{self, Debugger, FindUnits, Hello, NO_RANK, SOCKET_VARIABLE};
use crate::support::listener::Listener;
use anyhow::{Context, Result};
use citrace::model::{Checks, Event, RunInfo};
use citrace::trace::writer::Writer;
use citrace::trace::{self, Recording};
use file::RecordingFile;
use std::ops::RangeInclusive;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex, PoisonError};

#[derive(Clone)]
pub struct Filters {
    pub kernel: Option<regex::Regex>,
    pub launches: RangeInclusive<u64>,
    pub blocks: RangeInclusive<u64>,
    /// A bit per space.
    pub spaces: u32,
    /// The share of blocks that is recorded, above 0 and up to 1.
    pub sample: f64,
}

impl Filters {
    pub fn skips_some_blocks(&self) -> bool {
        [&self.launches, &self.blocks] != [&(0..=u64::MAX); 2] || self.sample < 1.0
    }
}

pub struct Settings {
    /// Where the recording lies, from the moment that a process uses CUDA. With None it has no name.
    pub output: Option<PathBuf>,
    /// The program is one such as ctest, which starts those that are recorded.
    pub has_launcher: bool,
    pub max_bytes: u64,
    /// Per multiprocessor; a power of two.
    pub ring_slots: u32,
    pub filters: Filters,
    pub info: RunInfo,
    /// Host code below these is not the user's own.
    pub library_directories: Vec<PathBuf>,
    /// If the program is run by a debugger.
    pub stops: Option<Stops>,
    pub loader: Box<dyn Loading>,
    /// The device's, as a number such as 90.
    pub architecture: u32,
    /// Kernels are patched even if they have PTX.
    pub prefers_machine_code: bool,
    pub deadline: Deadline,
    /// What was found before the run, each for the recording of a rank. The first recording takes what has none.
    pub earlier_events: Vec<(Option<u64>, Event)>,
}

/// Instruments the images that processes load.
pub trait Loading: Send + Sync {
    /// The file that takes the place of `image`, as `image::substitute` lays it out. An error says why there is none.
    /// `hints` is what a framework knows of its kernel: the source's path, and then the names of the parameters.
    fn substitute_for(&self, image: &[u8], hints: &[&str]) -> Result<PathBuf>;
    /// The same for a unit that cudainstr built into the file at `path`, for more checks than this run makes.
    fn lean_substitute_for(&self, path: &Path, unit: u64) -> Result<PathBuf>;
    /// The cubin that takes the place of `image`, if one of the kernels that are wanted has spills.
    fn with_unmarked_spills(&self, image: &[u8], is_wanted: &dyn Fn(&str) -> bool)
    -> Result<Option<PathBuf>>;
    /// Takes note that `image` was compiled or linked from `inputs`.
    fn keep_inputs(&self, image: &[u8], inputs: &[&[u8]]) -> Result<()>;
}

impl Settings {
    fn takes_kernel(&self, symbol: &str) -> bool {
        self.filters
            .kernel
            .as_ref()
            .is_none_or(|pattern| pattern.is_match(&citrace::model::short_name(symbol)))
    }

    /// A bit for each check that is asked for and has hooks.
    fn device_checks(&self) -> u32 {
        self.info.checks.0 & Checks::ON_DEVICE.0
    }
}

pub struct Recorded {
    pub file: RecordingFile,
    /// No process used CUDA, and the file only says so. It has taken no other file's place.
    pub is_placeholder: bool,
    /// What `with_label` put into the name, for any process but the first outside MPI.
    pub label: Option<String>,
    /// Why the recording stopped, if there was no room to say so in it.
    unwritten_gap: Option<String>,
    /// Why the device could not go on with the process.
    pub fatal: Option<String>,
}

impl Recorded {
    /// `name` is what reports call it.
    pub fn open(&self, name: &str) -> Result<Recording, trace::Error> {
        let recording = self.file.open(name)?;
        if let Some(reason) = &self.unwritten_gap {
            recording.add_gap(reason);
        }
        Ok(recording)
    }
}

/// `a.citrace` with the label `rank1` is `a.rank1.citrace`.
pub fn with_label(path: &Path, label: Option<&str>) -> PathBuf {
    let Some(label) = label else { return path.to_owned() };
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!(".{label}"));
    path.with_file_name(name).with_added_extension(path.extension().unwrap_or_default())
}

/// Runs `program`, which must have the shim preloaded. Outside a debugger there is always a recording.
pub fn record(
    mut program: Command,
    settings: &Settings,
    observer: Option<&dyn Observer>,
) -> Result<(ExitStatus, Vec<Recorded>)> {
    let listener = Listener::new().context("cannot open the collector's socket")?;
    let mut child = program
        .env(SOCKET_VARIABLE, &listener.name)
        .spawn()
        .with_context(|| format!("cannot start {}", program.get_program().display()))?;
    // The command may hold the end of a pipe, whose reader waits for it to close.
    drop(program);
    process::allow_many_open_files();
    let labels = Labels::default();
    let wait = || {
        let _forwarding = signals::Forwarding::to(child.id());
        settings.deadline.covering(child.id() as i32, || child.wait())
    };
    let serve = |socket, process| serve(&socket, process, settings, observer, &labels);
    let (status, served) = settings.deadline.during(|| listener.serve_during(serve, wait));
    let mut recordings = served.into_iter().filter_map(Result::transpose).collect::<Result<Vec<_>>>()?;
    if recordings.is_empty() && settings.stops.is_none() {
        recordings.push(placeholder(settings)?);
    }
    Ok((status?, recordings))
}

/// The labels that recordings have taken.
#[derive(Default)]
struct Labels(Mutex<Vec<Option<String>>>);

impl Labels {
    fn take(&self, process: i32, rank: Option<u64>) -> Option<String> {
        let mut taken = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let preferred = [rank.map(|rank| format!("rank{rank}")), Some(format!("pid{process}"))];
        let label = match preferred.into_iter().find(|label| !taken.contains(label)) {
            Some(label) => label,
            // A process that calls exec comes back under the same id.
            None => Some(format!("pid{process}-{}", taken.len())),
        };
        taken.push(label.clone());
        label
    }
}

/// Serves one connection. Its first message tells what it is for.
fn serve(
    mut socket: &UnixStream,
    process: i32,
    settings: &Settings,
    observer: Option<&dyn Observer>,
    labels: &Labels,
) -> Result<Option<Recorded>> {
    let Ok(first) = Message::read(&mut socket) else { return Ok(None) };
    if let Ok(Hello { rank }) = first.body() {
        let rank = (rank != NO_RANK).then_some(rank);
        let label = labels.take(process, rank);
        let record = || record_process(socket, process, rank, label, settings, observer);
        return settings.deadline.covering(process, record).map(Some);
    }
    // These fail only when the other end has gone, and then nobody waits for an answer.
    let _hangup = match (first.kind, &settings.stops) {
        (FindUnits::KIND, _) => modules::find_units(first.path(), settings).send(socket, None),
        (message::Load::KIND, _) => modules::substitute_for(&first.text, settings).send(socket, None),
        (message::LoadLean::KIND, _) => {
            modules::lean_substitute_for(&first.text, settings).send(socket, None)
        }
        (message::Made::KIND, _) => modules::note_inputs(&first.text, settings).send(socket, None),
        (Debugger::KIND, Some(stops)) => stops.serve(socket, first),
        _ => Ok(()),
    };
    Ok(None)
}

fn record_process(
    socket: &UnixStream,
    process: i32,
    rank: Option<u64>,
    label: Option<String>,
    settings: &Settings,
    observer: Option<&dyn Observer>,
) -> Result<Recorded> {
    let mut info = settings.info.clone();
    info.rank = rank;
    if settings.has_launcher {
        process::describe(process, &mut info);
    }
    let path = settings.output.as_deref().map(|output| with_label(output, label.as_deref()));
    let (file, writer) = start_recording(path, info, settings)?;
    let is_first = label.is_none() || rank == Some(0);
    let is_own =
        |(wanted, _): &&(Option<u64>, Event)| if wanted.is_some() { *wanted == rank } else { is_first };
    writer.write_events(&Vec::from_iter(
        settings.earlier_events.iter().filter(is_own).map(|(_, event)| event.clone()),
    ));
    if let Some(stops) = &settings.stops {
        stops.add_recording(process, file.path_of_descriptor());
    }
    let new_errors = || match (observer, file.open_live()) {
        (Some(observer), Ok(so_far)) => observer.answer_inquiry(process, &so_far),
        _ => Vec::new(),
    };
    let session = || session::Session::serve(settings, socket, process, writer.clone(), &new_errors);
    let fatal = match observer {
        Some(observer) => watch::during(&file, observer, session),
        None => session(),
    };
    Ok(Recorded { file, is_placeholder: false, label, unwritten_gap: writer.finish(), fatal })
}

fn placeholder(settings: &Settings) -> Result<Recorded> {
    let (file, writer) = start_recording(None, settings.info.clone(), settings)?;
    // The shim never sees a process that starts without its environment, so this cannot be called complete.
    let reason = "no process allocated or launched through CUDA; if one should have, see that it inherits LD_PRELOAD and LD_LIBRARY_PATH".into();
    writer.write_events(&[Event::Gap { reason }]);
    Ok(Recorded { file, is_placeholder: true, label: None, unwritten_gap: writer.finish(), fatal: None })
}

fn start_recording(
    path: Option<PathBuf>,
    info: RunInfo,
    settings: &Settings,
) -> Result<(RecordingFile, Arc<Writer>)> {
    let failure = match &path {
        Some(path) => format!("cannot write {}; name another place with -o", path.display()),
        None => "cannot write a temporary file; name another folder with TMPDIR".into(),
    };
    let file = RecordingFile::create(path, info).context(failure)?;
    let writer = Arc::new(file.writer(settings.max_bytes)?);
    Ok((file, writer))
}
