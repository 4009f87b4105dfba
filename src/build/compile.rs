//! From one source file to one object file.
//!
//! A CUDA source has two halves, `device_half` and `host_half`, for which clang's driver supplies the command lines.
//! The object is cached under every file that was read, and every place where a new file would have been found first.

use super::driver::Driver;
use super::flags::{CompileFlags, Language};
use super::jobs::CudaJobs;
use super::{Compiler, bitcode, device_half, host_half, shadowing};
use crate::support::{cache, makefile};
use anyhow::{Context, Result};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub const OBJECT: &str = "unit.o";
/// Beside the object: the files that it was made from, each ended by a zero byte.
const HEADERS: &str = "headers";

/// These add to the compilers' search path.
pub const SEARCH_PATH_VARIABLES: [&str; 3] = ["CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH"];

pub struct Compilation<'a> {
    pub compiler: &'a Compiler<'a>,
    pub flags: &'a CompileFlags,
    pub source: &'a Path,
    pub language: Language,
}

/// The files that a compilation read, and where it looked for them.
struct Headers {
    read: Vec<PathBuf>,
    search_path: BTreeSet<PathBuf>,
}

impl Compilation<'_> {
    /// Where the object is in the cache.
    pub fn object(&self) -> Result<PathBuf> {
        let workshop = self.compiler.workshop;
        let unit_name = cache::digest((self.driver().key()?, self.source, self.language));
        // Unpacked first: a header written during the step would look like one saved meanwhile.
        workshop.own_sources()?;
        let environment = SEARCH_PATH_VARIABLES.map(std::env::var_os);
        let results = workshop.cache.step((&unit_name, environment), |out| {
            self.compiler.check()?;
            let task = workshop.progress.task(format!("compiling {}", self.source.display()));
            let show_phase = |phase: &str| task.set_message(format!("({phase})"));
            let headers = match self.language {
                Language::Cuda => self.compile_cuda(&unit_name, out, &show_phase),
                Language::Cxx | Language::C => self.compile_host(out),
            };
            let Headers { read, search_path } =
                headers.with_context(|| format!("cannot compile {}", self.source.display()))?;
            list_files_behind(&read, out)?;
            let looked_for = shadowing::of_headers(&read, &search_path, self.flags)?;
            Ok(cache::Input::list(read, looked_for))
        })?;
        Ok(results.join(OBJECT))
    }

    /// The bitcode that the user gave in place of this source's device code.
    pub fn supplied_bitcode(&self) -> Option<&PathBuf> {
        self.flags.device_code.iter().find(|file| bitcode::belongs_to(file, self.source))
    }

    pub fn is_users_hook(&self) -> bool {
        self.flags.hooks.as_deref() == Some(self.source)
    }

    fn driver(&self) -> Driver<'_> {
        Driver { compiler: self.compiler, flags: self.flags }
    }

    fn compile_host(&self, out: &Path) -> Result<Headers> {
        let list = out.join("host.d");
        let mut compiler = self.driver().for_host_source(self.language)?;
        compiler.arg("-MD").arg("-MF").arg(&list).arg(self.source).arg("-o").arg(out.join(OBJECT));
        self.compiler.workshop.progress.run(&mut compiler)?;
        let mut preprocessor = self.driver().for_host_source(self.language)?;
        let search_path = shadowing::search_path(preprocessor.args(["-E", "/dev/null"]))?;
        Ok(Headers { read: makefile::read_by_compiler(&list)?, search_path })
    }

    fn compile_cuda(&self, unit_name: &str, out: &Path, show_phase: &dyn Fn(&str)) -> Result<Headers> {
        let progress = &self.compiler.workshop.progress;
        let scratch = tempfile::tempdir_in(out)?;
        let scratch = scratch.path();
        let mut driver = self.driver().for_cuda_source(unit_name, out)?;
        driver.arg(self.source).arg("-o").arg(out.join(OBJECT));
        let jobs = CudaJobs::ask(&mut driver, progress)?;
        host_half::compile(jobs.host.clone(), scratch, progress, || {
            let half = device_half::compile(self, &jobs, scratch, show_phase);
            show_phase("host code");
            half
        })?;

        let mut read = makefile::read_by_compiler(&scratch.join(host_half::HEADER_LIST))?;
        match self.supplied_bitcode() {
            Some(file) => read.push(file.clone()),
            None => read.extend(makefile::read_by_compiler(&scratch.join(device_half::HEADER_LIST))?),
        }
        let search_path = shadowing::search_path(&mut jobs.host.preprocessing_nothing().command())?;
        Ok(Headers { read, search_path })
    }
}

/// Notes, beside the object in `out`, the files that it was made from.
pub fn list_files_behind(read: &[PathBuf], out: &Path) -> Result<()> {
    let list = Vec::from_iter(read.iter().flat_map(|header| [header.as_os_str().as_bytes(), b"\0"]));
    fs_err::write(out.join(HEADERS), list.concat())?;
    Ok(())
}

/// The files that an object in the cache was made from.
pub fn files_behind(object: &Path) -> Result<Vec<PathBuf>> {
    let list = fs_err::read(object.with_file_name(HEADERS))?;
    let names = list.split(|&byte| byte == 0).filter(|name| !name.is_empty());
    Ok(names.map(|name| OsStr::from_bytes(name).into()).collect())
}
