use super::Usage;
use super::device::Device;
use super::recording::{Files, Job, RecordOptions};
use super::words::Words;
use crate::debugger::{self, Debugger};
use crate::record::Stops;
use anyhow::{Result, bail};
use citrace::model::Stop;
use std::ffi::OsString;
use std::io::Write;
use std::process::Command;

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

pub fn run(mut arguments: Arguments, mut words: Words) -> Result<u8> {
    if arguments.print_init {
        return crate::support::output::write_to(None, |out| {
            Ok(out.write_all(debugger::init_script()?.as_bytes())?)
        })
        .map(|()| 0);
    }
    if arguments.options.exec {
        bail!(Usage("`debug` takes sources or a program; for a launcher, start cuda-gdb with the script of --print-init".into()));
    }
    let passed_on = debugger::take_options(&mut words.compiler);
    if arguments.collect {
        arguments.options.exec = true;
        words.program = ["sh", "-c", PRINT_ENVIRONMENT].map(OsString::from).into();
    }
    arguments.options.building.debugging = true;
    if arguments.stop_at.as_ref().is_some_and(|stop| !stop.findings.is_empty()) {
        arguments.options.building.mode = citrace::model::Mode::Check;
    }
    let (mut job, mut program) = Job::prepare(&arguments.options, &words, Files::default())?;
    let debugger = (!arguments.collect).then(|| Debugger::find(&job.builder.toolkit)).transpose()?;
    let refusal = match (&job.device, &debugger) {
        (Device::Cpu(_), _) => Some(
            "kernels on the CPU device cannot be stopped; host breakpoints and the history of accesses work",
        ),
        (_, Some(Debugger { sees_kernels: false, .. })) => Some("only cuda-gdb can stop a kernel"),
        _ if !job.optimised || arguments.collect => None,
        _ => Some(
            "the program was not built with -G, so it has no stops and no variables; build it with -G, or name its sources",
        ),
    };
    refusal.inspect(|reason| eprintln!("cudainstr: {reason}"));
    let stops = job.settings.stops.insert(Stops::refusing(refusal));
    let mut script = tempfile::Builder::new().prefix("cudainstr-").suffix(".gdb").tempfile()?;
    if let Some(debugger) = debugger {
        script.write_all(debugger::init_script()?.as_bytes())?;
        let mut gdb = Command::new(debugger.path);
        gdb.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
        gdb.arg("-q").arg("-x").arg(script.path());
        if let Some(stop) = arguments.stop_at {
            stops.add(format!("stop-at {stop}"), stop).map_err(anyhow::Error::msg)?;
            gdb.args(["-ex", "run"]);
        }
        gdb.args(passed_on)
            .args(arguments.gdb_option)
            .arg("--args")
            .arg(program.get_program())
            .args(program.get_args());
        program = gdb;
    } else {
        program.stdout(hand_over_stdout()?);
    }
    let outcome = job.record(program)?;
    for stop in job.settings.stops.iter().flat_map(Stops::never_hit) {
        eprintln!("cudainstr: never reached: {stop}");
    }
    if !outcome.recordings.is_empty() {
        job.deliver(&outcome)?;
    }
    Ok(outcome.status)
}

/// Gives up this process's stdout, so that its reader sees the end once the new owner closes it.
fn hand_over_stdout() -> Result<std::os::fd::OwnedFd> {
    let stdout = std::os::fd::AsFd::as_fd(&std::io::stdout()).try_clone_to_owned()?;
    nix::unistd::dup2_stdout(std::io::stderr())?;
    Ok(stdout)
}
