//! The report's list of the kernels that ran, each with the route by which it was instrumented.

use citrace::model::Route;
use citrace::trace::Recording;
use serde::Serialize;
use std::collections::BTreeMap;

/// For a recording that is older than reasons.
const UNKNOWN_REASON: &str = "cudainstr did not build it";

/// A figure that is not measured is null.
#[derive(Default, Serialize)]
pub struct Kernel<'r> {
    pub name: &'r str,
    route: &'static str,
    launches: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'r str>,
    registers: Option<u32>,
    spill_bytes: Option<u64>,
    occupancy: Option<f64>,
    footprint_bytes: Option<u64>,
}

/// By name. Kernels of one name are listed apart only if their routes or reasons differ.
pub fn of(recordings: &[Recording]) -> Vec<Kernel<'_>> {
    let mut sums = BTreeMap::new();
    for runs in recordings.iter().flat_map(Recording::kernel_runs) {
        let (route, reason) = match runs.route {
            Some(Route::Bitcode) => ("bitcode", None),
            Some(Route::Ptx) => ("ptx", None),
            Some(Route::MachineCode) => ("machine-code", None),
            None => ("none", Some(runs.reason.unwrap_or(UNKNOWN_REASON))),
        };
        let sum = sums.entry((runs.name, route, reason)).or_insert(Some(0u64));
        *sum = sum.zip(runs.launches).map(|(sum, more)| sum.saturating_add(more));
    }
    let kernel =
        |((name, route, reason), launches)| Kernel { name, route, launches, reason, ..Kernel::default() };
    sums.into_iter().map(kernel).collect()
}
