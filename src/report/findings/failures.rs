//! The launches and other calls that the CUDA runtime refused.

use super::{Finding, Reader};
use citrace::model::Evidence;

impl<'r> Reader<'r> {
    pub(super) fn failures(&self) -> impl Iterator<Item = Finding<'r>> {
        self.0.checking().failures.iter().map(|(failure, at)| {
            let no_memory = Evidence {
                verdict: failure.verdict,
                address: 0,
                size: 0,
                object_start: 0,
                object_size: 0,
                made: 0,
                freed: 0,
            };
            Finding {
                kernel: failure.kernel.as_deref(),
                failure: Some(failure),
                ..self.finding(&no_memory, self.on_host(at.as_ref()), None)
            }
        })
    }
}
