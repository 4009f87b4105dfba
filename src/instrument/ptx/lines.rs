//! Where each statement was written, from `.loc` and its inline chain.
//!
//! A `.loc` names the place at which its function was inlined, and an earlier `.loc` at that place says where that was
//! inlined in turn. Without line info, a statement's place is its own line of the PTX.

use super::PTX_FILE;
use super::copies::Copy;
use crate::instrument::operation::Uses;
use crate::instrument::sites::{Source, SourceFrame};
use crate::ptx::{Function, Location, Module, Position, Statement};
use citrace::model::short_name;
use rustc_hash::FxHashMap;
use std::path::PathBuf;

/// nvcc names its own headers, GCC its OpenMP runtime, and Python's compilers their helpers, by paths that have one of these.
const TOOLKIT_MARKS: [&str; 11] = [
    "/triton/language/",
    "/triton/experimental/gluon/",
    "/torch/_inductor/runtime/",
    "/torch/include/",
    "/cupy/_core/include/",
    "/numba_cuda/numba/",
    "/bin/../include/",
    "/bin/..//include/",
    "/targets/x86_64-linux/include/",
    "/include/cccl/",
    "/src-nvptx/",
];

/// A frame, and the index of the one that it is inlined into.
struct Link<'p> {
    location: &'p Location,
    caller: Option<usize>,
}

pub struct Sources<'p> {
    module: &'p Module,
    function: &'p Function,
    line_starts: &'p [usize],
    copy: Option<&'p Copy>,
    links: Vec<Link<'p>>,
    /// For each statement: its innermost frame, and whether that is only the one before a `.loc` of no line.
    places: Vec<Option<(usize, bool)>>,
}

pub fn line_starts(text: &str) -> Vec<usize> {
    [0].into_iter().chain(memchr::memchr_iter(b'\n', text.as_bytes()).map(|newline| newline + 1)).collect()
}

/// Those of the toolkit that compiled the module, which may have been on another machine.
pub fn toolkit_directories(module: &Module) -> Vec<PathBuf> {
    let directory_in = |file: &String| {
        let end = TOOLKIT_MARKS.iter().find_map(|mark| Some(file.find(mark)? + mark.len()))?;
        Some(path_clean::clean(&file[..end]))
    };
    let mut directories: Vec<_> = module.files.values().filter_map(directory_in).collect();
    directories.sort();
    directories.dedup();
    directories
}

impl<'p> Sources<'p> {
    pub fn of(
        module: &'p Module,
        function: &'p Function,
        line_starts: &'p [usize],
        copy: Option<&'p Copy>,
    ) -> Self {
        let mut sources =
            Sources { module, function, line_starts, copy, links: Vec::new(), places: Vec::new() };
        let mut latest_at = FxHashMap::<Position, usize>::default();
        let mut current: Option<(usize, bool)> = None;
        for statement in &function.body {
            match statement {
                Statement::Location(location) if location.position.line == 0 => {
                    current = current.map(|(link, _)| (link, true))
                }
                Statement::Location(location) => {
                    let caller = location.inlined_at.and_then(|position| latest_at.get(&position).copied());
                    latest_at.insert(location.position, sources.links.len());
                    current = Some((sources.links.len(), false));
                    sources.links.push(Link { location, caller });
                }
                _ => {}
            }
            sources.places.push(current);
        }
        sources
    }

    pub fn of_statement(&self, statement: usize) -> Source {
        let first_of_function = (!self.links.is_empty()).then_some((0, true));
        let callers = self.copy.map_or(&[][..], |copy| &copy.callers);
        let Some((innermost, approximate)) = self.places[statement].or(first_of_function) else {
            if !callers.is_empty() {
                return Source { frames: callers.to_vec(), approximate: false };
            }
            let offset = self.function.spans[statement].start;
            let line = self.line_starts.partition_point(|&start| start <= offset) as u32;
            let frame = SourceFrame {
                path: PTX_FILE.into(),
                line,
                column: 0,
                function: short_name(&self.function.name),
            };
            return Source { frames: vec![frame], approximate: false };
        };
        let chain =
            std::iter::successors(Some(&self.links[innermost]), |link| Some(&self.links[link.caller?]));
        Source {
            frames: chain.map(|link| self.frame(link.location)).chain(callers.iter().cloned()).collect(),
            approximate,
        }
    }

    /// If the function is a copy of the toolkit's, what the user's code does with the result of its call.
    pub fn result_uses(&self) -> Option<Uses> {
        self.copy.map(|copy| copy.result_uses)
    }

    /// The file that declares the function.
    pub fn own_file(&self) -> Option<PathBuf> {
        Some(self.frame(self.links.first()?.location).path)
    }

    fn frame(&self, location: &Location) -> SourceFrame {
        let Position { file, line, column } = location.position;
        let symbol = location
            .function
            .as_ref()
            .and_then(|label| self.module.strings.get(label))
            .unwrap_or(self.copy.map_or(&self.function.name, |copy| &copy.original));
        let path = self.module.files.get(&file).map_or(PTX_FILE.into(), path_clean::clean);
        SourceFrame { path, line, column, function: short_name(symbol) }
    }
}
