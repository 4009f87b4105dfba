use super::reading::AllFilters;
use super::values::Plain;
use super::verdict::Gates;
use crate::model::Mode;
use crate::report::Report;
use crate::report::diff::{Diff, Side};
use anyhow::{Result, ensure};
use std::io::BufReader;
use std::path::PathBuf;

/// Show what changed on each line between two runs, following lines that moved
#[derive(clap::Args)]
#[command(after_help = "Here a budget limits how much worse NEW may be than OLD.")]
pub struct Arguments {
    /// A recording by `run` or `profile`, or its JSON report
    old: PathBuf,
    new: PathBuf,
    #[arg(long, default_value = "text")]
    format: Plain,
    #[command(flatten)]
    gates: Gates,
}

fn read(path: PathBuf) -> Result<Side> {
    let as_report = || {
        let mut text = BufReader::new(std::fs::File::open(Some(&path).filter(|path| path.is_file())?).ok()?);
        crate::trace::skip_byte_order_mark(&mut text).ok()?;
        serde_json::from_reader(text).ok()
    };
    let side: Side = match as_report() {
        Some(side) => side,
        None => serde_json::from_value(serde_json::to_value(Report::of(
            &AllFilters::default().open(std::slice::from_ref(&path))?,
        ))?)?,
    };
    ensure!(
        side.mode != Some(Mode::Check),
        "{} is by `check`, and has no costs; compare runs of `profile` or `run`",
        path.display()
    );
    Ok(side)
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let (old, new) = (read(arguments.old)?, read(arguments.new)?);
    arguments.format.print(&Diff::of(&old, &new))?;
    arguments.gates.of_growth(&old, &new)
}
