use super::Usage;
use super::values::{self, Plain};
use crate::model::Space;
use crate::query::{self, Viewpoint};
use crate::trace::Recording;
use anyhow::{Context, Result};
use std::ops::Range;
use std::path::PathBuf;

/// Ask a recording who wrote an address, what holds it, or what a thread did
#[derive(clap::Args)]
pub struct Arguments {
    /// A recording made by `run` or `debug`
    trace: PathBuf,
    #[command(subcommand)]
    question: Question,
    /// Answer as of this launch [default: the end]
    #[arg(long, global = true)]
    launch: Option<usize>,
    /// The block, by linear index, for shared and local memory and for `history`
    #[arg(long, global = true)]
    block: Option<u32>,
    /// The thread, by linear index in its block
    #[arg(long, global = true)]
    thread: Option<u32>,
    #[arg(long, global = true, default_value = "global")]
    space: Space,
    #[arg(long, global = true, default_value = "text")]
    format: Plain,
    /// For cuda-gdb: the launch, by its grid's number
    #[arg(long, global = true, hide = true)]
    grid: Option<u32>,
    /// For cuda-gdb: the recording is still being written
    #[arg(long, hide = true)]
    live: bool,
}

#[derive(clap::Subcommand)]
enum Question {
    /// Which thread or copy last wrote this memory
    LastWrite {
        /// 0x7f1200, or 0x7f1200+64 for a range
        #[arg(value_parser = values::addresses)]
        address: Range<u64>,
    },
    /// Which allocation or variable holds an address
    Where {
        #[arg(value_parser = values::addresses)]
        address: Range<u64>,
    },
    /// The accesses of the thread that --launch, --block and --thread name
    History {
        /// Only the latest so many
        #[arg(long, value_name = "COUNT", default_value = "100")]
        last: usize,
    },
}

pub fn run(arguments: Arguments) -> Result<()> {
    let recording = if arguments.live {
        Recording::open_live(&arguments.trace)
    } else {
        Recording::open(&arguments.trace)
    }?;
    super::export::require_accesses(&recording)?;
    let launches = recording.launches();
    let launch = match (arguments.launch, arguments.grid) {
        (Some(id), _) => Some(launches.get(id).ok_or_else(|| {
            Usage(format!("there is no launch {id}; the recording has {}, counted from 0", launches.len()))
        })?),
        (None, Some(grid)) => {
            Some(recording.launch_of_running_grid(grid).context("this kernel is not in the recording")?)
        }
        (None, None) => None,
    };
    let view = Viewpoint {
        recording: &recording,
        launch,
        block: arguments.block,
        thread: arguments.thread,
        space: arguments.space,
    };
    match arguments.question {
        Question::LastWrite { address } => {
            print(&query::last_write(&view, address).map_err(Usage)?, arguments.format)
        }
        Question::Where { address } => print(&query::whereabouts(&view, address.start), arguments.format),
        Question::History { last } => print(&query::history(&view, last).map_err(Usage)?, arguments.format),
    }?;
    Ok(super::export::warn_of_gaps(&recording))
}

fn print(answer: &(impl serde::Serialize + std::fmt::Display), format: Plain) -> Result<()> {
    crate::output::write_to(None, |out| match format {
        Plain::Text => Ok(write!(out, "{answer}")?),
        Plain::Json => crate::output::json(answer, out),
    })
}
