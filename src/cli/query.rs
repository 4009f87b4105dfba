use super::Usage;
use super::reading::{self, AllFilters};
use super::values::{self, Plain};
use anyhow::{Context, Result, bail};
use citrace::model::Space;
use citrace::query::{self, Viewpoint, usage};
use citrace::trace::Recording;
use std::ops::Range;
use std::path::PathBuf;

/// Ask a recording who wrote an address, what a thread did, how allocations are used, or which streams race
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
    /// How much of each allocation kernels touched, and how often
    Footprint(Scope),
    /// The stores to device memory that no kernel or copy reads
    DeadStores(Scope),
    /// The launches, copies, fills and frees that share bytes and that nothing orders
    Races,
}

#[derive(clap::Args)]
struct Scope {
    /// Further recordings, such as the other ranks'
    more: Vec<PathBuf>,
    /// Only the allocation with this id, or the variable with this name
    #[arg(long, value_name = "ID|NAME")]
    allocation: Option<String>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let mut filters = AllFilters::default();
    let mut traces = vec![arguments.trace.clone()];
    if let Question::Footprint(scope) | Question::DeadStores(scope) = &arguments.question {
        if arguments.launch.is_some()
            || arguments.block.is_some()
            || arguments.thread.is_some()
            || arguments.space != Space::Global
        {
            bail!(Usage(
                "this question is about the whole run's global memory, and takes only --allocation".into()
            ));
        }
        filters.allocation.clone_from(&scope.allocation);
        traces.extend_from_slice(&scope.more);
    }
    let recordings =
        if arguments.live { vec![Recording::open_live(&arguments.trace)?] } else { filters.open(&traces)? };
    reading::require_accesses(&recordings)?;
    let format = arguments.format;
    let usages = || Vec::from_iter(recordings.iter().map(usage::Usage::of));
    let view = || viewpoint(&arguments, &recordings);
    match &arguments.question {
        // These two name the gaps themselves.
        Question::Footprint(_) => return format.print(&usage::Footprints::of(&usages())),
        Question::DeadStores(_) => return format.print(&usage::DeadStores::of(&usages())),
        Question::LastWrite { address } => {
            format.print(&query::last_write(&view()?, address.clone()).map_err(Usage)?)
        }
        Question::Races => format.print(&query::stream_races(view()?.recording).map_err(Usage)?),
        Question::Where { address } => format.print(&query::whereabouts(&view()?, address.start)),
        &Question::History { last } => format.print(&query::history(&view()?, last).map_err(Usage)?),
    }?;
    reading::warn_of_gaps(&recordings);
    Ok(())
}

fn viewpoint<'r>(arguments: &Arguments, recordings: &'r [Recording]) -> Result<Viewpoint<'r>> {
    let [recording] = recordings else {
        bail!(Usage("an address or a thread belongs to one recording, and this export has several".into()))
    };
    let lacking = |id| {
        Usage(format!(
            "there is no launch {id}; the recording has {}, counted from 0",
            recording.launches().len()
        ))
    };
    let launch = match (arguments.launch, arguments.grid) {
        (Some(id), _) => Some(recording.launch(id).ok_or_else(|| lacking(id))?),
        (None, Some(grid)) => {
            Some(recording.launch_of_running_grid(grid).context("this kernel is not in the recording")?)
        }
        (None, None) => None,
    };
    Ok(Viewpoint {
        recording,
        launch,
        block: arguments.block,
        thread: arguments.thread,
        space: arguments.space,
    })
}
