//! The machine code that an image would run without cudainstr.

use super::{Loader, choice};
use crate::image::fatbin::{self, Entry, Kind};
use crate::image::resources;
use crate::toolchain::{Architecture, Assembler};
use anyhow::{Result, ensure};
use citrace::model::Resources;
use std::collections::BTreeMap;

impl Loader {
    /// By symbol. `sources` is the image's PTX. What cannot be found out is left out, and costs only those figures.
    pub(super) fn resources_in(&self, image: &[u8], sources: &[choice::Ptx]) -> BTreeMap<String, Resources> {
        let cubin = match (cubin_in(image, self.device), sources) {
            (Ok(Some(cubin)), _) => Some(cubin),
            (_, [ptx]) => self.assemble_unchanged(ptx).ok(),
            _ => None,
        };
        cubin.map(|cubin| resources::of(&cubin, self.device.number)).unwrap_or_default()
    }

    /// As the driver would.
    pub(super) fn assemble_unchanged(&self, ptx: &choice::Ptx) -> Result<Vec<u8>> {
        const CUBIN: &str = "unchanged.cubin";
        // PTX for sm_90a assembles for nothing else.
        let machine = if ptx.architecture.suffix.is_some() { ptx.architecture } else { self.device };
        let directory = self.workshop.cache.step((CUBIN, &self.workshop.key, machine, &ptx.text), |out| {
            let source = out.join("unchanged.ptx");
            fs_err::write(&source, &ptx.text)?;
            let assembler =
                Assembler { workshop: &self.workshop, machine, for_debugger: false, is_quiet: true };
            assembler.assemble(&source, &["--disable-warnings", "-lineinfo"], &out.join(CUBIN))?;
            Ok(Vec::new())
        })?;
        Ok(fs_err::read(directory.join(CUBIN))?)
    }
}

/// The machine code that the driver would take from an image. None if it would compile PTX.
pub(super) fn cubin_in(image: &[u8], device: Architecture) -> Result<Option<Vec<u8>>> {
    if image.starts_with(b"\x7fELF") {
        return Ok(Some(image.to_vec()));
    }
    let Some(fatbin) = fatbin::at_start(image) else { return Ok(None) };
    let can_run =
        |entry: &Entry| entry.kind == Kind::Cubin && Architecture::plain(entry.architecture).runs_on(device);
    let mut candidates = Vec::from_iter(fatbin.entries().filter(can_run));
    candidates.sort_by_key(|entry| entry.architecture);
    let Some(newest) = candidates.pop() else { return Ok(None) };
    // An entry does not say whether it is for sm_90 or for sm_90a.
    let is_the_only = candidates.last().is_none_or(|next| next.architecture < newest.architecture);
    ensure!(is_the_only, "it has two cubins for sm_{}", newest.architecture);
    Ok(Some(newest.unpack()?.into_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::fatbin::tests::packed_for;

    #[test]
    fn the_cubin_is_the_newest_that_runs() {
        let image =
            packed_for(&[(2, 86, b"b"), (2, 80, b"a"), (2, 90, b"c"), (2, 90, b"d"), (1, 90, b"ptx")]);
        let taken_by = |device| cubin_in(&image, Architecture::plain(device)).ok();
        assert_eq!(taken_by(80), Some(Some(b"a".to_vec())));
        assert_eq!(taken_by(89), Some(Some(b"b".to_vec())));
        assert_eq!(taken_by(100), Some(None));
        assert_eq!(taken_by(90), None);
    }
}
