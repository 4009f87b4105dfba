//! The objects that an export is made of. `docs/schemas/trace.schema.json` describes them.

use super::values::Waiting;
use citrace::model::{Op, Transfer};
use citrace::trace::{Access, Launch, Object, Recording};
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Serialize)]
pub struct CopyObject<'r> {
    before_launch: usize,
    #[serde(flatten)]
    transfer: &'r Transfer,
    destination_object: Place<'r>,
    source_object: Place<'r>,
}

/// An address as an offset into what holds it. All null if nothing known does.
#[derive(Default, Serialize)]
pub struct Place<'r> {
    allocation: Option<usize>,
    variable: Option<&'r str>,
    offset: Option<u64>,
}

impl<'r> Place<'r> {
    fn of(object: Option<Object<'r>>, address: u64) -> Self {
        let offset = object.map(|object| address.wrapping_sub(object.range().start));
        match object {
            Some(Object::Allocation(allocation)) => {
                Place { allocation: Some(allocation.id), variable: None, offset }
            }
            Some(Object::Variable { name, .. }) => Place { allocation: None, variable: Some(name), offset },
            _ => Place::default(),
        }
    }
}

#[derive(Serialize)]
pub struct AccessObject<'r, 'a> {
    pub launch: usize,
    pub kernel: &'r str,
    pub site: usize,
    pub file: &'r str,
    pub line: u32,
    pub op: Op,
    pub space: &'static str,
    pub size: u32,
    pub block: u32,
    pub warp: u32,
    pub mask: u32,
    pub addresses: &'a [u64],
    pub allocation: Option<usize>,
    pub variable: Option<&'r str>,
    pub offset: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lanes: Option<Vec<Place<'r>>>,
    /// In hexadecimal, since many readers of JSON round numbers this wide.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

pub fn sites(recording: &Recording) -> impl Iterator<Item = Value> {
    recording.sites().iter().filter(|site| site.is_shown()).map(|site| {
        let at = &site.location;
        // An export has every request spelled out, so no site follows another.
        let layout = citrace::model::Layout { follows: None, ..site.layout.clone() };
        json!({
            "id": site.id,
            "op": site.op,
            "size": site.size,
            "reason": site.reason,
            "file": at.file,
            "line": at.line,
            "column": at.column,
            "text": recording.source_line(&at.file, at.line),
            "approximate": site.approximate,
            "chain": site.chain,
            "layout": layout,
        })
    })
}

pub fn launches(recording: &Recording) -> impl Iterator<Item = &Launch> {
    recording.launches().iter().filter(|launch| recording.filter().takes_launch(launch))
}

pub fn copies(recording: &Recording) -> impl Iterator<Item = CopyObject<'_>> {
    let place = |address: Option<u64>, allocation: Option<usize>| {
        Place::of(allocation.and_then(|id| Some(recording.allocation(id)?.as_object())), address.unwrap_or(0))
    };
    recording.transfers().iter().map(move |copy| CopyObject {
        before_launch: copy.before_launch,
        transfer: &copy.transfer,
        destination_object: place(copy.transfer.destination, copy.destination_allocation),
        source_object: place(copy.transfer.source, copy.source_allocation),
    })
}

/// Returns how many there were.
pub fn accesses<'r, E>(
    recording: &'r Recording,
    mut take: impl FnMut(&AccessObject<'r, '_>) -> Result<(), E>,
) -> Result<u64, E> {
    if recording.lacks_values() {
        recording.add_gap("values are not read back from JSON; export them from the recording itself");
    }
    let mut waiting = Waiting::default();
    let mut count = 0;
    let mut write = |access: &Access<'r, '_>, values: &[u128]| {
        recording.note_if_partial(access.site);
        let Some(op) = access.site.op else { return Ok(()) };
        let mut buffer = [0; 32];
        count += 1;
        take(&describe(recording, access, op, access.addresses(&mut buffer), values))
    };
    for frame in 0..recording.frame_count() {
        recording.read_frame(frame, |access| {
            if let Some((site, word)) = access.site.value_of {
                for held in waiting.fill(&access, site, word) {
                    write(&held.access(), &held.values)?;
                }
            } else if access.site.has_values {
                waiting.hold(access);
            } else {
                write(&access, &[])?;
            }
            Ok(())
        })?;
    }
    for held in waiting.into_rest() {
        write(&held.access(), &held.values)?;
    }
    Ok(count)
}

fn describe<'r, 'a>(
    recording: &'r Recording,
    access: &Access<'r, '_>,
    op: Op,
    addresses: &'a [u64],
    values: &[u128],
) -> AccessObject<'r, 'a> {
    let (launch, site) = (access.launch, access.site);
    let object_at = |address| recording.object_at(launch, access.space(), address);
    let start = addresses.first().copied();
    let first = start.and_then(object_at);
    let together = match first.map(|object| object.range()) {
        Some(range) => addresses.iter().all(|address| range.contains(address)),
        None => addresses.iter().all(|&address| object_at(address).is_none()),
    };
    let Place { allocation, variable, offset } = Place::of(first.filter(|_| together), start.unwrap_or(0));
    AccessObject {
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
    }
}
