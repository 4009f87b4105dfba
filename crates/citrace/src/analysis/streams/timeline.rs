//! The order that CUDA promises, worked out from the host's calls one by one.
//!
//! The host counts as one thread, since the locks between its threads are not seen: once any of them has waited for some
//! work, all later calls come after that. The shim's own waits are not among the calls.

use super::order::{Order, WorkId};
use crate::model::{Graph, NodeKind, Ordering, OrderingCall};
use crate::trace::{Call, Launch, Place, Recording};
use rustc_hash::{FxHashMap, FxHashSet};

const DEFAULT_STREAM: u64 = 0;

/// Each index is into one of a recording's lists.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum What {
    Launch(usize),
    Copy(usize),
    /// An allocation, a free, an unrecorded launch, or either end of a graph's replay.
    Ordering(usize),
    /// One that is no kernel, in the replay that this ordering began.
    Node {
        replay: usize,
        node: u32,
    },
}

pub struct Work {
    pub what: What,
    pub stream: u64,
    /// The kernel before it, which it does not come after until it has waited for that.
    pub overlaps: Option<WorkId>,
    /// The first work of the replay that it is part of.
    pub replay: Option<WorkId>,
    /// It is a copy whose call returned once its bytes were staged.
    pub is_staged: bool,
}

/// Work that lies somewhere from `first` to `last`. They differ for a grid whose node in its graph is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    pub first: WorkId,
    pub last: WorkId,
}

impl From<WorkId> for Span {
    fn from(work: WorkId) -> Span {
        Span { first: work, last: work }
    }
}

/// What the next work in a stream comes after.
#[derive(Default)]
struct Stream {
    heads: Vec<WorkId>,
    /// Its latest work, unless it has waited for an event since.
    last: Option<WorkId>,
    /// The first free of a part since its latest other work.
    first_free: Option<WorkId>,
}

#[derive(Default)]
struct Device {
    streams: FxHashMap<u64, Stream>,
    /// The blocking streams that were used since the default stream was.
    busy: FxHashSet<u64>,
    /// All since the host last waited for the whole device.
    works: Vec<WorkId>,
}

struct Executable {
    graph: Graph,
    /// The indices of its nodes, each after those that it depends on.
    sorted: Vec<u32>,
}

struct Replay {
    whole: Span,
    conditionals: Vec<WorkId>,
}

#[derive(Default)]
pub struct Timeline {
    pub order: Order,
    pub works: Vec<Work>,
    /// From work to the work that waits for it, where their streams differ or a graph has the edge.
    pub edges: Vec<(WorkId, WorkId)>,
    /// The first work after a wait for something unseen. Its order, and that of all later work, is not known.
    pub end_of_known: Option<WorkId>,
    /// By stream: the latest work that ran while `check` kept no histories.
    last_unfollowed: FxHashMap<u64, WorkId>,
    /// The first work after it had begun again.
    first_followed: Option<WorkId>,
    devices: FxHashMap<u32, Device>,
    non_blocking: FxHashSet<u64>,
    events: FxHashMap<u64, Vec<WorkId>>,
    executables: FxHashMap<u64, Executable>,
    /// By executable: the end of its latest replay. CUDA runs one at a time.
    replay_ends: FxHashMap<u64, WorkId>,
    /// By their first work.
    replays: FxHashMap<WorkId, Replay>,
    launches: FxHashMap<usize, WorkId>,
    marks: FxHashMap<u64, WorkId>,
    /// What a mark would number: the latest work, or the nodes of the latest replay.
    latest: Vec<WorkId>,
    /// By a part's free: the first of those that its stream has had with no work between them.
    first_frees: FxHashMap<WorkId, WorkId>,
    /// By that first one: the stream's last wait before its next work.
    waits_after_frees: FxHashMap<WorkId, WorkId>,
    is_next_launch_dependent: bool,
    is_next_copy_staged: bool,
    is_unfollowed: bool,
}

impl Timeline {
    pub fn of(recording: &Recording) -> Timeline {
        let mut timeline = Timeline::default();
        for graph in recording.graphs() {
            timeline.add_graph(graph.clone());
        }
        for call in recording.calls() {
            match call {
                Call::Launch(launch) => {
                    if let Some(stream) = launch.stream {
                        timeline.add_launch(launch.id, launch.device.unwrap_or(0), stream);
                    }
                }
                Call::Copy(index, copy) => {
                    timeline.add_copy(index, copy.transfer.device, copy.transfer.stream)
                }
                Call::Ordering(index, placed) => {
                    timeline.add_ordering(index, &placed.ordering, placed.before_launch)
                }
            }
        }
        timeline
    }

    pub fn add_graph(&mut self, graph: Graph) {
        let executable = Executable { sorted: sorted_nodes(&graph), graph };
        self.executables.insert(executable.graph.id, executable);
    }

    pub fn add_launch(&mut self, id: usize, device: u32, stream: u64) {
        // A graph's kernels have their places already.
        if self.launches.contains_key(&id) {
            return;
        }
        let previous = self.stream(device, stream).last;
        let work = self.add_to_stream(What::Launch(id), device, stream);
        self.launches.insert(id, work);
        if std::mem::take(&mut self.is_next_launch_dependent) {
            let is_kernel = |&other: &WorkId| matches!(self.work(other).what, What::Launch(_));
            self.works[work as usize].overlaps = previous.filter(is_kernel);
        }
    }

    pub fn add_copy(&mut self, index: usize, device: u32, stream: u64) {
        let work = self.add_to_stream(What::Copy(index), device, stream);
        self.works[work as usize].is_staged = std::mem::take(&mut self.is_next_copy_staged);
    }

    /// `next_launch` is the id of the first launch after it.
    pub fn add_ordering(&mut self, index: usize, ordering: &Ordering, next_launch: usize) {
        use OrderingCall::*;
        let &Ordering { call, device, stream, object, .. } = ordering;
        match call {
            BlockingStream => {}
            NonBlockingStream => drop(self.non_blocking.insert(stream)),
            RecordEvent => {
                let heads = self.heads(device, stream);
                self.events.insert(object, heads);
            }
            WaitEvent => self.add_wait(index, ordering),
            SynchronizeEvent => self.order.finish(self.events.get(&object).map_or(&[], Vec::as_slice)),
            SynchronizeStream | StageCopy => {
                self.is_next_copy_staged = call == StageCopy;
                let heads = self.heads(device, stream);
                self.order.finish(&heads);
            }
            SynchronizeDevice => self.finish_device(device),
            FreePart => {
                let first_free = self.stream(device, stream).first_free;
                let work = self.add_to_stream(What::Ordering(index), device, stream);
                self.stream(device, stream).first_free = first_free.or(Some(work));
                self.first_frees.insert(work, first_free.unwrap_or(work));
            }
            UnrecordedLaunch | Allocate | Free => {
                self.add_to_stream(What::Ordering(index), device, stream);
            }
            DependentLaunch => self.is_next_launch_dependent = true,
            LaunchGraph => self.add_replay(index, ordering, next_launch),
            WaitUnseen => drop(self.end_of_known.get_or_insert(self.works.len() as WorkId)),
            Mark => self.marks.extend((object..=u64::MAX).zip(self.latest.iter().copied())),
            StopFollowing => self.is_unfollowed = true,
            Follow => {
                self.is_unfollowed = false;
                self.first_followed = Some(self.works.len() as WorkId);
            }
        }
    }

    fn add_wait(&mut self, index: usize, &Ordering { device, stream, object, .. }: &Ordering) {
        let mut heads = self.heads(device, stream);
        heads.extend(self.events.get(&object).into_iter().flatten());
        self.order.reduce(&mut heads);
        let first_free = self.stream(device, stream).first_free;
        *self.stream(device, stream) = Stream { heads, last: None, first_free };
        if let Some(first_free) = first_free {
            let wait = self.add_to_stream(What::Ordering(index), device, stream);
            self.stream(device, stream).first_free = Some(first_free);
            self.waits_after_frees.insert(first_free, wait);
        }
    }

    /// A pool can give a freed part only to later work in its stream. So a wait there is in time until that work comes, and
    /// PyTorch's own code relies on it.
    pub fn is_awaited_after_free(&self, work: WorkId, free: WorkId) -> bool {
        let wait = self.first_frees.get(&free).and_then(|first| self.waits_after_frees.get(first));
        wait.is_some_and(|&wait| self.order.is_before(work, wait))
    }

    fn stream(&mut self, device: u32, stream: u64) -> &mut Stream {
        self.devices.entry(device).or_default().streams.entry(stream).or_default()
    }

    /// What a call in this stream comes after. The default stream waits for all blocking streams, and they for it.
    fn heads(&mut self, device: u32, stream: u64) -> Vec<WorkId> {
        let mut heads = self.stream(device, stream).heads.clone();
        let Device { streams, busy, .. } = self.devices.entry(device).or_default();
        if stream == DEFAULT_STREAM {
            heads.extend(std::mem::take(busy).iter().flat_map(|other| &streams[other].heads));
        } else if !self.non_blocking.contains(&stream) {
            heads.extend(streams.get(&DEFAULT_STREAM).into_iter().flat_map(|default| &default.heads));
            busy.insert(stream);
        }
        self.order.reduce(&mut heads);
        if let Some(&newest) = heads.iter().max() {
            heads.retain(|&head| head == newest || !self.order.is_before(head, newest));
        }
        self.stream(device, stream).heads.clone_from(&heads);
        heads
    }

    fn finish_device(&mut self, device: u32) {
        let Device { streams, works, .. } = self.devices.entry(device).or_default();
        self.order.finish(&std::mem::take(works));
        // A stream may end in a wait for another device's work. Only few streams can be worth the look.
        if streams.len() <= super::order::MOST_CHAINS {
            streams.values().for_each(|stream| self.order.finish(&stream.heads));
        }
    }

    fn add_work(&mut self, work: Work, device: u32, predecessors: &[WorkId]) -> WorkId {
        let id = self.order.add(predecessors);
        let is_drawn =
            |&&other: &&WorkId| work.replay.is_some() || self.works[other as usize].stream != work.stream;
        self.edges.extend(predecessors.iter().filter(is_drawn).map(|&other| (other, id)));
        // Nearly every program begins with a staged copy, which could give no more than a warning.
        if self.is_unfollowed && !self.is_next_copy_staged {
            self.last_unfollowed.insert(work.stream, id);
        }
        self.works.push(work);
        self.devices.entry(device).or_default().works.push(id);
        id
    }

    fn add_to_stream(&mut self, what: What, device: u32, stream: u64) -> WorkId {
        let heads = self.heads(device, stream);
        let id = self.add_work(
            Work { what, stream, overlaps: None, replay: None, is_staged: false },
            device,
            &heads,
        );
        *self.stream(device, stream) = Stream { heads: vec![id], last: Some(id), first_free: None };
        self.latest.clear();
        self.latest.push(id);
        id
    }

    fn add_replay(&mut self, index: usize, ordering: &Ordering, next_launch: usize) {
        let &Ordering { device, stream, object, .. } = ordering;
        let Some(executable) = self.executables.remove(&object) else { return };
        let end_of_last = self.replay_ends.get(&executable.graph.executable).copied();
        self.stream(device, stream).heads.extend(end_of_last);
        let first = self.add_to_stream(What::Ordering(index), device, stream);
        let nodes = &executable.graph.nodes;
        let mut launches = next_launch..=usize::MAX;
        let whats = Vec::from_iter((0..).zip(nodes).map(|(number, node)| match node.kind {
            NodeKind::Kernel => What::Launch(launches.next().unwrap_or(usize::MAX)),
            _ => What::Node { replay: index, node: number },
        }));

        let mut works = vec![first; nodes.len()];
        let mut conditionals = Vec::new();
        for &number in &executable.sorted {
            let (node, what) = (&nodes[number as usize], whats[number as usize]);
            let mut predecessors = Vec::from_iter(node.after.iter().map(|&other| works[other as usize]));
            if predecessors.is_empty() {
                predecessors.push(first);
            }
            if node.kind == NodeKind::WaitEvent {
                predecessors
                    .extend(node.event.and_then(|event| self.events.get(&event)).into_iter().flatten());
            }
            let overlaps = node.overlaps.and_then(|other| works.get(other as usize).copied());
            let work = self.add_work(
                Work { what, stream, overlaps, replay: Some(first), is_staged: false },
                device,
                &predecessors,
            );
            works[number as usize] = work;
            match (what, node.kind, node.event) {
                (What::Launch(id), ..) => drop(self.launches.insert(id, work)),
                (_, NodeKind::RecordEvent, Some(event)) => drop(self.events.insert(event, vec![work])),
                (_, NodeKind::Conditional, _) => conditionals.push(work),
                _ => {}
            }
        }
        self.stream(device, stream).heads.extend(&works);
        let last = self.add_to_stream(What::Ordering(index), device, stream);
        self.replays.insert(first, Replay { whole: Span { first, last }, conditionals });
        self.latest = works;
        self.replay_ends.insert(executable.graph.executable, last);
        self.executables.insert(object, executable);
    }

    pub fn work(&self, id: WorkId) -> &Work {
        &self.works[id as usize]
    }

    /// Whether some work that has histories is not ordered after some that has none.
    pub fn overlaps_unfollowed_work(&self) -> bool {
        let followed = self.first_followed.map_or(0..0, |first| first..self.works.len() as WorkId);
        let is_overlapped = |&unfollowed: &WorkId| {
            let mut unfinished =
                followed.clone().take_while(|&later| later < self.order.finished_before(unfollowed));
            unfinished.any(|later| !self.order.is_before(unfollowed, later))
        };
        self.last_unfollowed.values().any(is_overlapped)
    }

    pub fn marked(&self, mark: u64) -> Option<WorkId> {
        self.marks.get(&mark).copied()
    }

    /// Where a launch's grid lies, if that is known.
    pub fn span_of(&self, launch: &Launch) -> Option<Span> {
        let work_of = |id| self.launches.get(&id).copied();
        let replay_of = |id| self.replays.get(&self.work(work_of(id)?).replay?);
        match launch.place {
            Place::OfItsCall => work_of(launch.id).map(Span::from),
            Place::Unknown => None,
            Place::InReplay { beside, is_listed } => {
                let replay = replay_of(beside)?;
                Some(match replay.conditionals[..] {
                    [only] if !is_listed => only.into(),
                    _ => replay.whole,
                })
            }
        }
    }

    /// Whether `first` is, or may be, over before `second` starts.
    pub fn may_be_before(&self, first: Span, second: Span) -> bool {
        self.order.is_before(first.first, second.last)
    }

    pub fn node(&self, replay: &Ordering, node: u32) -> Option<&crate::model::Node> {
        self.executables.get(&replay.object)?.graph.nodes.get(node as usize)
    }
}

/// Leaves out the nodes that depend on one which is not there, as those of a damaged graph may.
fn sorted_nodes(graph: &Graph) -> Vec<u32> {
    let mut dependants = vec![Vec::new(); graph.nodes.len()];
    for (number, node) in (0..).zip(&graph.nodes) {
        for &other in node.after.iter().filter(|&&other| (other as usize) < graph.nodes.len()) {
            dependants[other as usize].push(number);
        }
    }
    let mut awaited = Vec::from_iter(graph.nodes.iter().map(|node| node.after.len()));
    let mut sorted =
        Vec::from_iter((0..graph.nodes.len() as u32).filter(|&number| awaited[number as usize] == 0));
    let mut done = 0;
    while let Some(&number) = sorted.get(done) {
        for &dependant in &dependants[number as usize] {
            awaited[dependant as usize] -= 1;
            if awaited[dependant as usize] == 0 {
                sorted.push(dependant);
            }
        }
        done += 1;
    }
    sorted
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Node;
    use OrderingCall::*;

    /// Streams from this one on do not block.
    const NON_BLOCKING: u64 = 10;
    const EVENT: u64 = 7;

    #[derive(Clone, Copy)]
    enum Step {
        Launch(u64),
        Call(OrderingCall, u64),
    }
    use Step::{Call, Launch};

    fn ordering(call: OrderingCall, stream: u64) -> Ordering {
        Ordering { call, device: 0, stream, object: EVENT, bytes: 0, at: None }
    }

    fn timeline_of(steps: &[Step]) -> Timeline {
        let mut timeline = Timeline::default();
        timeline.non_blocking.extend([NON_BLOCKING, NON_BLOCKING + 1]);
        for (index, &step) in steps.iter().enumerate() {
            match step {
                Launch(stream) => timeline.add_launch(index, 0, stream),
                Call(call, stream) => timeline.add_ordering(index, &ordering(call, stream), index),
            }
        }
        timeline
    }

    fn is_first_before_last(steps: &[Step]) -> bool {
        let timeline = timeline_of(steps);
        timeline.order.is_before(0, timeline.works.len() as WorkId - 1)
    }

    #[test]
    fn streams_are_ordered_as_the_manual_says() {
        let (a, b) = (NON_BLOCKING, NON_BLOCKING + 1);
        let cases: &[(&[Step], bool)] = &[
            (&[Launch(1), Launch(1)], true),
            (&[Launch(1), Launch(2)], false),
            (&[Launch(1), Launch(0)], true),
            (&[Launch(0), Launch(1)], true),
            (&[Launch(1), Launch(0), Launch(2)], true),
            (&[Launch(1), Call(RecordEvent, 0), Launch(2)], true),
            (&[Launch(0), Launch(a)], false),
            (&[Launch(a), Launch(0)], false),
            (&[Launch(a), Call(RecordEvent, a), Call(WaitEvent, b), Launch(b)], true),
            (&[Call(RecordEvent, a), Launch(a), Call(WaitEvent, b), Launch(b)], false),
            (&[Launch(a), Call(WaitEvent, b), Call(RecordEvent, a), Launch(b)], false),
            (&[Launch(a), Call(RecordEvent, a), Call(RecordEvent, 1), Call(WaitEvent, b), Launch(b)], false),
            (&[Launch(a), Call(RecordEvent, a), Call(WaitEvent, 1), Launch(0)], true),
            (&[Launch(a), Call(RecordEvent, a), Call(SynchronizeEvent, 0), Launch(b)], true),
            (&[Launch(a), Call(SynchronizeStream, b), Launch(b)], false),
            (&[Launch(1), Call(SynchronizeStream, 0), Launch(b)], true),
            (&[Launch(a), Call(SynchronizeDevice, 0), Launch(b)], true),
        ];
        for (index, &(steps, expected)) in cases.iter().enumerate() {
            assert_eq!(is_first_before_last(steps), expected, "case {index}");
        }
    }

    #[test]
    fn a_wait_after_a_parts_free_counts_until_the_streams_next_work() {
        let is_awaited = |after_free: &[Step]| {
            let steps =
                [&[Launch(NON_BLOCKING), Call(FreePart, 0), Call(RecordEvent, NON_BLOCKING)], after_free]
                    .concat();
            timeline_of(&steps).is_awaited_after_free(0, 1)
        };
        assert!(is_awaited(&[Call(FreePart, 0), Call(WaitEvent, 0), Launch(0)]));
        assert!(!is_awaited(&[Launch(0), Call(WaitEvent, 0)]));
        assert!(!is_awaited(&[Call(SynchronizeDevice, 0)]));
    }

    #[test]
    fn each_device_has_its_own_default_stream() {
        let mut timeline = Timeline::default();
        timeline.add_launch(0, 1, 0);
        timeline.add_ordering(0, &ordering(SynchronizeDevice, 0), 1);
        timeline.add_launch(1, 0, 0);
        assert!(!timeline.order.is_before(0, 1));
    }

    #[test]
    fn a_replay_has_its_graphs_edges_and_follows_the_last() {
        let kernel = |after: &[u32]| Node {
            kind: NodeKind::Kernel,
            after: after.to_vec(),
            overlaps: None,
            event: None,
            copy: None,
        };
        let mut timeline = Timeline::default();
        timeline.add_graph(Graph {
            id: EVENT,
            executable: 1,
            nodes: vec![kernel(&[2]), kernel(&[]), kernel(&[])],
        });
        timeline.add_ordering(0, &ordering(LaunchGraph, 1), 0);
        timeline.add_ordering(1, &ordering(LaunchGraph, 2), 3);
        let is_before =
            |first, second| timeline.order.is_before(timeline.launches[&first], timeline.launches[&second]);
        assert_eq!(
            [is_before(2, 0), is_before(1, 0), is_before(0, 1), is_before(0, 4)],
            [true, false, false, true]
        );
    }
}
