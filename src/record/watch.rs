//! Shows a recording to an observer while it is being written.

use super::file::RecordingFile;
use citrace::trace::Recording;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

/// Is handed all that a process has recorded so far.
pub trait Observer: Sync {
    /// Called now and then, if there is more.
    fn look_at(&self, so_far: &Recording);
    /// Called when the process asks for the errors that have occurred since it last did.
    fn answer_inquiry(&self, process: i32, so_far: &Recording) -> Vec<u8>;
}

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// Each look reads the whole file. Pausing this many times as long holds the cost to a twentieth of a core.
const PAUSE_PER_LOOK: u32 = 20;

pub fn during<T>(file: &RecordingFile, observer: &dyn Observer, work: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        // Nothing is sent: dropping the sender ends the watch at once.
        let (_running, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            let mut pause = SHORTEST_PAUSE;
            let mut bytes_seen = 0;
            while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let began = Instant::now();
                let bytes = file.bytes().unwrap_or(bytes_seen);
                if bytes != bytes_seen
                    && let Ok(recording) = file.open_live()
                {
                    observer.look_at(&recording);
                    bytes_seen = bytes;
                }
                pause = SHORTEST_PAUSE.max(began.elapsed() * PAUSE_PER_LOOK);
            }
        });
        work()
    })
}
