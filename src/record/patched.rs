//! Answers the shim when it is about to patch a kernel's machine code.

use super::Settings;
use super::modules::LoadedUnits;
use crate::abi::framing::Message;
use crate::abi::message::{Described, Unchanged};
use crate::image::{embedded, resources};
use crate::instrument::{Options, machine_code};
use anyhow::{Context, Result, ensure};
use citrace::model::{Checks, Event, LEFT_OUT_BY_NAME, Mode};
use citrace::trace::writer::Writer;

/// `text` is that of `Describe`.
pub fn describe(text: &[u8], units: &mut LoadedUnits, settings: &Settings, writer: &Writer) -> Message {
    let is_named = settings.filters.kernel.is_some();
    match table_for(text, is_named, units, settings, writer) {
        Ok(table) => Message::new(Described { is_named: is_named.into() }).with(&table),
        Err(reason) => Message::new(Unchanged {}).with(format!("{reason:#}").as_bytes()),
    }
}

fn table_for(
    text: &[u8],
    is_named: bool,
    units: &mut LoadedUnits,
    settings: &Settings,
    writer: &Writer,
) -> Result<Vec<u8>> {
    let end = text.iter().position(|&byte| byte == b'\n').context("its code did not arrive whole")?;
    let symbol = String::from_utf8_lossy(&text[..end]);
    ensure!(settings.takes_kernel(&symbol), LEFT_OUT_BY_NAME);
    let options = Options {
        mode: settings.info.mode,
        checks: Checks(settings.device_checks()),
        library_directories: &settings.library_directories,
        ..Options::default()
    };
    // The reader of cubins needs their headers aligned.
    let cubin = text[end + 1..].to_vec();
    let kernel = machine_code::Kernel {
        cubin: &cubin,
        symbol: &symbol,
        architecture: settings.architecture,
        is_named,
    };
    let machine_code::Described { mut unit, table } = machine_code::describe(&kernel, &options)?;
    if !units.has(unit.id) {
        let reason =
            format!("patched machine code is not instrumented for {}", left_unseen(options.mode, is_named));
        writer.write_events(&[Event::Gap { reason }]);
        embedded::attach_source_text(&mut unit, |_| None);
        unit.keep_resources(&resources::of(&cubin, settings.architecture));
        units.add(unit, writer);
    }
    Ok(table)
}

fn left_unseen(mode: Mode, is_named: bool) -> &'static str {
    match (mode, is_named) {
        (Mode::Check, false) => "shared memory or races within a kernel, unless --kernel names it",
        (Mode::Check, true) => "divergent barriers, unwritten shared memory or the bounds of single arrays",
        (_, false) => "shared or local memory, unless --kernel names it, or for constant memory",
        (_, true) => "constant memory",
    }
}
