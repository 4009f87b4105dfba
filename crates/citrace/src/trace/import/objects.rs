//! Makes recordings of an export's objects, in any order. An access stands on its own, so whatever else was
//! filtered out is rebuilt from the accesses as far as they tell.

use crate::model::*;
use crate::trace::codec::{Encoder, FRAME_REQUESTS};
use crate::trace::frame::{self, Header, Kind};
use crate::trace::requests::Frame;
use crate::trace::{Allocation, HostCopy, Launch, Recording, SiteInfo, SourceLocation};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::io::{self, Seek, Write};
use std::sync::Arc;

const SCHEMA: &str = "cudainstr.trace/1";
const TYPES: [&str; 10] =
    ["document", "recording", "end", "site", "launch", "allocation", "copy", "ordering", "graph", "access"];
/// Each holds a temporary file open.
const MOST_RECORDINGS: usize = 512;

#[derive(Deserialize)]
struct SiteObject {
    id: u64,
    op: Option<Op>,
    size: u32,
    reason: Option<String>,
    file: Arc<str>,
    line: u32,
    #[serde(default)]
    column: u32,
    text: Option<String>,
    #[serde(default)]
    approximate: bool,
    #[serde(default)]
    chain: Vec<SourceLocation>,
    #[serde(default)]
    layout: Layout,
}

#[derive(Deserialize)]
struct AccessObject {
    launch: u32,
    kernel: Arc<str>,
    site: u64,
    file: Arc<str>,
    line: u32,
    op: Op,
    space: Space,
    size: u32,
    block: u32,
    warp: u8,
    mask: u32,
    addresses: Vec<u64>,
    allocation: Option<usize>,
    variable: Option<String>,
    offset: Option<u64>,
    values: Option<serde::de::IgnoredAny>,
}

/// One recording in the making.
struct Import {
    recording: Recording,
    encoder: Encoder,
    sites: BTreeMap<u64, SiteObject>,
    without_address: Vec<u64>,
    launches: BTreeMap<usize, Launch>,
    allocations: BTreeMap<usize, Allocation>,
    /// As the accesses show them.
    seen_allocations: BTreeMap<usize, Allocation>,
    /// By launch, space and name: the start and the end.
    variables: BTreeMap<(u32, Space, String), [u64; 2]>,
    requests: u64,
    has_start: bool,
    /// From the last object, which need not give it.
    declared_requests: Option<Option<u64>>,
}

#[derive(Default)]
pub struct Imports {
    /// By the `recording` and `rank` that objects carry.
    open: BTreeMap<(String, Option<u64>), Import>,
    unread: u64,
}

/// The list that an object stands in, or its fields, tell its type if it does not name one.
fn type_of<'o>(object: &'o Value, listed_as: Option<&'o str>) -> Option<&'o str> {
    if let Some(named) = object["type"].as_str().or(listed_as) {
        Some(named)
    } else if object.get("addresses").is_some() {
        Some("access")
    } else if object["schema"].is_string() && object.get("type").is_none() {
        Some("document")
    } else {
        None
    }
}

impl SiteObject {
    /// As much as an access tells of its site.
    fn of(access: &AccessObject) -> SiteObject {
        SiteObject {
            id: access.site,
            op: Some(access.op),
            size: access.size,
            reason: None,
            file: access.file.clone(),
            line: access.line,
            column: 0,
            text: None,
            approximate: false,
            chain: Vec::new(),
            layout: Layout::default(),
        }
    }

    fn into_info(self, id: usize, has_address: bool) -> SiteInfo {
        let own_frame = self.chain.iter().find(|frame| frame.file == self.file && frame.line == self.line);
        let function = own_frame.map(|frame| frame.function.clone()).unwrap_or_default();
        let location = SourceLocation { file: self.file, line: self.line, column: self.column, function };
        SiteInfo {
            id,
            op: self.op,
            size: self.size,
            has_address,
            reason: self.reason,
            chain: if self.chain.is_empty() { vec![location.clone()] } else { self.chain },
            location,
            approximate: self.approximate,
            layout: self.layout,
            followers: Vec::new(),
            has_values: false,
            value_of: None,
        }
    }
}

impl Imports {
    pub fn add(&mut self, listed_as: Option<&str>, object: Value) -> io::Result<()> {
        if let Some(schema) = object["schema"].as_str().filter(|&schema| schema != SCHEMA) {
            return Err(io::Error::other(format!(
                "it has the schema {schema}, and this cudainstr reads {SCHEMA}"
            )));
        }
        let Some(r#type) = type_of(&object, listed_as).filter(|r#type| TYPES.contains(r#type)) else {
            self.unread += 1;
            return Ok(());
        };
        let key = (object["recording"].as_str().unwrap_or_default().to_owned(), object["rank"].as_u64());
        if !self.open.contains_key(&key) {
            if self.open.len() == MOST_RECORDINGS {
                return Err(io::Error::other(format!("it joins more than {MOST_RECORDINGS} recordings")));
            }
            self.open.insert(key.clone(), Import::new()?);
        }
        let Some(import) = self.open.get_mut(&key) else { return Ok(()) };
        if import.add(r#type, &object).is_none() {
            self.unread += 1;
        }
        if import.encoder.requests() == FRAME_REQUESTS {
            import.flush()?;
        }
        Ok(())
    }

    pub fn finish(self, name: &str) -> io::Result<Vec<Recording>> {
        let mut recordings = Vec::new();
        for ((label, rank), import) in self.open {
            if !import.has_start && import.requests == 0 {
                continue;
            }
            let mut recording = import.finish()?;
            recording.info.rank = rank;
            recording.name = match rank {
                _ if !label.is_empty() => label,
                Some(rank) => format!("rank{rank}"),
                None => name.into(),
            };
            if self.unread > 0 {
                recording.add_gap(format!(
                    "{} objects lack fields that `cudainstr export` gave them, and are left out",
                    self.unread
                ));
            }
            recordings.push(recording);
        }
        Ok(recordings)
    }
}

impl Import {
    fn new() -> io::Result<Import> {
        let mut recording = Recording::empty(tempfile::tempfile()?, String::new());
        recording.info.device.name = "an unknown device".into();
        Ok(Import {
            recording,
            encoder: Encoder::new(0),
            sites: BTreeMap::new(),
            without_address: Vec::new(),
            launches: BTreeMap::new(),
            allocations: BTreeMap::new(),
            seen_allocations: BTreeMap::new(),
            variables: BTreeMap::new(),
            requests: 0,
            has_start: false,
            declared_requests: None,
        })
    }

    /// None if the object lacks a field.
    fn add(&mut self, r#type: &str, object: &Value) -> Option<()> {
        if matches!(r#type, "document" | "recording") {
            if self.has_start {
                self.recording.add_gap("several exports are joined, and cannot be told apart; export their recordings in one command");
            }
            self.has_start = true;
            self.recording.info.device = Deserialize::deserialize(&object["device"]).ok()?;
            self.recording.info.filters = Deserialize::deserialize(&object["filters"]).ok()?;
            self.recording.info.hardware = Deserialize::deserialize(&object["hardware"]).ok()?;
        }
        match r#type {
            "document" | "end" => {
                for reason in Vec::<String>::deserialize(&object["missing"]).ok()? {
                    self.recording.add_gap(reason);
                }
                self.declared_requests = Some(object["requests"].as_u64());
            }
            "site" => {
                let site = SiteObject::deserialize(object).ok()?;
                self.sites.insert(site.id, site);
            }
            "launch" => {
                let launch = Launch::deserialize(object).ok()?;
                // The id becomes the grid's key.
                u32::try_from(launch.id).ok()?;
                self.launches.insert(launch.id, launch);
            }
            "allocation" => {
                let allocation = Allocation::deserialize(object).ok()?;
                self.allocations.insert(allocation.id, allocation);
            }
            "copy" => self.recording.transfers.push(HostCopy {
                before_launch: object["before_launch"].as_u64()? as usize,
                transfer: Deserialize::deserialize(object).ok()?,
                destination_allocation: object["destination_object"]["allocation"]
                    .as_u64()
                    .map(|id| id as usize),
                source_allocation: object["source_object"]["allocation"].as_u64().map(|id| id as usize),
            }),
            "ordering" => self.recording.orderings.push(Deserialize::deserialize(object).ok()?),
            "graph" => self.recording.graphs.push(Deserialize::deserialize(object).ok()?),
            "access" => self.add_access(AccessObject::deserialize(object).ok()?)?,
            _ => {}
        }
        Some(())
    }

    fn add_access(&mut self, access: AccessObject) -> Option<()> {
        let AccessObject { launch, site, space, block, warp, mask, .. } = access;
        let has_address = !access.addresses.is_empty();
        if mask == 0 || warp >= 32 || has_address && access.addresses.len() != mask.count_ones() as usize {
            return None;
        }
        let addresses = if has_address {
            Addresses::Listed(&access.addresses)
        } else {
            Addresses::Regular { base: 0, shape: Shape::line(0) }
        };
        let origin = Origin { grid: launch, site, space };
        self.encoder.push(&Request { origin, block, warp, mask, addresses });
        self.requests += 1;
        self.recording.lacks_values |= access.values.is_some();
        if !has_address && self.without_address.last() != Some(&site) {
            self.without_address.push(site);
        }
        self.sites.entry(site).or_insert_with(|| SiteObject::of(&access));
        self.launches.entry(launch as usize).or_insert_with(|| {
            let names = (access.kernel.clone(), access.kernel.clone());
            Launch { recorded: true, ..Launch::unstarted(launch as usize, names, [0; 3], [0; 3]) }
        });
        self.stretch_object(access);
        Some(())
    }

    /// Makes the variable or allocation that an access names large and long-lived enough to hold it.
    fn stretch_object(&mut self, access: AccessObject) {
        let Some((first, offset)) = access.addresses.first().zip(access.offset) else { return };
        let Some(start) = first.checked_sub(offset) else { return };
        let highest = access.addresses.iter().max().unwrap_or(first);
        let end = highest.saturating_add(access.size.max(1).into());
        if let Some(name) = access.variable {
            let [_, known_end] =
                self.variables.entry((access.launch, access.space, name)).or_insert([start, end]);
            *known_end = end.max(*known_end);
        } else if let Some(id) = access.allocation {
            let launch = access.launch as usize;
            let seen = self.seen_allocations.entry(id).or_insert(Allocation {
                id,
                kind: AllocationKind::Device,
                name: None,
                device: 0,
                address: start,
                size: 0,
                at: None,
                before_launch: launch,
                freed_before_launch: None,
                freed_at: None,
            });
            seen.size = seen.size.max(end.saturating_sub(seen.address));
            seen.before_launch = seen.before_launch.min(launch);
            seen.freed_before_launch = seen.freed_before_launch.max(Some(launch + 1));
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let full = std::mem::replace(&mut self.encoder, Encoder::new(0));
        let mut file = &self.recording.file;
        let position = file.stream_position()?;
        file.write_all(&full.with_parts(|parts| frame::pack(Kind::Requests, full.requests(), parts))?)?;
        if let Some(requests) = Header::read(file, position) {
            self.recording.frames.push(Frame { requests, index: None });
        }
        Ok(())
    }

    fn finish(mut self) -> io::Result<Recording> {
        self.flush()?;
        let mut recording = self.recording;
        match self.declared_requests {
            Some(Some(declared)) if declared != self.requests => recording
                .add_gap(format!("the export had {declared} requests, and this JSON has {}", self.requests)),
            Some(_) => {}
            None => recording
                .add_gap("the JSON is filtered or cut short, since it lacks the export's last object"),
        }
        self.without_address.sort_unstable();
        for (id, mut site) in self.sites.into_values().enumerate() {
            let source = recording.catalog.sources.entry(site.file.clone()).or_default();
            if let Some(text) = site.text.take() {
                source.insert(site.line, text);
            }
            let has_address = site.op.is_some() && self.without_address.binary_search(&site.id).is_err();
            recording.catalog.site_indices.insert(site.id, id);
            recording.catalog.sites.push(site.into_info(id, has_address));
        }
        for (position, (id, launch)) in self.launches.into_iter().enumerate() {
            // Only a grid that the device launched has a shape and no stream.
            let moment = (launch.stream.is_some() || launch.grid == [0; 3]).then_some(id);
            recording.launch_of_grid.insert((0, id as u32), position);
            recording.launches.push(Launch { started: true, moment, ..launch });
        }
        for (variable, ((key, space, name), [address, end])) in (0..).zip(self.variables) {
            let size = Some(end.saturating_sub(address));
            recording.catalog.variables.insert(variable, Variable { name, size });
            let place = VariablePlace { context: 0, key, variable, space, address };
            recording.variables.entry(key as usize).or_default().push(place);
        }
        self.seen_allocations.extend(self.allocations);
        recording.allocations = self.seen_allocations.into_values().collect();
        recording.transfers.sort_by_key(|copy| copy.before_launch);
        recording.orderings.sort_by_key(|ordering| (ordering.before_launch, ordering.before_copy));
        recording.index_lifetimes();
        Ok(recording)
    }
}
