//! Lets a debugger or a test runner wait until every thread of the collector has put what it holds on disk.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

#[derive(Default)]
pub struct Checkpoint(Mutex<Vec<Weak<AtomicBool>>>);

/// One thread's part. The default is never asked.
#[derive(Default)]
pub struct Member(Arc<AtomicBool>);

impl Checkpoint {
    pub fn join(&self) -> Member {
        let member = Member::default();
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(Arc::downgrade(&member.0));
        member
    }

    pub fn wait_for_all(&self) {
        let members = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        for asked in members.iter().filter_map(Weak::upgrade) {
            asked.store(true, Ordering::Release);
        }
        while members.iter().filter_map(Weak::upgrade).any(|asked| asked.load(Ordering::Acquire)) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Member {
    pub fn is_asked(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }

    pub fn answer(&self) {
        self.0.store(false, Ordering::Release);
    }
}
