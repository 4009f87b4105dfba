//! Describes a kernel of machine code, into which Compute Sanitizer's library patches callbacks.
//!
//! Nothing is planned or written here. Each access is a callback of its own, which finds its site by its address.

use super::{Options, unit_id};
use crate::abi::checks::{CheckedSite, HAS_VALUE, Strength};
use crate::abi::patches::{
    HINT_KINDS, HINTS, Hint, INSTRUCTION_BYTES, PatchedKernel, UNDESCRIBED_SITE, UNPATCHED_SITE,
};
use crate::image::attributes;
use crate::image::dwarf::FunctionPlaces;
use crate::image::instructions::{self, ANY_WIDTH, Effect};
use anyhow::Result;
use citrace::model::{
    Cells, Frame, Layout, MACHINE_CODE_FILE, Mode, Op, Route, Site, SiteKind, SourceFile, Space, Unit,
    short_name,
};
use zerocopy::IntoBytes;

/// The reason of a site that every kernel has, just in case.
pub const UNDESCRIBED: &str = "an access that cudainstr cannot find in the machine code";

pub struct Kernel<'k> {
    pub cubin: &'k [u8],
    pub symbol: &'k str,
    /// A number such as 90.
    pub architecture: u32,
    /// By `--kernel`. Any other is followed in global memory alone.
    pub is_named: bool,
}

pub struct Described {
    pub unit: Unit,
    /// What the callbacks read, as `PatchedKernel` lays it out.
    pub table: Vec<u8>,
}

/// One thing that an instruction may turn out to do.
#[derive(Debug, PartialEq)]
struct Possibility {
    op: Op,
    space: Space,
    size: u32,
    strength: Strength,
}

pub fn describe(kernel: &Kernel, options: &Options) -> Result<Described> {
    let Kernel { cubin, symbol, is_named, .. } = *kernel;
    let code = instructions::code_of(cubin, symbol)?;
    let effects = Vec::from_iter(instructions::effects_in(code, kernel.architecture));
    // Debug info that cannot be read costs only the lines.
    let places = FunctionPlaces::read(cubin, symbol).unwrap_or_default();
    let name = short_name(symbol);
    let mut sites = Sites {
        unit: Unit {
            id: unit_id(&[symbol.as_bytes(), code].concat(), options),
            route: Route::MachineCode,
            functions: vec![name.clone()],
            kernels: vec![symbol.to_owned()],
            mode: Some(options.mode),
            checks: options.checks,
            counters: vec![Vec::new()],
            ..Unit::default()
        },
        checked: Vec::new(),
        has_fences: effects.contains(&Some(Effect::Fence)),
        places,
        options,
    };

    const { assert!(UNDESCRIBED_SITE == 0 && UNPATCHED_SITE == 1) };
    sites.add(SiteKind::Uninstrumented { reason: UNDESCRIBED.into() }, 0, Space::Global);
    let unpatched =
        (0..).zip(&effects).find_map(|(index, effect)| Some((index, unpatched((*effect)?, is_named)?)));
    // The patching library makes no callback for what ptxas marks as a spill. Such marks are left in NVIDIA's libraries.
    let counts_local_memory = is_named && options.mode != Mode::Check;
    let spill = attributes::first_spill(cubin, symbol).filter(|_| counts_local_memory);
    let unpatched = unpatched.or(spill.map(|offset| (offset / INSTRUCTION_BYTES, "a register spill")));
    match unpatched {
        Some((index, what)) => {
            let reason =
                format!("{what} in {}, which cannot be patched", name.split('<').next().unwrap_or(&name));
            sites.add(SiteKind::Uninstrumented { reason }, index, Space::Global)
        }
        None => sites.add(SiteKind::Landmark, 0, Space::Global),
    };

    let mut first_sites = Vec::new();
    for (index, effect) in (0..).zip(&effects) {
        first_sites.push(sites.checked.len() as u32);
        for possibility in effect.map(possibilities).unwrap_or_default() {
            if is_named || possibility.space == Space::Global {
                sites.add_access(&possibility, index);
            }
        }
    }
    let head = PatchedKernel {
        id: sites.unit.id,
        site_count: sites.checked.len() as u32,
        instruction_count: first_sites.len() as u32,
        is_named: is_named.into(),
        has_unpatched: unpatched.is_some().into(),
        has_fences: sites.has_fences.into(),
        ..PatchedKernel::default()
    };
    let hints = [Hint::default(); (HINT_KINDS * HINTS) as usize];
    let table =
        [head.as_bytes(), hints.as_bytes(), sites.checked.as_bytes(), first_sites.as_bytes()].concat();
    Ok(Described { unit: sites.unit, table })
}

/// What to call an instruction that should get a callback, and cannot.
fn unpatched(effect: Effect, is_named: bool) -> Option<&'static str> {
    match effect {
        Effect::BulkCopy => Some("a bulk or tensor copy"),
        Effect::Texture => Some("a texture or surface access"),
        Effect::MatrixProduct if is_named => Some("a warpgroup's matrix product"),
        _ => None,
    }
}

fn possibilities(effect: Effect) -> Vec<Possibility> {
    let mut all = Vec::new();
    match effect {
        Effect::Access { op, sizes, spaces, is_strong } => {
            for &space in spaces {
                let strength = strength(op, space, is_strong);
                all.extend(sizes.iter().map(|&size| Possibility { op, space, size, strength }));
            }
        }
        Effect::AsynchronousCopy => {
            for (op, space) in [(Op::Load, Space::Global), (Op::Store, Space::Shared)] {
                all.extend(ANY_WIDTH.iter().map(|&size| Possibility {
                    op,
                    space,
                    size,
                    strength: Strength::Async,
                }));
            }
        }
        _ => {}
    }
    all
}

fn strength(op: Op, space: Space, is_strong: bool) -> Strength {
    match op {
        Op::Atomic => Strength::AtomicEverywhere,
        // Machine code does not say which are, and so a conflict within a warp is only a warning.
        _ if space == Space::Shared => Strength::Volatile,
        Op::Load if is_strong => Strength::Polled,
        _ if is_strong => Strength::Volatile,
        _ => Strength::Plain,
    }
}

struct Sites<'s> {
    unit: Unit,
    checked: Vec<CheckedSite>,
    has_fences: bool,
    places: FunctionPlaces,
    options: &'s Options<'s>,
}

impl Sites<'_> {
    fn add_access(&mut self, &Possibility { op, space, size, strength }: &Possibility, instruction: u32) {
        let site = self.add(SiteKind::Access { op, size, no_address: false }, instruction, space);
        let has_value = op != Op::Load && strength != Strength::Async;
        *site = CheckedSite {
            op: op as u8,
            size,
            alignment: size as u8,
            strength: strength as u8,
            traits: if has_value { HAS_VALUE } else { 0 },
            ..*site
        };
        if let Some(site) = self.unit.sites.last_mut().filter(|_| space == Space::Global) {
            site.layout.sharing = super::sharing::of_strength(op, strength, self.has_fences);
        }
    }

    fn add(&mut self, kind: SiteKind, instruction: u32, space: Space) -> &mut CheckedSite {
        let offset = instruction * INSTRUCTION_BYTES;
        let id = self.unit.id + self.checked.len() as u64;
        // The first cell counts launches.
        let cell = self.checked.len() as u32 + 1;
        let cost = matches!(kind, SiteKind::Access { .. }).then_some(cell);
        self.unit.counters[0].push((id, Cells::Shared { space, executions: cell, cost }));

        let frames = self.frames_at(offset);
        self.unit.sites.push(Site { kind, frames, approximate: false, layout: Layout::default() });

        let index = self.checked.len();
        self.checked.push(CheckedSite {
            site: id,
            place: u64::from(offset) + space as u64,
            ..CheckedSite::default()
        });
        &mut self.checked[index]
    }

    fn frames_at(&mut self, offset: u32) -> Vec<Frame> {
        let Sites { unit, places, options, .. } = self;
        let mut frames = Vec::new();
        for place in places.chain_at(offset.into()) {
            let file = file_index(unit, &place.file, options);
            let function =
                place.inlined.as_ref().map_or(0, |(symbol, _)| function_index(unit, short_name(symbol)));
            frames.push(Frame { file, line: place.line as u32, column: place.column as u32, function });
        }
        if frames.is_empty() {
            let file = file_index(unit, MACHINE_CODE_FILE, options);
            frames.push(Frame { file, line: offset, column: 0, function: 0 });
        }
        frames
    }
}

fn file_index(unit: &mut Unit, path: &str, options: &Options) -> u32 {
    let index = unit.files.iter().position(|file| file.path == path).unwrap_or(unit.files.len());
    if index == unit.files.len() {
        // nvcc may have reached the toolkit through a link, such as /usr/local/cuda.
        let resolved = std::fs::canonicalize(path).unwrap_or_else(|_| path.into());
        unit.files.push(SourceFile {
            path: path.to_owned(),
            is_users: options.is_users(path.as_ref()) && options.is_users(&resolved),
            text: None,
        });
    }
    index as u32
}

fn function_index(unit: &mut Unit, name: String) -> u32 {
    let index = unit.functions.iter().position(|known| *known == name).unwrap_or(unit.functions.len());
    if index == unit.functions.len() {
        unit.functions.push(name);
    }
    index as u32
}
