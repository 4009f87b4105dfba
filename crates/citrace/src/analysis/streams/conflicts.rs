//! Judges the touches of some bytes against each other. `check` and `query` differ only in where they get those.
//!
//! A history is the touches that a later one could still race with. Work that signals is excused as a whole: if one kernel
//! raises a flag after a fence and another polls that flag, all that the first did counts as before what the second does
//! after it has polled. That can hide a race, and never invents one.

use super::order::WorkId;
use super::timeline::{Span, Timeline};
use crate::model::{Op, Sharing};
use crate::trace::{Launch, SiteInfo};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// A history keeps only so many readers that nothing orders.
const LONGEST_HISTORY: usize = 256;
/// Only so many signals after a touch are tried as its excuse.
const MOST_SIGNALS_TRIED: usize = 256;

#[derive(Clone, Copy)]
pub enum Actor<'r> {
    /// `who` has the block and the thread, if they are known.
    Thread {
        launch: &'r Launch,
        site: &'r SiteInfo,
        who: Option<[u32; 2]>,
        has_acquired: bool,
    },
    Copy,
    Allocation,
    Free {
        is_of_part: bool,
    },
}

#[derive(Clone, Copy)]
pub struct Touch<'r> {
    pub span: Span,
    pub actor: Actor<'r>,
    pub op: Op,
    /// A bit for each byte from `address`.
    pub bytes: u8,
    pub address: u64,
}

/// Indices of touches.
pub type History = Vec<u32>;

/// Two touches that nothing orders.
pub struct Conflict<'r> {
    /// In the order of the host's calls, but a free comes last.
    pub touches: [Touch<'r>; 2],
    /// Of the first byte that they share.
    pub address: u64,
    pub bytes: u32,
    /// Pairs of work that conflict at these two places.
    pub count: u64,
}

/// The work that raises a flag, whether it has a fence, and the work that polls it.
type Signal = (WorkId, bool, WorkId);

/// A touch's work and site, and whether it has acquired.
type Likeness = (Span, Option<usize>, bool);

pub struct Judge<'r, 't> {
    timeline: &'t Timeline,
    touches: Vec<Touch<'r>>,
    /// Two touches in the order in which they met, and their address. They stand for all pairs that are like them.
    suspects: FxHashMap<[Likeness; 2], ([u32; 2], u64)>,
    signals: BTreeSet<Signal>,
    /// Some readers were dropped from a history.
    pub has_forgotten: bool,
}

impl Touch<'_> {
    fn site(&self) -> Option<&SiteInfo> {
        match self.actor {
            Actor::Thread { site, .. } => Some(site),
            _ => None,
        }
    }

    fn sharing(&self) -> Sharing {
        self.site().map(|site| site.layout.sharing).unwrap_or_default()
    }

    fn has_acquired(&self) -> bool {
        matches!(self.actor, Actor::Thread { has_acquired: true, .. })
    }

    fn is_free(&self) -> bool {
        matches!(self.actor, Actor::Free { .. })
    }

    fn frees_part(&self) -> bool {
        matches!(self.actor, Actor::Free { is_of_part: true })
    }

    /// Whether all that would race with `other` would also race with this.
    fn stands_for(&self, other: &Touch) -> bool {
        let is_plain_store = self.op == Op::Store && !self.sharing().is_strong;
        let is_alike = self.op == other.op && self.sharing().is_strong == other.sharing().is_strong;
        other.bytes & !self.bytes == 0 && (is_plain_store || is_alike) && !self.is_free()
    }

    /// Whether the two may meet on purpose. A copy may set a flag that a kernel polls, and read one that it raises.
    fn gets_on_with(&self, other: &Touch) -> bool {
        let is_flag_beside_copy = |flag: &Touch, copy: &Touch| {
            matches!(copy.actor, Actor::Copy)
                && flag.sharing().is_strong
                && flag.op != Op::Atomic
                && flag.op != copy.op
        };
        (self.sharing().is_strong && other.sharing().is_strong)
            || is_flag_beside_copy(self, other)
            || is_flag_beside_copy(other, self)
    }
}

impl<'r, 't> Judge<'r, 't> {
    pub fn new(timeline: &'t Timeline) -> Self {
        Judge {
            timeline,
            touches: Vec::new(),
            suspects: FxHashMap::default(),
            signals: BTreeSet::new(),
            has_forgotten: false,
        }
    }

    /// Holds a touch against a history of the same bytes, and returns the history after it.
    pub fn extend(&mut self, history: &[u32], touch: Touch<'r>) -> History {
        let index = self.touches.len() as u32;
        self.touches.push(touch);
        let mut kept = History::from_iter(history.iter().copied().filter(|&past| self.meet(past, index)));
        if kept.len() >= LONGEST_HISTORY {
            self.has_forgotten = true;
            kept.remove(0);
        }
        kept.push(index);
        kept
    }

    fn is_before(&self, first: &Touch, second: &Touch) -> bool {
        let work = second.span.last;
        let overlaps = self.timeline.work(work).overlaps == Some(first.span.first)
            && !second.sharing().follows_grid_wait
            && self.timeline.order.finished_before(first.span.first) > work;
        !overlaps && self.timeline.may_be_before(first.span, second.span)
    }

    /// Returns whether the past touch stays in the history.
    fn meet(&mut self, past_index: u32, index: u32) -> bool {
        let (past, touch) = (self.touches[past_index as usize], self.touches[index as usize]);
        let is_after_part =
            |free: &Touch, other: &Touch| free.frees_part() && free.span.first < other.span.first;
        if is_after_part(&past, &touch) {
            return false;
        }
        if self.is_before(&past, &touch) {
            return !touch.stands_for(&past);
        }
        let is_known = self.timeline.end_of_known.is_none_or(|end| past.span.last.max(touch.span.last) < end);
        let is_harmless = past.bytes & touch.bytes == 0
            || (past.op == Op::Load && touch.op == Op::Load)
            || (past.is_free() && touch.is_free())
            || is_after_part(&touch, &past)
            || self.timeline.is_awaited_after_free(past.span.first, touch.span.first)
            || self.timeline.is_awaited_after_free(touch.span.first, past.span.first)
            || self.is_before(&touch, &past);
        if is_harmless || !is_known {
            return true;
        }
        if past.gets_on_with(&touch) {
            self.note_signal(&past, &touch);
            self.note_signal(&touch, &past);
            return true;
        }
        let key = [past, touch].map(|each| (each.span, each.site().map(|site| site.id), each.has_acquired()));
        self.suspects.entry(key).or_insert(([past_index, index], touch.address));
        // What then overwrites the freed memory is the same mistake.
        !touch.is_free()
    }

    fn note_signal(&mut self, raising: &Touch, polling: &Touch) {
        let is_copy = |touch: &Touch| matches!(touch.actor, Actor::Copy);
        let polls = polling.sharing().acquires || (is_copy(polling) && polling.op == Op::Load);
        if raising.op != Op::Load && polls {
            self.signals.insert((
                raising.span.last,
                raising.sharing().releases || is_copy(raising),
                polling.span.last,
            ));
        }
    }

    /// Whether a chain of signals leads from the one to the other.
    fn is_signalled(&self, first: &Touch, second: &Touch) -> bool {
        let order = &self.timeline.order;
        let (from, to) = (first.span.last, second.span.last);
        let mut untried = Vec::from_iter(self.signals.range((from, false, 0)..).take(MOST_SIGNALS_TRIED));
        // A kernel may be launched before the one that it waits for, and pass the signal on.
        untried.extend(self.signals.range(..(from, false, 0)).rev().take(MOST_SIGNALS_TRIED));
        let mut reached = vec![from];
        while let Some(work) = reached.pop() {
            let follows = |&(raising, has_fence, _): &Signal| {
                if raising == work { has_fence } else { order.is_before(work, raising) }
            };
            for &(_, _, polling) in untried.extract_if(.., |signal| follows(signal)) {
                let has_arrived =
                    if polling == to { second.has_acquired() } else { order.is_before(polling, to) };
                if has_arrived {
                    return true;
                }
                reached.push(polling);
            }
        }
        false
    }

    /// One for each pair of places, which `place_of` tells apart. With `are_in_turn`, touches came in the order in which
    /// they were made, and a signal must lead that way.
    pub fn conflicts<Place: Ord>(
        &self,
        are_in_turn: bool,
        place_of: impl Fn(&Touch<'r>) -> Place,
    ) -> Vec<Conflict<'r>> {
        let mut found = Vec::new();
        for &(indices, address) in self.suspects.values() {
            let mut touches = indices.map(|index| self.touches[index as usize]);
            let [first, second] = &touches;
            if self.is_signalled(first, second) || (!are_in_turn && self.is_signalled(second, first)) {
                continue;
            }
            let shared = first.bytes & second.bytes;
            touches.sort_by_key(|touch| (touch.is_free(), touch.span.first));
            let address = address.wrapping_add(shared.trailing_zeros().into());
            found.push(Conflict { touches, address, bytes: shared.count_ones(), count: 1 });
        }
        let places = |conflict: &Conflict<'r>| conflict.touches.each_ref().map(&place_of);
        let works = |conflict: &Conflict| conflict.touches.map(|touch| touch.span.first);
        found.sort_by_cached_key(|conflict| (places(conflict), works(conflict), conflict.address));
        found.dedup_by(|later, first| places(later) == places(first) && works(later) == works(first));
        found.dedup_by(|later, first| {
            let is_same = places(later) == places(first);
            first.count += u64::from(is_same);
            is_same
        });
        found.sort_by_key(works);
        found
    }
}
