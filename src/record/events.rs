//! Turns the shim's messages that need no answer and no state into the recording's events.

use crate::abi::framing::{Body, Message, malformed};
use crate::abi::message;
use citrace::model::{Event, Evidence, Failure, HostLaunch, HostLine, NewAllocation, Rows, Transfer};
use std::io;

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
        message::Transfer::KIND => transfer(message.body()?, at)?,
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

fn transfer(sent: message::Transfer, at: Option<HostLine>) -> io::Result<Event> {
    let direction = sent.direction.get().ok_or_else(malformed)?;
    let message::Rows { width, height, pitches, slice_pitches } = sent.rows;
    let mut transfer = Transfer::new(direction, sent.bytes, sent.stream);
    transfer.destination = (sent.destination != 0).then_some(sent.destination);
    transfer.source = (sent.source != 0).then_some(sent.source);
    transfer.at = at;
    transfer.rows = (width != 0).then_some(Rows { width, height, pitches, slice_pitches });
    Ok(Event::Copy(transfer))
}

fn evidence(finding: message::HostFinding) -> io::Result<Evidence> {
    let message::HostFinding { address, size, object_start, object_size, made, freed, .. } = finding;
    let verdict = finding.verdict.get().ok_or_else(malformed)?;
    Ok(Evidence { verdict, address, size, object_start, object_size, made, freed })
}
