//! Builds a unit's table of sites from debug metadata.

use super::Options;
use crate::llvm::{Location, Opcode, SourceFrame, Value};
use citrace::model::{Frame, Site, SiteKind, SourceFile, Unit, short_name};
use rustc_hash::FxHashMap;
use std::iter::successors;
use std::path::PathBuf;

/// How far to look for an instruction with a line. The bound keeps the pass linear.
const NEIGHBOURS: usize = 64;

/// A location for an operation, and whether it is only a neighbour's.
pub fn locate(instruction: Value) -> (Option<Location>, bool) {
    fn with_line(value: Value) -> Option<Location> {
        value.location().filter(|location| location.line() != 0)
    }
    if let Some(own) = with_line(instruction) {
        return (Some(own), false);
    }
    // A hoisted load was written where its value is used, a merged store where its operands were computed.
    let users =
        instruction.users().filter(|_| instruction.opcode() == Some(Opcode::LLVMLoad)).take(NEIGHBOURS);
    let before = successors(instruction.previous(), |value| value.previous()).take(NEIGHBOURS);
    let after = successors(instruction.next(), |value| value.next()).take(NEIGHBOURS);
    let nearest = users.chain(instruction.operands()).chain(before).chain(after).find_map(with_line);
    (nearest.or_else(|| instruction.function().declared_at()), true)
}

pub struct SiteTable<'o> {
    pub unit: Unit,
    options: &'o Options<'o>,
    files: FxHashMap<PathBuf, u32>,
    functions: FxHashMap<String, u32>,
}

impl<'o> SiteTable<'o> {
    pub fn new(id: u64, options: &'o Options) -> Self {
        SiteTable {
            unit: Unit {
                id,
                has_stops: !options.optimised,
                mode: Some(options.mode),
                checks: options.checks,
                ..Unit::default()
            },
            options,
            files: FxHashMap::default(),
            functions: FxHashMap::default(),
        }
    }

    /// Returns the new site's id.
    pub fn add(
        &mut self,
        kind: SiteKind,
        function: Value,
        (location, approximate): (Option<Location>, bool),
        layout: citrace::model::Layout,
    ) -> u64 {
        let frames = match location {
            Some(location) => location.frames().map(|frame| self.intern(frame)).collect(),
            None => {
                let function = short_name(&function.name());
                vec![self.intern(SourceFrame {
                    path: "<no debug info>".into(),
                    line: 0,
                    column: 0,
                    function,
                })]
            }
        };
        self.unit.sites.push(Site { kind, frames, approximate, layout });
        self.unit.id + self.unit.sites.len() as u64 - 1
    }

    fn intern(&mut self, frame: SourceFrame) -> Frame {
        let Unit { files, functions, .. } = &mut self.unit;
        let file = *self.files.entry(frame.path).or_insert_with_key(|path| {
            files.push(SourceFile {
                path: path.to_string_lossy().into_owned(),
                is_users: self.options.is_users(path),
                text: None,
            });
            files.len() as u32 - 1
        });
        let function = *self.functions.entry(frame.function).or_insert_with_key(|name| {
            functions.push(name.clone());
            functions.len() as u32 - 1
        });
        Frame { file, line: frame.line, column: frame.column, function }
    }
}
