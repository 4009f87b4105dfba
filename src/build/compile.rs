//! From one source file to one object file.

use super::flags::Language;
use super::host_half::{self, DeviceHalf};
use super::jobs::{CudaJobs, Job};
use super::ptx_edits::{mark_managed, respell_file_names, set_target};
use super::{Builder, cache, dependencies, shadowing};
use crate::image::embedded;
use crate::instrument;
use crate::llvm::{Context, Module};
use anyhow::{Context as _, Result};
use citrace::model::Unit;
use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const OBJECT: &str = "unit.o";
/// Beside the object: the files that it was made from, each ended by a zero byte.
const HEADERS: &str = "headers";

/// What a user's hook may need, so that any kernel without very tight launch bounds can call it.
const USER_HOOK_REGISTERS: u32 = 32;

/// Larger sources are generated ones, and their text is not kept for reports.
const MAX_SOURCE_TEXT_BYTES: u64 = 8 << 20;

impl Builder {
    pub(super) fn compile(&self, source: &Path, language: Language) -> Result<PathBuf> {
        let key = (
            &self.tools_key,
            cache::stamp(&std::env::current_exe()?),
            self.host_compiler_stamp(),
            self.target,
            &self.flags.compile,
            std::env::current_dir()?,
            source,
            language,
        );
        // Unpacked first: a header written during the step would look like one saved meanwhile.
        self.hook_sources()?;
        let environment = ["CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH"].map(std::env::var_os);
        let results = self.cache.step((&key, environment), |out| {
            self.check_tools()?;
            let task = self.progress.task(format!("compiling {}", source.display()));
            let headers = match language {
                Language::Cuda => self.compile_cuda(source, &cache::digest(&key), out, |phase| {
                    task.set_message(format!("({phase})"))
                }),
                _ => self.compile_host(source, language, out),
            };
            let Headers { read, search_path } =
                headers.with_context(|| format!("cannot compile {}", source.display()))?;
            let list = Vec::from_iter(read.iter().flat_map(|header| [header.as_os_str().as_bytes(), b"\0"]));
            fs_err::write(out.join(HEADERS), list.concat())?;
            let looked_for = shadowing::of_headers(&read, &search_path, &self.flags.compile)?;
            Ok(cache::Input::list(read, looked_for))
        })?;
        Ok(results.join(OBJECT))
    }

    /// A Makefile rule that makes `target` depend on the user's files that `object` was made from.
    pub fn dependency_rule(&self, object: &Path, target: &Path) -> Result<Vec<u8>> {
        let (list, library) = (fs_err::read(object.with_file_name(HEADERS))?, self.library_directories());
        let headers = list.split(|&byte| byte == 0).map(|name| Path::new(std::ffi::OsStr::from_bytes(name)));
        let is_users = |header: &&Path| {
            header.is_file()
                && !library.iter().any(|directory| path_clean::clean(header).starts_with(directory))
        };
        Ok(dependencies::rule(
            target,
            &headers.filter(is_users).collect(),
            self.flags.dependencies.phony_targets,
        ))
    }

    fn compile_host(&self, source: &Path, language: Language, out: &Path) -> Result<Headers> {
        let list = out.join("host.d");
        let mut compiler = self.driver_for_host_source(language)?;
        compiler.arg("-MD").arg("-MF").arg(&list).arg(source).arg("-o").arg(out.join(OBJECT));
        self.progress.run(&mut compiler)?;
        let search_path =
            shadowing::search_path(self.driver_for_host_source(language)?.args(["-E", "/dev/null"]))?;
        Ok(Headers { read: dependencies::from_compiler(&list)?, search_path })
    }

    fn compile_cuda(
        &self,
        source: &Path,
        unit_name: &str,
        out: &Path,
        phase: impl Fn(&str),
    ) -> Result<Headers> {
        let scratch = tempfile::tempdir_in(out)?;
        let mut driver = self.driver_for_cuda_source(unit_name, out)?;
        driver.arg(source).arg("-o").arg(out.join(OBJECT));
        let CudaJobs { device, ptxas, host } = CudaJobs::ask(&mut driver, &self.progress)?;
        let mut preprocessor = host.clone().preprocessing_nothing().command();
        let supplied = self.flags.compile.device_code.iter().find(|bitcode| belongs_to(bitcode, source));
        host_half::compile(host, scratch.path(), &self.progress, || {
            let half = self.compile_device_half([device, ptxas], source, supplied, scratch.path(), &phase);
            phase("host code");
            half
        })?;
        let mut read = dependencies::from_compiler(&scratch.path().join("device.d"))?;
        read.extend(dependencies::from_compiler(&scratch.path().join("host.d"))?);
        read.extend(supplied.cloned());
        Ok(Headers { read, search_path: shadowing::search_path(&mut preprocessor)? })
    }

    /// From the `supplied` bitcode, if there is any. It lists its headers in `scratch/device.d`.
    fn compile_device_half(
        &self,
        [device, ptxas]: [Job; 2],
        source: &Path,
        supplied: Option<&PathBuf>,
        scratch: &Path,
        phase: impl Fn(&str),
    ) -> Result<DeviceHalf> {
        let file = |name: &str| scratch.join(name);
        let clangs_ptx = device.value_of("-o").context("clang's device job has no output")?.to_owned();

        phase("device code");
        let front_end = device
            .clone()
            .replace("-S", "-emit-llvm-bc")
            .set("-o", file("device.bc"))
            .listing_headers(&file("device.d"));
        match supplied {
            Some(_) => fs_err::write(file("device.d"), "")?,
            None => self.make_bitcode(front_end, &file("device.bc"))?,
        }

        phase("instrumenting");
        let is_users_hook = self.flags.compile.hooks.as_deref() == Some(source);
        let Instrumented { unit, register_limit, managed } =
            self.instrument(supplied.unwrap_or(&file("device.bc")), &file("hooked.bc"), is_users_hook)?;
        // ptxas refuses a comment with a path that is not ASCII, so the PTX has no comments.
        let back_end = device
            .without("-mlink-builtin-bitcode")
            .set("-o", file("device.ptx"))
            .reading_ir(&file("hooked.bc"));
        self.progress.run(&mut back_end.with(["-disable-llvm-passes", "-fno-verbose-asm"]).command())?;

        phase("assembling");
        let ptx = respell_file_names(&String::from_utf8_lossy(&fs_err::read(file("device.ptx"))?));
        let ptx = mark_managed(&ptx, &managed);
        let ptx = set_target(&ptx, self.target.source);
        fs_err::write(file("device.ptx"), &ptx)?;
        let ptxas = if is_users_hook { ptxas.replace("-g", "-O0") } else { ptxas };
        self.assemble(ptxas.replace(clangs_ptx, file("device.ptx")), register_limit, &file("device.cubin"))?;
        if is_users_hook {
            crate::image::convergence::remove_yields(&file("device.cubin"))?;
        }
        if self.flags.compile.relocatable {
            self.pack_fatbin(&file("device.cubin"), &file("device.fatbin"))?;
        } else {
            self.link_unit_with_hooks(&file("device.cubin"), &file("linked.cubin"), &unit.kernels)?;
            self.pack_fatbin(&file("linked.cubin"), &file("device.fatbin"))?;
        }
        let entry = embedded::Entry { unit, architecture: self.target.machine.to_string(), ptx };
        Ok(DeviceHalf { fatbin: fs_err::read(file("device.fatbin"))?, entry })
    }

    /// Runs the front end, which writes `bitcode`. The pass has a look between that and the optimiser.
    fn make_bitcode(&self, front_end: Job, bitcode: &Path) -> Result<()> {
        let flags = &self.flags.compile;
        let explain = super::link_errors::explain_dialect;
        if flags.device_debug {
            return self.progress.run_explained(&mut front_end.command(), explain);
        }
        self.progress
            .run_explained(&mut front_end.clone().with(["-disable-llvm-passes"]).command(), explain)?;
        let prepared = bitcode.with_extension("prepared.bc");
        let context = Context::create()?;
        let module = Module::read(&context, bitcode)?;
        instrument::prepare(&module, flags.mode);
        fs_err::write(&prepared, module.bitcode())?;
        let optimiser = front_end.without("-mlink-builtin-bitcode").reading_ir(&prepared);
        self.progress.run(&mut optimiser.with(self.optimiser_flags()).command())
    }

    /// The attribute keeps the optimiser from adding loads that the source does not make. No sanitizer runs.
    fn optimiser_flags(&self) -> &'static [&'static str] {
        let is_checked = self.flags.compile.mode == citrace::model::Mode::Check;
        if is_checked { &["-mllvm", "-force-attribute=sanitize_thread"] } else { &[] }
    }

    fn instrument(&self, input: &Path, output: &Path, is_users_hook: bool) -> Result<Instrumented> {
        let flags = &self.flags.compile;
        let context = Context::create()?;
        let module = Module::read(&context, input)?;
        let fast_hooks =
            (!flags.device_debug).then(|| Module::read(&context, &self.inlined_hooks()?)).transpose()?;
        let directory = std::env::current_dir()?.to_string_lossy().into_owned();
        let options = instrument::Options {
            optimised: !flags.device_debug,
            stack_slots: flags.stack_slots,
            library_directories: &self.library_directories(),
            limit_registers: flags.max_registers.is_none(),
            values: flags.values,
            mode: flags.mode,
            checks: flags.checks,
            is_whole_program: !flags.relocatable,
            user_hook: flags.hooks.is_some(),
            directory: &directory,
        };
        let managed =
            instrument::managed::variables(&module).into_iter().map(|variable| variable.name()).collect();
        let mut unit = match instrument::stored_unit(&module)? {
            Some(unit) if unit.mode == Some(flags.mode) => unit,
            Some(_) => {
                anyhow::bail!("this bitcode is instrumented for tracing; give the one that clang wrote")
            }
            None if is_users_hook => {
                // A debugger steps over what has no lines.
                if flags.device_debug {
                    module.strip_debug_info();
                }
                instrument::mark_only(&module)
            }
            None => instrument::instrument(&module, fast_hooks, &options)?,
        };
        fs_err::write(output, module.bitcode())?;
        attach_source_text(&mut unit);
        let limit = if is_users_hook { Some(USER_HOOK_REGISTERS) } else { flags.max_registers };
        Ok(Instrumented {
            unit,
            register_limit: limit.unwrap_or_else(|| instrument::register_limit(&module)),
            managed,
        })
    }

    fn assemble(&self, ptxas: Job, register_limit: u32, cubin: &Path) -> Result<()> {
        let ptxas = ptxas.set("--gpu-name", self.target.machine.to_string()).set("--output-file", cubin);
        let mut command = ptxas.with((!self.flags.compile.relocatable).then_some("-c")).command();
        self.progress
            .run(command.arg(format!("-maxrregcount={register_limit}")).args(&self.flags.compile.ptxas))
    }
}

/// The files that a compilation read, and where it looked for them.
struct Headers {
    read: Vec<PathBuf>,
    search_path: BTreeSet<PathBuf>,
}

struct Instrumented {
    unit: Unit,
    /// The most that its device functions may use.
    register_limit: u32,
    /// The symbols of its `__managed__` variables.
    managed: Vec<String>,
}

/// clang names a source's device bitcode `STEM-cuda-nvptx64-...`, and people name it `STEM.bc` or `STEM.more.bc`.
pub fn belongs_to(bitcode: &Path, source: &Path) -> bool {
    let rest = bitcode
        .file_name()
        .zip(source.file_stem())
        .and_then(|(name, stem)| name.as_bytes().strip_prefix(stem.as_bytes()));
    rest.is_some_and(|rest| rest.starts_with(b".") || rest.starts_with(b"-cuda-"))
}

fn attach_source_text(unit: &mut Unit) {
    let reported: BTreeSet<_> =
        unit.sites.iter().map(|site| unit.reported_frame(site).file as usize).collect();
    for index in reported {
        let file = &mut unit.files[index];
        let is_modest = std::fs::metadata(&file.path)
            .is_ok_and(|source| source.is_file() && source.len() <= MAX_SOURCE_TEXT_BYTES);
        file.text = is_modest
            .then(|| std::fs::read(&file.path).ok())
            .flatten()
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    }
}
