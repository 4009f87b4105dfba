//! The kernels that ran, and how each was instrumented.

use super::Recording;
use crate::model::{Mode, Route};

/// Some launches of one kernel.
pub struct KernelRuns<'r> {
    pub name: &'r str,
    /// None if it is not instrumented.
    pub route: Option<Route>,
    /// Why it is not, if the recording says.
    pub reason: Option<&'r str>,
    /// None if they are not counted.
    pub launches: Option<u64>,
}

impl Recording {
    /// Those that the reader's filter takes. A kernel may come many times.
    #[doc(hidden)]
    pub fn kernel_runs(&self) -> impl Iterator<Item = KernelRuns<'_>> {
        let listed = self.launches.iter().filter(|launch| self.filter.takes_launch(launch));
        let listed = listed.map(|launch| KernelRuns {
            name: &launch.kernel,
            route: launch.instrumented.then_some(launch.route),
            reason: launch.reason.as_deref(),
            launches: (launch.instrumented || self.info.mode != Mode::Profile).then_some(1),
        });
        // `profile` counts the launches of instrumented kernels, and does not list them. It lists any other kernel once.
        let counted = self.counts.iter().filter(|(name, _)| self.filter.takes_kernel(name));
        let counted = counted.map(|(name, counts)| KernelRuns {
            name,
            route: Some(self.catalog.route_of(counts.kernel)),
            reason: None,
            launches: Some(counts.launches),
        });
        listed.chain(counted).filter(|runs| runs.launches != Some(0))
    }
}
