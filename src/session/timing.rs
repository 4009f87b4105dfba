//! The extra run of `profile --time`, in which nothing is instrumented and the shim times each launch.

use super::device::Device;
use super::program::{Origin, Program};
use super::{Job, Recipe};
use crate::abi::message::TIMING_VARIABLE;
use crate::build::CompilerChoice;
use crate::record;
use crate::support::Usage;
use anyhow::{Context, Result, bail};
use citrace::model::Event;
use std::process::Stdio;

/// What the recordings of the profile are to hold of it, each with its process's rank.
pub(super) fn time_launches(job: &Job) -> Result<Vec<(Option<u64>, Event)>> {
    let notice = |text: String| (None, Event::Notice { text });
    if matches!(job.device, Device::Cpu(_)) {
        return Ok(vec![notice("the CPU device gives no times, so --time is left out".into())]);
    }
    let mut events = Vec::new();
    let rebuilt = match &job.origin {
        _ if !job.program.has_hooks_built_in => None,
        Origin::Sources(_) => {
            events.push(notice(
                "the times are those of nvcc's build, and the other figures those of clang's".into(),
            ));
            Some(built_by_nvcc(job)?)
        }
        origin => bail!(Usage(format!(
            "{} has hooks built in, so --time cannot run it without them; name its sources, or nvcc's build",
            origin.path().display()
        ))),
    };
    job.audience.note("timing the program without hooks; its output is not shown");
    let mut command = rebuilt.as_ref().unwrap_or(&job.program).command(job.request)?;
    command.env(TIMING_VARIABLE, "1").stdin(input_again()).stdout(Stdio::null()).stderr(Stdio::null());
    let settings = record::Settings { output: None, ..job.settings(None)? };
    let (status, recorded) = record::record(command, &settings, None)?;
    if !status.success() {
        events.push(notice(format!("the timed run ended with {status}, so its times may be missing or differ; it gets no input but a file's")));
    }
    for recorded in recorded {
        let recording = recorded.open("the timed run")?;
        let rank = recording.info().rank;
        events.extend(recording.kernel_times().map(|(_, time)| (rank, Event::Time(time.clone()))));
        let own_notices = recording.notices().iter().filter(|text| text.starts_with("not timed"));
        events.extend(own_notices.map(|text| (rank, Event::Notice { text: text.clone() })));
    }
    Ok(events)
}

fn built_by_nvcc(job: &Job) -> Result<Program> {
    let recipe = Recipe {
        compiler: CompilerChoice::Nvcc,
        hooks: None,
        stack_slots: false,
        ..job.request.recipe.clone()
    };
    let flags = recipe.flags_for_program()?;
    Program::prepare(&job.origin, &flags, &recipe, &job.device, job.audience)
        .context("--time runs nvcc's build, which fails; leave the option out")
}

/// A file can be read twice. A pipe or a terminal is left to the run that is profiled.
fn input_again() -> Stdio {
    const INPUT: &str = "/proc/self/fd/0";
    let is_file = std::fs::metadata(INPUT).is_ok_and(|input| input.is_file());
    is_file.then(|| std::fs::File::open(INPUT).ok()).flatten().map_or(Stdio::null(), Stdio::from)
}
