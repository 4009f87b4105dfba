//! The report's summary of each kernel that ran: its route, its resources, its traffic and its time.

use super::cures::Repeat;
use super::summary::Line;
use citrace::analysis::costs::SECTOR_BYTES;
use citrace::analysis::occupancy::{self, Limit};
use citrace::model::{Footprint, Hardware, Mode, Resources, Route, Space, Totals};
use citrace::trace::{Launch, Recording};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::BTreeMap;

/// For a recording that is older than reasons.
const UNKNOWN_REASON: &str = "cudainstr did not build it";

/// A figure that is not measured is null. `docs/json.md` says what each is.
#[derive(Default, Serialize)]
pub struct Kernel<'r> {
    pub name: &'r str,
    pub route: &'static str,
    pub launches: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'r str>,
    pub registers: Option<u32>,
    pub spill_bytes: Option<u64>,
    spill_load_bytes: Option<u64>,
    pub shared_bytes: Option<u64>,
    pub occupancy: Option<f64>,
    pub occupancy_limit: Option<Limit>,
    pub active_lanes: Option<f64>,
    pub traffic_bytes: Option<u64>,
    pub footprint_bytes: Option<u64>,
    pub footprint_is_estimate: bool,
    pub time: Option<Time>,
    pub reuse: Vec<Repeat<'r>>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Time {
    pub launches: u64,
    pub seconds: f64,
    /// Of the bytes that it must move at least.
    pub bytes_per_second: Option<f64>,
    pub share_of_peak: Option<f64>,
}

/// What the runs of one kernel add up to.
#[derive(Default)]
struct Runs {
    launches: Option<u64>,
    resources: Option<Resources>,
    footprint: Option<Footprint>,
}

impl Kernel<'_> {
    /// The sum of its launches' footprints, or more if they differ.
    pub fn distinct_bytes(&self) -> Option<u64> {
        Some(self.footprint_bytes?.saturating_mul(self.launches?).min(self.traffic_bytes?))
    }

    /// The time beyond what moving its footprint at the card's peak would take. No cure can save more.
    pub fn spare_seconds(&self) -> f64 {
        self.time.map_or(0.0, |time| time.seconds * (1.0 - time.share_of_peak.unwrap_or(0.0)).max(0.0))
    }

    fn set_resources(&mut self, resources: Resources, largest: Option<&(&Launch, Option<Hardware>)>) {
        self.registers = Some(resources.registers);
        self.spill_bytes = Some(resources.spill_store_bytes.into());
        self.spill_load_bytes = Some(resources.spill_load_bytes.into());
        let Some(&(launch, hardware)) = largest else { return };
        let dynamic = launch.shared_bytes.unwrap_or(0);
        self.shared_bytes = Some(dynamic.saturating_add(resources.shared_bytes.into()));
        let found = hardware.and_then(|hardware| occupancy::of(&hardware, &resources, launch.block, dynamic));
        self.occupancy = found.map(|found| found.share);
        self.occupancy_limit = found.and_then(|found| found.limit);
    }

    fn set_traffic(&mut self, lines: &[&Line], footprint: Option<Footprint>) {
        let all: Totals = lines.iter().map(|line| *line.totals).sum();
        let global: Totals =
            lines.iter().filter(|line| line.space == Space::Global).map(|line| *line.totals).sum();
        self.active_lanes = (all.requests > 0).then(|| all.accesses as f64 / all.requests as f64);
        self.traffic_bytes = Some(global.actual.saturating_mul(SECTOR_BYTES));
        self.footprint_bytes = footprint.map(|footprint| footprint.sectors.saturating_mul(SECTOR_BYTES));
        self.footprint_is_estimate = footprint.is_some_and(|footprint| footprint.is_estimate);
    }

    fn set_time(&mut self, time: Time, hardware: Option<Hardware>) {
        let per_launch = self
            .distinct_bytes()
            .zip(self.launches)
            .map(|(bytes, launches)| bytes as f64 / launches.max(1) as f64);
        let rate = per_launch
            .filter(|_| time.seconds > 0.0)
            .map(|bytes| bytes * time.launches as f64 / time.seconds);
        let peak = hardware.and_then(|hardware| hardware.bytes_per_second).filter(|&peak| peak > 0);
        let share_of_peak = rate.zip(peak).map(|(rate, peak)| rate / peak as f64);
        self.time = Some(Time { bytes_per_second: rate, share_of_peak, ..time });
    }
}

/// By name, or by time if they were timed. Kernels of one name are listed apart only if their routes or reasons differ.
/// `traced_footprints` has the sectors of each kernel's largest launch in the traces.
pub fn of<'r>(
    recordings: &'r [Recording],
    lines: &[Line<'r>],
    traced_footprints: &FxHashMap<&str, u64>,
) -> Vec<Kernel<'r>> {
    let info = recordings[0].info();
    let mut lines_by_kernel = FxHashMap::<_, Vec<_>>::default();
    for line in lines {
        lines_by_kernel.entry(line.kernel).or_default().push(line);
    }
    let largest_launches = largest_launches(recordings);
    let mut times = times(recordings);
    let leaves_out_global = super::coverage::filter_without(&info.filters, Space::Global).is_some();

    let mut kernels = Vec::new();
    for ((name, route, reason), runs) in runs_by_kernel(recordings) {
        let mut kernel = Kernel { name, route, launches: runs.launches, reason, ..Kernel::default() };
        let largest = largest_launches.get(name);
        if let Some(resources) = runs.resources {
            // Kernels of one name may differ, as Triton's do.
            kernel.set_resources(
                largest.and_then(|(launch, _)| launch.resources).unwrap_or(resources),
                largest,
            );
        }
        if reason.is_none() && info.mode != Mode::Check {
            let traced =
                Footprint { sectors: traced_footprints.get(name).copied().unwrap_or(0), is_estimate: false };
            let is_traced = info.mode == Mode::Trace && largest.is_some();
            let footprint = if is_traced { Some(traced) } else { runs.footprint };
            kernel.set_traffic(
                lines_by_kernel.get(name).map_or(&[], Vec::as_slice),
                footprint.filter(|_| !leaves_out_global),
            );
        }
        if let Some(time) = times.remove(name) {
            kernel.set_time(time, info.hardware);
        }
        kernels.push(kernel);
    }
    let seconds = |kernel: &Kernel| kernel.time.map_or(0.0, |time| time.seconds);
    kernels.sort_by(|first, second| seconds(second).total_cmp(&seconds(first)));
    kernels
}

/// By name, route and reason.
fn runs_by_kernel(recordings: &[Recording]) -> BTreeMap<(&str, &'static str, Option<&str>), Runs> {
    let mut all = BTreeMap::new();
    for recording in recordings {
        // A profile's footprint is that of whole launches, and cannot be narrowed afterwards.
        let keeps_footprints = !recording.filter().narrows_global_accesses();
        for runs in recording.kernel_runs() {
            let (route, reason) = match runs.route {
                Some(Route::Bitcode) => ("bitcode", None),
                Some(Route::Ptx) => ("ptx", None),
                Some(Route::MachineCode) => ("machine-code", None),
                None => ("none", Some(runs.reason.unwrap_or(UNKNOWN_REASON))),
            };
            let sum = all
                .entry((runs.name, route, reason))
                .or_insert(Runs { launches: Some(0), ..Runs::default() });
            sum.launches = sum.launches.zip(runs.launches).map(|(sum, more)| sum.saturating_add(more));
            sum.resources = sum.resources.or(runs.resources);
            sum.footprint = sum.footprint.max(runs.footprint.filter(|_| keeps_footprints));
        }
    }
    all
}

/// By kernel: the first of those with the most threads. A profile lists a patched kernel's without knowing that they began.
fn largest_launches(recordings: &[Recording]) -> FxHashMap<&str, (&Launch, Option<Hardware>)> {
    let mut largest = FxHashMap::default();
    for recording in recordings {
        let is_taken = |launch: &&Launch| {
            let is_measured =
                launch.recorded || (launch.instrumented && recording.info().mode == Mode::Profile);
            is_measured && recording.filter().takes_launch(launch)
        };
        for launch in recording.launches().iter().filter(is_taken) {
            let own = (launch, recording.info().hardware);
            let known = largest.entry(&*launch.kernel).or_insert(own);
            if launch.threads() > known.0.threads() {
                *known = own;
            }
        }
    }
    largest
}

fn times(recordings: &[Recording]) -> FxHashMap<&str, Time> {
    let mut times = FxHashMap::<_, Time>::default();
    for (name, time) in recordings.iter().flat_map(Recording::kernel_times) {
        let sum = times.entry(name).or_default();
        sum.launches = sum.launches.saturating_add(time.launches);
        sum.seconds += time.nanoseconds as f64 / 1e9;
    }
    times
}
