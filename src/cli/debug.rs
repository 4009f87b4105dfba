use super::Usage;
use super::recording::{Particulars, RecordOptions};
use super::telling::Stderr;
use super::words::Words;
use crate::debugger;
use crate::session::{self, Debugging};
use crate::support::output;
use anyhow::{Result, bail};
use citrace::model::{Mode, Stop};
use std::ffi::OsString;

/// Build with -G and start cuda-gdb, with watchpoints on device memory and the history of accesses
#[derive(clap::Args)]
#[command(
    override_usage = "cudainstr debug SOURCES...|EXE [COMPILER FLAGS] [OPTIONS] [GDB OPTIONS] [-- PROGRAM ARGS]",
    after_help = "cuda-gdb's options, such as -batch, -ex COMMAND and -x SCRIPT, are passed on. In it, try `help cudainstr`."
)]
pub struct Arguments {
    /// Run to an access, such as launch=0,block=3,thread=17,occurrence=2,op=store,line=a.cu:12; or to what
    /// `check` finds, such as finding=race,line=a.cu:12 or finding=any
    #[arg(long, value_name = "ACCESS")]
    stop_at: Option<Stop>,
    /// Any other option for cuda-gdb
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    gdb_option: Vec<OsString>,
    /// Print the script that adds cudainstr to a cuda-gdb that you or an IDE start
    #[arg(long)]
    print_init: bool,
    /// For that script: print the environment that the program needs, and record until stdin ends
    #[arg(long, hide = true)]
    collect: bool,
    #[command(flatten)]
    options: RecordOptions,
}

/// Closing stdout tells the script that the list is whole.
const PRINT_ENVIRONMENT: &str =
    "env | grep -E '^(LD_PRELOAD|LD_LIBRARY_PATH|CUDAINSTR_[A-Z]*)='; exec cat >/dev/null";

pub fn run(arguments: Arguments, mut words: Words) -> Result<u8> {
    if arguments.print_init {
        output::write_bytes(None, debugger::init_script()?.as_bytes())?;
        return Ok(0);
    }
    if arguments.options.exec {
        bail!(Usage("`debug` takes sources or a program; for a launcher, start cuda-gdb with the script of --print-init".into()));
    }
    let mut options = debugger::take_options(&mut words.compiler);
    options.extend(arguments.gdb_option);
    let stops_at_finding = arguments.stop_at.as_ref().is_some_and(|stop| !stop.findings.is_empty());
    let mode = if stops_at_finding { Mode::Check } else { Mode::Trace };
    let (debugging, command) = if arguments.collect {
        (Debugging::Collect, Some(["sh", "-c", PRINT_ENVIRONMENT].map(OsString::from).into()))
    } else {
        (Debugging::Start { stop_at: arguments.stop_at.map(Box::new), options }, None)
    };
    let particulars = Particulars { mode, for_debugger: true, command, ..Particulars::default() };
    session::debug(&arguments.options.request(words, particulars)?, &debugging, &Stderr)
}
