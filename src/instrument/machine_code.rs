//! Describes a kernel of machine code, into which Compute Sanitizer's library patches callbacks.
//!
//! Nothing is planned or written here. Each access is a callback of its own, which finds its site by its address.

use super::{Options, unit_id};
use crate::abi::checks::CheckedSite;
use crate::abi::patches::{PatchedKernel, UNDESCRIBED_SITE, UNPATCHED_SITE};
use crate::image::dwarf::{DebugInfo, Function};
use crate::image::instructions::{self, Effect, INSTRUCTION_BYTES};
use anyhow::Result;
use citrace::model::{
    Cells, Frame, Layout, MACHINE_CODE_FILE, Route, Site, SiteKind, SourceFile, Space, Unit, short_name,
};
use zerocopy::IntoBytes;

pub struct Described {
    pub unit: Unit,
    /// For each site.
    sites: Vec<CheckedSite>,
    /// For each instruction.
    first_sites: Vec<u32>,
    has_unpatched: bool,
}

pub fn describe(cubin: &[u8], symbol: &str, options: &Options) -> Result<Described> {
    let code = instructions::code_of(cubin, symbol)?;
    let effects = Vec::from_iter(instructions::effects_in(code));
    // Debug info that cannot be read costs only the lines.
    let functions = DebugInfo::read(cubin).map(|info| info.functions).unwrap_or_default();
    let function = functions.iter().find(|function| function.symbol == symbol);
    let unit = Unit {
        id: unit_id(&[symbol.as_bytes(), code].concat(), options),
        route: Route::MachineCode,
        functions: vec![short_name(symbol)],
        kernels: vec![symbol.to_owned()],
        mode: Some(options.mode),
        checks: options.checks,
        counters: vec![Vec::new()],
        ..Unit::default()
    };
    let unpatched =
        effects.iter().position(|effect| matches!(effect, Some(Effect::BulkCopy | Effect::Texture)));
    let mut described =
        Described { unit, sites: Vec::new(), first_sites: Vec::new(), has_unpatched: unpatched.is_some() };

    let name = short_name(symbol);
    let reason = format!("{name} made an access that cudainstr cannot find in its machine code");
    described.add_site(SiteKind::Uninstrumented { reason }, 0, function, options);
    let reason = format!("{name} has bulk copies or texture accesses, which cannot be patched");
    let kind = if unpatched.is_some() { SiteKind::Uninstrumented { reason } } else { SiteKind::Landmark };
    described.add_site(kind, unpatched.unwrap_or(0), function, options);
    const { assert!(UNDESCRIBED_SITE == 0 && UNPATCHED_SITE == 1) };

    for (index, effect) in effects.into_iter().enumerate() {
        let Some(Effect::Access { op, sizes }) = effect else {
            described.first_sites.push(UNDESCRIBED_SITE);
            continue;
        };
        described.first_sites.push(described.sites.len() as u32);
        for &size in sizes {
            described.add_site(SiteKind::Access { op, size, no_address: false }, index, function, options);
        }
    }
    Ok(described)
}

impl Described {
    /// What the callbacks read, as `PatchedKernel` lays it out.
    pub fn table(&self, is_selected: bool) -> Vec<u8> {
        let head = PatchedKernel {
            id: self.unit.id,
            site_count: self.sites.len() as u32,
            instruction_count: self.first_sites.len() as u32,
            is_selected: is_selected.into(),
            has_unpatched: self.has_unpatched.into(),
            ..PatchedKernel::default()
        };
        let zeros = vec![0u128; self.first_sites.len()];
        [head.as_bytes(), self.sites.as_bytes(), zeros.as_bytes(), self.first_sites.as_bytes()].concat()
    }

    fn add_site(
        &mut self,
        kind: SiteKind,
        instruction: usize,
        function: Option<&Function>,
        options: &Options,
    ) {
        let offset = (instruction * INSTRUCTION_BYTES) as u32;
        let id = self.unit.id + self.sites.len() as u64;
        // The first cell counts launches.
        let cell = self.sites.len() as u32 + 1;
        let mut checked = CheckedSite { site: id, offset: offset as i32, ..CheckedSite::default() };
        let mut cost = None;
        if let SiteKind::Access { op, size, .. } = kind {
            checked = CheckedSite { op: op as u8, size, alignment: size as u8, ..checked };
            cost = Some(cell);
        }
        self.sites.push(checked);
        self.unit.counters[0].push((id, Cells::Shared { space: Space::Global, executions: cell, cost }));

        let row = function.and_then(|function| function.line_at(offset.into()));
        let (path, line) = row.map_or((MACHINE_CODE_FILE, offset), |row| (&row.file, row.line as u32));
        let frame = Frame { file: self.file_index(path, options), line, column: 0, function: 0 };
        self.unit.sites.push(Site {
            kind,
            frames: vec![frame],
            approximate: false,
            layout: Layout::default(),
        });
    }

    fn file_index(&mut self, path: &str, options: &Options) -> u32 {
        let files = &mut self.unit.files;
        let index = files.iter().position(|file| file.path == path).unwrap_or(files.len());
        if index == files.len() {
            files.push(SourceFile {
                path: path.to_owned(),
                is_users: options.is_users(path.as_ref()),
                text: None,
            });
        }
        index as u32
    }
}
