//! Serves the shim of one process, and writes that process's recording.

use super::Settings;
use super::drain::Drain;
use super::images::Images;
use super::ring::Channel;
use super::wire;
use crate::image::embedded;
use crate::support::listener::{self, Message};
use citrace::model::*;
use citrace::trace::writer::Writer;
use rustc_hash::FxHashMap;
use std::ffi::OsString;
use std::io::{self, BufReader};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

const FLUSH_INTERVAL: Duration = Duration::from_millis(250);
const IDLE_AFTER: Duration = Duration::from_millis(20);
const EVENTS_PER_FRAME: usize = 16384;

pub struct Session<'s> {
    settings: &'s Settings,
    socket: &'s UnixStream,
    process: i32,
    writer: Arc<Writer>,
    images: Images<'s>,
    units: std::collections::BTreeMap<u64, Unit>,
    drains: FxHashMap<u64, Drain>,
    events: Vec<Event>,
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
    ) -> Option<String> {
        let images = Images::new(&settings.library_directories);
        let (units, drains, events) = Default::default();
        let mut session = Session {
            settings,
            socket,
            process,
            writer,
            images,
            units,
            drains,
            events,
            said_goodbye: false,
            fatal: None,
        };
        let filters = &settings.filters;
        let (blocks, launches) = (&filters.blocks, &filters.launches);
        let block_bounds = [*blocks.start(), *blocks.end()].map(|block| block.min(u32::MAX.into()));
        let welcome = [
            filters.spaces.into(),
            block_bounds[0],
            block_bounds[1],
            *launches.start(),
            *launches.end(),
            settings.ring_slots.into(),
            settings.stops.is_some().into(),
            settings.info.mode as u64,
            (settings.info.checks.0 & Checks::ON_DEVICE.0).into(),
        ];
        if let Err(error) = session.reply(&welcome).and_then(|()| session.read_messages())
            && !matches!(
                error.kind(),
                io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe
            )
        {
            session.add_gap(format!("recording stopped, because the link to the program failed: {error}"));
        } else if !session.said_goodbye && !session.drains.is_empty() {
            let loss = if settings.info.mode == Mode::Profile {
                "its counters were not read"
            } else {
                "its last kernels may be cut short"
            };
            session.add_gap(format!("the program was killed or left without its exit handlers, so {loss}"));
        }
        session.flush();
        session.fatal
    }

    fn read_messages(&mut self) -> io::Result<()> {
        let mut incoming = BufReader::with_capacity(1 << 16, self.socket);
        let (mut flushed, checkpoint) = (Instant::now(), self.settings.join_checkpoint());
        loop {
            let is_asked = checkpoint.is_asked();
            let is_idle = incoming.buffer().is_empty() && !listener::is_readable(self.socket, IDLE_AFTER);
            if flushed.elapsed() > FLUSH_INTERVAL
                || self.events.len() >= EVENTS_PER_FRAME
                || is_asked && is_idle
            {
                self.flush();
                flushed = Instant::now();
            }
            if !is_idle {
                self.handle(Message::read(&mut incoming)?)?;
            } else if is_asked {
                checkpoint.answer();
            }
        }
    }

    fn handle(&mut self, message: Message) -> io::Result<()> {
        let malformed = || io::Error::new(io::ErrorKind::InvalidData, "a malformed message");
        let at = self.images.caller(&message.frames);
        let event = match (message.kind, &message.values[..]) {
            (wire::IMAGE, &[bias, start, end]) => {
                let path = std::path::PathBuf::from(OsString::from_vec(message.text));
                if !self.images.add(&path, bias, start, end) || !embedded::has_hidden_kernels(&path) {
                    return Ok(());
                }
                let name = path.file_name().unwrap_or_default().display();
                Event::Gap {
                    reason: format!(
                        "{name} has its own copy of the CUDA runtime, so any kernels that it launched are not instrumented"
                    ),
                }
            }
            (wire::MODULE, &[address]) => return self.load_module(address, &listener::words(&message.text)),
            (wire::OPEN, &[context, rings]) => return self.open_context(context, rings),
            (wire::GOODBYE, []) => return Ok(self.said_goodbye = true),
            (wire::CLOSE, &[context, device]) => {
                self.drains.remove(&context);
                Event::Reset { device: device as u32 }
            }
            (
                wire::LAUNCH,
                &[
                    context,
                    device,
                    instrumented,
                    gx,
                    gy,
                    gz,
                    bx,
                    by,
                    bz,
                    shared_bytes,
                    stream,
                    first_key,
                    keys,
                ],
            ) => {
                let [grid, block] =
                    [[gx, gy, gz], [bx, by, bz]].map(|extent| extent.map(|length| length as u32));
                let (context, device, instrumented) = (context as u32, device as u32, instrumented != 0);
                Event::Launch(HostLaunch {
                    context,
                    device,
                    symbol: message.text(),
                    instrumented,
                    grid,
                    block,
                    shared_bytes,
                    stream,
                    at,
                    replay_keys: (keys != 0).then_some([first_key as u32, keys as u32]),
                })
            }
            (wire::ALLOCATION, &[device, address, size, kind]) => {
                let kind = *wire::ALLOCATION_KINDS.get(kind as usize).ok_or_else(malformed)?;
                let symbol = Some(message.text()).filter(|symbol| !symbol.is_empty());
                Event::Allocation(NewAllocation { device: device as u32, address, size, kind, symbol, at })
            }
            (wire::COUNTS, &[kernel, owner, cells]) => {
                let (_, unit) = self.units.range(..=owner).next_back().ok_or_else(malformed)?;
                let counts = super::counters::decode(
                    unit,
                    kernel,
                    owner,
                    cells as usize,
                    &listener::words(&message.text),
                    self.settings.filters.spaces,
                );
                Event::Counts(counts.ok_or_else(malformed)?)
            }
            (wire::NOTE, &[number]) => {
                Event::Note { number, at, symbol: Some(message.text()).filter(|symbol| !symbol.is_empty()) }
            }
            (wire::HOST_FINDING, &[verdict, address, size, object_start, object_size, made, freed]) => {
                let verdict = Verdict::from_number(verdict).ok_or_else(malformed)?;
                Event::HostFinding {
                    evidence: Evidence { verdict, address, size, object_start, object_size, made, freed },
                    at,
                }
            }
            (wire::FAILURE, &[verdict]) => {
                let failure = Failure::from_message(verdict, &message.text()).ok_or_else(malformed)?;
                Event::Failure { failure, at }
            }
            (wire::FINDING_COUNT, &[context, index, count]) => {
                Event::FindingCount { context: context as u32, index, count }
            }
            (wire::FREE, &[address]) => Event::Free { address, at },
            (
                wire::COPY,
                &[
                    direction,
                    destination,
                    source,
                    bytes,
                    stream,
                    width,
                    height,
                    to_pitch,
                    from_pitch,
                    to_slice,
                    from_slice,
                ],
            ) => {
                let rows = (width != 0).then_some(Rows {
                    width,
                    height,
                    pitches: [to_pitch, from_pitch],
                    slice_pitches: [to_slice, from_slice],
                });
                let direction = *wire::DIRECTIONS.get(direction as usize).ok_or_else(malformed)?;
                let mut transfer = Transfer::new(direction, bytes, stream);
                transfer.destination = (destination != 0).then_some(destination);
                transfer.source = (source != 0).then_some(source);
                transfer.at = at;
                transfer.rows = rows;
                Event::Copy(transfer)
            }
            (wire::FATAL, []) => {
                let place = at.map(|at| {
                    format!("{}:{}: ", shown_path(&at.file, &self.settings.info.directory), at.line)
                });
                (self.said_goodbye, self.fatal) = (true, Some(place.unwrap_or_default() + &message.text()));
                Event::Gap { reason: self.fatal.clone().unwrap_or_default() }
            }
            (wire::GAP, []) => Event::Gap { reason: message.text() },
            _ => return Err(malformed()),
        };
        self.events.push(event);
        Ok(())
    }

    fn load_module(&mut self, address: u64, ids: &[u64]) -> io::Result<()> {
        let path = self.images.path_at(address).map(ToOwned::to_owned).unwrap_or_default();
        let wanted = |id| ids.contains(&id) && !self.units.contains_key(&id);
        match embedded::read(&path, wanted) {
            Ok(found) => {
                for embedded::Entry { unit, .. } in found {
                    self.units.insert(unit.id, unit.clone());
                    self.writer.write_events(&[Event::Unit(Unit { counters: Vec::new(), ..unit })]);
                }
            }
            Err(error) => self.add_gap(format!("{error:#}")),
        }
        let wanted = self.settings.info.mode;
        if let Some(other) = ids.iter().filter_map(|id| self.units.get(id)?.mode).find(|&mode| mode != wanted)
        {
            self.add_gap(format!(
                "{} has code that is built with --mode {}, and is left out; build it with --mode {}",
                path.display(),
                other.name(),
                wanted.name()
            ));
            return self.reply(&[]);
        }
        let built = ids.iter().filter_map(|id| self.units.get(id)).filter(|unit| unit.mode.is_some());
        let lacking = Checks(built.fold(0, |lacking, unit| {
            lacking | self.settings.info.checks.0 & Checks::ON_DEVICE.0 & !unit.checks.0
        }));
        if lacking.0 != 0 {
            self.add_gap(format!("{} has code that is built without the checks {}; build it again, or leave them out of --checks", path.display(), lacking.names().join(",")));
            return self.reply(&[]);
        }
        let Some(pattern) = &self.settings.filters.kernel else { return self.reply(&[0]) };
        let kernels = ids.iter().filter_map(|id| Some((*id..).zip(&self.units.get(id)?.kernels))).flatten();
        let mut selected: Vec<_> =
            kernels.filter(|(_, symbol)| pattern.is_match(&short_name(symbol))).map(|(id, _)| id).collect();
        selected.sort_unstable();
        self.reply(&[&[1], &selected[..]].concat())
    }

    fn open_context(&mut self, context: u64, rings: u64) -> io::Result<()> {
        let drain = Drain::start(
            Channel::new(context as u32, rings as usize, self.settings.ring_slots)?,
            &self.writer,
            self.settings,
        );
        if let Some(stops) = &self.settings.stops {
            stops.add_context(self.process, &drain.channel);
        }
        Message::default().send(self.socket, Some(&drain.channel.file))?;
        self.drains.insert(context, drain);
        Ok(())
    }

    fn reply(&mut self, words: &[u64]) -> io::Result<()> {
        Message { values: words.into(), ..Message::default() }.send(self.socket, None)
    }

    fn add_gap(&mut self, reason: String) {
        self.events.push(Event::Gap { reason });
    }

    fn flush(&mut self) {
        self.writer.write_events(&std::mem::take(&mut self.events));
    }
}
