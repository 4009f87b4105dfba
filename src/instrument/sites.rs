//! Builds a unit's table of sites.

use super::Options;
use citrace::model::{Frame, Layout, Site, SiteKind, SourceFile, Unit, place_key};
use rustc_hash::FxHashMap;
use std::path::PathBuf;

/// Where an instruction was written.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Source {
    /// The inline chain, innermost first. Never empty.
    pub frames: Vec<SourceFrame>,
    /// The optimiser dropped the instruction's own line, and this is a neighbour's.
    pub approximate: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SourceFrame {
    pub path: PathBuf,
    pub line: u32,
    pub column: u32,
    pub function: String,
}

impl Source {
    /// The innermost frame in the user's own code, else the innermost.
    pub fn users_frame(&self, options: &Options) -> &SourceFrame {
        self.frames.iter().find(|frame| options.is_users(&frame.path)).unwrap_or(&self.frames[0])
    }

    /// The key by which a debugger's stop names that frame's line.
    pub fn place_key(&self, options: &Options) -> u64 {
        let frame = self.users_frame(options);
        place_key(&frame.path.to_string_lossy(), frame.line)
    }
}

pub struct SiteTable<'o> {
    pub unit: Unit,
    options: &'o Options<'o>,
    files: FxHashMap<PathBuf, u32>,
    functions: FxHashMap<String, u32>,
}

impl<'o> SiteTable<'o> {
    pub fn new(id: u64, options: &'o Options) -> Self {
        let unit = Unit {
            id,
            has_stops: !options.optimised,
            mode: Some(options.mode),
            checks: options.checks,
            ..Unit::default()
        };
        SiteTable { unit, options, files: FxHashMap::default(), functions: FxHashMap::default() }
    }

    /// Returns the new site's id.
    pub fn add(&mut self, kind: SiteKind, source: &Source, layout: Layout) -> u64 {
        let id = self.unit.id + self.unit.sites.len() as u64;
        let frames = source.frames.iter().map(|frame| self.intern(frame)).collect();
        self.unit.sites.push(Site { kind, frames, approximate: source.approximate, layout });
        id
    }

    fn intern(&mut self, frame: &SourceFrame) -> Frame {
        let Unit { files, functions, .. } = &mut self.unit;
        let file = *self.files.entry(frame.path.clone()).or_insert_with(|| {
            let path = frame.path.to_string_lossy().into_owned();
            files.push(SourceFile { path, is_users: self.options.is_users(&frame.path), text: None });
            files.len() as u32 - 1
        });
        let function = *self.functions.entry(frame.function.clone()).or_insert_with(|| {
            functions.push(frame.function.clone());
            functions.len() as u32 - 1
        });
        Frame { file, line: frame.line, column: frame.column, function }
    }
}
