//! From one source file to one object file.

use super::flags::{Language, joined};
use super::host_half::{self, DeviceHalf};
use super::jobs::{CudaJobs, Job};
use super::ptx_edits::{mark_managed, respell_file_names};
use super::{Builder, cache, dependencies};
use crate::embedded;
use crate::instrument;
use crate::llvm::{Context, Module};
use crate::model::Unit;
use anyhow::{Context as _, Result};
use std::io::IsTerminal;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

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
            let headers = headers.with_context(|| format!("cannot compile {}", source.display()))?;
            fs_err::write(
                out.join(HEADERS),
                headers
                    .iter()
                    .flat_map(|header| [header.as_os_str().as_bytes(), b"\0"])
                    .collect::<Vec<_>>()
                    .concat(),
            )?;
            let searched: Vec<_> = source
                .parent()
                .into_iter()
                .chain(self.flags.compile.include_directories.iter().map(PathBuf::as_path))
                .collect();
            Ok([dependencies::shadowing(&headers, &searched), headers].concat())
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

    /// `-ccbin` if it is given, else clang.
    pub(super) fn host_compiler(&self) -> Command {
        match &self.flags.compile.host_compiler {
            Some(directory) if directory.is_dir() => Command::new(directory.join("g++")),
            Some(program) => Command::new(program),
            None => self.clang.command(),
        }
    }

    fn compile_host(&self, source: &Path, language: Language, out: &Path) -> Result<Vec<PathBuf>> {
        let (flags, headers) = (&self.flags.compile, out.join("host.d"));
        let mut clang = self.host_compiler();
        self.add_common_flags(&mut clang, language);
        clang
            .arg(flags.optimisation.clone().unwrap_or(if flags.device_debug { "-O0" } else { "-O2" }.into()));
        clang.args(flags.defines.iter().map(|definition| joined("-D", definition))).args(&flags.host);
        clang.args(
            [self.toolkit.root.join("include"), self.hook_sources()?.join("include")]
                .map(|directory| joined("-isystem", directory)),
        );
        self.progress
            .run(clang.arg("-MD").arg("-MF").arg(&headers).arg(source).arg("-o").arg(out.join(OBJECT)))?;
        dependencies::from_compiler(&headers)
    }

    fn add_common_flags(&self, clang: &mut Command, language: Language) {
        let flags = &self.flags.compile;
        // A tail call would hide the line that allocated or launched.
        clang.args(["-c", "-g", "-fPIC", "-fno-optimize-sibling-calls", "-x"]).arg(match language {
            Language::Cuda => "cuda",
            Language::Cxx => "c++",
            Language::C => "c",
        });
        clang.args(std::io::stderr().is_terminal().then_some("-fdiagnostics-color"));
        clang.args(flags.include_directories.iter().map(|directory| joined("-I", directory)));
        clang.args(
            flags
                .common
                .iter()
                .filter(|flag| language != Language::C || !flag.as_bytes().starts_with(b"-std=c++")),
        );
        clang.arg(joined("-isystem", self.toolkit.root.join("include/cccl")));
    }

    fn cuda_jobs(&self, source: &Path, unit_name: &str, out: &Path) -> Result<CudaJobs> {
        let flags = &self.flags.compile;
        let mut clang = self.cuda_driver();
        let level = flags
            .optimisation
            .clone()
            .filter(|level| level != "-O0" || flags.device_debug)
            .unwrap_or("-O2".into());
        clang.arg(if flags.device_debug { "-O0".into() } else { level });
        self.add_common_flags(&mut clang, Language::Cuda);
        clang
            .arg(format!("-cuid={unit_name}"))
            .args(flags.relocatable.then_some("-fgpu-rdc"))
            .args(&flags.cuda);
        // Two merged instructions then keep one of their lines, rather than none.
        clang.args(["-mllvm", "-pick-merged-source-locations", "-Wno-pass-failed"]);
        // A macro such as N or X would break the headers that clang includes first, so it is defined after them.
        // The same goes for those that announce nvcc's extensions, which make the toolkit include more.
        let is_late = |definition: &&std::ffi::OsString| {
            let name = definition.as_bytes().split(|byte| b"=(".contains(byte)).next().unwrap_or_default();
            name.len() <= 3 || name.starts_with(b"__CUDACC_")
        };
        // Without this, the device's cudaMalloc and its kin are stubs that fail.
        clang.args(flags.relocatable.then_some("-D__CUDACC_RDC__"));
        // Host code that was only ever built by gcc often counts on signed overflow wrapping.
        clang.args(["-Xarch_host", "-fwrapv"]);
        let (late, early): (Vec<_>, Vec<_>) = flags.defines.iter().partition(is_late);
        clang.args(early.into_iter().map(|definition| joined("-D", definition)));
        let (include, late_header) = (self.hook_sources()?.join("include"), out.join("defines.h"));
        fs_err::write(
            &late_header,
            late.iter().map(|definition| definition_line(&definition.to_string_lossy())).collect::<String>(),
        )?;
        let forced = [include.join("nvcc_compat.h"), late_header];
        clang
            .arg(joined("-isystem", include))
            .args(forced.iter().flat_map(|header| ["-include".as_ref(), header.as_os_str()]));
        // nvcc accepts both of these, and gcc's warning options reach here through -Xcompiler.
        clang.args(["-Wno-c++11-narrowing", "-Wno-register", "-Wno-unknown-warning-option"]);
        clang.args(flags.host.iter().flat_map(|flag| ["-Xarch_host".as_ref(), flag.as_os_str()]));
        CudaJobs::ask(clang.arg(source).arg("-o").arg(out.join(OBJECT)), &self.progress)
    }

    fn compile_cuda(
        &self,
        source: &Path,
        unit_name: &str,
        out: &Path,
        phase: impl Fn(&str),
    ) -> Result<Vec<PathBuf>> {
        let scratch = tempfile::tempdir_in(out)?;
        let CudaJobs { device, ptxas, host } = self.cuda_jobs(source, unit_name, out)?;
        let supplied = self.flags.compile.device_code.iter().find(|bitcode| belongs_to(bitcode, source));
        host_half::compile(host, scratch.path(), &self.progress, || {
            let half = self.compile_device_half([device, ptxas], source, supplied, scratch.path(), &phase);
            phase("host code");
            half
        })?;
        Ok([
            dependencies::from_compiler(&scratch.path().join("device.d"))?,
            dependencies::from_compiler(&scratch.path().join("host.d"))?,
            Vec::from_iter(supplied.cloned()),
        ]
        .concat())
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
        fs_err::write(file("device.ptx"), &ptx)?;
        let ptxas = if is_users_hook { ptxas.replace("-g", "-O0") } else { ptxas };
        self.assemble(ptxas.replace(clangs_ptx, file("device.ptx")), register_limit, &file("device.cubin"))?;
        if is_users_hook {
            super::convergence::remove_yields(&file("device.cubin"))?;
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
        let context = Context::create();
        let module = Module::read(&context, bitcode)?;
        instrument::prepare(&module, flags.mode);
        fs_err::write(&prepared, module.bitcode())?;
        let optimiser = front_end.without("-mlink-builtin-bitcode").reading_ir(&prepared);
        self.progress.run(&mut optimiser.with(self.optimiser_flags()).command())
    }

    /// The attribute keeps the optimiser from adding loads that the source does not make. No sanitizer runs.
    fn optimiser_flags(&self) -> &'static [&'static str] {
        let is_checked = self.flags.compile.mode == crate::model::Mode::Check;
        if is_checked { &["-mllvm", "-force-attribute=sanitize_thread"] } else { &[] }
    }

    fn instrument(&self, input: &Path, output: &Path, is_users_hook: bool) -> Result<Instrumented> {
        let flags = &self.flags.compile;
        let context = Context::create();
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
    let reported: std::collections::BTreeSet<_> =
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

fn definition_line(definition: &str) -> String {
    let (name, value) = definition.split_once('=').unwrap_or((definition, "1"));
    format!("#define {name} {value}\n")
}
