//! Serves the shim of one process, and writes that process's recording.

use super::checkpoint::Checkpoint;
use super::drain::{Drain, EVENTS_PER_FRAME};
use super::images::Images;
use super::modules::LoadedUnits;
use super::progress::Progress;
use super::ring::Channel;
use super::{Settings, counters, events, patched, variables};
use crate::abi::framing::{Body, Message, list_in, malformed};
use crate::abi::message::{
    Caller, Close, Counts, Describe, Errors, Fatal, FindFinished, FindVariables, Finished, Goodbye, Image,
    Inquiry, Launch, Module, Open, Opened, Selection, Welcome,
};
use crate::support::listener;
use citrace::model::{Check, Event, HostLine, LEFT_OUT_BY_NAME, Mode, shown_path};
use citrace::trace::writer::Writer;
use rustc_hash::FxHashMap;
use std::io::{self, BufReader, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

const FLUSH_INTERVAL: Duration = Duration::from_millis(250);
const IDLE_AFTER: Duration = Duration::from_millis(20);

pub struct Session<'s> {
    settings: &'s Settings,
    socket: &'s UnixStream,
    process: i32,
    writer: Arc<Writer>,
    images: Images<'s>,
    units: LoadedUnits,
    /// By context.
    drains: FxHashMap<u32, Drain>,
    /// The drains are its members, unless they are a debugger's.
    checkpoint: Checkpoint,
    new_errors: &'s dyn Fn() -> Vec<u8>,
    /// The line of Python that the next message comes from.
    python_caller: Option<HostLine>,
    events: Vec<Event>,
    /// For the check of streams.
    progress: Option<Progress>,
    said_goodbye: bool,
    fatal: Option<String>,
}

impl<'s> Session<'s> {
    /// Returns when the process has closed its socket and its rings are empty, with the reason if its device gave up.
    pub fn serve(
        settings: &'s Settings,
        socket: &'s UnixStream,
        process: i32,
        writer: Arc<Writer>,
        new_errors: &'s dyn Fn() -> Vec<u8>,
    ) -> Option<String> {
        let mut session = Session {
            settings,
            socket,
            process,
            writer,
            images: Images::new(&settings.library_directories),
            units: LoadedUnits::default(),
            drains: FxHashMap::default(),
            checkpoint: Checkpoint::default(),
            new_errors,
            python_caller: None,
            events: Vec::new(),
            progress: settings.info.checks.has(Check::Streams).then(Progress::default),
            said_goodbye: false,
            fatal: None,
        };
        let outcome = session.reply(welcome(settings)).and_then(|()| session.read_messages());
        session.note_ending(outcome);
        for context in Vec::from_iter(session.drains.keys().copied()) {
            session.add_kept_counts(context);
        }
        session.flush();
        session.fatal
    }

    /// Notes what the way in which the link ended has cost the recording.
    fn note_ending(&mut self, outcome: io::Result<()>) {
        const HANGUPS: [ErrorKind; 3] =
            [ErrorKind::UnexpectedEof, ErrorKind::ConnectionReset, ErrorKind::BrokenPipe];
        if let Err(error) = outcome
            && !HANGUPS.contains(&error.kind())
        {
            self.add_gap(format!("recording stopped, because the link to the program failed: {error}"));
        } else if !self.said_goodbye && !self.drains.is_empty() {
            let loss = match self.settings.info.mode {
                Mode::Profile => "only its launches that finished are counted",
                _ => "its last kernels may be cut short",
            };
            self.add_gap(format!("the program was killed or left without its exit handlers, so {loss}"));
        }
    }

    fn read_messages(&mut self) -> io::Result<()> {
        let mut incoming = BufReader::with_capacity(1 << 16, self.socket);
        let mut flushed = Instant::now();
        let checkpoint =
            self.settings.stops.as_ref().map(|stops| stops.checkpoint.join()).unwrap_or_default();
        loop {
            let is_asked = checkpoint.is_asked();
            let is_idle = incoming.buffer().is_empty() && !listener::is_readable(self.socket, IDLE_AFTER);
            let is_due = flushed.elapsed() > FLUSH_INTERVAL || self.events.len() >= EVENTS_PER_FRAME;
            if is_due || (is_asked && is_idle) {
                self.flush();
                flushed = Instant::now();
            }
            if !is_idle {
                self.handle(&Message::read(&mut incoming)?)?;
            } else if is_asked {
                checkpoint.answer();
            }
        }
    }

    fn handle(&mut self, message: &Message) -> io::Result<()> {
        let text = (message.kind == Launch::KIND).then(|| message.text());
        let kernel = text.as_deref().and_then(|text| text.lines().next());
        let at = self.python_caller.take().or_else(|| self.images.caller(&message.frames, kernel));
        match message.kind {
            Caller::KIND => self.note_caller(message.body()?, message.path()),
            Inquiry::KIND => self.answer_inquiry()?,
            Image::KIND => self.add_image(message.body()?, message.path()),
            Module::KIND => self.load_module(message.body()?, &list_in(&message.text)?)?,
            Describe::KIND => self.load_patched(&message.text)?,
            FindVariables::KIND => self.reply(variables::listed_in(&message.text))?,
            FindFinished::KIND => self.tell_finished(list_in(&message.text)?)?,
            Open::KIND => self.open_context(message.body()?)?,
            Close::KIND => self.close_context(message.body()?),
            Counts::KIND => self.add_counts(message.body()?, &message.text)?,
            Goodbye::KIND => self.said_goodbye = true,
            Fatal::KIND => self.note_fatal(&message.text(), at),
            _ => self.add_event(events::event_of(message, at)?),
        }
        Ok(())
    }

    fn note_caller(&mut self, Caller { line }: Caller, file: &Path) {
        let file = path_clean::clean(file).to_string_lossy().into_owned();
        self.python_caller = Some(HostLine::new(file, line as u32));
    }

    fn answer_inquiry(&mut self) -> io::Result<()> {
        self.checkpoint.wait_for_all();
        self.flush();
        self.reply(Message::new(Errors {}).with(&(self.new_errors)()[..]))
    }

    fn add_image(&mut self, Image { bias, start, end }: Image, path: &Path) {
        self.images.add(path, bias, start, end);
    }

    fn load_module(&mut self, module: Module, ids: &[u64]) -> io::Result<()> {
        let path = self.images.path_at(module.address).map(ToOwned::to_owned).unwrap_or_default();
        if let Err(error) = self.units.load(&path, ids, &self.writer) {
            self.add_gap(format!("{error:#}"));
        }
        if let Some(reason) = self.units.mismatch(&path, ids, self.settings) {
            self.add_gap(reason);
            return self.reply(Message::new(Selection { is_left_out: 1, is_filtered: 0 }));
        }
        if self.progress.is_some() && self.units.lacks_check_of_streams(ids) {
            let text = format!(
                "{} has kernels that are built without the check streams; build it again to have them checked",
                path.display()
            );
            self.events.push(Event::Notice { text });
        }
        let pattern = self.settings.filters.kernel.as_ref();
        let selected = pattern.map(|pattern| self.units.kernels_matching(ids, pattern)).unwrap_or_default();
        let selection = Selection { is_left_out: 0, is_filtered: pattern.is_some().into() };
        self.reply(Message::new(selection).with(&selected))
    }

    fn load_patched(&mut self, text: &[u8]) -> io::Result<()> {
        let answer = patched::describe(text, &mut self.units, self.settings, &self.writer);
        self.reply(answer)
    }

    fn add_event(&mut self, mut event: Event) {
        if let Event::Launch(launch) = &mut event
            && !launch.instrumented
            && !self.settings.takes_kernel(&launch.symbol)
        {
            launch.reason = Some(LEFT_OUT_BY_NAME.into());
        }
        if let Some(progress) = &mut self.progress {
            progress.add(&event);
        }
        self.events.push(event);
    }

    fn tell_finished(&self, mut marks: Vec<u64>) -> io::Result<()> {
        marks.retain(|&mark| self.progress.as_ref().is_none_or(|progress| progress.is_finished(mark)));
        self.reply(Message::new(Finished {}).with(&marks))
    }

    fn open_context(&mut self, Open { context, rings }: Open) -> io::Result<()> {
        let keeps_sums = self.settings.info.mode == Mode::Profile;
        let channel = Channel::new(context, rings as usize, self.settings.ring_slots, keeps_sums)?;
        let stops = self.settings.stops.as_ref();
        let checkpoint = stops.map_or(&self.checkpoint, |stops| &stops.checkpoint);
        let drain = Drain::start(channel, &self.writer, checkpoint, stops.is_some());
        if let Some(stops) = stops {
            stops.add_context(self.process, &drain.channel);
        }
        Message::new(Opened {}).send(self.socket, Some(&drain.channel.file))?;
        self.drains.insert(context, drain);
        Ok(())
    }

    fn close_context(&mut self, Close { context, device }: Close) {
        self.add_kept_counts(context);
        // Dropping it empties its rings, so their records come before the reset.
        self.drains.remove(&context);
        self.events.push(Event::Reset { device });
    }

    fn add_counts(&mut self, counts: Counts, text: &[u8]) -> io::Result<()> {
        let unit = self.units.owner_of(counts.function).ok_or_else(malformed)?;
        let decoded =
            counters::decode(unit, counts, text, self.settings.filters.spaces).ok_or_else(malformed)?;
        self.events.push(Event::Counts(decoded));
        Ok(())
    }

    /// These stand in where a fault or a kill took the final ones.
    fn add_kept_counts(&mut self, context: u32) {
        let kept = self.drains.get(&context).and_then(|drain| drain.channel.kept());
        for (counts, text) in kept.map(counters::kept_in).unwrap_or_default() {
            if self.add_counts(counts, &text).is_err() {
                self.add_gap("some sums are lost, because a stray store by the program hit them".into());
            }
        }
    }

    fn note_fatal(&mut self, cause: &str, at: Option<HostLine>) {
        let reason = match at {
            Some(at) => {
                format!("{}:{}: {cause}", shown_path(&at.file, &self.settings.info.directory), at.line)
            }
            None => cause.to_owned(),
        };
        self.said_goodbye = true;
        self.fatal = Some(reason.clone());
        self.add_gap(reason);
    }

    fn reply(&self, message: Message) -> io::Result<()> {
        message.send(self.socket, None)
    }

    fn add_gap(&mut self, reason: String) {
        self.events.push(Event::Gap { reason });
    }

    fn flush(&mut self) {
        self.writer.write_events(&std::mem::take(&mut self.events));
    }
}

fn welcome(settings: &Settings) -> Message {
    let filters = &settings.filters;
    // The hooks number blocks in 32 bits.
    let clamped = |block: u64| u32::try_from(block).unwrap_or(u32::MAX);
    Message::new(Welcome {
        first_launch: *filters.launches.start(),
        last_launch: *filters.launches.end(),
        first_block: clamped(*filters.blocks.start()),
        last_block: clamped(*filters.blocks.end()),
        spaces: filters.spaces,
        ring_slots: settings.ring_slots,
        mode: settings.info.mode.into(),
        checks: settings.device_checks(),
        is_debugged: settings.stops.is_some().into(),
        is_simulated: settings.info.device.simulated.into(),
        unsampled: ((1.0 - filters.sample) * 2f64.powi(32)).min(u32::MAX.into()) as u64,
    })
}
