//! What cudainstr stores in each object file that it compiles, in a section that linkers concatenate.

use anyhow::{Context, Result, bail};
use citrace::model::Unit;
use object::{Object, ObjectSection, ObjectSymbol};
use serde::{Deserialize, Serialize};
use std::path::Path;

pub const SECTION: &str = ".cudainstr";

/// Changes whenever code built before would not work with today's shim and collector.
const MAGIC: &[u8; 8] = b"CIUNIT01";

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub unit: Unit,
    /// What the unit's machine code was assembled for.
    pub architecture: String,
    /// The instrumented PTX.
    pub ptx: String,
    /// The hook libraries that `ptx` calls, so that the CPU device needs no compiler. Older programs lack them.
    #[serde(default)]
    pub hook_ptx: Vec<String>,
    /// Where the toolkit's, the compiler's and cudainstr's headers lay when the unit was built.
    #[serde(default)]
    pub library_directories: Vec<String>,
}

impl Entry {
    /// The magic, the unit's id, a length, and that many bytes of compressed JSON.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let packed = zstd::encode_all(&serde_json::to_vec(self)?[..], 3)?;
        Ok([&MAGIC[..], &self.unit.id.to_le_bytes(), &(packed.len() as u64).to_le_bytes(), &packed].concat())
    }
}

/// The entries of an object, executable or library whose unit ids `wanted` accepts, each once.
pub fn read(path: &Path, mut wanted: impl FnMut(u64) -> bool) -> Result<Vec<Entry>> {
    let cache = object::ReadCache::new(fs_err::File::open(path)?);
    let Some(section) =
        object::File::parse(&cache).ok().and_then(|file| file.section_by_name(SECTION)?.data().ok())
    else {
        return Ok(Vec::new());
    };
    parse(section, &mut wanted).with_context(|| {
        format!("cannot read the sites in {}; build it again with this cudainstr", path.display())
    })
}

/// Whether a program or library has kernels, and launches them through a runtime of its own, unseen by the shim.
pub fn has_hidden_kernels(path: &Path) -> bool {
    let Ok(cache) = std::fs::File::open(path).map(object::ReadCache::new) else { return false };
    let Ok(file) = object::File::parse(&cache) else { return false };
    // The runtime and the driver themselves define these.
    let is_shared_entry = |symbol: object::Symbol<_>| {
        matches!(symbol.name(), Ok("__cudaRegisterFatBinary"))
            || symbol.is_definition() && symbol.name() == Ok("cuInit")
    };
    file.section_by_name(".nv_fatbin").is_some() && !file.dynamic_symbols().any(is_shared_entry)
}

fn parse(mut section: &[u8], wanted: &mut dyn FnMut(u64) -> bool) -> Result<Vec<Entry>> {
    let mut entries: Vec<Entry> = Vec::new();
    while let Some([magic, id, length]) =
        section.split_off(..24).and_then(|head| head.as_chunks::<8>().0.first_chunk().copied())
    {
        if &magic != MAGIC {
            bail!("another version of cudainstr wrote them");
        }
        let id = u64::from_le_bytes(id);
        let packed =
            section.split_off(..u64::from_le_bytes(length) as usize).context("they are cut short")?;
        if wanted(id) && entries.iter().all(|entry| entry.unit.id != id) {
            entries.push(serde_json::from_slice(&zstd::decode_all(packed)?)?);
        }
    }
    Ok(entries)
}
