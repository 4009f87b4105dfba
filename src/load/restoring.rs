//! Gives the PTX that a cubin keeps its line info back.

use crate::image::dwarf::KeptPtx;
use crate::ptx::{self, Statement};
use anyhow::{Context, Result, bail};
use std::collections::BTreeMap;
use std::fmt::Write;

/// A deeper chain of inlined calls loses its outer frames.
const DEEPEST: usize = 256;

/// Numbers files and functions in the order that they are first named.
#[derive(Default)]
struct Numbers<'k>(BTreeMap<&'k str, usize>);

impl<'k> Numbers<'k> {
    fn of(&mut self, name: &'k str) -> usize {
        let next = self.0.len() + 1;
        *self.0.entry(name).or_insert(next)
    }
}

pub fn with_line_info(kept: &KeptPtx) -> Result<String> {
    let module =
        ptx::parse_module(&kept.text).context("cudainstr cannot read the PTX in its machine code")?;
    if module.is_debug {
        bail!("it was built with -G and has only machine code; build it with -lineinfo, or with PTX");
    }
    let (mut files, mut functions) = (Numbers::default(), Numbers::default());
    let (mut text, mut copied, mut line) = (String::new(), 0, 1);
    for function in &module.functions {
        let mut current = None;
        for (statement, span) in function.body.iter().zip(&function.spans) {
            if !matches!(statement, Statement::Instruction(_)) {
                continue;
            }
            let passed = &kept.text[copied..span.start];
            line += passed.matches('\n').count() as u64;
            text.push_str(passed);
            copied = span.start;
            let place = kept.place_of_line.get(&line).copied();
            if std::mem::replace(&mut current, place) != place {
                write_location(&mut text, kept, place, &mut files, &mut functions)?;
            }
        }
    }
    // The sections at the end have lost their data, and ptxas fails on the labels that are left.
    let rest = &kept.text[copied..];
    text.push_str(rest.split_once("\n.section").map_or(rest, |(before, _)| before));
    for (path, number) in &files.0 {
        writeln!(text, "\n.file {number} \"{}\"", ptx::strings::escape(path))?;
    }
    if !functions.0.is_empty() {
        text.push_str(".section .debug_str\n{\n");
        for (symbol, number) in &functions.0 {
            let bytes: Vec<_> = symbol.bytes().chain([0]).map(|byte| byte.to_string()).collect();
            writeln!(text, "$ci_inlined{number}:\n.b8 {}", bytes.join(","))?;
        }
        text.push_str("}\n");
    }
    Ok(text)
}

/// A `.loc` for each frame, outermost first. No place is written as line 0.
fn write_location<'k>(
    text: &mut String,
    kept: &'k KeptPtx,
    innermost: Option<usize>,
    files: &mut Numbers<'k>,
    functions: &mut Numbers<'k>,
) -> std::fmt::Result {
    let Some(innermost) = innermost else { return writeln!(text, "\n.loc 1 0 0") };
    let caller_of = |&place: &usize| Some(kept.places[place].inlined.as_ref()?.1);
    let chain: Vec<_> = std::iter::successors(Some(innermost), caller_of).take(DEEPEST).collect();
    let mut caller = None;
    for place in chain.into_iter().rev().map(|index| &kept.places[index]) {
        let position = format!("{} {} {}", files.of(&place.file), place.line, place.column);
        write!(text, "\n.loc {position}")?;
        if let (Some((symbol, _)), Some(caller)) = (&place.inlined, caller.replace(position)) {
            write!(text, ", function_name $ci_inlined{}, inlined_at {caller}", functions.of(symbol))?;
        }
    }
    writeln!(text)
}
