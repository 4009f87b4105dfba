//! Shuffles, votes and the other operations for which lanes of a warp wait for each other.

use super::super::alu::{Int, Lanes};
use super::super::code::{Action, Collective, CollectiveKind, Source};
use super::warp::{Path, State, Warp, lanes_where};
use citrace::model::lanes;

/// Runs the operation at once if `path` holds all the lanes that it names, which is the usual case.
pub fn try_alone(warp: &Warp, path: &Path, mask: u32, operation: &Collective) -> bool {
    let members = path.frame.read(&warp.registers, operation.members);
    if members[0].get() as u32 & warp.alive & !mask != 0
        || members.iter().any(|own| own.get() != members[0].get())
    {
        let named = lanes(mask).fold(0, |named, lane| named | members[lane].get() as u32);
        if named & warp.alive & !mask != 0 {
            return false;
        }
    }
    if !matches!(operation.kind, CollectiveKind::Sync) {
        let mut values = [0; 32];
        for (value, cell) in values.iter_mut().zip(path.frame.read(&warp.registers, operation.from[0])) {
            *value = cell.get();
        }
        finish(path, mask, operation, &warp.registers, &values, warp.alive);
    }
    true
}

/// Completes the operations that lanes on different paths wait at, as far as all their members have come.
pub fn release_waiting(warp: &mut Warp) {
    let mut waiting = 0;
    let mut members = [0; 32];
    let mut values = [0; 32];
    for path in warp.paths.iter().filter(|path| path.state == State::AtCollective) {
        let Action::Collective(operation) = path.action() else { continue };
        waiting |= path.mask;
        for lane in lanes(path.mask) {
            members[lane] =
                path.frame.read(&warp.registers, operation.members)[lane].get() as u32 & warp.alive;
            values[lane] = path.frame.read(&warp.registers, operation.from[0])[lane].get();
        }
    }
    let is_complete = |lane: usize| {
        members[lane] & !waiting == 0 && lanes(members[lane]).all(|other| members[other] == members[lane])
    };
    let complete = lanes_where(waiting, is_complete);
    for mut path in warp.paths.extract_if(.., |path| path.mask & complete != 0).collect::<Vec<_>>() {
        let mut done = path.split_off(path.mask & complete);
        if let Action::Collective(operation) = done.action() {
            finish(&done, done.mask, operation, &warp.registers, &values, warp.alive);
        }
        done.resume();
        warp.park(path);
        warp.park(done);
    }
}

fn finish(
    path: &Path,
    mask: u32,
    operation: &Collective,
    registers: &[Lanes],
    values: &[u64; 32],
    alive: u32,
) {
    let read = |source| path.frame.read(registers, source);
    let members = read(operation.members);
    let selector = read(operation.from[1]);
    let bounds = read(operation.from[2]);
    let [result, predicate] = operation.to.map(|register| read(Source::Register(register)));

    let yes = if matches!(operation.kind, CollectiveKind::Vote(_)) {
        (0..32).fold(0, |yes, lane| yes | (values[lane] as u32 & 1) << lane)
    } else {
        0
    };
    // Every lane of a vote usually names the same members, and then they all get the same answer.
    if let (CollectiveKind::Vote(verdict), true) =
        (operation.kind, members.iter().all(|own| own.get() == members[0].get()))
    {
        let members = members[0].get() as u32 & alive;
        let value = verdict(yes & members, members).into();
        for lane in lanes(mask) {
            result[lane % 32].set(value);
        }
        return;
    }
    for lane in lanes(mask) {
        let members = members[lane].get() as u32 & alive;
        let matching =
            |int: Int| lanes_where(members, |other| int.truncate(values[other] ^ values[lane]) == 0);
        let (value, flag) = match operation.kind {
            CollectiveKind::Sync => continue,
            CollectiveKind::Vote(verdict) => (verdict(yes & members, members).into(), false),
            CollectiveKind::MatchAny(int) => (matching(int).into(), false),
            CollectiveKind::MatchAll(int) if matching(int) == members => (members.into(), true),
            CollectiveKind::MatchAll(_) => (0, false),
            CollectiveKind::Reduce(int, combine) => (
                lanes(members).map(|other| int.value(values[other])).reduce(combine).unwrap_or(0) as u64,
                false,
            ),
            CollectiveKind::Elect => {
                (members.trailing_zeros().into(), members.trailing_zeros() as usize == lane)
            }
            shuffle => {
                let source = shuffle_source(
                    shuffle,
                    lane as i32,
                    selector[lane].get() as i32 & 31,
                    bounds[lane].get() as i32,
                );
                (values[source.unwrap_or(lane)], source.is_some())
            }
        };
        predicate[lane].set(flag.into());
        result[lane].set(value);
    }
}

/// None if the lane to read lies outside the segment.
fn shuffle_source(kind: CollectiveKind, lane: i32, selector: i32, bounds: i32) -> Option<usize> {
    let segment = bounds >> 8 & 31;
    let limit = lane & segment | bounds & 31 & !segment;
    let source = match kind {
        CollectiveKind::ShuffleUp => return (lane - selector >= limit).then_some((lane - selector) as usize),
        CollectiveKind::ShuffleDown => lane + selector,
        CollectiveKind::ShuffleButterfly => lane ^ selector,
        _ => lane & segment | selector & !segment,
    };
    (source <= limit).then_some(source as usize)
}
