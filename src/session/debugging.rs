//! Puts a debugger in front of a program.

use super::device::Device;
use super::{Debugging, Job};
use crate::debugger::{self, Debugger};
use crate::record::Stops;
use anyhow::Result;
use citrace::model::Stop;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Command;
use tempfile::NamedTempFile;

const ON_CPU_DEVICE: &str =
    "kernels on the CPU device cannot be stopped; host breakpoints and the history of accesses work";
const PLAIN_GDB: &str = "only cuda-gdb can stop a kernel";
const OPTIMISED: &str = "the program was not built with -G, so it has no stops and no variables; build it with -G, or name its sources";

pub struct Start {
    /// What is run in place of the program.
    pub command: Command,
    pub stops: Stops,
    /// The debugger's script, which is removed when this is dropped.
    _script: Option<NamedTempFile>,
}

pub fn prepare(job: &Job, debugging: &Debugging) -> Result<Start> {
    let mut program = job.program.command(job.request)?;
    let Debugging::Start { stop_at, options } = debugging else {
        program.stdout(hand_over_stdout()?);
        return Ok(Start { command: program, stops: stops_for(job, None), _script: None });
    };
    let debugger = Debugger::find(&job.program.workshop.toolkit)?;
    if let Some(shortcoming) = debugger.shortcoming() {
        job.audience.note(&shortcoming);
    }
    let stops = stops_for(job, Some(&debugger));
    let mut script = tempfile::Builder::new().prefix("cudainstr-").suffix(".gdb").tempfile()?;
    script.write_all(debugger::init_script()?.as_bytes())?;

    let mut gdb = Command::new(debugger.path);
    gdb.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
    gdb.arg("-q").arg("-x").arg(script.path());
    if let Some(stop) = stop_at {
        stops.add(format!("stop-at {stop}"), Stop::clone(stop)).map_err(anyhow::Error::msg)?;
        gdb.args(["-ex", "run"]);
    }
    gdb.args(options).arg("--args").arg(program.get_program()).args(program.get_args());
    Ok(Start { command: gdb, stops, _script: Some(script) })
}

/// Says so if no kernel can be stopped. Of a debugger that runs already, and of its program, nothing is known.
fn stops_for(job: &Job, debugger: Option<&Debugger>) -> Stops {
    let refusal = match (&job.device, debugger) {
        (Device::Cpu(_), _) => Some(ON_CPU_DEVICE),
        (_, Some(debugger)) if !debugger.sees_kernels => Some(PLAIN_GDB),
        (_, Some(_)) if !job.program.can_stop => Some(OPTIMISED),
        _ => None,
    };
    if let Some(reason) = refusal {
        job.audience.note(reason);
    }
    Stops::refusing(refusal)
}

/// Gives up this process's stdout, so that its reader sees the end once the new owner closes it.
fn hand_over_stdout() -> Result<OwnedFd> {
    let stdout = std::io::stdout().as_fd().try_clone_to_owned()?;
    nix::unistd::dup2_stdout(std::io::stderr())?;
    Ok(stdout)
}
