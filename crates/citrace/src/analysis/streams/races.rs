//! Races between streams as users are told of them: who did what where, and which call would order the two.

use super::conflicts::{Actor, Conflict, Judge, Touch};
use super::order::{MOST_CHAINS, WorkId};
use super::timeline::{Timeline, What};
use crate::model::{Direction, HostAccess, HostLine, MACHINE_CODE_FILE, Op, OrderingCall, Transfer, Verdict};
use crate::trace::{Launch, Object, Recording, SiteInfo};
use crate::words::{host_line, printable};
use serde::Serialize;

const UNSEEN_WAIT: &str = "a stream waits for something that cannot be followed, such as a value in memory or a semaphore, \
                           so races between streams are not looked for after that";
const FORGOTTEN: &str =
    "some memory was shared in too many different ways, so races between streams there may be missed";

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum WorkKind {
    Launch,
    Copy,
    Fill,
    Allocation,
    Free,
    /// The host's own load or store.
    Host,
}

/// What an access was part of.
#[derive(Clone, Copy, Serialize)]
pub struct WorkInfo<'r> {
    pub kind: WorkKind,
    pub stream: Option<u64>,
    /// The host's call.
    pub at: Option<&'r HostLine>,
    pub launch: Option<usize>,
    pub kernel: Option<&'r str>,
}

/// One of a race's two accesses.
#[derive(Clone, Copy)]
pub struct Party<'r> {
    pub work: WorkInfo<'r>,
    /// Of a kernel's access.
    pub site: Option<&'r SiteInfo>,
    /// Its block and thread.
    pub who: Option<[u32; 2]>,
    pub op: Option<Op>,
}

pub struct Race<'r> {
    /// A race, a use after free, or a staged copy.
    pub kind: Verdict,
    /// In the order of the host's calls, but a free comes last.
    pub parties: [Party<'r>; 2],
    pub address: u64,
    pub size: u64,
    pub object: Option<Object<'r>>,
    /// Of pairs of work.
    pub count: u64,
    pub cure: String,
}

#[derive(Default)]
pub struct Races<'r> {
    pub races: Vec<Race<'r>>,
    /// What may have been missed, and why.
    pub notices: Vec<String>,
}

impl WorkKind {
    fn name(self) -> &'static str {
        ["launch", "copy", "fill", "allocation", "free", "host"][self as usize]
    }
}

fn stream_name(stream: Option<u64>) -> String {
    match stream {
        Some(0) => "the default stream".into(),
        Some(number) => format!("stream {number}"),
        None => "its stream".into(),
    }
}

impl WorkInfo<'_> {
    /// Such as "launch 3 of axpy in stream 1, called at a.cu:20".
    pub fn description(&self) -> String {
        let what = match (self.kind, self.launch.zip(self.kernel)) {
            (WorkKind::Host, _) => return "the host".into(),
            (_, Some((launch, kernel))) => format!("launch {launch} of {}", printable(kernel, 80)),
            (kind, None) => format!("the {}", kind.name()),
        };
        let call = if self.at.is_some() {
            format!(", called{}", host_line(&self.at.cloned()))
        } else {
            String::new()
        };
        format!("{what} in {}{call}", stream_name(self.stream))
    }
}

impl<'r> Party<'r> {
    /// The access's own line, or else that of the host's call.
    pub fn line(&self) -> (&'r str, u32) {
        match (self.site, self.work.at) {
            (Some(site), at) if at.is_none() || &*site.location.file != MACHINE_CODE_FILE => {
                (&site.location.file, site.location.line)
            }
            (_, Some(at)) => (&at.file, at.line),
            (_, None) => ("<unknown>", 0),
        }
    }

    /// Such as "a kernel's store".
    pub fn access(&self) -> String {
        match (self.work.kind, self.op) {
            (WorkKind::Launch, op) => format!("a kernel's {}", op.map_or("access", Op::name)),
            (WorkKind::Copy, Some(Op::Load)) => "a copy's read".into(),
            (WorkKind::Copy, _) => "a copy's write".into(),
            (WorkKind::Fill, _) => "a fill".into(),
            (WorkKind::Allocation, _) => "an allocation".into(),
            (WorkKind::Free, _) => "a free".into(),
            (WorkKind::Host, op) => format!("the host's {}", op.map_or("access", Op::name)),
        }
    }

    /// Such as "a kernel's store in stream 1".
    pub fn access_in_stream(&self) -> String {
        match self.work.stream {
            Some(_) => format!("{} in {}", self.access(), stream_name(self.work.stream)),
            None => self.access(),
        }
    }
}

/// Of work that is no kernel.
pub(crate) fn actor_of<'r>(recording: &Recording, timeline: &Timeline, work: WorkId) -> Actor<'r> {
    let What::Ordering(index) = timeline.work(work).what else { return Actor::Copy };
    match recording.orderings()[index].ordering.call {
        OrderingCall::Allocate => Actor::Allocation,
        call => Actor::Free { is_of_part: call == OrderingCall::FreePart },
    }
}

struct Describer<'r, 't> {
    recording: &'r Recording,
    timeline: &'t Timeline,
}

impl<'r> Describer<'r, '_> {
    fn host_work(&self, id: WorkId) -> WorkInfo<'r> {
        let work = self.timeline.work(id);
        let ordering = |index: usize| &self.recording.orderings()[index].ordering;
        let of_transfer = |transfer: Option<&Transfer>| match transfer.map(|transfer| transfer.direction) {
            Some(Direction::Fill) => WorkKind::Fill,
            _ => WorkKind::Copy,
        };
        let (kind, at) = match work.what {
            What::Launch(id) => {
                (WorkKind::Launch, self.recording.launch(id).and_then(|launch| launch.at.as_ref()))
            }
            What::Copy(index) => {
                let transfer = &self.recording.transfers()[index].transfer;
                (of_transfer(Some(transfer)), transfer.at.as_ref())
            }
            What::Node { replay, node } => {
                let copy = self.timeline.node(ordering(replay), node).and_then(|node| node.copy.as_ref());
                (of_transfer(copy), ordering(replay).at.as_ref())
            }
            What::Ordering(index) if ordering(index).call == OrderingCall::Allocate => {
                (WorkKind::Allocation, ordering(index).at.as_ref())
            }
            What::Ordering(index) => (WorkKind::Free, ordering(index).at.as_ref()),
        };
        WorkInfo { kind, stream: Some(work.stream), at, launch: None, kernel: None }
    }

    fn party(&self, touch: &Touch<'r>) -> Party<'r> {
        let work = self.host_work(touch.span.first);
        let Actor::Thread { launch, site, who, .. } = touch.actor else {
            let moves_data = matches!(touch.actor, Actor::Copy);
            return Party { work, site: None, who: None, op: moves_data.then_some(touch.op) };
        };
        let Launch { id, kernel, .. } = launch;
        let work = WorkInfo { kind: WorkKind::Launch, launch: Some(*id), kernel: Some(kernel), ..work };
        Party { work, site: Some(site), who, op: site.op }
    }

    fn object(&self, touch: &Touch<'r>, address: u64) -> Option<Object<'r>> {
        match touch.actor {
            Actor::Thread { launch, .. } => self.recording.object_at(launch, crate::Space::Global, address),
            _ => self.object_of_copy(touch.span.first, address),
        }
    }

    fn object_of_copy(&self, work: WorkId, address: u64) -> Option<Object<'r>> {
        let What::Copy(index) = self.timeline.work(work).what else { return None };
        let copy = &self.recording.transfers()[index];
        let ends = [copy.destination_allocation, copy.source_allocation].into_iter().flatten();
        let mut objects = ends.filter_map(|id| Some(self.recording.allocation(id)?.as_object()));
        objects.find(|object| object.range().contains(&address))
    }

    fn cure(&self, [first, second]: &[Touch<'r>; 2], [earlier, later]: &[Party; 2]) -> String {
        let (from, to) = (stream_name(earlier.work.stream), stream_name(later.work.stream));
        let (first_work, second_work) =
            (self.timeline.work(first.span.first), self.timeline.work(second.span.first));
        if second_work.overlaps == Some(first.span.first) {
            return "call cudaGridDependencySynchronize in the dependent kernel, before its access".into();
        }
        if first_work.replay.is_some() && first_work.replay == second_work.replay {
            return "add an edge between the two nodes: cudaGraphAddDependencies, or cudaStreamWaitEvent while capturing".into();
        }
        if matches!(second.actor, Actor::Free { is_of_part: true }) {
            return format!(
                "call record_stream on the tensor with {from}, or have {to} wait for that before the tensor is freed"
            );
        }
        let [first_kind, second_kind] = [earlier, later].map(|party| party.work.kind.name());
        let [first_name, second_name] = if first_kind == second_kind {
            [format!("first {first_kind}"), format!("second {second_kind}")]
        } else {
            [first_kind, second_kind].map(String::from)
        };
        format!(
            "call cudaEventRecord in {from} after the {first_name}, and cudaStreamWaitEvent in {to} before the {second_name}"
        )
    }

    fn race(&self, conflict: &Conflict<'r>) -> Race<'r> {
        let Conflict { touches, address, bytes, count } = conflict;
        let parties = touches.each_ref().map(|touch| self.party(touch));
        let is_of_free =
            parties[1].work.kind == WorkKind::Free && parties[0].work.kind != WorkKind::Allocation;
        let kind = match self.timeline.work(touches[0].span.first).is_staged {
            true => Verdict::StagedCopy,
            false if is_of_free => Verdict::UseAfterFree,
            false => Verdict::Race,
        };
        Race {
            kind,
            address: *address,
            size: (*bytes).into(),
            object: touches.iter().find_map(|touch| self.object(touch, *address)),
            count: *count,
            cure: self.cure(touches, &parties),
            parties,
        }
    }
}

impl<'r> Race<'r> {
    pub(super) fn with_host(
        recording: &'r Recording,
        timeline: &Timeline,
        access: &'r HostAccess,
    ) -> Option<Race<'r>> {
        let describer = Describer { recording, timeline };
        let work = timeline.marked(access.mark)?;
        let copy =
            Party { work: describer.host_work(work), site: None, who: None, op: Some(access.op_of_copy) };
        let host = Party {
            work: WorkInfo {
                kind: WorkKind::Host,
                stream: None,
                at: access.at.as_ref(),
                launch: None,
                kernel: None,
            },
            site: None,
            who: None,
            // Only a store meets a copy that reads.
            op: (access.op_of_copy == Op::Load).then_some(Op::Store),
        };
        let stream = stream_name(copy.work.stream);
        Some(Race {
            kind: Verdict::Race,
            parties: [copy, host],
            address: access.address,
            size: 1,
            object: describer.object_of_copy(work, access.address),
            count: 1,
            cure: format!(
                "call cudaStreamSynchronize on {stream} first, or cudaEventSynchronize on an event after the copy"
            ),
        })
    }
}

impl<'r> Races<'r> {
    /// `Judge::conflicts` explains `are_in_turn`.
    pub(crate) fn of(
        recording: &'r Recording,
        timeline: &Timeline,
        judge: &Judge<'r, '_>,
        are_in_turn: bool,
    ) -> Races<'r> {
        let describer = Describer { recording, timeline };
        let place_of = |touch: &Touch<'r>| {
            let Party { work, site, .. } = describer.party(touch);
            (site.map(|site| site.id), work.at.map(|at| (&at.file, at.line)))
        };
        let conflicts = judge.conflicts(are_in_turn, place_of);
        let notices = [
            (timeline.end_of_known.is_some(), UNSEEN_WAIT.to_owned()),
            (judge.has_forgotten, FORGOTTEN.to_owned()),
            (
                timeline.order.is_approximate,
                format!(
                    "over {MOST_CHAINS} streams or nodes were under way at once, so races with the oldest may be missed"
                ),
            ),
        ];
        Races {
            races: conflicts.iter().map(|conflict| describer.race(conflict)).collect(),
            notices: notices.into_iter().filter_map(|(holds, notice)| holds.then_some(notice)).collect(),
        }
    }
}
