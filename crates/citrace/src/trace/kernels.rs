//! The kernels that ran, and how each was instrumented.

use super::{Launch, Recording};
use crate::model::{Footprint, KernelTime, Mode, Resources, Route};

/// Some launches of one kernel.
pub struct KernelRuns<'r> {
    pub name: &'r str,
    /// None if it is not instrumented.
    pub route: Option<Route>,
    /// Why it is not, if the recording says.
    pub reason: Option<&'r str>,
    /// None if they are not counted.
    pub launches: Option<u64>,
    pub resources: Option<Resources>,
    /// By `profile`.
    pub footprint: Option<Footprint>,
}

impl Recording {
    /// Those that the reader's filter takes. A kernel may come many times.
    #[doc(hidden)]
    pub fn kernel_runs(&self) -> impl Iterator<Item = KernelRuns<'_>> {
        let is_counted = |launch: &Launch| launch.instrumented && self.info.mode == Mode::Profile;
        let listed = self
            .launches
            .iter()
            .filter(move |launch| self.filter.takes_launch(launch) && !is_counted(launch));
        let listed = listed.map(|launch| KernelRuns {
            name: &launch.kernel,
            route: launch.instrumented.then_some(launch.route),
            reason: launch.reason.as_deref(),
            launches: (self.info.mode != Mode::Profile).then_some(1),
            resources: launch.resources,
            footprint: None,
        });
        // `profile` counts the launches of instrumented kernels. It lists any other kernel once.
        let counted = self.counts.iter().filter(|(name, _)| self.filter.takes_kernel(name));
        let counted = counted.map(|(name, counts)| KernelRuns {
            name,
            route: Some(self.catalog.route_of(counts.kernel)),
            reason: None,
            launches: Some(counts.launches),
            resources: self.catalog.resources.get(&counts.kernel).copied(),
            footprint: counts.footprint,
        });
        listed.chain(counted).filter(|runs| runs.launches != Some(0))
    }

    /// By the name of a kernel that the reader's filter takes. A name may come many times.
    #[doc(hidden)]
    pub fn kernel_times(&self) -> impl Iterator<Item = (&str, &KernelTime)> {
        let taken = self.times.iter().filter(|(name, _)| self.filter.takes_kernel(name));
        taken.map(|(name, time)| (name.as_str(), time))
    }
}
