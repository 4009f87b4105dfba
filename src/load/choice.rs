//! Picks the PTX of an image that stands for what the device would have run.

use super::restoring;
use crate::image::dwarf;
use crate::image::fatbin::{self, Entry, Fatbin, Kind};
use crate::toolchain::Architecture;
use anyhow::{Context, Result};
use std::cmp::Reverse;

pub struct Ptx {
    pub text: String,
    pub architecture: Architecture,
}

/// The hooks need what came with this one, so older PTX is taken as PTX for it.
const OLDEST: Architecture = Architecture::plain(75);

/// `image` is a fat binary, a cubin or PTX.
pub fn ptx_for(image: &[u8], device: Architecture) -> Result<Ptx> {
    let cure = format!("build it with -lineinfo or with PTX, as -arch={device} does");
    if image.starts_with(b"\x7fELF") {
        return kept_in(image)?.with_context(|| format!("it has only machine code; {cure}"));
    }
    let Some(fatbin) = fatbin::at_start(image) else { return read(image) };
    let newest = newest_ptx(&fatbin, device)?;
    // A source may do other things for a newer architecture, so older PTX is not the program that ships.
    let is_newer_code = |entry: &Entry| {
        entry.kind == Kind::Cubin
            && newest.as_ref().is_none_or(|ptx| entry.architecture > ptx.architecture.number)
            && Architecture::plain(entry.architecture).runs_on(device)
    };
    let Some(code) = fatbin.entries().filter(is_newer_code).max_by_key(|entry| entry.architecture) else {
        return newest.with_context(|| format!("it has no PTX that {device} can run; {cure}"));
    };
    kept_in(&code.unpack()?)?.with_context(|| match newest {
        Some(older) => format!(
            "its code for sm_{} comes with PTX only for {}; {cure}",
            code.architecture, older.architecture
        ),
        None => format!("it has only machine code; {cure}"),
    })
}

fn kept_in(cubin: &[u8]) -> Result<Option<Ptx>> {
    let Ok(Some(kept)) = dwarf::kept_ptx(cubin) else { return Ok(None) };
    read(restoring::with_line_info(&kept)?.as_bytes()).map(Some)
}

fn newest_ptx(fatbin: &Fatbin, device: Architecture) -> Result<Option<Ptx>> {
    let mut usable = Vec::new();
    let mut entries: Vec<_> = fatbin
        .entries()
        .filter(|entry| entry.kind == Kind::Ptx && entry.architecture <= device.number)
        .collect();
    entries.sort_by_key(|entry| Reverse(entry.architecture));
    // Only the PTX itself says whether it is for one architecture alone, as sm_90a's is.
    for alike in entries.chunk_by(|first, second| first.architecture == second.architecture) {
        for entry in alike {
            usable.push(read(&entry.unpack()?)?);
        }
        usable.retain(|ptx| ptx.architecture.assembles_for(device));
        if !usable.is_empty() {
            break;
        }
    }
    Ok(usable.into_iter().max_by_key(|ptx| ptx.architecture))
}

fn read(bytes: &[u8]) -> Result<Ptx> {
    let end = memchr::memchr(0, bytes).unwrap_or(bytes.len());
    let text = String::from_utf8_lossy(&bytes[..end]).into_owned();
    let name = crate::ptx::target_in(&text).context("it is neither a whole fat binary nor PTX")?;
    let architecture: Architecture = name.parse().map_err(anyhow::Error::msg)?;
    if architecture.number >= OLDEST.number {
        return Ok(Ptx { text, architecture });
    }
    let start = name.as_ptr().addr() - text.as_ptr().addr();
    let text = format!("{}{OLDEST}{}", &text[..start], &text[start + name.len()..]);
    // The driver takes these as rounded to nearest, which today's PTX must say.
    let text = text
        .replace("mad.f32", "mad.rn.f32")
        .replace("mad.f64", "mad.rn.f64")
        .replace(", map_f64_to_f32", "");
    Ok(Ptx { text, architecture: OLDEST })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::fatbin::tests::packed_for;

    fn chosen(entries: &[(u16, u32, &str)], device: u32) -> Result<String> {
        let texts: Vec<_> =
            entries.iter().map(|(.., target)| format!(".version 9.0\n.target {target}\n\0\0")).collect();
        let entries: Vec<_> = entries
            .iter()
            .zip(&texts)
            .map(|(&(kind, number, _), text)| (kind, number, text.as_bytes()))
            .collect();
        Ok(ptx_for(&packed_for(&entries), Architecture::plain(device))?.architecture.to_string())
    }

    #[test]
    fn the_newest_ptx_that_the_device_can_run_is_taken() {
        let all = [(1, 75, "sm_75"), (1, 90, "sm_90"), (1, 90, "sm_90a"), (1, 100, "sm_100a")];
        assert_eq!([86, 90, 120].map(|device| chosen(&all, device).unwrap()), ["sm_75", "sm_90a", "sm_90"]);
    }

    #[test]
    fn ptx_for_a_retired_architecture_is_taken_as_the_oldest() {
        let ptx = read(b"// .target sm_30\n.version 6.0\n.target sm_30, debug\n").unwrap();
        assert_eq!(ptx.text, "// .target sm_30\n.version 6.0\n.target sm_75, debug\n");
        let ptx = read(b".version 1.4\n.target sm_10, map_f64_to_f32\nmad.f32 %f1, %f2, %f3, %f4;").unwrap();
        assert_eq!(ptx.text, ".version 1.4\n.target sm_75\nmad.rn.f32 %f1, %f2, %f3, %f4;");
    }

    #[test]
    fn older_ptx_does_not_stand_for_newer_machine_code() {
        let mixed = [(1, 75, "sm_75"), (2, 90, "")];
        assert!(chosen(&mixed, 90).unwrap_err().to_string().contains("PTX only for sm_75"));
        assert_eq!(chosen(&mixed, 100).unwrap(), "sm_75");
        assert!(chosen(&mixed[1..], 90).unwrap_err().to_string().contains("only machine code"));
    }
}
