//! Joining device code with the hook library, and objects into a program.

use super::flags::{Input, joined};
use super::support::Library;
use super::{Builder, dependencies, link_errors, shadowing};
use anyhow::{Context, Result};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

impl Builder {
    /// The inputs in their order, with objects for sources, and the user's hook last.
    pub(super) fn link_line(&self) -> Result<Vec<OsString>> {
        let mut objects = self.objects()?.into_iter();
        let hook = self
            .flags
            .compile
            .hooks
            .as_ref()
            .map(|source| self.compile(source, super::flags::Language::Cuda))
            .transpose()?;
        let words = self.flags.inputs.iter().filter_map(|input| match input {
            Input::Source(..) => objects.next().map(Into::into),
            Input::Binary(path) => Some(path.into()),
            Input::LinkerFlag(flag) => Some(flag.clone()),
        });
        Ok(words.chain(hook.map(Into::into)).collect())
    }

    /// `-dlink`.
    pub fn device_link(&self, output: &Path) -> Result<()> {
        let scratch = tempfile::tempdir()?;
        crate::support::output::copy_file(&self.link_device_code(&self.link_line()?, scratch.path())?, output)
    }

    /// `-lib`.
    pub fn archive(&self, output: &Path) -> Result<()> {
        let scratch = tempfile::tempdir()?;
        let archive = scratch.path().join("library.a");
        let objects = self.link_line()?.into_iter().filter(|word| !word.as_encoded_bytes().starts_with(b"-"));
        self.progress.run(Command::new("ar").arg("qcs").arg(&archive).args(objects))?;
        crate::support::output::copy_file(&archive, output)
    }

    pub(super) fn link(&self, words: &[OsString], name: &OsStr) -> Result<PathBuf> {
        let key = (
            &self.tools_key,
            super::cache::stamp(&std::env::current_exe()?),
            self.host_compiler_stamp(),
            self.target,
            &self.flags.compile,
            std::env::current_dir()?,
            &words,
            name,
            std::env::var_os("LIBRARY_PATH"),
        );
        let results = self.cache.step(key, |out| {
            let _task = self.progress.task(format!("linking {}", name.display()));
            let scratch = tempfile::tempdir_in(out)?;
            // Objects and libraries from elsewhere may hold relocatable device code whatever this command's flags say.
            let all_compiled_here = self.flags.inputs.iter().all(|input| matches!(input, Input::Source(..)));
            let device_code = (self.flags.compile.relocatable || !all_compiled_here)
                .then(|| self.link_device_code(words, scratch.path()))
                .transpose()?;
            let (libraries, inputs) = (self.toolkit.libraries(), scratch.path().join("inputs.d"));
            let mut clang = self.host_compiler();
            clang
                .arg(joined("-L", self.toolkit.runtime_aliases()?))
                .args(device_code)
                .args(words)
                .arg("-o")
                .arg(out.join(name));
            // The shared runtime is what lets `run` put the shim in front of it.
            clang
                .arg(joined("-L", &libraries))
                .arg(joined("-L", libraries.join("stubs")))
                .arg("-lcudadevrt")
                .arg(self.toolkit.runtime())
                .args(["-pthread", "-ldl", "-lrt"]);
            clang.args(["-Xlinker", "--enable-new-dtags", "-Xlinker"]).arg(joined("-rpath=", &libraries));
            self.progress
                .run(clang.arg("-Xlinker").arg(joined("--dependency-file=", &inputs)))
                .context("cannot link the program")?;
            let read = dependencies::from_linker(&inputs)?;
            let looked_for = shadowing::of_libraries(&read, words);
            Ok(super::cache::Input::list(read, looked_for))
        })?;
        Ok(results.join(name))
    }

    /// Without relocatable device code, each unit gets its own copy of the hooks, so its object is complete.
    pub(super) fn link_unit_with_hooks(&self, cubin: &Path, linked: &Path, kernels: &[String]) -> Result<()> {
        self.run_nvlink(self.nvlink(linked, false)?.arg(cubin))?;
        self.mend_debug_info(linked, kernels)
    }

    pub(super) fn pack_fatbin(&self, cubin: &Path, fatbin: &Path) -> Result<()> {
        self.progress
            .run(self.fatbinary(cubin).arg(joined("--create=", fatbin.file_name().unwrap_or_default())))
    }

    /// Links the relocatable device code in `inputs` as nvcc does, and returns the object that registers it.
    fn link_device_code(&self, inputs: &[OsString], scratch: &Path) -> Result<PathBuf> {
        let (cubin, object) = (scratch.join("linked.cubin"), scratch.join("device-link.o"));
        // A build system may give the mode only to the compiler.
        let is_checked = |input: &OsString| {
            std::fs::read(input)
                .is_ok_and(|bytes| memchr::memmem::find(&bytes, b"__cudainstr_check").is_some())
        };
        let mut nvlink = self.nvlink(
            &cubin,
            inputs
                .iter()
                .filter(|input| {
                    input.as_encoded_bytes().ends_with(b".o") || input.as_encoded_bytes().ends_with(b".a")
                })
                .any(is_checked),
        )?;
        nvlink
            .arg("--register-link-binaries")
            .arg(scratch.join("registrations.c"))
            .arg(joined("-L", self.toolkit.libraries()));
        let is_for_device = |word: &&OsString| match word.as_encoded_bytes() {
            [b'-', b'L', ..] => true,
            [b'-', b'l', name @ ..] => {
                ![&b"cudart"[..], b"cudart_static", b"cudadevrt", b"rt", b"dl", b"pthread"].contains(&name)
            }
            name => name.ends_with(b".o") || name.ends_with(b".a"),
        };
        self.run_nvlink(nvlink.args(inputs.iter().filter(is_for_device)).arg("-lcudadevrt"))?;
        let entries = inputs
            .iter()
            .flat_map(|input| crate::image::embedded::read(input.as_ref(), |_| true).unwrap_or_default());
        self.mend_debug_info(&cubin, &Vec::from_iter(entries.flat_map(|entry| entry.unit.kernels)))?;
        forget_bare_cubins(&scratch.join("registrations.c"))?;
        self.progress.run(self.fatbinary(&cubin).args(["-link", "--embedded-fatbin=fatbin.c"]))?;
        let mut clang = self.clang.command();
        clang.args([
            "-c",
            "-w",
            "-fPIC",
            "-x",
            "c++",
            r#"-DFATBINFILE="fatbin.c""#,
            r#"-DREGISTERLINKBINARYFILE="registrations.c""#,
        ]);
        clang.args([
            "-D__NV_EXTRA_INITIALIZATION=",
            "-D__NV_EXTRA_FINALIZATION=",
            "-D__CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__",
        ]);
        clang.arg(joined("-I", scratch)).arg(joined("-I", self.toolkit.root.join("include")));
        self.progress.run(clang.arg(self.toolkit.tool("crt/link.stub")).arg("-o").arg(&object))?;
        Ok(object)
    }

    fn nvlink(&self, output: &Path, has_checked_inputs: bool) -> Result<Command> {
        let mut nvlink = Command::new(self.toolkit.tool("nvlink"));
        nvlink
            .args([
                "-m64",
                "-cpu-arch=X86_64",
                "--suppress-stack-size-warning",
                "-arch",
                &self.target.machine.to_string(),
            ])
            .args(self.flags.compile.device_debug.then_some("-g"));
        if has_checked_inputs || self.flags.compile.mode == citrace::model::Mode::Check {
            nvlink.arg(self.hook_library(Library::Checks)?);
        }
        nvlink.arg(self.hook_library(Library::Common)?).arg("-o").arg(output);
        Ok(nvlink)
    }

    fn run_nvlink(&self, nvlink: &mut Command) -> Result<()> {
        self.progress.run_explained(nvlink, |messages| {
            link_errors::explain(
                messages,
                self.flags.compile.relocatable || self.flags.sources().next().is_none(),
            )
        })
    }

    /// fatbinary splits its arguments at commas, so it runs where the files are and is given bare names.
    fn fatbinary(&self, cubin: &Path) -> Command {
        let machine = self.target.machine.to_string();
        let mut fatbinary = Command::new(self.toolkit.tool("fatbinary"));
        fatbinary
            .current_dir(cubin.parent().unwrap_or(cubin))
            .args(["-64", "--compress=false"])
            .args(self.flags.compile.device_debug.then_some("-g"));
        fatbinary.arg(joined(
            &format!("--image3=kind=elf,sm={},file=", machine.trim_start_matches("sm_")),
            cubin.file_name().unwrap_or_default(),
        ));
        fatbinary
    }
}

/// nvlink expects each of its inputs to register itself from host code, which a bare cubin does not have.
fn forget_bare_cubins(registrations: &Path) -> Result<()> {
    let text = fs_err::read_to_string(registrations)?;
    let objects: Vec<_> = text
        .lines()
        .filter(|line| line.starts_with("DEFINE_REGISTER_FUNC") && !line.ends_with("_cubin)"))
        .collect();
    Ok(fs_err::write(
        registrations,
        format!("#define NUM_PRELINKED_OBJECTS {}\n{}\n", objects.len(), objects.join("\n")),
    )?)
}
