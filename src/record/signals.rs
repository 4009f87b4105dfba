//! Keeps cudainstr alive through the signals that end the program, so that it can close the recording.

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use std::sync::atomic::{AtomicI32, Ordering};

static PROGRAM: AtomicI32 = AtomicI32::new(0);

/// Passes signals on to a process until it is dropped.
pub struct Forwarding(Vec<(Signal, SigAction)>);

extern "C" fn forward(signal: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid `info`, and kill is async-signal-safe.
    unsafe {
        // Ctrl-C comes from the terminal, which sends it to the program too.
        let from_terminal = (*info).si_code == libc::SI_KERNEL;
        if !from_terminal && signal != libc::SIGXFSZ {
            libc::kill(PROGRAM.load(Ordering::Relaxed), signal);
        }
    }
}

impl Forwarding {
    pub fn to(program: u32) -> Forwarding {
        PROGRAM.store(program as i32, Ordering::Relaxed);
        let action = SigAction::new(
            SigHandler::SigAction(forward),
            SaFlags::SA_RESTART | SaFlags::SA_SIGINFO,
            SigSet::empty(),
        );
        let mut replaced = Vec::new();
        for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT, Signal::SIGXFSZ] {
            // SAFETY: the handler only makes async-signal-safe calls.
            let Ok(previous) = (unsafe { sigaction(signal, &action) }) else { continue };
            // Catching SIGXFSZ turns a file size limit into a failed write, like a full disk. It stays caught, since
            // the last frames are written after the program has gone.
            if signal != Signal::SIGXFSZ {
                replaced.push((signal, previous));
            }
        }
        Forwarding(replaced)
    }
}

impl Drop for Forwarding {
    fn drop(&mut self) {
        for (signal, action) in &self.0 {
            // SAFETY: this puts back what was there.
            _ = unsafe { sigaction(*signal, action) };
        }
    }
}
