use super::values::Plain;
use super::verdict::Gates;
use crate::report::Report;
use crate::report::diff::{Diff, Side};
use anyhow::{Context, Result, ensure};
use citrace::model::Mode;
use citrace::trace::{Input, Recording};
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
    let side = match Input::open(&path)? {
        Input::Report(text) => Side::of_json(text).with_context(|| {
            format!("cannot read the report {}; make it again with --json", Input::name_of(&path))
        })?,
        Input::Recordings(mut recordings) => {
            Recording::name_apart(&mut recordings);
            Side::of(&Report::of(&recordings))?
        }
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
    let diff = Diff::of(&old, &new);
    arguments.format.print(&diff)?;
    arguments.gates.of_growth(&diff)
}
