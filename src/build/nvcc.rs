//! Ordinary objects and programs from the toolkit's nvcc, cached. Their PTX is instrumented when it is loaded.

use super::flags::{Flags, Language};
use super::{Target, compile, flag_values, shadowing};
use crate::support::command::joined;
use crate::support::{cache, makefile};
use crate::toolchain::{self, Workshop};
use anyhow::{Context, Result, ensure};
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The user's flags that nvcc does not get as they were typed.
const WITHHELD: [&str; 5] = [
    // What to make and where, which each step says for itself.
    "-c --compile -dc --device-c -dw --device-w -dlink --device-link -lib --lib -link --link -o --output-file \
     -odir --output-directory -x --x -optf --options-file --cuda-path",
    "-M -MM --generate-dependencies --generate-nonsystem-dependencies -MD -MMD --generate-dependencies-with-compile \
     --generate-nonsystem-dependencies-with-compile -MP --generate-dependency-targets -MF --dependency-output \
     -MT --dependency-target-name",
    // These have been read, and are given in one spelling.
    "-arch --gpu-architecture --cuda-gpu-arch --offload-arch -gencode --generate-code -code --gpu-code \
     -rdc --relocatable-device-code -fgpu-rdc",
    // These are always given.
    "-g --debug -lineinfo --generate-line-info -cudart --cudart",
    // With these there would be no PTX.
    "-dlto --dlink-time-opt -lto --lto -gen-opt-lto --gen-opt-lto",
];

/// They add to nvcc's command line, or choose its host compiler.
const NVCC_VARIABLES: [&str; 3] = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN"];

pub struct Nvcc<'a> {
    workshop: &'a Workshop,
    flags: &'a Flags,
    target: Target,
    /// What every step gets.
    words: Vec<OsString>,
    /// Stands for all of the above in the cache's keys.
    key: String,
}

impl<'a> Nvcc<'a> {
    pub fn new(workshop: &'a Workshop, flags: &'a Flags, target: Target) -> Result<Nvcc<'a>> {
        let nvcc = workshop.toolkit.tool("nvcc");
        ensure!(nvcc.exists(), "there is no {}; set CUDA_PATH to a whole toolkit", nvcc.display());
        let mut words = users_words(flags);
        words.extend(own_words(flags, target));
        words.extend(["-isystem".into(), workshop.own_sources()?.join("hooks/include").into()]);

        let host_compiler = which::which(flags.compile.chosen_host_compiler().unwrap_or("gcc".into()));
        let tools = (cache::stamp(&nvcc), host_compiler.ok().map(|path| cache::stamp(&path)));
        let environment = (NVCC_VARIABLES.map(std::env::var_os), std::env::current_dir()?);
        let key = cache::digest((&workshop.key, tools, &words, environment));
        Ok(Nvcc { workshop, flags, target, words, key })
    }

    /// Where the object is in the cache.
    pub fn object(&self, source: &Path, language: Language) -> Result<PathBuf> {
        let environment = compile::SEARCH_PATH_VARIABLES.map(std::env::var_os);
        let results = self.workshop.cache.step((&self.key, source, language, environment), |out| {
            self.workshop.toolkit.check_supports(self.target.source)?;
            let _task = self.workshop.progress.task(format!("compiling {} with nvcc", source.display()));
            let read = self.compile(source, language, out);
            let read = read.with_context(|| format!("cannot compile {}", source.display()))?;
            compile::list_files_behind(&read, out)?;
            let looked_for = shadowing::of_headers(&read, &self.search_path()?, &self.flags.compile)?;
            Ok(cache::Input::list(read, looked_for))
        })?;
        Ok(results.join(compile::OBJECT))
    }

    /// Where the program is in the cache. `link_line` has its objects, libraries and linker flags.
    pub fn program(&self, link_line: &[OsString], name: &OsStr) -> Result<PathBuf> {
        let key = (&self.key, link_line, name, std::env::var_os("LIBRARY_PATH"));
        let results = self.workshop.cache.step(key, |out| {
            let _task = self.workshop.progress.task(format!("linking {}", name.display()));
            let scratch = tempfile::tempdir_in(out)?;
            let list = scratch.path().join("inputs.d");
            let mut nvcc = self.linker(link_line, &out.join(name))?;
            for flag in [
                "--enable-new-dtags".into(),
                joined("-rpath=", self.workshop.toolkit.libraries()),
                joined("--dependency-file=", &list),
            ] {
                nvcc.arg("-Xlinker").arg(flag_values::as_one_option(&flag));
            }
            self.workshop.progress.run(&mut nvcc).context("cannot link the program")?;
            let mut read = makefile::read_by_linker(&list)?;
            // The linker also read nvcc's temporary files.
            read.retain(|file| file.is_file());
            let looked_for = shadowing::of_libraries(&read, link_line);
            Ok(cache::Input::list(read, looked_for))
        })?;
        Ok(results.join(name))
    }

    /// Links the relocatable device code in `link_line`, and returns the object that registers it.
    pub fn device_code(&self, link_line: &[OsString], scratch: &Path) -> Result<PathBuf> {
        let object = scratch.join("device-link.o");
        self.workshop.progress.run(self.linker(link_line, &object)?.arg("-dlink"))?;
        Ok(object)
    }

    fn command(&self) -> Command {
        let mut nvcc = Command::new(self.workshop.toolkit.tool("nvcc"));
        nvcc.args(&self.words);
        nvcc
    }

    /// Returns the files that were read.
    fn compile(&self, source: &Path, language: Language, out: &Path) -> Result<Vec<PathBuf>> {
        let list = out.join("unit.d");
        let mut nvcc = self.command();
        nvcc.args(["-c", "-x"]).arg(match language {
            Language::Cuda => "cu",
            Language::Cxx => "c++",
            Language::C => "c",
        });
        nvcc.args(["-MD", "-MT", "unit", "-MF"]).arg(&list);
        self.workshop.progress.run(nvcc.arg(source).arg("-o").arg(out.join(compile::OBJECT)))?;
        let mut read = makefile::read_by_compiler(&list)?;
        // nvcc writes the rule's colon as a word of its own.
        read.retain(|file| file.is_file());
        // The cache must know of the source even if nvcc garbles its name.
        read.push(source.to_owned());
        Ok(read)
    }

    fn linker(&self, link_line: &[OsString], output: &Path) -> Result<Command> {
        let toolkit = &self.workshop.toolkit;
        let mut nvcc = self.command();
        // The line's flags are among the user's words already.
        nvcc.args(link_line.iter().filter(|word| !word.as_encoded_bytes().starts_with(b"-")));
        for directory in [toolkit.runtime_aliases()?, toolkit.libraries(), toolkit.libraries().join("stubs")]
        {
            nvcc.arg("-L").arg(directory);
        }
        nvcc.arg("-o").arg(output);
        Ok(nvcc)
    }

    /// nvcc leaves preprocessing to the host's compiler.
    fn search_path(&self) -> Result<BTreeSet<PathBuf>> {
        let flags = &self.flags.compile;
        let mut preprocessor = match flags.chosen_host_compiler() {
            Some(compiler) => Command::new(compiler),
            None => toolchain::host_compiler()?,
        };
        preprocessor.args(flags.include_directories.iter().map(|directory| joined("-I", directory)));
        preprocessor.args(flags.common.iter().filter(|flag| flag.as_encoded_bytes().starts_with(b"-i")));
        for folder in ["include", "include/cccl"] {
            preprocessor.arg(joined("-I", self.workshop.toolkit.root.join(folder)));
        }
        shadowing::search_path(preprocessor.args(["-x", "c++", "-E", "/dev/null"]))
    }
}

/// The user's flags, with those that only clang spells so put in nvcc's terms.
fn users_words(flags: &Flags) -> Vec<OsString> {
    let is_withheld =
        |name: &str| WITHHELD.iter().flat_map(|names| names.split(' ')).any(|other| other == name);
    let mut words = Vec::new();
    for (name, value) in &flags.as_typed {
        match *name {
            _ if is_withheld(name) => continue,
            "-fopenmp" | "-pthread" => words.extend(["-Xcompiler".into(), name.into()]),
            "-Xcuda-ptxas" => words.push("-Xptxas".into()),
            _ => words.push(name.into()),
        }
        words.extend(value.clone());
    }
    words
}

/// What instrumenting at load needs: PTX, lines, and a runtime that the shim can get in front of.
fn own_words(flags: &Flags, target: Target) -> Vec<OsString> {
    let mut words = Vec::from(["-g", "-cudart", "shared"].map(OsString::from));
    words.push(if flags.compile.device_debug { "-G" } else { "-lineinfo" }.into());
    if flags.compile.relocatable {
        words.push("-rdc=true".into());
    }
    let ptx = target.source.to_string().replace("sm_", "compute_");
    words.push(format!("-gencode=arch={ptx},code=[{},{ptx}]", target.machine).into());
    words
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::build::flag_table::look_up;

    #[test]
    fn nvcc_gets_the_users_flags_in_its_own_terms() {
        let line = "-O3 a.cu -DA=1,B -arch=sm_80 -c -o a.o --use_fast_math -fopenmp -Wall -Wl,-z,now -cudart static -lm";
        let flags = Flags::parse(line.split(' ').map(OsString::from)).unwrap();
        let expected = r"-O 3 -D A=1,B --use_fast_math -Xcompiler -fopenmp -Xcompiler -Wall -Xcompiler -Wl\,-z\,now -l m";
        assert_eq!(users_words(&flags), Vec::from_iter(expected.split(' ')));
    }

    #[test]
    fn what_is_withheld_is_in_the_table() {
        for name in WITHHELD.iter().flat_map(|names| names.split(' ')) {
            assert_eq!(look_up(name.as_ref()).map(|known| known.name), Some(name));
        }
    }
}
