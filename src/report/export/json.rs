//! JSON and JSON Lines, streamed.

use super::objects;
use citrace::trace::Recording;
use serde::Serialize;
use serde_json::json;
use std::io::{self, Write};

const SCHEMA: &str = "cudainstr.trace/1";

/// Writes objects a line each, inside the arrays of one document or bare.
struct Stream<'o> {
    is_document: bool,
    out: &'o mut dyn Write,
    /// The fields that tell this recording's objects from another's, each with a comma after it.
    origin: String,
    /// An object is put together here: serialising straight to `out` would make a call per token.
    line: Vec<u8>,
    list_is_empty: bool,
}

impl Stream<'_> {
    fn list<T>(&mut self, name: &str, fill: impl FnOnce(&mut Self) -> io::Result<T>) -> io::Result<T> {
        if !self.is_document {
            return fill(self);
        }
        write!(self.out, "\"{name}\":[")?;
        self.list_is_empty = true;
        let filled = fill(self)?;
        self.out.write_all(b"\n],\n")?;
        Ok(filled)
    }

    fn typed_list(
        &mut self,
        name: &str,
        r#type: &str,
        items: impl IntoIterator<Item = impl Serialize>,
    ) -> io::Result<()> {
        self.list(name, |stream| items.into_iter().try_for_each(|fields| stream.object(r#type, &fields)))
    }

    fn object(&mut self, r#type: &str, fields: &impl Serialize) -> io::Result<()> {
        self.line.clear();
        if self.is_document {
            if !self.list_is_empty {
                self.line.push(b',');
            }
            self.line.push(b'\n');
            self.list_is_empty = false;
        }
        for part in [r#"{"type":""#, r#type, "\",", &self.origin] {
            self.line.extend(part.as_bytes());
        }
        // The fields' own opening brace takes the place of the last comma, and then becomes it.
        self.line.pop();
        let brace = self.line.len();
        serde_json::to_writer(&mut self.line, fields)?;
        self.line[brace] = b',';
        if !self.is_document {
            self.line.push(b'\n');
        }
        self.out.write_all(&self.line)
    }
}

/// With `is_one_of_many`, each object names its recording.
pub fn write(
    recording: &Recording,
    is_document: bool,
    is_one_of_many: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    let info = recording.info();
    let mut origin = String::new();
    if is_one_of_many {
        origin += &format!(r#""recording":{},"#, json!(recording.name()));
    }
    if let Some(rank) = info.rank {
        origin += &format!(r#""rank":{rank},"#);
    }
    let head = format!(
        r#"{origin}"schema":"{SCHEMA}","device":{},"filters":{},"hardware":{}"#,
        json!(info.device),
        json!(info.filters),
        json!(info.hardware)
    );
    if is_document {
        writeln!(out, "{{{head},")?;
    } else {
        writeln!(out, r#"{{"type":"recording",{head}}}"#)?;
    }

    let mut stream = Stream { is_document, out, origin, line: Vec::new(), list_is_empty: true };
    stream.typed_list("sites", "site", objects::sites(recording))?;
    stream.typed_list("launches", "launch", objects::launches(recording))?;
    stream.typed_list("allocations", "allocation", recording.allocations())?;
    stream.typed_list("copies", "copy", objects::copies(recording))?;
    stream.typed_list("orderings", "ordering", recording.orderings())?;
    stream.typed_list("graphs", "graph", recording.graphs())?;
    let requests = stream
        .list("accesses", |stream| objects::accesses(recording, |access| stream.object("access", access)))?;

    // This comes last, because damage to the file shows only when the accesses are read.
    let gaps = recording.gaps();
    let opening = if is_document { String::new() } else { format!(r#"{{"type":"end",{}"#, stream.origin) };
    writeln!(
        stream.out,
        r#"{opening}"requests":{requests},"complete":{},"missing":{}}}"#,
        gaps.is_empty(),
        json!(gaps)
    )
}
