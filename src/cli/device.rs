//! Choosing between the GPU and the CPU device, and starting a program on either.

use crate::build::{Builder, SHIM};
use crate::simulator::{self, Audit};
use crate::toolchain::Architecture;
use crate::toolchain::gpu::Gpu;
use anyhow::{Result, anyhow, bail};
use citrace::model::DeviceInfo;
use std::path::PathBuf;
use std::process::Command;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Choice {
    /// The GPU if there is one, else the CPU device
    Auto,
    Gpu,
    /// A simulator that needs no GPU
    Cpu,
}

pub enum Device {
    Gpu(Gpu),
    Cpu(Architecture),
}

impl Device {
    pub fn choose(choice: Choice) -> Result<Device> {
        match (choice != Choice::Cpu).then(Gpu::recall) {
            Some(Ok(gpu)) => return Ok(Device::Gpu(gpu)),
            Some(Err(reason)) if choice == Choice::Gpu => return Err(reason.into()),
            Some(Err(reason)) => eprintln!("cudainstr: simulating on the CPU device, because {reason}"),
            None => {}
        }
        Ok(Device::Cpu(simulator::architecture()?))
    }

    pub fn architecture(&self) -> Architecture {
        match self {
            Device::Gpu(gpu) => gpu.architecture,
            Device::Cpu(architecture) => *architecture,
        }
    }

    pub fn info(&self) -> DeviceInfo {
        match self {
            Device::Gpu(gpu) => DeviceInfo::new(gpu.name.clone(), false),
            Device::Cpu(_) => DeviceInfo::new(simulator::NAME.into(), true),
        }
    }

    pub fn check_runs(&self, what: &str, built_for: Architecture) -> Result<()> {
        let own = self.architecture();
        let (runs, device) = match self {
            Device::Gpu(_) => (built_for.runs_on(own), "this GPU"),
            Device::Cpu(_) => (built_for.assembles_for(own), simulator::NAME),
        };
        if !runs {
            bail!(
                "{what} is built for {built_for} and {device} is {own}, so CUDA would say \"device kernel image is invalid\"; build it with -arch={own}"
            );
        }
        Ok(())
    }

    /// The libraries to load into the program, in order, each as its directory and its name.
    pub fn libraries(&self, builder: &Builder) -> Result<Vec<(PathBuf, String)>> {
        let mut libraries = vec![(builder.shim()?, SHIM.to_owned())];
        if let Device::Cpu(_) = self {
            libraries.push((builder.stand_in_runtime()?, builder.toolkit.runtime_name()));
        }
        Ok(libraries)
    }

    /// Calls `run` with the program, while this device is there for it.
    pub fn serve<T>(
        &self,
        builder: &Builder,
        audit: bool,
        shuffle: Option<u64>,
        is_checked: bool,
        program: Command,
        run: impl FnOnce(Command) -> T,
    ) -> Result<(T, Vec<Audit>)> {
        let &Device::Cpu(architecture) = self else { return Ok((run(program), Vec::new())) };
        let settings = simulator::Settings {
            architecture,
            hook_ptx: builder.hook_ptx(is_checked)?,
            library_directories: builder.library_directories(),
            audit,
            shuffle,
        };
        simulator::serve(&settings, program, run)
    }
}

/// Libraries are named without their directories, since `LD_PRELOAD` cannot hold a path with a space.
pub fn preload(program: &mut Command, libraries: Vec<(PathBuf, String)>, builder: &Builder) -> Result<()> {
    let inherited = |name| {
        std::env::var_os(name)
            .filter(|list| !list.is_empty())
            .map_or(Vec::new(), |list| std::env::split_paths(&list).collect())
    };
    let (directories, names): (Vec<_>, Vec<_>) =
        libraries.into_iter().map(|(directory, name)| (directory, name.into())).unzip();
    let join = |lists: &[Vec<PathBuf>]| {
        std::env::join_paths(lists.concat()).map_err(|_| {
            anyhow!("the path of the cache or the toolkit has a colon, which the loader cannot take; move it")
        })
    };
    program.env(
        "LD_LIBRARY_PATH",
        join(&[directories, inherited("LD_LIBRARY_PATH"), vec![builder.toolkit.libraries()]])?,
    );
    program.env("LD_PRELOAD", join(&[inherited("LD_PRELOAD"), names])?);
    Ok(())
}
