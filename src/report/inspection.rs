//! What `inspect` says of a binary.

use crate::image::dwarf::{self, DebugInfo, Function};
use anyhow::{Result, ensure};
use citrace::model::{Op, SiteKind, Unit, demangle, short_name, shown_path};
use citrace::words::{counted, place, printable, table};
use serde::Serialize;
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;

#[derive(Serialize)]
pub struct Inspection {
    schema: &'static str,
    functions: Vec<Function>,
    sites: Vec<Site>,
    problems: Vec<String>,
    compressed_cubins: usize,
    #[serde(skip)]
    directory: String,
}

#[derive(Serialize)]
struct Site {
    file: String,
    line: u32,
    /// The function that holds the code, after inlining.
    function: String,
    op: Option<Op>,
    size: u32,
    /// Why it is not instrumented, or not fully.
    reason: Option<String>,
}

#[derive(Serialize)]
pub struct CodePlace {
    function: String,
    offset: u64,
    file: String,
    line: u64,
}

impl std::fmt::Display for CodePlace {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            out,
            "{}:{} in {}+{:#x}",
            printable(&self.file, usize::MAX),
            self.line,
            printable(&self.function, usize::MAX),
            self.offset
        )
    }
}

/// Those that are operations on memory.
fn sites_of(unit: &Unit, directory: &str) -> Vec<Site> {
    let mut sites = Vec::new();
    for site in &unit.sites {
        let (op, size) = match site.kind {
            SiteKind::Access { op, size, .. } => (Some(op), size),
            SiteKind::Uninstrumented { .. } => (None, 0),
            _ => continue,
        };
        let frame = unit.reported_frame(site);
        let outermost = site.frames[site.frames.len() - 1];
        sites.push(Site {
            file: shown_path(&unit.files[frame.file as usize].path, directory).into(),
            line: frame.line,
            function: unit.functions[outermost.function as usize].clone(),
            op,
            size,
            reason: site.kind.shortfall(),
        });
    }
    sites
}

impl Inspection {
    pub fn of(binary: &Path) -> Result<Inspection> {
        let bytes = fs_err::read(binary)?;
        let directory = std::env::current_dir()?.to_string_lossy().into_owned();
        let (cubins, compressed_cubins) = dwarf::cubins_in(&bytes)?;
        ensure!(
            !cubins.is_empty() || compressed_cubins == 0,
            "its device code is compressed; extract it with `cuobjdump -xelf all`, and name a cubin"
        );
        ensure!(!cubins.is_empty(), "it holds no machine code for a GPU");
        let mut functions = Vec::new();
        let mut problems = Vec::new();
        for cubin in cubins {
            let info = DebugInfo::read(cubin)?;
            functions.extend(
                info.functions.into_iter().filter(|function| !function.symbol.starts_with("__cudainstr_")),
            );
            problems.extend(info.problems);
        }
        let mut sites = Vec::new();
        for entry in crate::image::embedded::read(binary, |_| true)? {
            if entry.unit.is_consistent() {
                sites.extend(sites_of(&entry.unit, &directory));
            }
        }
        Ok(Inspection {
            schema: "cudainstr.inspect/1",
            functions,
            sites,
            problems,
            compressed_cubins,
            directory,
        })
    }

    /// The line in each function that `name` can mean.
    pub fn locate(&self, name: &str, offset: u64) -> Result<Vec<CodePlace>, String> {
        // The tools space a signature differently, and put `const` on either side.
        let plain = |name: &str| name.replace("const", "").replace("void ", "").replace(' ', "");
        let is_named = |function: &&Function| {
            [function.symbol.clone(), demangle(&function.symbol), short_name(&function.symbol)]
                .iter()
                .any(|own| plain(own) == plain(name))
        };
        let named: Vec<_> = self.functions.iter().filter(is_named).collect();
        let place = |function: &&Function| {
            let row = function.line_at(offset)?;
            Some(CodePlace {
                function: demangle(&function.symbol),
                offset,
                file: shown_path(&row.file, &self.directory).into(),
                line: row.line,
            })
        };
        let Some(first) = named.first() else {
            return Err(format!("there is no function `{name}`; run `inspect` without a place for the list"));
        };
        let places = Vec::from_iter(named.iter().filter_map(place));
        if !places.is_empty() {
            Ok(places)
        } else if offset >= first.bytes {
            Err(format!(
                "{name} has only {:#x} bytes of code; check that this is the binary that ran",
                first.bytes
            ))
        } else {
            Err(format!("{name}+{offset:#x} has no line; build with -lineinfo or -G"))
        }
    }

    fn health(&self) -> &'static str {
        if !self.problems.is_empty() {
            "has problems"
        } else if self.functions.iter().any(|function| function.variables.is_some()) {
            "lines, variables and unwind tables are sound"
        } else if self.functions.iter().any(|function| !function.lines.is_empty()) {
            "lines and unwind tables are sound; build with -G for variables"
        } else {
            "none; build with -lineinfo or -G"
        }
    }

    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let describe = |function: &Function| {
            let lines: BTreeSet<_> =
                function.lines.iter().filter(|row| row.line != 0).map(|row| (&row.file, row.line)).collect();
            vec![
                if function.is_kernel { "kernel" } else { "function" }.into(),
                printable(&demangle(&function.symbol), 80),
                lines.len().to_string(),
                function.variables.as_ref().map_or("-".into(), |variables| variables.len().to_string()),
            ]
        };
        let shown = self.functions.iter().filter(|function| function.is_kernel || !function.lines.is_empty());
        table(&["kind", "name", ">lines", ">variables"], shown.map(describe), out)?;
        writeln!(out, "\n{}", counted(self.sites.len() as u64, "site", "sites"))?;
        let describe = |site: &Site| {
            let op = site.op.map_or("-", Op::name).into();
            vec![
                place(&site.file, site.line),
                printable(&site.function, 40),
                op,
                site.size.to_string(),
                printable(site.reason.as_deref().unwrap_or_default(), 200),
            ]
        };
        table(
            &["line", "function", "op", ">size", "not instrumented"],
            self.sites.iter().map(describe),
            out,
        )?;
        if self.compressed_cubins > 0 {
            writeln!(
                out,
                "\n{} left out",
                counted(self.compressed_cubins as u64, "compressed cubin is", "compressed cubins are")
            )?;
        }
        writeln!(out, "\ndebug info: {}", self.health())?;
        self.problems.iter().try_for_each(|problem| writeln!(out, "  {}", printable(problem, 400)))
    }
}
