//! The races between streams in a trace.
//!
//! Work is taken in the order of the host's calls. Each page keeps its bytes in classes, each with one history.

use super::usage::bytes::{ByteSet, PAGE_BYTES, Page};
use super::usage::effects::{self, Effects};
use crate::analysis::streams::{
    Actor, History, Judge, Party, Race, Races, Span, Timeline, Touch, What, WorkId, WorkInfo, actor_of,
};
use crate::model::{Op, OrderingCall, Verdict};
use crate::trace::{Recording, Step};
use crate::words::{counted, place};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::fmt;
use std::ops::Range;

const WITHOUT_ORDER: &str =
    "this recording has no events or waits, since an earlier cudainstr made it; record the program again";
const EMPTY_HISTORY: usize = 0;

#[derive(Serialize)]
pub struct StreamRaces<'r> {
    races: Vec<Shown<'r>>,
    notices: Vec<String>,
}

#[derive(Serialize)]
struct Shown<'r> {
    kind: Verdict,
    first: ShownAccess<'r>,
    second: ShownAccess<'r>,
    /// Of one byte that they share.
    address: u64,
    count: u64,
    cure: String,
}

#[derive(Serialize)]
struct ShownAccess<'r> {
    file: &'r str,
    line: u32,
    op: Option<Op>,
    work: WorkInfo<'r>,
    #[serde(skip)]
    words: String,
}

struct Memory<'r, 't> {
    recording: &'r Recording,
    timeline: &'t Timeline,
    judge: Judge<'r, 't>,
    histories: Vec<History>,
    /// By page number: its bytes that have a history, with that history's index.
    pages: FxHashMap<u64, Vec<(Page, usize)>>,
    next_work: WorkId,
}

impl<'r> Memory<'r, '_> {
    /// `bytes` has addresses.
    fn touch(&mut self, span: Span, actor: Actor<'r>, op: Op, bytes: &ByteSet) {
        let mut successors = FxHashMap::<usize, usize>::default();
        let mut numbers = Vec::from_iter(bytes.0.keys().copied());
        numbers.sort_unstable();
        for number in numbers {
            let touched = &bytes.0[&number];
            let mut classes = self.pages.remove(&number).unwrap_or_default();
            let fresh = classes.iter().fold(touched.clone(), |rest, (class, _)| rest.without(class));
            classes.push((fresh, EMPTY_HISTORY));
            let mut after = FxHashMap::<usize, Page>::default();
            for (class, history) in classes {
                let untouched = class.without(touched);
                let met = class.without(&untouched);
                let successor = met.first().map(|offset| {
                    *successors.entry(history).or_insert_with(|| {
                        let touch =
                            Touch { span, actor, op, bytes: 1, address: number * PAGE_BYTES + offset };
                        self.histories.push(self.judge.extend(&self.histories[history], touch));
                        self.histories.len() - 1
                    })
                });
                let kept = untouched.first().map(|_| history);
                for (history, part) in [(kept, untouched), (successor, met)] {
                    let Some(history) = history else { continue };
                    let merged = after.entry(history).or_default();
                    *merged = merged.with(&part);
                }
            }
            self.pages.insert(number, after.into_iter().map(|(history, class)| (class, history)).collect());
        }
    }

    /// The driver hands out memory only when its last user is done with it.
    fn forget(&mut self, bytes: &ByteSet) {
        for (number, fresh) in &bytes.0 {
            for (class, _) in self.pages.get_mut(number).into_iter().flatten() {
                *class = class.without(fresh);
            }
        }
    }

    /// Takes the allocations, frees and graphs' copies before `end`, which no step stands for.
    fn catch_up(&mut self, end: WorkId) {
        let (recording, timeline) = (self.recording, self.timeline);
        for work in self.next_work..end {
            let actor = actor_of(recording, timeline, work);
            match timeline.work(work).what {
                What::Ordering(index) => {
                    let ordering = &recording.orderings()[index].ordering;
                    let bytes = set_of(std::iter::once(
                        ordering.object..ordering.object.saturating_add(ordering.bytes),
                    ));
                    if ordering.call == OrderingCall::Allocate {
                        self.forget(&bytes);
                    }
                    self.touch(work.into(), actor, Op::Store, &bytes);
                }
                What::Node { replay, node } => {
                    let node = timeline.node(&recording.orderings()[replay].ordering, node);
                    let Some(copy) = node.and_then(|node| node.copy.as_ref()) else { continue };
                    for op in
                        [Op::Load, Op::Store].into_iter().filter(|_| copy.bytes <= effects::LARGEST_COPY)
                    {
                        self.touch(work.into(), actor, op, &set_of(copy.ranges(op)));
                    }
                }
                What::Launch(_) | What::Copy(_) => {}
            }
        }
        self.next_work = self.next_work.max(end);
    }

    fn take(&mut self, step: Step<'r>, span: Span, effects: Effects<'r>) {
        self.catch_up(span.first);
        // A launch's reads come first, since its own stores would take their place in the histories.
        let mut effects = Vec::from_iter(effects);
        effects.sort_by_key(|((_, site), effect)| (effect.op != Op::Load, *site));
        for ((_, site), effect) in effects {
            let actor = match step {
                Step::Launch(launch) => Actor::Thread {
                    launch,
                    site: &self.recording.sites()[site],
                    who: None,
                    has_acquired: true,
                },
                Step::Copy(_) => Actor::Copy,
            };
            self.touch(span, actor, effect.op, &effect.bytes.moved_by(effect.object.range().start));
        }
    }
}

fn set_of(ranges: impl IntoIterator<Item = Range<u64>>) -> ByteSet {
    let mut set = ByteSet::default();
    for range in ranges.into_iter().filter(|range| range.end - range.start <= effects::LARGEST_COPY) {
        set.insert(range);
    }
    set
}

pub fn stream_races(recording: &Recording) -> Result<StreamRaces<'_>, String> {
    let timeline = Timeline::of(recording);
    if recording.orderings().is_empty() && timeline.works.iter().any(|work| work.stream != 0) {
        return Err(WITHOUT_ORDER.into());
    }
    let mut memory = Memory {
        recording,
        timeline: &timeline,
        judge: Judge::new(&timeline),
        histories: vec![History::new()],
        pages: FxHashMap::default(),
        next_work: 0,
    };
    let mut copies = (0..).zip(&timeline.works).filter(|(_, work)| matches!(work.what, What::Copy(_)));
    effects::in_order(recording, |step, effects| {
        let span = match step {
            Step::Launch(launch) => timeline.span_of(launch),
            Step::Copy(_) => copies.next().map(|(work, _)| Span::from(work)),
        };
        if let Some(span) = span {
            memory.take(step, span, effects);
        }
    });
    memory.catch_up(timeline.works.len() as WorkId);
    let Races { races, notices } = Races::of(recording, &timeline, &memory.judge, false);
    Ok(StreamRaces { races: races.into_iter().map(Shown::of).collect(), notices })
}

impl<'r> Shown<'r> {
    fn of(Race { kind, parties, address, count, cure, .. }: Race<'r>) -> Self {
        let [first, second] = parties.map(|party: Party<'r>| {
            let (file, line) = party.line();
            ShownAccess { file, line, op: party.op, work: party.work, words: party.access() }
        });
        Shown { kind, first, second, address, count, cure }
    }
}

impl fmt::Display for StreamRaces<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.races.is_empty() {
            writeln!(out, "no recorded work races with another stream's")?;
        }
        for Shown { kind, first, second, address, count, cure } in &self.races {
            writeln!(out, "{} at {address:#x}, {}:", kind.name(), counted(*count, "time", "times"))?;
            for ShownAccess { file, line, work, words, .. } in [first, second] {
                writeln!(out, "  {}: {words}, by {}", place(file, *line), work.description())?;
            }
            writeln!(out, "  to order them: {cure}")?;
        }
        self.notices.iter().try_for_each(|notice| writeln!(out, "note: {notice}"))
    }
}
