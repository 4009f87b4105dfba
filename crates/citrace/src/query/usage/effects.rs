//! Which bytes of global memory each launch and copy read and wrote, handed out in the order of the host's calls.

use super::bytes::ByteSet;
use crate::model::{Addresses, Op, Space};
use crate::trace::{Access, HostCopy, Object, Recording, Step};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// No device has more, so a larger copy is damage.
pub const LARGEST_COPY: u64 = 1 << 38;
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

/// What one site did to one object in one launch, as far as one frame tells.
struct Part<'r> {
    launch: usize,
    site: usize,
    effect: Effect<'r>,
}

/// The part that an origin added to last, and the addresses of that part's object.
#[derive(Clone, Default)]
struct Latest {
    part: usize,
    addresses: Range<u64>,
}

#[derive(Default)]
struct FrameEffects<'r> {
    parts: Vec<Part<'r>>,
    /// Positions in `parts`, by origin and object.
    numbers: FxHashMap<(usize, ObjectKey), usize>,
    /// By origin.
    latest: Vec<Latest>,
}

impl<'r> FrameEffects<'r> {
    fn add(&mut self, recording: &'r Recording, access: &Access<'r, '_>, op: Op) {
        let size = u64::from(access.site.size);
        let origin = access.origin_number;
        if self.latest.len() <= origin {
            self.latest.resize(origin + 1, Latest::default());
        }
        let latest = &mut self.latest[origin];
        // Most requests are a whole warp side by side, in the same object as the one before.
        if let Addresses::Regular { base, shape } = access.request.addresses
            && (access.mask(), shape.width, shape.stride as u64) == (u32::MAX, 32, size)
            && latest.addresses.contains(&base)
            && 32 * size <= latest.addresses.end - base
        {
            self.parts[latest.part].effect.add(base..base + 32 * size);
            return;
        }
        for &address in access.addresses(&mut [0; 32]) {
            if !latest.addresses.contains(&address) {
                let Some(object) = recording.object_at(access.launch, Space::Global, address) else {
                    continue;
                };
                let part = *self.numbers.entry((origin, key_of(object))).or_insert(self.parts.len());
                if part == self.parts.len() {
                    let effect = Effect::new(object, op);
                    self.parts.push(Part { launch: access.launch.id, site: access.site.id, effect });
                }
                *latest = Latest { part, addresses: object.range() };
            }
            self.parts[latest.part].effect.add(address..address.saturating_add(size));
        }
    }
}

fn of_frame(recording: &Recording, frame: usize) -> Vec<Part<'_>> {
    let mut found = FrameEffects::default();
    recording.visit_frame(frame, |access| {
        recording.note_if_partial(access.site);
        if let (Space::Global, Some(op)) = (access.space(), access.site.op) {
            found.add(recording, &access, op);
        }
    });
    found.parts
}

fn of_copy<'r>(recording: &'r Recording, copy: &HostCopy) -> Effects<'r> {
    let mut effects = Effects::new();
    if copy.transfer.bytes > LARGEST_COPY {
        return effects;
    }
    for (op, id) in [(Op::Load, copy.source_allocation), (Op::Store, copy.destination_allocation)] {
        let Some(allocation) = id.and_then(|id| recording.allocation(id)) else { continue };
        let object = allocation.as_object();
        let mut effect = Effect::new(object, op);
        for row in copy.transfer.ranges(op).take_while(|row| object.range().contains(&row.start)) {
            effect.add(row);
        }
        effects.insert((key_of(object), op as usize), effect);
    }
    effects
}

/// Launches mingle in the file, so each is held until its last frame is read.
pub fn in_order<'r>(recording: &'r Recording, mut take: impl FnMut(Step<'r>, Effects<'r>)) {
    let last_frames = recording.last_frames();
    let mut open = FxHashMap::<usize, Effects>::default();
    let mut read = 0;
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
            let batch = crate::parallel::map(count, |index| of_frame(recording, read + index));
            for Part { launch, site, effect } in batch.into_iter().flatten() {
                let effects = open.entry(launch).or_default();
                let key = (key_of(effect.object), site);
                let whole = effects.entry(key).or_insert(Effect::new(effect.object, effect.op));
                whole.bytes.add(&effect.bytes);
                whole.moved = whole.moved.saturating_add(effect.moved);
            }
            read += count;
        }
        take(step, open.remove(&launch).unwrap_or_default());
    }
}
