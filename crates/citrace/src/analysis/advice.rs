//! Names the pattern of a wasteful request, and the cure that fits it.
//!
//! It finds the distance that most neighbouring lanes keep, and tries cures on the addresses themselves: it shifts
//! them to a sector's start or pads their rows, and asks the cost model again. It sees one request, so a line whose
//! requests waste in different ways gets advice for one of them. A cure that could harm other lines is left to `trials`.

use super::costs::{self, Cost, SECTOR_BYTES, WAVEFRONT_BYTES};
use super::trials::Prediction;
use crate::model::{Language, Layout, Op, Sample, Space, lanes};
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Advice {
    /// A word for scripts.
    pub kind: &'static str,
    pub pattern: String,
    pub cure: String,
    /// If the cure was tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub predicted: Option<Prediction>,
}

fn advice(kind: &'static str, pattern: String, cure: impl Into<String>) -> Advice {
    Advice { kind, pattern, cure: cure.into(), predicted: None }
}

struct Case<'s> {
    sample: &'s Sample,
    op: Op,
    size: u32,
    layout: &'s Layout,
    cost: Cost,
    /// The distance from lane to lane, if most lanes keep to one.
    step: Option<u64>,
}

/// None if the request wastes nothing.
pub fn explain(space: Space, op: Op, size: u32, layout: &Layout, sample: &Sample) -> Option<Advice> {
    if layout.is_machinery {
        return None;
    }
    let found = explain_for_threads(space, op, size, layout, sample)?;
    Some(match layout.language {
        Language::Cuda => found,
        Language::Triton => Advice { cure: cure_in_triton(space, found.kind, layout), ..found },
    })
}

/// Its author chooses offsets and the shapes of blocks, and has no say over threads or shared memory.
fn cure_in_triton(space: Space, kind: &str, layout: &Layout) -> String {
    let tensor = layout.argument.as_ref().map_or("the tensor".into(), |name| format!("`{name}`"));
    match (space, kind) {
        (Space::Global, "misaligned") => format!(
            "start each block of offsets at a multiple of 32 bytes: pad the rows of {tensor}, or shift the offsets and mask the excess"
        ),
        (Space::Global, "stride") => format!(
            "let tl.arange run along the axis of {tensor} whose stride is 1: make it contiguous, or load a two-dimensional block and transpose that"
        ),
        (Space::Global, "short-rows") => {
            format!("make the block at least 32 bytes long on the axis of {tensor} whose stride is 1")
        }
        (Space::Global, "idle-lanes") => "let the mask select neighbouring elements".into(),
        (Space::Global, _) => {
            format!("sort or group the indices into {tensor}, so that neighbours fall close together")
        }
        _ => "Triton chose this layout itself; try other block sizes, or another num_warps".into(),
    }
}

fn explain_for_threads(space: Space, op: Op, size: u32, layout: &Layout, sample: &Sample) -> Option<Advice> {
    let cost = costs::of(space, op, size, sample.mask, &sample.addresses);
    let case = Case { sample, op, size, layout, cost, step: usual_step(sample) };
    match space {
        Space::Local => Some(advice(
            "local-array",
            "an array is kept in local memory, since it is indexed at run time or its address is passed on"
                .into(),
            "index it only by constants, as in a fully unrolled loop, so that it stays in registers; or move it to shared memory",
        )),
        _ if cost.actual == cost.ideal => None,
        Space::Shared => Some(case.in_shared()),
        _ => Some(case.in_global()),
    }
}

fn usual_step(sample: &Sample) -> Option<u64> {
    let by_lane: Vec<_> = lanes(sample.mask).zip(&sample.addresses).collect();
    let mut votes: BTreeMap<u64, usize> = BTreeMap::new();
    for (&(lane, &address), &(next_lane, &next_address)) in by_lane.iter().zip(by_lane.iter().skip(1)) {
        if address != next_address {
            let step = next_address.abs_diff(address) / (next_lane - lane) as u64;
            *votes.entry(step).or_default() += 1;
        }
    }
    let all: usize = votes.values().sum();
    votes.into_iter().find(|&(_, count)| 2 * count > all).map(|(step, _)| step)
}

impl Case<'_> {
    /// The cost if each address were moved.
    fn cost_if(&self, space: Space, moved: impl Fn(u64) -> u64) -> Cost {
        let addresses = Vec::from_iter(self.sample.addresses.iter().copied().map(moved));
        costs::of(space, self.op, self.size, self.sample.mask, &addresses)
    }

    fn lowest(&self) -> u64 {
        self.sample.addresses.iter().copied().min().unwrap_or(0)
    }

    fn one_field(&self) -> Option<Advice> {
        let size = self.size;
        let step = self.step.filter(|&step| Some(step) == self.layout.struct_bytes && step > size.into())?;
        Some(advice(
            "array-of-structs",
            format!("each lane takes {size} bytes of its own {step}-byte struct"),
            "keep each field in an array of its own",
        ))
    }

    fn idle_lanes(&self) -> Option<Advice> {
        let from_first_lane = self.sample.mask >> self.sample.mask.trailing_zeros();
        let has_holes = from_first_lane & from_first_lane.wrapping_add(1) != 0;
        let is_strided = self.step.is_some_and(|step| step > self.size.into());
        if !has_holes || is_strided {
            return None;
        }
        Some(advice(
            "idle-lanes",
            format!("only {} scattered lanes of the warp take part", self.sample.mask.count_ones()),
            "give the work to neighbouring threads, and store what they need side by side",
        ))
    }

    fn in_global(&self) -> Advice {
        let size = self.size;
        let start = self.lowest() % SECTOR_BYTES;
        let aligned = self.cost_if(Space::Global, |address| address - start);
        match self.step {
            _ if aligned.actual == aligned.ideal => advice(
                "misaligned",
                format!("the warp's addresses are adjacent, but start {start} bytes into a 32-byte sector"),
                "start each warp at a multiple of 32 bytes: pad the rows, as cudaMallocPitch does, or shift the index; stage neighbours in shared memory",
            ),
            Some(step) if step > size.into() => self.one_field().unwrap_or(advice(
                "stride",
                format!("neighbouring lanes are {step} bytes apart, and take {size} bytes each"),
                "let neighbouring threads take neighbouring elements: put threadIdx.x in the last index",
            )),
            Some(_) => self.idle_lanes().unwrap_or(advice(
                "short-rows",
                "the warp touches several short rows, none of which fills its sectors".into(),
                "make blockDim.x 32, and start each row at a multiple of 32 bytes",
            )),
            None => advice(
                "scatter",
                format!("the lanes are scattered over {} sectors", self.cost.actual),
                "sort or group the indices, so that a warp's fall close together",
            ),
        }
    }

    fn in_shared(&self) -> Advice {
        if let Some(advice) = self.one_field() {
            return advice;
        }
        let ways = self.cost.actual.div_ceil(self.cost.ideal);
        let article = if matches!(ways, 8 | 11 | 18) { "an" } else { "a" };
        let size = u64::from(self.size);
        let array = self.layout.variable.as_ref().map_or("the array".into(), |name| format!("`{name}`"));
        let lowest = self.lowest();
        let padding = size.max(costs::WORD_BYTES.into());
        let is_cured_by_padding = |row: u64| {
            let padded = self.cost_if(Space::Shared, |address| {
                address.wrapping_add(((address - lowest) / row).wrapping_mul(padding))
            });
            row >= WAVEFRONT_BYTES / 4 && padded.actual == padded.ideal
        };
        let as_stores =
            costs::of(Space::Shared, Op::Store, self.size, self.sample.mask, &self.sample.addresses);
        match self.step {
            _ if self.op == Op::Atomic && 2 * as_stores.actual <= self.cost.actual => advice(
                "contention",
                format!("up to {ways} lanes update one address, and take turns"),
                "combine the values within the warp first, or give each lane its own copy",
            ),
            Some(step) if step > size => advice(
                if is_cured_by_padding(step) { "bank-conflict" } else { "bank-stride" },
                format!("{article} {ways}-way bank conflict: neighbouring lanes are {step} bytes apart"),
                format!("let neighbouring threads take neighbouring elements of {array}"),
            ),
            _ => self.idle_lanes().unwrap_or(advice(
                "bank-scatter",
                format!("{article} {ways}-way bank conflict among irregular addresses"),
                format!("reorder {array} or its indices, so that a warp's lanes fall in different banks"),
            )),
        }
    }
}
