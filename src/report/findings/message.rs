//! Findings in words, shown as a compiler shows errors.

use super::{Finding, Place, Subject};
use citrace::analysis::streams::{Party, WorkKind};
use citrace::model::{
    Awaited, CLUSTER_BARRIER, Failure, Language, OF_EXITED_BLOCK, OF_TENSOR_MAP, Op, STILL_IN_FLIGHT,
    Verdict, WITHOUT_PROXY_FENCE, Wait,
};
use citrace::words::{counted, excerpt, place, printable};
use std::io::{self, Write};

const MOST_CALLERS: usize = 8;

fn bytes(count: u64) -> String {
    counted(count, "byte", "bytes")
}

fn name_of(object: &Subject) -> String {
    match object.name.as_deref() {
        Some(name) if name.starts_with("a ") => format!("{name} of {}", bytes(object.size)),
        Some(name) => format!("`{name}`, which has {}", bytes(object.size)),
        None => format!("an allocation of {}", bytes(object.size)),
    }
}

/// Where an access lies in its object, or how far outside.
fn position(finding: &Finding) -> String {
    let Some(object) = &finding.object else { return format!("at {:#x}", finding.address) };
    match u64::try_from(object.offset) {
        Err(_) => format!(
            "that starts {} before the start of {}",
            bytes(object.offset.unsigned_abs()),
            name_of(object)
        ),
        Ok(offset) if offset == object.size => format!("just past the end of {}", name_of(object)),
        Ok(offset) if offset > object.size => {
            format!("that starts {} past the end of {}", bytes(offset - object.size), name_of(object))
        }
        Ok(offset) if finding.kind == Verdict::OutOfBounds => {
            format!(
                "at offset {offset}, which runs {} past the end of {}",
                bytes(offset.saturating_add(finding.size).saturating_sub(object.size)),
                name_of(object)
            )
        }
        Ok(offset) => format!("at offset {offset} of {}", name_of(object)),
    }
}

fn of_failure(Failure { verdict, call, error, kernel, cause }: &Failure) -> String {
    match (verdict, kernel) {
        (Verdict::FailedLaunch, Some(kernel)) => {
            format!("{} never ran, since its launch failed with {error}: {cause}", printable(kernel, 80))
        }
        (Verdict::FailedLaunch, None) => format!("nothing ran, since {call} failed with {error}: {cause}"),
        _ => format!("{call} failed with {error}: {cause}"),
    }
}

fn of_wait(finding: &Finding, wait: Wait) -> String {
    let waiting = counted(finding.count, "warp waits", "warps wait");
    let place = match (wait.awaited, wait.barrier) {
        (Awaited::Word, _) => format!("in a loop, for a change {}", position(finding)),
        (Awaited::Phase, _) => format!("for a phase of the mbarrier {}", position(finding)),
        (Awaited::Barrier, Some(CLUSTER_BARRIER)) => "at the cluster's barrier".into(),
        (Awaited::Barrier, number) => format!("at the block's barrier {}", number.unwrap_or(0)),
    };
    let mut lacking = Vec::new();
    if let Some(arrivals @ 1..) = wait.arrivals {
        lacking.push(format!("still expects {}", counted(arrivals.into(), "arrival", "arrivals")));
    }
    match wait.bytes.unwrap_or(0) {
        0 => {}
        expected @ 1.. => lacking.push(format!("still expects {}", bytes(expected.unsigned_abs().into()))),
        surplus => {
            lacking.push(format!("got {} more than it expected", bytes(surplus.unsigned_abs().into())))
        }
    }
    if lacking.is_empty() {
        return format!("{waiting} {place}");
    }
    format!("{waiting} {place}; it {}", lacking.join(" and "))
}

/// For the findings whose `detail` names a cause.
fn with_cause(finding: &Finding, access: &str, position: &str) -> Option<String> {
    let op = |place: Option<&Place>| place.and_then(|place| place.op).map_or("access", Op::name);
    let (own, other) = (op(Some(&finding.at)), op(finding.other.as_ref()));
    let map = format!("a tensor map that spans {}", bytes(finding.size));
    Some(match (finding.kind, finding.detail) {
        (Verdict::Race, STILL_IN_FLIGHT) => format!(
            "a shared {own} meets a {other} {position}, and the asynchronous one may not have finished; wait for its barrier's phase or its group"
        ),
        (Verdict::Race, WITHOUT_PROXY_FENCE) => {
            format!(
                "an asynchronous read may not see a shared store {position}; put fence.proxy.async after the store"
            )
        }
        (Verdict::UseAfterFree, OF_EXITED_BLOCK) => {
            format!(
                "{access} is in a block that may have exited; have that block wait for it, as with a cluster's sync()"
            )
        }
        (Verdict::UseAfterFree, OF_TENSOR_MAP) => {
            format!("a copy goes through {map} {position} that was freed")
        }
        (Verdict::OutOfBounds, OF_TENSOR_MAP) => format!("a copy goes through {map} {position}"),
        _ => return None,
    })
}

/// Of two pieces of work that nothing orders.
pub fn of_unordered(finding: &Finding, parties: &[Party; 2]) -> String {
    let [first, second] = parties.map(|party| party.access_in_stream());
    match parties[1].work.kind {
        _ if finding.kind == Verdict::StagedCopy => format!(
            "{second} may come before {first} has ended, {}; a copy from pageable memory returns before its bytes arrive",
            position(finding)
        ),
        WorkKind::Free => format!("{second} may come before {first}, {}", position(finding)),
        WorkKind::Host => format!("{second} may come before {first} has ended, {}", position(finding)),
        _ => format!("nothing orders {first} and {second}, {}", position(finding)),
    }
}

pub fn of(finding: &Finding) -> String {
    if let Some(failure) = finding.failure {
        return of_failure(failure);
    }
    if let Some(wait) = finding.wait {
        return of_wait(finding, wait);
    }
    let op = |place: &Place| place.op.map_or("copy or fill by the host", Op::name);
    let space = finding.space.map_or(String::new(), |space| format!("{} ", space.name()));
    let through = finding.argument.map_or(String::new(), |name| format!(" through `{name}`"));
    let access = format!("a {space}{} of {}{through}", op(&finding.at), bytes(finding.size));
    let position = position(finding);
    let pair = format!(
        "a {space}{}{through} and another {}'s {}, {position}",
        op(&finding.at),
        actor(&finding.at),
        finding.other.as_ref().map_or("access", op)
    );
    if let Some(message) = with_cause(finding, &access, &position) {
        return message;
    }
    match finding.kind {
        Verdict::OutOfBounds if finding.object.is_none() => {
            format!("{access} {position}, outside all known memory")
        }
        Verdict::UseAfterFree => format!("{access} {position} that was freed"),
        Verdict::Misaligned => format!("{access} {position} is not aligned to {}", bytes(finding.detail)),
        Verdict::UninitializedRead if finding.detail > 0 => {
            format!("{access} {position}, whose byte {} was never written", finding.detail)
        }
        Verdict::UninitializedRead => format!("{access} {position}, which was never written"),
        Verdict::Race => format!("nothing orders {pair}"),
        Verdict::SameValue => format!("nothing orders {pair}; both store the same value"),
        Verdict::WarpSynchronous => format!("only volatile orders {pair}, within a warp; add __syncwarp()"),
        Verdict::DivergentBarrier if finding.other.is_some() => {
            "the threads of one block wait at different barriers".into()
        }
        Verdict::DivergentBarrier => "some threads of the block go round this barrier, and carry on".into(),
        Verdict::InvalidMask if finding.detail == 0 => {
            format!("a lane calls this with the mask {:#010x}, which leaves it out", finding.address)
        }
        Verdict::InvalidMask => format!(
            "the mask names the lanes {:#010x}, which wait at the block's barrier and never come here",
            finding.detail
        ),
        Verdict::InvalidFree => match &finding.object {
            Some(object) if object.offset != 0 => format!(
                "the freed pointer is {} from the start of {}",
                bytes(object.offset.unsigned_abs()),
                name_of(object)
            ),
            Some(object) if object.freed_at.is_some() => format!("{} is freed twice", name_of(object)),
            Some(object) => {
                format!("{} is freed by a function that does not match its kind", name_of(object))
            }
            None => format!("{:#x} is freed, and is no allocation", finding.address),
        },
        Verdict::Leak => format!(
            "{} in {} never freed",
            bytes(finding.size),
            counted(finding.count, "allocation is", "allocations are")
        ),
        _ => format!("{access} {position}"),
    }
}

fn who(place: &Place) -> String {
    match place.work {
        Some(work) if place.block.is_some() => format!("{}, in {}", thread_at(place), work.description()),
        Some(work) => work.description(),
        None => thread_at(place),
    }
}

/// A linear index, which is also what `--block` and `--stop-at` take.
fn thread_at(place: &Place) -> String {
    match (place.block.zip(place.thread), place.language) {
        (None, _) => format!("another {}", actor(place)),
        (Some((block, thread)), Language::Cuda) => format!("block {block}, thread {thread}"),
        (Some((block, _)), Language::Triton) => format!("program {block}"),
    }
}

/// What runs the source's statements.
fn actor(place: &Place) -> &'static str {
    match place.language {
        Language::Cuda => "thread",
        Language::Triton => "program",
    }
}

fn write_place(at: &Place, out: &mut dyn Write) -> io::Result<String> {
    let gutter = excerpt(at.file, at.line, at.column, at.source, out)?;
    let callers =
        at.chain.iter().skip_while(|frame| (&*frame.file, frame.line) != (at.file, at.line)).skip(1);
    for caller in callers.take(MOST_CALLERS) {
        writeln!(
            out,
            "{gutter} = inlined into {} at {}",
            printable(&caller.function, 60),
            place(&caller.file, caller.line)
        )?;
    }
    Ok(gutter)
}

pub fn write(finding: &Finding, out: &mut dyn Write) -> io::Result<()> {
    let severity = finding.severity();
    writeln!(out, "\n{severity}[{}]: {}", finding.kind.name(), printable(&finding.message, 400))?;
    let mut gutter = write_place(&finding.at, out)?;
    if finding.other.is_some() || finding.at.work.is_some() {
        writeln!(out, "{gutter} = by {}", who(&finding.at))?;
    }
    if let Some(other) = &finding.other {
        gutter = write_place(other, out)?;
        writeln!(out, "{gutter} = by {}", who(other))?;
    }
    let times = match finding.kind {
        Verdict::Deadlock => counted(finding.count, "warp", "warps"),
        _ => counted(finding.count, "time", "times"),
    };
    match finding.kernel.zip(finding.launch).filter(|_| finding.at.work.is_none()) {
        Some((kernel, launch)) => {
            let by = if finding.other.is_none() { format!(", {}", who(&finding.at)) } else { String::new() };
            let rank = finding.rank.map_or(String::new(), |rank| format!("rank {rank}, "));
            writeln!(
                out,
                "{gutter} = {times}, first in {}, {rank}launch {launch}{by}",
                printable(kernel, 80)
            )?
        }
        None if finding.kind != Verdict::Leak => writeln!(out, "{gutter} = {times}")?,
        None => {}
    }
    // A leak's own place is where it was allocated.
    if let Some(object) = &finding.object
        && finding.kind != Verdict::Leak
    {
        for (what, at) in [("allocated", object.allocated_at), ("freed", object.freed_at)] {
            if let Some(at) = at {
                writeln!(out, "{gutter} = {what} at {}", place(at.file, at.line))?;
            }
        }
    }
    if let Some(cure) = &finding.cure {
        writeln!(out, "{gutter} = to order them: {cure}")?;
    }
    writeln!(out, "{gutter} = to stop there: {}", printable(&finding.debug, usize::MAX))
}
