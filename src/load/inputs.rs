//! Finds the PTX of an image that was compiled or linked from others, and has none itself.
//!
//! The inputs are kept in the cache by the image's content. So they are found also when another process, or a later
//! run, loads the image from the program's own cache.

use super::choice::{self, Ptx};
use crate::image::dwarf;
use crate::image::fatbin::{self, Fatbin, Kind};
use crate::support::cache::Cache;
use crate::toolchain::Architecture;
use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSymbol};
use rustc_hash::FxHashSet;

const KEY: &str = "inputs";
/// A linker's input may be a compiler's output. A longer chain is a linker that gave its input back.
const DEEPEST: u32 = 3;
/// Only NVIDIA's device runtime defines this.
const OF_THE_DEVICE_RUNTIME: &str = "__cudaCDP2GetLastError";

pub fn keep_inputs(cache: &Cache, image: &[u8], inputs: &[&[u8]]) -> Result<()> {
    cache.step((KEY, image), |out| {
        for (number, input) in inputs.iter().enumerate() {
            fs_err::write(out.join(number.to_string()), input)?;
        }
        Ok(Vec::new())
    })?;
    Ok(())
}

/// The modules that are to be instrumented and linked in the place of `image`.
pub fn modules_of(cache: &Cache, image: &[u8], device: Architecture) -> Result<Vec<Ptx>> {
    let mut modules = modules_within(cache, image, device, DEEPEST)?;
    // Sources without device code all give one and the same PTX, whose unit must not be defined twice.
    let mut seen = FxHashSet::default();
    modules.retain(|module| seen.insert(module.text.clone()));
    ensure!(!modules.is_empty(), "it has no code but NVIDIA's device runtime");
    Ok(modules)
}

fn modules_within(cache: &Cache, image: &[u8], device: Architecture, depth: u32) -> Result<Vec<Ptx>> {
    let Some(directory) = cache.find((KEY, image)).filter(|_| depth > 0) else {
        return Ok(vec![choice::ptx_for(image, device)?]);
    };
    let mut modules = Vec::new();
    let paths = (0..).map(|number: u32| directory.join(number.to_string()));
    for path in paths.take_while(|path| path.exists()) {
        for part in images_in(&fs_err::read(path)?) {
            let found = modules_within(cache, part, device, depth - 1);
            modules.extend(found.context("one of its inputs cannot be instrumented")?);
        }
    }
    Ok(modules)
}

/// An object file or an archive holds fat binaries. The device runtime is left out, since it is linked in as it is.
fn images_in(input: &[u8]) -> Vec<&[u8]> {
    let is_object = input.starts_with(b"\x7fELF") && dwarf::parse(input).is_err();
    if !is_object && !input.starts_with(b"!<arch>") && fatbin::at_start(input).is_none() {
        return vec![input];
    }
    let own = fatbin::fatbins_in(input).filter(|fatbin| !is_device_runtime(fatbin));
    own.map(|fatbin| &input[fatbin.offset..fatbin.end]).collect()
}

fn is_device_runtime(fatbin: &Fatbin) -> bool {
    let first_cubin = fatbin.entries().find(|entry| entry.kind == Kind::Cubin);
    let Some(Ok(cubin)) = first_cubin.map(|entry| entry.unpack()) else { return false };
    let Ok(file) = object::File::parse(&*cubin) else { return false };
    file.symbol_by_name(OF_THE_DEVICE_RUNTIME).is_some_and(|symbol| !symbol.is_undefined())
}
