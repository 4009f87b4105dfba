//! Follows the order of a process's work as it is issued, so that the shim can ask what the host has waited for.

use citrace::analysis::streams::Timeline;
use citrace::model::Event;

#[derive(Default)]
pub struct Progress {
    timeline: Timeline,
    launches: usize,
}

impl Progress {
    /// Nothing is looked up by its index here, so all have the same.
    pub fn add(&mut self, event: &Event) {
        match event {
            Event::Launch(launch) => {
                self.timeline.add_launch(self.launches, launch.device, launch.stream);
                self.launches += 1;
            }
            Event::Copy(copy) => self.timeline.add_copy(0, copy.device, copy.stream),
            Event::Ordering(ordering) => self.timeline.add_ordering(0, ordering, self.launches),
            Event::Graph(graph) => self.timeline.add_graph(graph.clone()),
            _ => {}
        }
    }

    pub fn is_finished(&self, mark: u64) -> bool {
        self.timeline.marked(mark).is_none_or(|work| self.timeline.order.is_finished(work))
    }
}
