//! The instrumented code of one process: which units it has, and whether their hooks may be switched on.

use super::Settings;
use crate::abi::checks::Check;
use crate::abi::framing::{Message, parts_in};
use crate::abi::message::{FoundUnit, Gap, Noted, OWN_MODULE_HINT, Substitute, Unchanged, Units, Unmarked};
use crate::image::{self, embedded};
use anyhow::{Context, Result};
use citrace::model::{Checks, Event, Mode, Unit, short_name};
use citrace::trace::writer::Writer;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The answer to `FindUnits`.
pub fn find_units(path: &Path, settings: &Settings) -> Message {
    let fatbins = match image::units::find(path, |_| true) {
        Ok(fatbins) => fatbins,
        Err(error) => return Message::new(Gap {}).with(format!("{error:#}").as_bytes()),
    };
    // Every lean form lacks the check of races.
    let may_be_lean =
        u64::from(settings.info.mode == Mode::Check && settings.device_checks() & Check::Race as u32 == 0);
    let mut found = Vec::new();
    for fatbin in fatbins {
        for id in fatbin.units {
            found.push(FoundUnit { fatbin: fatbin.address, id, traits: fatbin.traits, may_be_lean });
        }
    }
    Message::new(Units {}).with(&found)
}

/// The answer to `Load`.
pub fn substitute_for(text: &[u8], settings: &Settings) -> Message {
    let Ok(&[original, hints]) = parts_in(text).as_deref() else {
        return Message::new(Unchanged {}).with(b"its image did not arrive whole");
    };
    // The shim asks for a module of its own too, which has the hooks' kernels alone.
    if settings.prefers_machine_code && hints != OWN_MODULE_HINT.as_bytes() {
        return for_patching(original, settings);
    }
    let hints = String::from_utf8_lossy(hints);
    answer_with(settings.loader.substitute_for(original, &Vec::from_iter(hints.lines())))
}

/// The answer to `LoadLean`.
pub fn lean_substitute_for(text: &[u8], settings: &Settings) -> Message {
    let Ok(&[id, path]) = parts_in(text).as_deref() else {
        return Message::new(Unchanged {}).with(b"the question did not arrive whole");
    };
    let id = id.try_into().map_or(0, u64::from_le_bytes);
    answer_with(settings.loader.lean_substitute_for(Path::new(OsStr::from_bytes(path)), id))
}

fn answer_with(substitute: Result<PathBuf>) -> Message {
    let describe = |path: PathBuf| {
        let found =
            image::units::find(&path, |_| true)?.pop().context("its substitute in the cache is damaged")?;
        let substitute = Substitute { unit_count: found.units.len() as u64, traits: found.traits };
        Ok(Message::new(substitute).with(&found.units).with(path.as_os_str().as_encoded_bytes()))
    };
    substitute
        .and_then(describe)
        .unwrap_or_else(|reason| Message::new(Unchanged {}).with(format!("{reason:#}").as_bytes()))
}

/// An image whose spills stay marked is patched all the same, and the report then says that they are not counted.
fn for_patching(image: &[u8], settings: &Settings) -> Message {
    const REASON: &str = "`--machine-code on` with `--kernel` takes its machine code";
    if settings.info.mode != Mode::Check
        && let Ok(Some(path)) =
            settings.loader.with_unmarked_spills(image, &|symbol| settings.takes_kernel(symbol))
    {
        let reason = format!("{REASON}\n");
        return Message::new(Unmarked {}).with(reason.as_bytes()).with(path.as_os_str().as_encoded_bytes());
    }
    Message::new(Unchanged {}).with(REASON.as_bytes())
}

/// The answer to `Made`. An image whose inputs cannot be kept runs unchanged, and is listed then.
pub fn note_inputs(text: &[u8], settings: &Settings) -> Message {
    if let Ok([image, inputs @ ..]) = parts_in(text).as_deref() {
        _ = settings.loader.keep_inputs(image, inputs);
    }
    Message::new(Noted {})
}

/// The units that a process has loaded, by their ids.
#[derive(Default)]
pub struct LoadedUnits {
    by_id: BTreeMap<u64, Unit>,
    /// Those whose hooks would record every block under `--sample`.
    unable_to_sample: BTreeSet<u64>,
}

impl LoadedUnits {
    /// Reads those of `ids` that are new from the file at `path`, and writes them to the recording.
    pub fn load(&mut self, path: &Path, ids: &[u64], writer: &Writer) -> Result<()> {
        let is_new = |id| ids.contains(&id) && !self.by_id.contains_key(&id);
        for embedded::Entry { unit, can_sample, .. } in embedded::read(path, is_new)? {
            self.unable_to_sample.extend(Some(unit.id).filter(|_| !can_sample));
            self.add(unit, writer);
        }
        Ok(())
    }

    pub fn has(&self, id: u64) -> bool {
        self.by_id.contains_key(&id)
    }

    pub fn add(&mut self, unit: Unit, writer: &Writer) {
        self.by_id.insert(unit.id, unit.clone());
        writer.write_events(&[Event::Unit(Unit { counters: Vec::new(), ..unit })]);
    }

    /// A unit numbers its kernels, functions and sites from its own id on.
    pub fn owner_of(&self, id: u64) -> Option<&Unit> {
        self.by_id.range(..=id).next_back().map(|(_, unit)| unit)
    }

    /// Why code of these units, from the file at `path`, cannot serve this run, if it cannot.
    pub fn mismatch(&self, path: &Path, ids: &[u64], settings: &Settings) -> Option<String> {
        if settings.filters.sample < 1.0 && ids.iter().any(|id| self.unable_to_sample.contains(id)) {
            return Some(format!(
                "{} has code that an earlier cudainstr built, which cannot be sampled and is left out; build it again",
                path.display()
            ));
        }
        let wanted = settings.info.mode;
        let mut lacking = Checks(0);
        for unit in self.among(ids) {
            let Some(mode) = unit.mode else { continue };
            if mode != wanted {
                return Some(format!(
                    "{} has code that is built with --mode {}, and is left out; build it with --mode {}",
                    path.display(),
                    mode.name(),
                    wanted.name()
                ));
            }
            // The check of streams is of the host's calls too, so it is no reason to leave code out.
            lacking.0 |= settings.device_checks() & !unit.checks.0 & !(Check::Streams as u32);
        }
        if lacking.0 == 0 {
            return None;
        }
        Some(format!(
            "{} has code that is built without the checks {}; build it again, or leave them out of --checks",
            path.display(),
            lacking.names().join(",")
        ))
    }

    pub fn lacks_check_of_streams(&self, ids: &[u64]) -> bool {
        self.among(ids).any(|unit| unit.mode.is_some() && unit.checks.0 & Check::Streams as u32 == 0)
    }

    /// The sorted ids of these units' kernels whose names match.
    pub fn kernels_matching(&self, ids: &[u64], pattern: &regex::Regex) -> Vec<u64> {
        let mut selected = Vec::new();
        for unit in self.among(ids) {
            for (id, symbol) in (unit.id..).zip(&unit.kernels) {
                if pattern.is_match(&short_name(symbol)) {
                    selected.push(id);
                }
            }
        }
        selected.sort_unstable();
        selected
    }

    fn among(&self, ids: &[u64]) -> impl Iterator<Item = &Unit> {
        ids.iter().filter_map(|id| self.by_id.get(id))
    }
}
