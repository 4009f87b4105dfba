//! The report as one page that works offline. Its script draws it from JSON, and puts users' text into text nodes.

mod allowance;
mod data;
mod labels;
mod launches;
mod memory;
mod warp;

use super::Report;
use citrace::trace::Recording;
use std::io::{self, Write};

/// They are joined in this order, and share one scope.
const SCRIPTS: [&str; 11] = [
    include_str!("elements.js"),
    include_str!("names.js"),
    include_str!("view.js"),
    include_str!("table.js"),
    include_str!("selection.js"),
    include_str!("summary.js"),
    include_str!("warp.js"),
    include_str!("detail.js"),
    include_str!("source.js"),
    include_str!("memory.js"),
    include_str!("start.js"),
];

pub fn write(recordings: &[Recording], report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let data = allowance::embeddable(&data::of(recordings, report));
    let style = include_str!("page.css");
    let body = include_str!("page.html");
    let script = SCRIPTS.concat();
    writeln!(
        out,
        "{body}<style>\n{style}</style>\n<script id=\"data\" type=\"application/json\">{data}</script>\n<script>\n{script}</script>"
    )
}
