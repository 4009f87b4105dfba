//! The options of the commands that run a program, and the request that they make.

use super::build::BuildOptions;
use super::export::{self, named_by};
use super::verdict::Gates;
use super::words::Words;
use super::{Usage, reading, values};
use crate::build::CompilerChoice;
use crate::report::SAMPLE_FILTER;
use crate::session::{DeviceChoice, Form, MachineCode, Outputs, Recipe, Regions, Request};
use anyhow::{Result, bail};
use citrace::model::{Check, Mode};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(clap::Args)]
pub struct RecordOptions {
    /// Where the kernels run
    #[arg(long, default_value = "auto")]
    device: Device,
    /// With --device cpu, interleave warps and blocks at random; the same seed gives the same order
    #[arg(long, value_name = "SEED")]
    shuffle: Option<u64>,
    /// The recording; a name ending in a format of `export` or `report`, such as .json or .html, gets that format [default: <first source's stem>.citrace]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also write the report, as `report --format json` prints it
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Stop recording at this size, and let the program finish
    #[arg(long, value_name = "SIZE", default_value = "4G", value_parser = |text: &str| values::size(text, 16 << 10..=u64::MAX))]
    max_size: u64,
    /// Pinned host memory per multiprocessor, through which records leave the GPU
    #[arg(long, value_name = "SIZE", default_value = "512K", value_parser = |text: &str| values::size(text, 1 << 10..=16 << 20))]
    ring_size: u64,
    /// Stop the program after so many seconds; `check` then says where its warps wait
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    timeout: Option<Duration>,
    /// Run the rest of the line as a command, such as ctest or mpirun, and record each process that it starts
    #[arg(long)]
    pub exec: bool,
    /// Patch the kernels that have only machine code, such as those of cuBLAS and PyTorch
    #[arg(long, value_enum, default_value = "auto")]
    machine_code: Patching,
    /// In a Python script, record only inside `with cudainstr.region(NAME)`; may be repeated [default: every region]
    #[arg(long = "region", value_name = "NAME")]
    regions: Vec<String>,
    /// Record all of a Python script, though it marks regions
    #[arg(long, conflicts_with = "regions")]
    ignore_regions: bool,
    #[command(flatten)]
    filters: reading::Filters,
    #[command(flatten)]
    building: BuildOptions,
    #[command(flatten)]
    pub gates: Gates,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Device {
    /// The GPU if there is one, else the CPU device
    Auto,
    Gpu,
    /// A simulator that needs no GPU
    Cpu,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Patching {
    /// If Compute Sanitizer's library is found
    Auto,
    /// Fail without that library; with --kernel, also patch the named kernels that have PTX
    On,
    Off,
}

/// What one command adds to the options that all share.
#[derive(Default)]
pub struct Particulars {
    pub mode: Mode,
    pub audit: bool,
    /// The share of blocks to record, in per cent.
    pub sample: Option<f64>,
    pub times_launches: bool,
    pub estimates_caches: bool,
    pub for_debugger: bool,
    /// A command that takes the place of what follows `--exec`.
    pub command: Option<Vec<OsString>>,
    pub checks: Vec<Check>,
    pub suppressions: Vec<String>,
    pub suppression_files: Vec<PathBuf>,
    pub hides_warnings: bool,
    pub sarif: Option<PathBuf>,
}

impl RecordOptions {
    pub fn request(&self, words: Words, particulars: Particulars) -> Result<Request> {
        let Particulars { mode, audit, for_debugger, .. } = particulars;
        self.gates.refuse_budgets_for(mode)?;
        for (is_given, option) in [(audit, "--audit"), (self.shuffle.is_some(), "--shuffle")] {
            if is_given && self.device != Device::Cpu {
                bail!(Usage(format!("{option} needs --device cpu")));
            }
        }
        if for_debugger && self.machine_code == Patching::On {
            bail!(Usage("`debug` does not patch machine code; leave out `--machine-code on`".into()));
        }
        if for_debugger && self.timeout.is_some() {
            bail!(Usage(
                "`debug` has no time limit; leave out --timeout, and press Ctrl-C in the debugger".into()
            ));
        }
        let has_launcher = self.exec || particulars.command.is_some();
        let mut arguments = particulars.command.unwrap_or(words.program);
        if has_launcher && (arguments.is_empty() || !words.compiler.is_empty()) {
            bail!(Usage(
                "--exec takes a command in place of sources, as in `cudainstr run --exec ctest`".into()
            ));
        }
        let launcher = if has_launcher { Some(arguments.remove(0)) } else { None };
        let main = match &self.output {
            Some(path) => Some((path.clone(), form_named_by(path, mode)?)),
            None => None,
        };
        let mut request = Request {
            recipe: Recipe {
                checks: particulars.checks,
                for_debugger,
                serves_later_runs: false,
                ..self.building.recipe(words.compiler, mode)
            },
            launcher,
            arguments,
            device: match self.device {
                Device::Auto => DeviceChoice::Auto,
                Device::Gpu => DeviceChoice::Gpu,
                Device::Cpu => DeviceChoice::Cpu,
            },
            shuffle: self.shuffle,
            audit,
            times_launches: particulars.times_launches,
            estimates_caches: particulars.estimates_caches,
            timeout: self.timeout,
            filters: self.filters.on_device(),
            filters_as_typed: self.filters.as_typed(),
            machine_code: match self.machine_code {
                Patching::Auto => MachineCode::Auto,
                Patching::On => MachineCode::On,
                Patching::Off => MachineCode::Off,
            },
            regions: self.regions(),
            max_bytes: self.max_size,
            ring_bytes: self.ring_size,
            suppressions: particulars.suppressions,
            hides_warnings: particulars.hides_warnings,
            outputs: Outputs { main, json: self.json.clone(), sarif: particulars.sarif },
            other_inputs: particulars.suppression_files,
        };
        if let Some(percent) = particulars.sample.filter(|&percent| percent < 100.0) {
            request.filters.sample = percent / 100.0;
            request.filters_as_typed.push(format!("{SAMPLE_FILTER}{percent}%"));
        }
        // clang would put hooks into the code that is to be patched or timed.
        let times_own_build =
            request.times_launches && request.device != DeviceChoice::Cpu && request.recipe.hooks.is_none();
        if (request.prefers_machine_code() || times_own_build)
            && request.recipe.compiler == CompilerChoice::Auto
        {
            request.recipe.compiler = CompilerChoice::Nvcc;
        }
        Ok(request)
    }

    fn regions(&self) -> Regions {
        if self.ignore_regions {
            Regions::Ignored
        } else if self.regions.is_empty() {
            Regions::All
        } else {
            Regions::Named(self.regions.clone())
        }
    }
}

/// What the name given to `-o` asks for.
fn form_named_by(output: &Path, mode: Mode) -> Result<Form> {
    match named_by::<export::Format>(Some(output)) {
        Some(format) if mode == Mode::Trace => Ok(Form::Export(format.into())),
        Some(export::Format::Json | export::Format::Jsonl) => Ok(Form::ReportOnOneLine),
        Some(_) => bail!(Usage(format!(
            "{} names an export of accesses, which `{}` does not record; use `cudainstr run`",
            output.display(),
            mode.name()
        ))),
        None => Ok(named_by(Some(output)).map_or(Form::Recording, Form::Report)),
    }
}
