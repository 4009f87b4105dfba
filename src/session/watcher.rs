//! Tells what `check` finds while the program runs: to the user, and to a process that asks.

use super::Audience;
use crate::record::Observer;
use crate::report::findings::live::{Announcer, Tally};
use citrace::trace::Recording;
use rustc_hash::FxHashMap;
use std::sync::{Mutex, PoisonError};

pub struct Watcher<'a> {
    audience: &'a dyn Audience,
    announcer: Announcer,
    /// By process.
    tallies: Mutex<FxHashMap<i32, Tally>>,
}

impl<'a> Watcher<'a> {
    pub fn new(audience: &'a dyn Audience) -> Self {
        Watcher { audience, announcer: Announcer::default(), tallies: Mutex::default() }
    }
}

impl Observer for Watcher<'_> {
    fn look_at(&self, so_far: &Recording) {
        for sentence in self.announcer.news_in(so_far) {
            self.audience.note(&sentence);
        }
    }

    fn answer_inquiry(&self, process: i32, so_far: &Recording) -> Vec<u8> {
        let mut tallies = self.tallies.lock().unwrap_or_else(PoisonError::into_inner);
        tallies.entry(process).or_default().errors_since_last(so_far)
    }
}
