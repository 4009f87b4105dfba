//! Appends frames to a recording, from any thread, until the size cap or the disk stops it.

use super::frame::{self, Kind};
use crate::model::{Event, RunInfo};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Under the cap, this much is kept for the events that explain the requests already written.
const EVENT_RESERVE: u64 = 1 << 20;
/// And this much for the frame that closes the recording.
const CLOSING_RESERVE: u64 = 1024;

pub struct Writer {
    max_bytes: u64,
    stopped: AtomicBool,
    state: Mutex<State>,
}

struct State {
    file: File,
    bytes: u64,
    requests: u64,
    stop_reason: Option<String>,
}

impl Writer {
    /// The least that is a recording.
    pub fn opening(info: RunInfo) -> io::Result<Vec<u8>> {
        Ok([frame::file_header(), pack_events(&[Event::Start(info)])?].concat())
    }

    /// Goes on with a file that holds an `opening`.
    pub fn after_opening(file: File, max_bytes: u64) -> io::Result<Writer> {
        let state = State { bytes: file.metadata()?.len(), file, requests: 0, stop_reason: None };
        Ok(Writer { max_bytes, stopped: AtomicBool::new(false), state: Mutex::new(state) })
    }

    /// Whether requests are no longer taken.
    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }

    /// Takes no more requests, and marks the recording incomplete for the first reason given.
    pub fn stop(&self, reason: String) {
        self.lock().stop_reason.get_or_insert(reason);
        self.stopped.store(true, Ordering::Relaxed);
    }

    pub fn write_events(&self, events: &[Event]) {
        if !events.is_empty() {
            self.append(pack_events(events), 0, CLOSING_RESERVE);
        }
    }

    pub fn write_requests(&self, encoder: &super::codec::Encoder) {
        if !self.is_stopped() {
            let reserve = CLOSING_RESERVE + EVENT_RESERVE.min(self.max_bytes / 8);
            self.append(pack_requests(encoder), encoder.requests(), reserve);
        }
    }

    /// Closes the recording. If the reason why it stopped early could not be written, returns that.
    pub fn finish(&self) -> Option<String> {
        let mut state = self.lock();
        let mut closing = Vec::new();
        if let Some(reason) = state.stop_reason.clone() {
            closing.push(Event::Gap { reason });
        }
        closing.push(Event::End { requests: state.requests });
        let error = pack_events(&closing).and_then(|frame| state.write(&frame)).err()?;
        Some(state.stop_reason.clone().unwrap_or_else(|| write_failure(&error)))
    }

    /// Stops the recording if the frame does not fit with `reserve` bytes to spare, or cannot be written.
    fn append(&self, frame: io::Result<Vec<u8>>, requests: u32, reserve: u64) {
        if let Err(reason) = self.try_append(frame, requests, reserve) {
            self.stop(reason);
        }
    }

    fn try_append(&self, frame: io::Result<Vec<u8>>, requests: u32, reserve: u64) -> Result<(), String> {
        let frame = frame.map_err(|error| write_failure(&error))?;
        let mut state = self.lock();
        if state.bytes + frame.len() as u64 + reserve > self.max_bytes {
            return Err(format!(
                "recording stopped at the size cap of {}; raise --max-size, or record less with --kernel, --launch or --block",
                crate::words::binary_size(self.max_bytes)
            ));
        }
        state.write(&frame).map_err(|error| write_failure(&error))?;
        state.requests += u64::from(requests);
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn write(&mut self, frame: &[u8]) -> io::Result<()> {
        if let Err(error) = self.file.write_all_at(frame, self.bytes) {
            // Dropping the part that was written may also make room for the closing frame.
            _ = self.file.set_len(self.bytes);
            return Err(error);
        }
        self.bytes += frame.len() as u64;
        Ok(())
    }
}

fn write_failure(error: &io::Error) -> String {
    format!("recording stopped: {error}; free some space, or name another place with -o")
}

fn pack_events(events: &[Event]) -> io::Result<Vec<u8>> {
    let mut lines = Vec::new();
    for event in events {
        serde_json::to_writer(&mut lines, event)?;
        lines.push(b'\n');
    }
    frame::pack(Kind::Events, events.len() as u32, &[&lines])
}

fn pack_requests(encoder: &super::codec::Encoder) -> io::Result<Vec<u8>> {
    let mut frames = frame::pack(Kind::Index, 1, &[&serde_json::to_vec(&encoder.index())?])?;
    frames.extend(encoder.with_parts(|parts| frame::pack(Kind::Requests, encoder.requests(), parts))?);
    Ok(frames)
}
