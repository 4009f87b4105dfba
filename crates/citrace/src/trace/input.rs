//! Tells apart the files that commands read: a recording, an export of one, and a JSON report.

use super::{Error, Recording, frame, import};
use regex::bytes::Regex;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

/// Enough to reach one of a report's marks, even once a tool has sorted its fields.
const HEAD_BYTES: u64 = 1 << 16;

/// An export has another schema, no `lines`, and a list where a report has its count of launches.
const REPORT_MARKS: &str = r#""schema"\s*:\s*"cudainstr\.report/|"launches"\s*:\s*[0-9]|"lines"\s*:\s*\["#;

pub enum Input {
    /// An export may hold several.
    Recordings(Vec<Recording>),
    /// Its text, which has not been parsed.
    Report(Box<dyn BufRead>),
}

impl Input {
    /// `-` is stdin.
    pub fn open(path: &Path) -> Result<Input, Error> {
        let is_stdin = path == Path::new("-");
        let name = Input::name_of(path);
        let mut source: Box<dyn Read> =
            if is_stdin { Box::new(io::stdin()) } else { Box::new(fs_err::File::open(path)?) };
        let mut head = Vec::new();
        source.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        if head.starts_with(frame::MAGIC) {
            if is_stdin || !path.is_file() {
                return Err(io::Error::other("a recording cannot be read from a pipe; name its file").into());
            }
            return Ok(Input::Recordings(vec![Recording::open(path)?]));
        }
        crate::encoding::refuse_utf16(&head, &name).map_err(io::Error::other)?;
        let head = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&head).to_vec();
        if !matches!(head.trim_ascii_start(), [b'{' | b'[', ..]) {
            return Err(Error::NotARecording(name));
        }
        let is_report = Regex::new(REPORT_MARKS).is_ok_and(|marks| marks.is_match(&head));
        let text = BufReader::with_capacity(1 << 16, Cursor::new(head).chain(source));
        if is_report {
            return Ok(Input::Report(Box::new(text)));
        }
        import::import(text, &name).map(Input::Recordings)
    }

    /// What messages call it.
    pub fn name_of(path: &Path) -> String {
        if path == Path::new("-") { "stdin".into() } else { path.display().to_string() }
    }
}

impl Recording {
    /// A recording, or an export in JSON, which may hold several. `-` is stdin.
    #[doc(hidden)]
    pub fn open_any(path: &Path) -> Result<Vec<Recording>, Error> {
        match Input::open(path)? {
            Input::Recordings(recordings) => Ok(recordings),
            Input::Report(_) => Err(Error::NotAnExport(
                Input::name_of(path),
                "it looks like a report, which only `diff` reads".into(),
            )),
        }
    }
}
