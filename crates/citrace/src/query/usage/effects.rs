//! Which bytes of global memory each launch and copy read and wrote, handed out in the order of the host's calls.

use super::bytes::ByteSet;
use crate::model::{Addresses, Op, Space};
use crate::trace::{Access, HostCopy, Object, Recording, Step};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// No device has more, so a larger copy is damage.
const LARGEST_COPY: u64 = 1 << 38;
/// Frames that are read side by side.
const BATCH: usize = 16;

/// An allocation's id, or a variable's address.
pub type ObjectKey = (Option<usize>, u64);

/// What one site, or one side of a copy, did to one object.
pub struct Effect<'r> {
    pub object: Object<'r>,
    pub op: Op,
    /// From the object's start.
    pub bytes: ByteSet,
    pub moved: u64,
}

/// By object and site. A copy has its operation for a site.
pub type Effects<'r> = BTreeMap<(ObjectKey, usize), Effect<'r>>;

pub fn key_of(object: Object) -> ObjectKey {
    match object {
        Object::Allocation(allocation) => (Some(allocation.id), 0),
        Object::Variable { address, .. } => (None, address),
    }
}

impl<'r> Effect<'r> {
    fn new(object: Object<'r>, op: Op) -> Self {
        Effect { object, op, bytes: ByteSet::default(), moved: 0 }
    }

    /// `addresses` starts in the object.
    fn add(&mut self, addresses: Range<u64>) {
        let own = self.object.range();
        self.bytes.insert(addresses.start - own.start..addresses.end.min(own.end) - own.start);
        self.moved = self.moved.saturating_add(addresses.end - addresses.start);
    }
}

#[derive(Default)]
struct FrameEffects<'r> {
    /// With each one's launch and site.
    effects: Vec<(usize, usize, Effect<'r>)>,
    numbers: FxHashMap<(usize, ObjectKey), usize>,
    /// By origin: the effect that it added to last, and that object's addresses.
    latest: Vec<(usize, Range<u64>)>,
}

impl<'r> FrameEffects<'r> {
    fn add(&mut self, recording: &'r Recording, access: &Access<'r, '_>, op: Op) {
        let (size, origin) = (u64::from(access.site.size), access.origin_number);
        self.latest.resize(self.latest.len().max(origin + 1), (0, 0..0));
        if let Addresses::Regular { base, shape } = access.request.addresses
            && (access.mask(), shape.width, shape.stride as u64) == (u32::MAX, 32, size)
            && let (number, known) = &self.latest[origin]
            && known.contains(&base)
            && 32 * size <= known.end - base
        {
            return self.effects[*number].2.add(base..base + 32 * size);
        }
        for &address in access.addresses(&mut [0; 32]) {
            if !self.latest[origin].1.contains(&address) {
                let Some(object) = recording.object_at(access.launch, Space::Global, address) else {
                    continue;
                };
                let number = *self.numbers.entry((origin, key_of(object))).or_insert_with(|| {
                    self.effects.push((access.launch.id, access.site.id, Effect::new(object, op)));
                    self.effects.len() - 1
                });
                self.latest[origin] = (number, object.range());
            }
            self.effects[self.latest[origin].0].2.add(address..address.saturating_add(size));
        }
    }
}

fn of_frame(recording: &Recording, frame: usize) -> Vec<(usize, usize, Effect<'_>)> {
    let mut found = FrameEffects::default();
    recording.visit_frame(frame, |access| {
        recording.note_if_partial(access.site);
        if let (Space::Global, Some(op)) = (access.space(), access.site.op) {
            found.add(recording, &access, op);
        }
    });
    found.effects
}

fn of_copy<'r>(recording: &'r Recording, copy: &HostCopy) -> Effects<'r> {
    let side = |(op, allocation): (Op, Option<usize>)| {
        let object =
            recording.allocation(allocation?).filter(|_| copy.transfer.bytes <= LARGEST_COPY)?.as_object();
        let mut effect = Effect::new(object, op);
        copy.transfer
            .ranges(op)
            .take_while(|range| object.range().contains(&range.start))
            .for_each(|range| effect.add(range));
        Some(((key_of(object), op as usize), effect))
    };
    [(Op::Load, copy.source_allocation), (Op::Store, copy.destination_allocation)]
        .into_iter()
        .filter_map(side)
        .collect()
}

/// Launches mingle in the file, so each is held until its last frame is read.
pub fn in_order<'r>(recording: &'r Recording, mut take: impl FnMut(Step<'r>, Effects<'r>)) {
    let (last_frames, mut open, mut read) =
        (recording.last_frames(), FxHashMap::<usize, Effects>::default(), 0);
    for step in recording.steps() {
        let launch = match step {
            Step::Copy(copy) => {
                take(step, of_copy(recording, copy));
                continue;
            }
            Step::Launch(launch) => launch.id,
        };
        while last_frames.get(&launch).is_some_and(|&last| last >= read) {
            let count = BATCH.min(recording.access_frames() - read);
            for (launch, site, effect) in
                crate::parallel::map(count, |index| of_frame(recording, read + index)).into_iter().flatten()
            {
                let whole = open
                    .entry(launch)
                    .or_default()
                    .entry((key_of(effect.object), site))
                    .or_insert(Effect::new(effect.object, effect.op));
                whole.bytes.add(&effect.bytes);
                whole.moved = whole.moved.saturating_add(effect.moved);
            }
            read += count;
        }
        take(step, open.remove(&launch).unwrap_or_default());
    }
}
