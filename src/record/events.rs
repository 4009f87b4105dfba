//! Turns the shim's messages that need no answer and no state, and the hooks' transitions, into the recording's events.

use crate::abi::checks::SentTransition;
use crate::abi::framing::{Body, Message, list_in, malformed};
use crate::abi::message;
use citrace::model::*;
use std::io;
use zerocopy::{FromBytes, IntoBytes};

/// `at` is the line of the program's call.
pub fn event_of(message: &Message, at: Option<HostLine>) -> io::Result<Event> {
    Ok(match message.kind {
        message::Launch::KIND => launch(message.body()?, message.text(), at),
        message::Allocation::KIND => {
            let message::Allocation { device, kind, address, size } = message.body()?;
            let kind = kind.get().ok_or_else(malformed)?;
            Event::Allocation(NewAllocation { device, address, size, kind, symbol: symbol_in(message), at })
        }
        message::Free::KIND => {
            let message::Free { address } = message.body()?;
            Event::Free { address, at }
        }
        message::Transfer::KIND => Event::Copy(transfer(message.body()?, at)?),
        message::Ordering::KIND => {
            let message::Ordering { call, device, stream, object, bytes } = message.body()?;
            Event::Ordering(Ordering {
                call: call.get().ok_or_else(malformed)?,
                device,
                stream,
                object,
                bytes,
                at,
            })
        }
        message::Graph::KIND => Event::Graph(graph(message.body()?, &message.text)?),
        message::HostAccess::KIND => {
            let message::HostAccess { mark, address, does_copy_write } = message.body()?;
            let op_of_copy = if does_copy_write != 0 { Op::Store } else { Op::Load };
            Event::HostAccess(HostAccess { mark, address, op_of_copy, at })
        }
        message::Note::KIND => {
            let message::Note { number } = message.body()?;
            Event::Note { number, at, symbol: symbol_in(message) }
        }
        message::HostFinding::KIND => Event::HostFinding { evidence: evidence(message.body()?)?, at },
        message::FindingCount::KIND => {
            let message::FindingCount { context, index, count } = message.body()?;
            Event::FindingCount { context, index: index.into(), count }
        }
        message::Failure::KIND => {
            let message::Failure { verdict } = message.body()?;
            let verdict = verdict.get().ok_or_else(malformed)?;
            let failure = Failure::from_message(verdict as u64, &message.text()).ok_or_else(malformed)?;
            Event::Failure { failure, at }
        }
        message::Timed::KIND => {
            let message::Timed { launches, nanoseconds } = message.body()?;
            Event::Time(KernelTime { symbol: message.text(), launches, nanoseconds })
        }
        message::Gap::KIND => Event::Gap { reason: message.text() },
        message::Notice::KIND => Event::Notice { text: message.text() },
        _ => return Err(malformed()),
    })
}

fn symbol_in(message: &Message) -> Option<String> {
    (!message.text.is_empty()).then(|| message.text())
}

fn launch(launch: message::Launch, text: String, at: Option<HostLine>) -> Event {
    let (symbol, reason) = text.split_once('\n').unwrap_or((&text, ""));
    Event::Launch(HostLaunch {
        context: launch.context,
        device: launch.device,
        symbol: symbol.to_owned(),
        reason: (!reason.is_empty()).then(|| reason.to_owned()),
        instrumented: launch.is_instrumented != 0,
        grid: launch.grid.lengths(),
        block: launch.block.lengths(),
        shared_bytes: launch.shared_bytes,
        stream: launch.stream,
        at,
        replay_keys: (launch.key_count != 0).then_some([launch.first_key, launch.key_count]),
    })
}

fn transfer(sent: message::Transfer, at: Option<HostLine>) -> io::Result<Transfer> {
    let direction = sent.direction.get().ok_or_else(malformed)?;
    let message::Rows { width, height, pitches, slice_pitches } = sent.rows;
    let mut transfer = Transfer::new(direction, sent.bytes, sent.stream);
    transfer.destination = (sent.destination != 0).then_some(sent.destination);
    transfer.source = (sent.source != 0).then_some(sent.source);
    transfer.at = at;
    transfer.rows = (width != 0).then_some(Rows { width, height, pitches, slice_pitches });
    transfer.device = sent.device;
    Ok(transfer)
}

fn graph(message::Graph { id, executable, nodes }: message::Graph, text: &[u8]) -> io::Result<Graph> {
    let node_bytes = (nodes as usize).saturating_mul(size_of::<message::Node>());
    let (sent_nodes, edges) = text.split_at_checked(node_bytes).ok_or_else(malformed)?;
    let mut nodes = Vec::new();
    for message::Node { kind, event, copy, .. } in list_in(sent_nodes)? {
        nodes.push(Node {
            kind: kind.get().ok_or_else(malformed)?,
            after: Vec::new(),
            overlaps: None,
            event: (event != 0).then_some(event),
            copy: (copy.bytes != 0).then(|| transfer(copy, None)).transpose()?,
        });
    }
    for message::Edge { from, to, may_overlap } in list_in(edges)? {
        let node = nodes.get_mut(to as usize).ok_or_else(malformed)?;
        node.after.push(from);
        if may_overlap != 0 {
            node.overlaps = Some(from);
        }
    }
    Ok(Graph { id, executable, nodes })
}

/// Of a request by `TRANSITION_SITE`.
pub fn transition_in(context: u32, request: &Request) -> Option<Event> {
    let sent = SentTransition::read_from_bytes(request.lane_addresses(&mut [0; 32]).as_bytes()).ok()?;
    Some(Event::Transition(Transition {
        context,
        previous: sent.previous,
        next: sent.next,
        site: sent.site,
        actor: sent.actor as u32,
        op: *[Op::Load, Op::Store, Op::Atomic].get(sent.op as usize)?,
        address: sent.address,
        flags: sent.flags as u32,
        block: request.block,
        thread: sent.thread as u32,
    }))
}

fn evidence(finding: message::HostFinding) -> io::Result<Evidence> {
    let message::HostFinding { address, size, object_start, object_size, made, freed, .. } = finding;
    let verdict = finding.verdict.get().ok_or_else(malformed)?;
    Ok(Evidence { verdict, address, size, object_start, object_size, made, freed })
}
