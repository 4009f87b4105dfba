use super::Usage;
use super::values::{self, Plain};
use crate::report::inspection::Inspection;
use crate::support::output;
use anyhow::{Context, Result};
use std::path::PathBuf;

/// Show a binary's kernels, sites and debug-info health, or map code offsets to source lines
#[derive(clap::Args)]
pub struct Arguments {
    /// A program, a library, an object file or a cubin
    binary: PathBuf,
    /// Places as cuda-gdb and compute-sanitizer print them, such as 'axpy(float, float *)+0x1a0' or '<axpy+416>'
    #[arg(value_name = "FUNCTION+OFFSET", value_parser = place)]
    places: Vec<(String, u64)>,
    #[arg(long, default_value = "text")]
    format: Plain,
}

fn place(text: &str) -> Result<(String, u64), String> {
    let text = text.trim().trim_end_matches(':').trim_start_matches("at ");
    // compute-sanitizer has also printed the offset first.
    let parts = text
        .trim_start_matches('<')
        .trim_end_matches('>')
        .rsplit_once('+')
        .or(text.split_once(" in ").map(|(offset, name)| (name, offset)));
    let (name, offset) = parts.ok_or("write a function and an offset, as in axpy+0x1a0")?;
    Ok((name.trim().into(), values::address(offset.trim())?))
}

pub fn run(arguments: Arguments) -> Result<()> {
    let inspection = Inspection::of(&arguments.binary)
        .with_context(|| format!("cannot inspect {}", arguments.binary.display()))?;
    let mut found = Vec::new();
    for (name, offset) in &arguments.places {
        found.extend(inspection.locate(name, *offset).map_err(Usage)?);
    }
    output::write_to(None, |out| {
        match (arguments.format, found.is_empty()) {
            (Plain::Text, true) => inspection.write_text(out)?,
            (Plain::Text, false) => {
                for place in &found {
                    writeln!(out, "{place}")?;
                }
            }
            (Plain::Json, true) => output::json(&inspection, out)?,
            (Plain::Json, false) => output::json(&found, out)?,
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn places_are_read_as_the_tools_print_them() {
        for text in [
            "k<int>(int *)+0x1a0",
            "at k<int>(int *)+0x1a0",
            "<k<int>(int *)+416>:",
            "0x1a0 in k<int>(int *)",
        ] {
            assert_eq!(super::place(text), Ok(("k<int>(int *)".into(), 416)));
        }
    }
}
