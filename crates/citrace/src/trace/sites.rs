//! The sites, kernels and variables of all the units in a recording, under one numbering.

use crate::model::{Frame, Op, PTX_FILE, Resources, Route, Site, SiteKind, Unit, Variable, shown_path};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Whether a location's file is `<PTX>`, or that of a later module, such as `<PTX 2>`.
pub fn is_ptx_file(file: &str) -> bool {
    file.starts_with("<PTX") && file.ends_with('>')
}

/// A place in device code.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SourceLocation {
    pub file: Arc<str>,
    pub line: u32,
    pub column: u32,
    pub function: Arc<str>,
}

/// An operation in device code that touches memory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SiteInfo {
    /// The site's position in [`Recording::sites`](super::Recording::sites).
    pub id: usize,
    /// None if the operation is not instrumented.
    pub op: Option<Op>,
    /// Bytes per lane. Zero if that cannot be known.
    pub size: u32,
    /// Whether requests carry addresses.
    pub has_address: bool,
    /// Why the operation is not instrumented, or not fully.
    pub reason: Option<String>,
    /// The innermost frame in the user's own code, else the innermost.
    pub location: SourceLocation,
    /// Every frame, innermost first.
    pub chain: Vec<SourceLocation>,
    /// The optimiser dropped the operation's line, and `location` is a neighbour's.
    pub approximate: bool,
    #[doc(hidden)]
    pub layout: crate::model::Layout,
    /// The sites that each of its records stands for too, with their distances in bytes.
    pub(crate) followers: Vec<(usize, i64)>,
    #[doc(hidden)]
    pub has_values: bool,
    /// If this is no operation but carries values: whose, and which word of them.
    #[doc(hidden)]
    pub value_of: Option<(usize, u32)>,
}

#[derive(Default)]
pub(super) struct Catalog {
    pub sites: Vec<SiteInfo>,
    pub site_indices: FxHashMap<u64, usize>,
    pub kernels: FxHashMap<u64, String>,
    routes: FxHashMap<u64, Route>,
    pub resources: FxHashMap<u64, Resources>,
    /// How many units have a `<PTX>`.
    ptx_files: usize,
    pub variables: FxHashMap<u64, Variable>,
    pub sources: FxHashMap<Arc<str>, BTreeMap<u32, String>>,
    /// The sites that call into other units, and what they call.
    calls: Vec<(usize, String)>,
    definitions: rustc_hash::FxHashSet<String>,
}

impl SiteInfo {
    /// The width that its cost follows from.
    #[doc(hidden)]
    pub fn cost_size(&self) -> u32 {
        self.layout.merged_size.unwrap_or(self.size)
    }

    /// False for the sites that exist only for cudainstr's own bookkeeping.
    #[doc(hidden)]
    pub fn is_shown(&self) -> bool {
        self.op.is_some() || self.reason.is_some()
    }
}

impl Catalog {
    pub fn route_of(&self, kernel: u64) -> Route {
        self.routes.get(&kernel).copied().unwrap_or_default()
    }

    /// Each module's PTX is another text, so each needs a name of its own.
    fn name_file(&mut self, path: &str, directory: &str) -> Arc<str> {
        if path == PTX_FILE {
            self.ptx_files += 1;
            if self.ptx_files > 1 {
                return format!("<PTX {}>", self.ptx_files).into();
            }
        }
        shown_path(path, directory).into()
    }

    /// Once all units are in: marks the calls that leave instrumented code.
    pub fn resolve_calls(&mut self) {
        for (site, symbol) in self.calls.drain(..).filter(|(_, symbol)| !self.definitions.contains(symbol)) {
            self.sites[site].reason =
                Some(format!("a call of {}, which cudainstr did not build", crate::model::demangle(&symbol)));
        }
    }

    /// Returns false if the unit is malformed or its numbers collide with another's.
    pub fn add(&mut self, unit: Unit, directory: &str) -> bool {
        if !unit.is_consistent() {
            return false;
        }
        let files: Vec<Arc<str>> =
            unit.files.iter().map(|file| self.name_file(&file.path, directory)).collect();
        let functions: Vec<Arc<str>> = unit.functions.iter().map(|name| name.as_str().into()).collect();
        let locate = |frame: &Frame| SourceLocation {
            file: files[frame.file as usize].clone(),
            line: frame.line,
            column: frame.column,
            function: functions[frame.function as usize].clone(),
        };
        let first = self.sites.len();
        let mut distinct = true;
        for (number, site) in (unit.id..).zip(&unit.sites) {
            distinct &= self.site_indices.insert(number, self.sites.len()).is_none();
            let chain = site.frames.iter().map(locate).collect();
            self.add_site(site, first, locate(&unit.reported_frame(site)), chain);
        }
        for (name, file) in files.iter().zip(&unit.files) {
            if let Some(text) = &file.text {
                let lines =
                    || (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::to_owned)).collect();
                self.sources.entry(name.clone()).or_insert_with(lines);
            }
        }
        self.definitions.extend(unit.definitions);
        self.routes.extend((unit.id..).take(unit.kernels.len()).map(|kernel| (kernel, unit.route)));
        for (kernel, symbol) in (unit.id..).zip(&unit.kernels) {
            if let Some(&resources) = unit.resources.get(symbol) {
                self.resources.insert(kernel, resources);
            }
        }
        self.kernels.extend((unit.id..).zip(unit.kernels));
        self.variables.extend((unit.id..).zip(unit.variables));
        distinct
    }

    /// `first` is the position of its unit's first site.
    fn add_site(&mut self, site: &Site, first: usize, location: SourceLocation, chain: Vec<SourceLocation>) {
        let id = self.sites.len();
        let mut info = SiteInfo {
            id,
            op: None,
            size: 0,
            has_address: false,
            reason: site.kind.shortfall(),
            location,
            chain,
            approximate: site.approximate,
            layout: site.layout.clone(),
            followers: Vec::new(),
            has_values: false,
            value_of: None,
        };
        match &site.kind {
            &SiteKind::Access { op, size, no_address } => {
                info.op = Some(op);
                info.size = if no_address { 0 } else { size };
                info.has_address = !no_address;
            }
            &SiteKind::Value { of, word } => {
                let owner = first + of as usize;
                info.value_of = Some((owner, word));
                if let Some(owner) = self.sites.get_mut(owner) {
                    owner.has_values = true;
                }
            }
            SiteKind::Call { symbol } => self.calls.push((id, symbol.clone())),
            SiteKind::Landmark | SiteKind::Uninstrumented { .. } => {}
        }
        if let Some((back, distance)) = site.layout.follows {
            self.sites[id - back as usize].followers.push((id, distance));
        }
        self.sites.push(info);
    }
}
