//! Writes out everything in recordings.

use crate::report::export::{json, parquet, perfetto};
use crate::support::Usage;
use crate::support::output::{self, Content};
use anyhow::{Context, Result, bail};
use citrace::trace::Recording;
use std::path::Path;

#[derive(Clone, Copy, PartialEq)]
pub enum Export {
    Json,
    Jsonl,
    Parquet,
    Perfetto,
}

impl Export {
    pub fn content(self) -> Content {
        if self == Export::Parquet { Content::Tables } else { Content::Other }
    }

    /// Without a path, it goes to stdout.
    pub fn write(self, recordings: &[Recording], path: Option<&Path>) -> Result<()> {
        let has_several = recordings.len() > 1;
        match self {
            Export::Parquet => write_tables(recordings, path),
            Export::Perfetto => output::write_to(path, |out| {
                perfetto::write(recordings, out)?;
                Ok(())
            }),
            Export::Json if has_several => {
                bail!(Usage("a JSON document holds one recording; use --format jsonl".into()))
            }
            Export::Json | Export::Jsonl => output::write_to(path, |out| {
                for recording in recordings {
                    json::write(recording, self == Export::Json, has_several, out)?;
                }
                Ok(())
            }),
        }
    }
}

fn write_tables(recordings: &[Recording], folder: Option<&Path>) -> Result<()> {
    let Some(folder) = folder else { bail!(Usage("parquet is a folder of tables; name it with -o".into())) };
    for written in
        citrace::parallel::map(recordings.len(), |index| parquet::write(&recordings[index], folder))
    {
        written.with_context(|| format!("cannot write the folder {}", folder.display()))?;
    }
    Ok(())
}
