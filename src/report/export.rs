//! The whole trace as JSON or JSON Lines, streamed. `docs/schemas/` describes both.

use super::summary::UNINSTRUMENTED_RAN;
use crate::model::{Op, Transfer};
use crate::trace::{Access, Object, Recording};
use serde::Serialize;
use serde_json::json;
use std::io::{self, Write};

const SCHEMA: &str = "cudainstr.trace/1";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// One document
    Json,
    /// One object per line
    Jsonl,
}

#[derive(Serialize)]
struct Typed<T> {
    r#type: &'static str,
    #[serde(flatten)]
    fields: T,
}

#[derive(Serialize)]
struct CopyObject<'r> {
    before_launch: usize,
    #[serde(flatten)]
    transfer: &'r Transfer,
    destination_object: Place<'r>,
    source_object: Place<'r>,
}

/// An address as an offset into what holds it. All null if nothing known does.
#[derive(Default, Serialize)]
struct Place<'r> {
    allocation: Option<usize>,
    variable: Option<&'r str>,
    offset: Option<u64>,
}

impl<'r> Place<'r> {
    fn of(object: Option<Object<'r>>, address: u64) -> Self {
        let offset = object.map(|object| address - object.range().start);
        match object {
            Some(Object::Allocation(allocation)) => {
                Place { allocation: Some(allocation.id), variable: None, offset }
            }
            Some(Object::Variable { name, .. }) => Place { allocation: None, variable: Some(name), offset },
            None => Place::default(),
        }
    }
}

#[derive(Serialize)]
struct AccessObject<'a> {
    r#type: &'static str,
    launch: usize,
    kernel: &'a str,
    site: usize,
    file: &'a str,
    line: u32,
    op: Op,
    space: &'static str,
    size: u32,
    block: u32,
    warp: u32,
    mask: u32,
    addresses: &'a [u64],
    allocation: Option<usize>,
    variable: Option<&'a str>,
    offset: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lanes: Option<Vec<Place<'a>>>,
    /// In hexadecimal, since many readers of JSON round numbers this wide.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    values: Vec<String>,
}

/// Writes objects a line each, inside the arrays of one document or bare.
struct Stream<'o> {
    format: Format,
    out: &'o mut dyn Write,
    /// An object is put together here: serialising straight to `out` would make a call per token.
    line: Vec<u8>,
    list_is_empty: bool,
}

impl Stream<'_> {
    fn list(&mut self, name: &str, fill: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        if self.format == Format::Jsonl {
            return fill(self);
        }
        write!(self.out, "\"{name}\":[")?;
        self.list_is_empty = true;
        fill(self)?;
        self.out.write_all(b"\n],\n")
    }

    fn typed_list<T: Serialize>(
        &mut self,
        name: &str,
        r#type: &'static str,
        items: impl IntoIterator<Item = T>,
    ) -> io::Result<()> {
        self.list(name, |stream| {
            items.into_iter().try_for_each(|fields| stream.object(&Typed { r#type, fields }))
        })
    }

    fn object(&mut self, object: &impl Serialize) -> io::Result<()> {
        self.line.clear();
        if self.format == Format::Json {
            self.line.extend(if std::mem::take(&mut self.list_is_empty) { &b"\n"[..] } else { b",\n" });
        }
        serde_json::to_writer(&mut self.line, object)?;
        self.line.extend((self.format == Format::Jsonl).then_some(b'\n'));
        self.out.write_all(&self.line)
    }
}

pub fn write(recording: &Recording, format: Format, out: &mut dyn Write) -> io::Result<()> {
    let mut stream = Stream { format, out, line: Vec::new(), list_is_empty: true };
    let (device, filters) = (json!(recording.info().device), json!(recording.info().filters));
    match format {
        Format::Json => {
            writeln!(stream.out, r#"{{"schema":"{SCHEMA}","device":{device},"filters":{filters},"#)?
        }
        Format::Jsonl => writeln!(
            stream.out,
            r#"{{"type":"recording","schema":"{SCHEMA}","device":{device},"filters":{filters}}}"#
        )?,
    }
    let sites = recording.sites().iter().filter(|site| site.is_shown()).map(|site| {
        let at = &site.location;
        json!({"id": site.id, "op": site.op, "size": site.size, "reason": site.reason, "file": at.file, "line": at.line, "column": at.column,
               "text": recording.source_line(&at.file, at.line), "approximate": site.approximate, "chain": site.chain})
    });
    stream.typed_list("sites", "site", sites)?;
    stream.typed_list("launches", "launch", recording.launches())?;
    stream.typed_list("allocations", "allocation", recording.allocations())?;
    let copies = recording.transfers().iter().map(|copy| {
        let place = |address: Option<u64>, allocation: Option<usize>| {
            Place::of(allocation.map(|id| recording.allocations()[id].as_object()), address.unwrap_or(0))
        };
        CopyObject {
            before_launch: copy.before_launch,
            transfer: &copy.transfer,
            destination_object: place(copy.transfer.destination, copy.destination_allocation),
            source_object: place(copy.transfer.source, copy.source_allocation),
        }
    });
    stream.typed_list("copies", "copy", copies)?;
    stream.list("accesses", |stream| write_accesses(recording, stream))?;

    // This comes last, because damage to the file shows only when the accesses are read.
    let gaps = recording.gaps();
    let verdict = format!(r#""complete":{},"missing":{}}}"#, gaps.is_empty(), json!(gaps));
    writeln!(stream.out, "{}{verdict}", if format == Format::Jsonl { r#"{"type":"end","# } else { "" })
}

fn write_accesses(recording: &Recording, stream: &mut Stream) -> io::Result<()> {
    let mut waiting = super::values::Waiting::default();
    let write_held = |held: super::values::Held, stream: &mut Stream| {
        write_access(recording, &held.access(), &held.values, stream)
    };
    for frame in 0..recording.frame_count() {
        recording.read_frame(frame, |access| match access.site.value_of {
            Some((site, word)) => {
                waiting.fill(&access, site, word).into_iter().try_for_each(|held| write_held(held, stream))
            }
            None if access.site.has_values => Ok(waiting.hold(access)),
            None => write_access(recording, &access, &[], stream),
        })?;
    }
    waiting.into_rest().try_for_each(|held| write_held(held, stream))
}

fn write_access(
    recording: &Recording,
    access: &Access,
    values: &[u128],
    stream: &mut Stream,
) -> io::Result<()> {
    let (launch, site) = (access.launch, access.site);
    if site.reason.is_some() {
        recording.add_gap(UNINSTRUMENTED_RAN);
    }
    let Some(op) = site.op else { return Ok(()) };
    let mut buffer = [0; 32];
    let addresses = access.addresses(&mut buffer);
    let object_at = |address| recording.object_at(launch, access.space(), address);
    let start = addresses.first().copied();
    let first = start.and_then(object_at);
    let together = match first.map(|object| object.range()) {
        Some(range) => addresses.iter().all(|address| range.contains(address)),
        None => addresses.iter().all(|&address| object_at(address).is_none()),
    };
    let Place { allocation, variable, offset } = Place::of(first.filter(|_| together), start.unwrap_or(0));
    stream.object(&AccessObject {
        r#type: "access",
        launch: launch.id,
        kernel: &launch.kernel,
        site: site.id,
        file: &site.location.file,
        line: site.location.line,
        op,
        space: access.space().name(),
        size: site.size,
        block: access.block(),
        warp: access.warp(),
        mask: access.mask(),
        addresses,
        allocation,
        variable,
        offset,
        values: values.iter().map(|value| format!("{value:#x}")).collect(),
        lanes: (!together)
            .then(|| addresses.iter().map(|&address| Place::of(object_at(address), address)).collect()),
    })
}
