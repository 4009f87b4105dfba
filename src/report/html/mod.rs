//! The report as one page that works offline. Its script draws it from JSON, and puts users' text into text nodes.

mod data;

use super::Report;
use citrace::trace::Recording;
use std::io::{self, Write};

const SCRIPTS: [&str; 5] = [
    include_str!("elements.js"),
    include_str!("summary.js"),
    include_str!("warp.js"),
    include_str!("source.js"),
    include_str!("memory.js"),
];

pub fn write(recordings: &[Recording], report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let data = data::embeddable(&data::of(recordings, report));
    let (style, body, script) = (include_str!("page.css"), include_str!("page.html"), SCRIPTS.concat());
    writeln!(
        out,
        "{body}<style>\n{style}</style>\n<script id=\"data\" type=\"application/json\">{data}</script>\n<script>\n{script}</script>"
    )
}
