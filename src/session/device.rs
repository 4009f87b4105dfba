//! Choosing between the GPU and the CPU device, and starting a program on either.

use super::program::Program;
use super::{Audience, Request};
use crate::build::HookLibraries;
use crate::build::host_libraries::{self, HostLibrary};
use crate::simulator::{self, Audit};
use crate::toolchain::gpu::{self, Gpu};
use crate::toolchain::{Architecture, Toolkit, Workshop};
use anyhow::{Result, bail};
use citrace::model::{DeviceInfo, Hardware, Mode};
use std::process::Command;

#[derive(Clone, Copy, PartialEq)]
pub enum DeviceChoice {
    /// The GPU if there is one, else the CPU device.
    Auto,
    Gpu,
    Cpu,
}

pub enum Device {
    Gpu(Gpu),
    Cpu(Architecture),
}

impl Device {
    pub fn choose(choice: DeviceChoice, audience: &dyn Audience) -> Result<Device> {
        if choice != DeviceChoice::Cpu {
            match Gpu::recall() {
                Ok(gpu) => return Ok(Device::Gpu(gpu)),
                Err(reason) if choice == DeviceChoice::Gpu => return Err(reason.into()),
                Err(reason) => audience.note(&format!("simulating on the CPU device, because {reason}")),
            }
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

    pub fn hardware(&self) -> Hardware {
        match self {
            Device::Gpu(gpu) => gpu.hardware,
            Device::Cpu(architecture) => simulator::hardware(*architecture),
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

    pub fn check_driver(&self, toolkit: &Toolkit) -> Result<()> {
        match self {
            Device::Gpu(gpu) => gpu.check_driver(toolkit.version),
            Device::Cpu(_) => Ok(()),
        }
    }

    /// The libraries to load into the program, in order.
    pub fn libraries(&self, workshop: &Workshop) -> Result<Vec<HostLibrary>> {
        let shim = host_libraries::shim(workshop)?;
        Ok(match self {
            Device::Gpu(_) => vec![shim, host_libraries::real_driver(&gpu::driver_path()?)?],
            Device::Cpu(_) => vec![
                shim,
                host_libraries::stand_in_driver(workshop)?,
                host_libraries::stand_in_runtime(workshop)?,
            ],
        })
    }

    /// Calls `run` with the command, while this device is there for it.
    pub fn serve<T>(
        &self,
        request: &Request,
        program: &Program,
        command: Command,
        run: impl FnOnce(Command) -> T,
    ) -> Result<(T, Vec<Audit>)> {
        let &Device::Cpu(architecture) = self else { return Ok((run(command), Vec::new())) };
        let workshop = program.workshop.clone();
        let target = program.target;
        let with_checks = program.mode == Mode::Check;
        let compile_hooks =
            move || HookLibraries { workshop: &workshop, target, max_registers: None }.ptx(with_checks);
        let settings = simulator::Settings {
            architecture,
            compile_hooks: Box::new(compile_hooks),
            library_directories: program.library_directories.clone(),
            audit: request.audit,
            shuffle: request.shuffle,
        };
        simulator::serve(&settings, command, run)
    }
}
