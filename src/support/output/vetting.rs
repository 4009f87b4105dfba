//! What every command asks about its outputs before it starts: can they be written, and would anything be lost?

use super::{Staged, behind_links, is_dash, is_stream};
use crate::support::Usage;
use anyhow::{Result, bail};
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// No command writes such a file. Going by the name also guards the headers that only the compiler knows of.
const SOURCE_EXTENSIONS: [&str; 14] =
    ["cu", "cuh", "c", "cc", "cpp", "cxx", "C", "h", "hh", "hpp", "hxx", "inl", "inc", "tpp"];

/// Something that a command is going to write.
#[derive(Clone, Copy)]
pub struct Output<'a> {
    /// The option that names it, such as `--json`.
    pub option: &'static str,
    pub path: &'a Path,
    pub content: Content,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    Recording,
    /// A folder, which is made if it is not there.
    Tables,
    Other,
}

impl<'a> Output<'a> {
    pub fn file(option: &'static str, path: &'a Path) -> Output<'a> {
        Output { option, path, content: Content::Other }
    }
}

/// Changes nothing on disk. Among the inputs, `-` is stdin. An output that would destroy a file is a `Usage`.
pub fn vet(outputs: &[Output], inputs: &[&Path]) -> Result<()> {
    let mut earlier: Vec<&Output> = Vec::new();
    for output in outputs.iter().filter(|output| !is_dash(output.path) && !is_stream(output.path)) {
        let name = output.path.display();
        if let Some(what) = what_it_would_destroy(output, inputs) {
            bail!(Usage(format!(
                "{name} is {what} and would be overwritten; name another output with {}",
                output.option
            )));
        }
        if let Some(other) =
            earlier.iter().find(|other| behind_links(other.path) == behind_links(output.path))
        {
            bail!(Usage(format!(
                "{} and {} both name {name}, so one would be overwritten; give each a file of its own",
                other.option, output.option
            )));
        }
        if let Some(cause) = why_unwritable(output) {
            bail!("cannot write {name}: {cause}; name another place with {}", output.option);
        }
        earlier.push(output);
    }
    Ok(())
}

pub fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

fn what_it_would_destroy(output: &Output, inputs: &[&Path]) -> Option<&'static str> {
    let existing = output.path.metadata().ok().filter(Metadata::is_file)?;
    let is_existing = |input: &&Path| {
        let input = if is_dash(input) { Path::new("/dev/stdin") } else { input };
        input.metadata().is_ok_and(|input| is_same_file(&input, &existing))
    };
    if inputs.iter().any(is_existing) {
        return Some("an input");
    }
    match behind_links(output.path).extension()?.to_str()? {
        "citrace" if output.content != Content::Recording => Some("a recording"),
        extension if SOURCE_EXTENSIONS.contains(&extension) => Some("a source file"),
        _ => None,
    }
}

fn why_unwritable(output: &Output) -> Option<String> {
    let path = output.path;
    if output.content == Content::Tables {
        let nearest = path.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
        if !nearest.is_dir() {
            return Some(format!("{} is a file, and the tables need a folder", nearest.display()));
        }
        return tempfile::tempfile_in(nearest).err().map(|error| error.kind().to_string());
    }
    if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return Some("it is a folder".into());
    }
    match access(path, AccessFlags::W_OK) {
        // A rename would get round the protection.
        Err(Errno::EACCES) if path.exists() => return Some("it is write-protected".into()),
        Err(error @ (Errno::ENAMETOOLONG | Errno::ELOOP)) => return Some(error.desc().to_lowercase()),
        _ => {}
    }
    match Staged::new(path).err()?.kind() {
        std::io::ErrorKind::NotFound => Some("its folder does not exist".into()),
        kind => Some(kind.to_string()),
    }
}
