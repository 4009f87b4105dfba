//! The races between streams in a recording by `check`, whose device has told how the histories of words changed.

use super::conflicts::{Actor, History, Judge, Touch};
use super::races::{Race, Races};
use super::timeline::Timeline;
use crate::model::{BYTES_OF_WORD, FORGETS, HAS_ACQUIRED, OVERWRITES, Transition};
use crate::trace::Recording;
use rustc_hash::FxHashMap;

const UNFOLLOWED: &str = "some work was issued while the program had only one stream, and is not checked against the \
                          later streams; create the streams first";

/// A history's context and name.
type Name = (u32, u64);

pub fn races_by_check(recording: &Recording) -> Races<'_> {
    let timeline = Timeline::of(recording);
    let transitions = &recording.checking().transitions;
    let mut judge = Judge::new(&timeline);
    let mut histories = FxHashMap::<Name, History>::default();
    // Each multiprocessor has its own ring, so a history may be used before it is told of.
    let mut waiting = FxHashMap::<Name, Vec<&Transition>>::default();
    let mut ready = Vec::new();
    for transition in transitions {
        ready.push(transition);
        while let Some(transition) = ready.pop() {
            let [previous, next] =
                [transition.previous, transition.next].map(|name| (transition.context, name));
            let before = match histories.get(&previous) {
                Some(history) => &history[..],
                None if transition.previous == 0 => &[],
                None => {
                    waiting.entry(previous).or_default().push(transition);
                    continue;
                }
            };
            let touch = touch_of(recording, &timeline, transition);
            let mut after = touch.map_or_else(|| before.to_vec(), |touch| judge.extend(before, touch));
            if transition.flags & OVERWRITES != 0 {
                after = Vec::from_iter(after.pop().filter(|_| touch.is_some()));
            }
            histories.entry(next).or_insert(after);
            ready.extend(waiting.remove(&next).unwrap_or_default());
        }
    }
    judge.has_forgotten |= transitions.iter().any(|transition| transition.flags & FORGETS != 0);

    let mut races = Races::of(recording, &timeline, &judge, true);
    let by_host = recording.checking().host_accesses.iter();
    races.races.extend(by_host.filter_map(|access| Race::with_host(recording, &timeline, access)));
    if timeline.overlaps_unfollowed_work() {
        races.notices.push(UNFOLLOWED.into());
    }
    races
}

/// None if its place among the host's calls is not known.
fn touch_of<'r>(recording: &'r Recording, timeline: &Timeline, transition: &Transition) -> Option<Touch<'r>> {
    let &Transition { context, site, actor, op, address, flags, block, thread, .. } = transition;
    let (span, actor) = if site == 0 {
        let work = timeline.marked(actor.into())?;
        (work.into(), super::races::actor_of(recording, timeline, work))
    } else {
        let (launch, site) = (recording.launch_of_grid(context, actor)?, recording.site(site)?);
        let has_acquired = flags & HAS_ACQUIRED != 0;
        (timeline.span_of(launch)?, Actor::Thread { launch, site, who: Some([block, thread]), has_acquired })
    };
    Some(Touch { span, actor, op, bytes: (flags & BYTES_OF_WORD) as u8, address })
}
