//! The simulator as an oracle for the pass: what it executed must be what was recorded.

use super::code::Line;
use citrace::model::{Op, Space};
use citrace::trace::Recording;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::convert::Infallible;

#[derive(PartialEq, Eq, Hash)]
pub struct Executed {
    pub block: u32,
    pub warp: u32,
    pub space: Space,
    pub op: Op,
    pub size: u32,
    pub mask: u32,
    pub addresses: Vec<u64>,
}

/// For each distinct request: how much more often it was executed than recorded, and on which line.
#[derive(Default)]
pub struct Audit(FxHashMap<Executed, (i64, String)>);

impl Audit {
    pub fn add(&mut self, request: Executed, line: Option<&Line>) {
        let place = || line.map_or("an unknown line".into(), |line| format!("{}:{}", line.file, line.number));
        self.0.entry(request).or_insert_with(|| (0, place())).0 += 1;
    }

    /// The differences from a recording, a sentence each. Unoptimised code is full of stack slots that are left
    /// out on purpose, so local memory counts only if `optimised`.
    pub fn compare(mut self, recording: &Recording, optimised: bool) -> Vec<String> {
        let Ok(()) = recording.for_each_access::<Infallible>(|access| {
            let (Some(op), at) = (access.site.op, &access.site.location) else { return Ok(()) };
            let addresses = access.addresses(&mut [0; 32]).to_vec();
            let request = Executed {
                block: access.block(),
                warp: access.warp(),
                space: access.space(),
                op,
                size: access.site.size,
                mask: access.mask(),
                addresses,
            };
            Ok(self.0.entry(request).or_insert_with(|| (0, format!("{}:{}", at.file, at.line))).0 -= 1)
        });
        let mut differences: BTreeMap<_, u64> = BTreeMap::new();
        for (request, (excess, place)) in self
            .0
            .into_iter()
            .filter(|(request, (excess, _))| *excess != 0 && (optimised || request.space != Space::Local))
        {
            *differences.entry((place, excess > 0, request.space, request.op, request.size)).or_default() +=
                excess.unsigned_abs();
        }
        let describe = |((place, missed, space, op, size), count): ((String, bool, Space, Op, u32), u64)| {
            let verdict = if missed { "executed but not recorded" } else { "recorded but not executed" };
            format!("{place}: {count} {} {} requests of {size} bytes were {verdict}", space.name(), op.name())
        };
        differences.into_iter().map(describe).collect()
    }
}
