//! The files of `hooks/` and `runtime/`, which travel inside the binary, and the headers that are made for them.

use super::{channel, checks, counters, debugger, framing, message, request, symbols};
use std::hash::{Hash, Hasher};
use std::io;
use std::path::Path;

/// Each file's path in the repository, and its text.
const EMBEDDED: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sources.rs"));

/// As a cache's key, it stands for all that `unpack` writes.
pub const FILES: Files = Files;

pub struct Files;

impl Hash for Files {
    fn hash<H: Hasher>(&self, state: &mut H) {
        EMBEDDED.hash(state);
        generated().hash(state);
    }
}

pub fn unpack(directory: &Path) -> io::Result<()> {
    let generated = generated();
    let headers = generated.iter().map(|(name, text)| (*name, text.as_str()));
    for (name, text) in EMBEDDED.iter().copied().chain(headers) {
        let path = directory.join(name);
        fs_err::create_dir_all(path.parent().unwrap_or(directory))?;
        fs_err::write(path, text)?;
    }
    Ok(())
}

fn generated() -> [(&'static str, String); 8] {
    [
        ("abi/channel.h", channel::header().into_text("cudainstr", &["debugger.h"])),
        ("abi/checks.h", checks::header().into_text("cudainstr", &[])),
        ("abi/counters.h", counters::header().into_text("cudainstr", &[])),
        ("abi/debugger.h", debugger::header().into_text("cudainstr", &[])),
        ("abi/framing.h", framing::header().into_text("cudainstr", &[])),
        ("abi/message.h", message::header().into_text("cudainstr::message", &["checks.h", "framing.h"])),
        ("abi/request.h", request::header().into_text("cudainstr::request", &["framing.h"])),
        ("abi/symbols.h", symbols::header().into_text("cudainstr", &[])),
    ]
}
