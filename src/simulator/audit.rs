//! The simulator as an oracle for the pass: what it executed must be what was recorded.
//!
//! Both sides are counted as sets of requests with their lanes and addresses. Order and launch are not compared, nor is
//! the line, so a request that is recorded at the wrong site goes unnoticed.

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

#[derive(Default)]
pub struct Audit(FxHashMap<Executed, Balance>);

struct Balance {
    /// How much more often a request was executed than recorded.
    excess: i64,
    /// The line at which it was first seen.
    place: String,
}

impl Audit {
    pub fn add(&mut self, request: Executed, line: Option<&Line>) {
        let place = || line.map_or("an unknown line".into(), |line| format!("{}:{}", line.file, line.number));
        self.balance_of(request, place).excess += 1;
    }

    fn balance_of(&mut self, request: Executed, place: impl FnOnce() -> String) -> &mut Balance {
        self.0.entry(request).or_insert_with(|| Balance { excess: 0, place: place() })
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
            self.balance_of(request, || format!("{}:{}", at.file, at.line)).excess -= 1;
            Ok(())
        });
        let mut differences: BTreeMap<_, u64> = BTreeMap::new();
        for (request, Balance { excess, place }) in self.0 {
            if excess == 0 || (!optimised && request.space == Space::Local) {
                continue;
            }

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
