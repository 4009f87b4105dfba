//! What cudainstr stores in each object file that it compiles, in a section that linkers concatenate.

use anyhow::{Context, Result, bail};
use citrace::model::Unit;
use object::{Object, ObjectSection};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::Path;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const SECTION: &str = ".cudainstr";

/// Changes whenever code built before would not work with today's shim and collector.
const MAGIC: &[u8; 8] = b"CIUNIT01";

/// Larger sources are generated ones, and their text is not kept for reports.
const MOST_SOURCE_BYTES: u64 = 8 << 20;

/// Comes before each entry, which is compressed JSON.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Head {
    magic: [u8; 8],
    id: u64,
    packed_bytes: u64,
}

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
    /// The leanest comes first.
    #[serde(default)]
    pub lean_forms: Vec<LeanForm>,
    /// Its hooks know `--sample`. Those of older programs do not.
    #[serde(default)]
    pub can_sample: bool,
}

/// The same code with the hooks of fewer checks. It is assembled when a run first asks for no others.
#[derive(Serialize, Deserialize)]
pub struct LeanForm {
    pub unit: Unit,
    pub ptx: String,
    pub source_architecture: String,
    pub register_limit: u32,
    pub ptxas_options: Vec<String>,
}

impl Entry {
    pub fn new(unit: Unit, architecture: String, ptx: String, hook_ptx: Vec<String>) -> Entry {
        Entry {
            unit,
            architecture,
            ptx,
            hook_ptx,
            library_directories: Vec::new(),
            lean_forms: Vec::new(),
            can_sample: true,
        }
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let packed = zstd::encode_all(&serde_json::to_vec(self)?[..], 3)?;
        let head = Head { magic: *MAGIC, id: self.unit.id, packed_bytes: packed.len() as u64 };
        Ok([head.as_bytes(), &packed].concat())
    }
}

/// Reports show each line's text, also where the source is gone. `otherwise` is asked for what is no file.
pub fn attach_source_text(unit: &mut Unit, otherwise: impl Fn(&str) -> Option<String>) {
    let reported = BTreeSet::from_iter(unit.sites.iter().map(|site| unit.reported_frame(site).file as usize));
    for index in reported {
        let file = &mut unit.files[index];
        let text = source_text(Path::new(&file.path)).or_else(|| otherwise(&file.path));
        file.text = text.filter(|text| text.len() as u64 <= MOST_SOURCE_BYTES);
    }
}

fn source_text(path: &Path) -> Option<String> {
    let file = path.metadata().ok()?;
    if !file.is_file() || file.len() > MOST_SOURCE_BYTES {
        return None;
    }
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned())
}

/// The entries of an object, executable, library or substitute whose unit ids `wanted` accepts, each once.
pub fn read(path: &Path, mut wanted: impl FnMut(u64) -> bool) -> Result<Vec<Entry>> {
    let bytes = super::map(path)?;
    let in_elf = || object::File::parse(&*bytes).ok()?.section_by_name(SECTION)?.data().ok();
    let in_substitute = super::substitute::parts_of(&bytes).map(|(_, units)| units);
    let Some(section) = in_substitute.or_else(in_elf) else { return Ok(Vec::new()) };
    parse(section, &mut wanted).with_context(|| {
        format!("cannot read the sites in {}; build it again with this cudainstr", path.display())
    })
}

fn parse(mut section: &[u8], wanted: &mut dyn FnMut(u64) -> bool) -> Result<Vec<Entry>> {
    let mut entries: Vec<Entry> = Vec::new();
    while let Ok((Head { magic, id, packed_bytes }, rest)) = Head::read_from_prefix(section) {
        if &magic != MAGIC {
            bail!("another version of cudainstr wrote them");
        }
        let (packed, rest) = rest.split_at_checked(packed_bytes as usize).context("they are cut short")?;
        section = rest;
        if wanted(id) && entries.iter().all(|entry| entry.unit.id != id) {
            entries.push(serde_json::from_slice(&zstd::decode_all(packed)?)?);
        }
    }
    Ok(entries)
}
