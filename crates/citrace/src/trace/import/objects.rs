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

impl Imports {
    pub fn add(&mut self, listed_as: Option<&str>, object: Value) -> io::Result<()> {
        let is_document = object["schema"].is_string() && object.get("type").is_none();
        let r#type = object["type"]
            .as_str()
            .or(listed_as)
            .or(object.get("addresses").map(|_| "access"))
            .or(is_document.then_some("document"));
        if let Some(schema) = object["schema"].as_str().filter(|&schema| schema != SCHEMA) {
            return Err(io::Error::other(format!(
                "it has the schema {schema}, and this cudainstr reads {SCHEMA}"
            )));
        }
        let Some(
            r#type
            @ ("document" | "recording" | "end" | "site" | "launch" | "allocation" | "copy" | "access"),
        ) = r#type
        else {
            return Ok(self.unread += 1);
        };
        let key = (object["recording"].as_str().unwrap_or_default().to_owned(), object["rank"].as_u64());
        if !self.open.contains_key(&key) {
            if self.open.len() == MOST_RECORDINGS {
                return Err(io::Error::other(format!("it joins more than {MOST_RECORDINGS} recordings")));
            }
            self.open.insert(key.clone(), Import::new()?);
        }
        let Some(import) = self.open.get_mut(&key) else { return Ok(()) };
        self.unread += u64::from(import.add(r#type, &object).is_none());
        if import.encoder.requests() == FRAME_REQUESTS { import.flush() } else { Ok(()) }
    }

    pub fn finish(self, name: &str) -> io::Result<Vec<Recording>> {
        let finish = |((label, rank), import): ((String, Option<u64>), Import)| {
            let mut recording = import.finish()?;
            recording.info.rank = rank;
            recording.name = Some(label)
                .filter(|label| !label.is_empty())
                .or(rank.map(|rank| format!("rank{rank}")))
                .unwrap_or(name.into());
            if self.unread > 0 {
                recording.add_gap(format!(
                    "{} objects lack fields that `cudainstr export` gave them, and are left out",
                    self.unread
                ));
            }
            Ok(recording)
        };
        self.open
            .into_iter()
            .filter(|(_, import)| import.has_start || import.requests > 0)
            .map(finish)
            .collect()
    }
}

impl Import {
    fn new() -> io::Result<Import> {
        let (sites, without_address, launches, allocations, seen_allocations, variables) = Default::default();
        let (mut recording, encoder) =
            (Recording::empty(tempfile::tempfile()?, String::new()), Encoder::new(0));
        recording.info.device.name = "an unknown device".into();
        Ok(Import {
            recording,
            encoder,
            sites,
            without_address,
            launches,
            allocations,
            seen_allocations,
            variables,
            requests: 0,
            has_start: false,
            declared_requests: None,
        })
    }

    fn add(&mut self, r#type: &str, object: &Value) -> Option<()> {
        if matches!(r#type, "document" | "recording") {
            if std::mem::replace(&mut self.has_start, true) {
                self.recording.add_gap("several exports are joined, and cannot be told apart; export their recordings in one command");
            }
            self.recording.info.device = Deserialize::deserialize(&object["device"]).ok()?;
            self.recording.info.filters = Deserialize::deserialize(&object["filters"]).ok()?;
        }
        match r#type {
            "document" | "end" => {
                Vec::<String>::deserialize(&object["missing"])
                    .ok()?
                    .into_iter()
                    .for_each(|reason| self.recording.add_gap(reason));
                self.declared_requests = Some(object["requests"].as_u64());
            }
            "site" => {
                self.sites.extend([SiteObject::deserialize(object).map(|site| (site.id, site)).ok()?])
            }
            "launch" => self.launches.extend([Launch::deserialize(object)
                .map(|launch| (launch.id, launch))
                .ok()
                .filter(|&(id, _)| u32::try_from(id).is_ok())?]),
            "allocation" => self
                .allocations
                .extend([Allocation::deserialize(object).map(|found| (found.id, found)).ok()?]),
            "copy" => self.recording.transfers.push(HostCopy {
                before_launch: object["before_launch"].as_u64()? as usize,
                transfer: Deserialize::deserialize(object).ok()?,
                destination_allocation: object["destination_object"]["allocation"]
                    .as_u64()
                    .map(|id| id as usize),
                source_allocation: object["source_object"]["allocation"].as_u64().map(|id| id as usize),
            }),
            "access" => self.add_access(AccessObject::deserialize(object).ok()?)?,
            _ => {}
        }
        Some(())
    }

    fn add_access(&mut self, access: AccessObject) -> Option<()> {
        let AccessObject { launch, site, space, size, block, warp, mask, ref addresses, .. } = access;
        (mask != 0 && warp < 32 && [0, mask.count_ones() as usize].contains(&addresses.len()))
            .then_some(())?;
        let listed = if addresses.is_empty() {
            Addresses::Regular { base: 0, shape: Shape::line(0) }
        } else {
            Addresses::Listed(addresses)
        };
        self.encoder.push(&Request {
            origin: Origin { grid: launch, site, space },
            block,
            warp,
            mask,
            addresses: listed,
        });
        self.requests += 1;
        self.recording.lacks_values |= access.values.is_some();
        if addresses.is_empty() && self.without_address.last() != Some(&site) {
            self.without_address.push(site);
        }
        let (id, (file, line, op)) = (launch as usize, (access.file, access.line, Some(access.op)));
        let (reason, text, column, approximate, chain, layout) = Default::default();
        self.sites.entry(site).or_insert(SiteObject {
            id: site,
            op,
            size,
            reason,
            file,
            line,
            column,
            text,
            approximate,
            chain,
            layout,
        });
        self.launches.entry(id).or_insert_with(|| Launch {
            recorded: true,
            ..Launch::unstarted(id, (access.kernel.clone(), access.kernel), [0; 3], [0; 3])
        });

        let Some(start) =
            addresses.first().zip(access.offset).and_then(|(first, offset)| first.checked_sub(offset))
        else {
            return Some(());
        };
        let end = addresses.iter().max()?.saturating_add(size.max(1).into());
        if let Some(name) = access.variable {
            let known = self.variables.entry((launch, space, name)).or_insert([start, end]);
            known[1] = known[1].max(end);
        } else if let Some(number) = access.allocation {
            let (name, device, at, freed_before_launch, freed_at) = Default::default();
            let blank = Allocation {
                id: number,
                kind: AllocationKind::Device,
                name,
                device,
                address: start,
                size: 0,
                at,
                before_launch: id,
                freed_before_launch,
                freed_at,
            };
            let seen = self.seen_allocations.entry(number).or_insert(blank);
            (seen.size, seen.before_launch) =
                (seen.size.max(end.saturating_sub(seen.address)), seen.before_launch.min(id));
            seen.freed_before_launch = seen.freed_before_launch.max(Some(id + 1));
        }
        Some(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let (full, mut file) = (std::mem::replace(&mut self.encoder, Encoder::new(0)), &self.recording.file);
        let position = file.stream_position()?;
        file.write_all(&full.with_parts(|parts| frame::pack(Kind::Requests, full.requests(), parts))?)?;
        self.recording
            .frames
            .extend(Header::read(file, position).map(|requests| Frame { requests, index: None }));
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
        for (id, site) in self.sites.into_values().enumerate() {
            let function = site
                .chain
                .iter()
                .find(|frame| (&frame.file, frame.line) == (&site.file, site.line))
                .map(|frame| frame.function.clone());
            let location = SourceLocation {
                file: site.file,
                line: site.line,
                column: site.column,
                function: function.unwrap_or_default(),
            };
            recording
                .catalog
                .sources
                .entry(location.file.clone())
                .or_default()
                .extend(site.text.map(|text| (site.line, text)));
            recording.catalog.site_indices.insert(site.id, id);
            recording.catalog.sites.push(SiteInfo {
                id,
                op: site.op,
                size: site.size,
                has_address: site.op.is_some() && self.without_address.binary_search(&site.id).is_err(),
                reason: site.reason,
                chain: if site.chain.is_empty() { vec![location.clone()] } else { site.chain },
                location,
                approximate: site.approximate,
                layout: site.layout,
                followers: Vec::new(),
                has_values: false,
                value_of: None,
            });
        }
        for (position, (id, launch)) in self.launches.into_iter().enumerate() {
            // Only a grid that the device launched has a shape and no stream.
            let moment = (launch.stream.is_some() || launch.grid == [0; 3]).then_some(id);
            recording.launch_of_grid.insert((0, id as u32), position);
            recording.launches.push(Launch { started: true, moment, ..launch });
        }
        for (variable, ((key, space, name), [address, end])) in (0..).zip(self.variables) {
            recording
                .catalog
                .variables
                .insert(variable, Variable { name, size: Some(end.saturating_sub(address)) });
            recording.variables.entry(key as usize).or_default().push(VariablePlace {
                context: 0,
                key,
                variable,
                space,
                address,
            });
        }
        self.seen_allocations.extend(self.allocations);
        recording.allocations = self.seen_allocations.into_values().collect();
        recording.transfers.sort_by_key(|copy| copy.before_launch);
        recording.index_lifetimes();
        Ok(recording)
    }
}
