//! Every compiler flag that cudainstr knows by name, and what it does. A test holds it to `nvcc --help`.

use super::flag_values::{boolean, definitions, names, options, paths};
use super::flags::{Action, Flags, Input, Language};
use crate::support::command::joined;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

#[derive(Clone, Copy, PartialEq)]
pub enum Takes {
    Nothing,
    /// `-flag value` or `-flag=value`.
    Value,
    /// Those, or `-Fvalue`.
    Attached,
}

#[derive(Clone, Copy)]
pub enum Effect {
    Applies(fn(&mut Flags, &OsStr)),
    /// The same, for a value that can be wrong.
    Checks(fn(&mut Flags, &OsStr) -> Result<(), String>),
    Ignored,
    /// With the reason, and what to do.
    Refused(&'static str),
}

/// Each entry starts with its names, separated by spaces.
#[rustfmt::skip]
const TABLE: &[(&str, Takes, Effect)] = {
    use {Effect::*, Takes::*};
    &[
        // What to make.
        ("-c --compile", Nothing, Applies(|flags, _| flags.action = Action::Compile)),
        ("-dc --device-c", Nothing, Applies(|flags, _| compile_only(flags, true))),
        ("-dw --device-w", Nothing, Applies(|flags, _| compile_only(flags, false))),
        ("-dlink --device-link", Nothing, Applies(|flags, _| flags.action = Action::DeviceLink)),
        ("-lib --lib", Nothing, Applies(|flags, _| flags.action = Action::Archive)),
        ("-shared --shared", Nothing, Applies(|flags, _| flags.add_linker_flag("-shared".into()))),
        ("-M -MM --generate-dependencies --generate-nonsystem-dependencies", Nothing,
         Applies(|flags, _| flags.action = Action::ListDependencies)),
        ("-MD -MMD --generate-dependencies-with-compile --generate-nonsystem-dependencies-with-compile", Nothing,
         Applies(|flags, _| flags.dependencies.wanted = true)),
        ("-MP --generate-dependency-targets", Nothing, Applies(|flags, _| flags.dependencies.phony_targets = true)),
        ("-MF --dependency-output", Attached, Applies(|flags, path| flags.dependencies.file = Some(path.into()))),
        ("-MT --dependency-target-name", Attached, Applies(|flags, name| flags.dependencies.target = Some(name.into()))),
        ("-o --output-file", Value, Applies(|flags, path| flags.output = Some(path.into()))),
        ("-odir --output-directory", Value, Applies(|flags, path| flags.output_directory = path.into())),
        ("-x --x", Value, Checks(set_language)),
        ("-optf --options-file", Value, Checks(read_option_files)),

        // The preprocessor and the language.
        ("-I --include-path", Attached, Applies(|flags, list| flags.compile.include_directories.extend(paths(list)))),
        ("-isystem --system-include", Attached, Applies(add_system_directories)),
        ("-include --pre-include", Value, Applies(|flags, list| flags.compile.forced_headers.extend(paths(list)))),
        ("-D --define-macro", Attached, Applies(|flags, list| flags.compile.defines.extend(definitions(list)))),
        ("-U --undefine-macro", Attached, Applies(undefine)),
        ("-std --std", Value, Applies(|flags, name| flags.compile.common.push(joined("-std=", name)))),
        ("-ftemplate-depth --ftemplate-depth", Value,
         Applies(|flags, limit| flags.compile.common.push(joined("-ftemplate-depth=", limit)))),
        ("-ftemplate-backtrace-limit --ftemplate-backtrace-limit", Value,
         Applies(|flags, limit| flags.compile.common.push(joined("-ftemplate-backtrace-limit=", limit)))),
        ("-extended-lambda --extended-lambda -expt-extended-lambda --expt-extended-lambda", Nothing,
         Applies(|flags, _| flags.compile.defines.push("__CUDACC_EXTENDED_LAMBDA__".into()))),
        ("-expt-relaxed-constexpr --expt-relaxed-constexpr", Nothing,
         Applies(|flags, _| flags.compile.defines.push("__CUDACC_RELAXED_CONSTEXPR__".into()))),
        ("-default-stream --default-stream", Value, Checks(set_default_stream)),
        ("-w --disable-warnings", Nothing, Applies(|flags, _| flags.compile.common.push("-w".into()))),
        ("-Wreorder --Wreorder", Nothing, Applies(|flags, _| flags.compile.common.push("-Wreorder".into()))),
        ("-Wno-deprecated-declarations --Wno-deprecated-declarations", Nothing,
         Applies(|flags, _| flags.compile.common.push("-Wno-deprecated-declarations".into()))),

        // For which GPU, and how.
        ("-G --device-debug", Nothing, Applies(|flags, _| flags.compile.device_debug = true)),
        ("-dopt --dopt", Value, Applies(|flags, setting| flags.optimise_despite_debug = setting == "on")),
        ("-arch --gpu-architecture --cuda-gpu-arch --offload-arch", Value, Checks(add_architectures)),
        ("-gencode --generate-code", Value, Checks(add_generated_code)),
        ("--cuda-path", Value, Applies(|flags, path| flags.cuda_path = Some(path.into()))),
        ("-rdc --relocatable-device-code", Value, Checks(set_relocatable)),
        ("-fgpu-rdc", Nothing, Applies(|flags, _| flags.compile.relocatable = true)),
        ("-maxrregcount --maxrregcount", Value, Checks(set_max_registers)),
        ("-use_fast_math --use_fast_math", Nothing,
         Applies(|flags, _| flags.compile.cuda.extend([FLUSH_DENORMALS, APPROXIMATE].map(OsString::from)))),
        ("-ftz --ftz", Value, Checks(set_flushing)),
        ("-fmad --fmad", Value, Checks(set_contraction)),
        ("-Xptxas --ptxas-options -Xcuda-ptxas", Value, Checks(add_ptxas_flags)),

        // For the host's compiler and linker.
        ("-O --optimize", Attached, Applies(|flags, level| flags.compile.host_optimisation = Some(joined("-O", level)))),
        ("-m --machine", Value, Checks(check_machine)),
        ("-ccbin --compiler-bindir", Value, Applies(|flags, path| flags.compile.host_compiler = Some(path.into()))),
        ("-Xcompiler --compiler-options", Value, Checks(add_host_flags)),
        ("-fopenmp", Nothing, Applies(|flags, _| flags.add_host_flag("-fopenmp".into()))),
        ("-pg --profile", Nothing, Applies(|flags, _| flags.add_host_flag("-pg".into()))),
        ("-forward-unknown-to-host-compiler --forward-unknown-to-host-compiler -forward-unknown-to-host-linker \
          --forward-unknown-to-host-linker -forward-unknown-opts --forward-unknown-opts", Nothing,
         Applies(|flags, _| flags.forwards_unknown = true)),
        ("-Xlinker --linker-options", Value, Checks(add_linker_flags)),
        ("-L --library-path", Attached, Applies(add_library_directories)),
        ("-l --library", Attached, Applies(add_libraries)),

        // What cudainstr does anyway.
        ("-g --debug -lineinfo --generate-line-info -m64 --m64 -link --link -pthread -no-compress --no-compress \
          -allow-unsupported-compiler --allow-unsupported-compiler", Nothing, Ignored),
        // It builds all kernels for one architecture, links them itself, and needs the shared runtime.
        ("-nodlink --no-device-link -reloc-ptx --relocatable-ptx -keep-device-functions --keep-device-functions",
         Nothing, Ignored),
        ("-code --gpu-code -e --entries -cudart --cudart -cudadevrt --cudadevrt -arbin --archiver-binary", Value, Ignored),
        // Tuning of nvcc's own optimiser and code generator, without which a correct program stays correct.
        ("-dlto --dlink-time-opt -lto --lto -gen-opt-lto --gen-opt-lto -restrict --restrict -extra-device-vectorization \
          --extra-device-vectorization -noeh --no-exceptions -nohdinitlist --no-host-device-initializer-list \
          -nohdmoveforward --no-host-device-move-forward", Nothing, Ignored),
        ("-Ofc --Ofast-compile -prec-div --prec-div -prec-sqrt --prec-sqrt -jtd --jump-table-density \
          -device-stack-protector --device-stack-protector -static-global-template-stub --static-global-template-stub \
          -device-entity-has-hidden-visibility --device-entity-has-hidden-visibility -frandom-seed --frandom-seed \
          -compress-mode --compress-mode -Xfatbin -Xcudafe -Xcicc -Xnvlink --nvlink-options", Value, Ignored),
        // How nvcc runs its steps, and what it keeps or tells of them.
        ("-v --verbose -keep --keep -save-temps --save-temps -objtemp --objdir-as-tempdir -src-in-ptx --source-in-ptx \
          -res-usage --resource-usage -jobserver --jobserver -noprof --dont-use-profile", Nothing, Ignored),
        ("-t --threads", Attached, Checks(check_thread_count)),
        ("-split-compile --split-compile -split-compile-extended --split-compile-extended -keep-dir --keep-dir \
          -time --time -fdevice-time-trace --fdevice-time-trace -opt-info --optimization-info -ldir \
          --libdevice-directory -target-dir --target-directory", Value, Ignored),
        // nvcc's own diagnostics. `-Werror` is here only with their kinds: see `is_clangs_werror`.
        ("-Wno-deprecated-gpu-targets --Wno-deprecated-gpu-targets -Wdefault-stream-launch --Wdefault-stream-launch \
          -Wmissing-launch-bounds --Wmissing-launch-bounds -Wext-lambda-captures-this --Wext-lambda-captures-this \
          -err-no --display-error-number -no-err-no --no-display-error-number", Nothing, Ignored),
        ("-Werror --Werror -diag-error --diag-error -diag-suppress --diag-suppress -diag-warn --diag-warn \
          -brief-diag --brief-diagnostics", Value, Ignored),
        // For Windows and 32-bit hosts.
        ("-use-local-env --use-local-env -force-cl-env-setup --force-cl-env-setup --no-align-double", Nothing, Ignored),
        ("-idp --input-drive-prefix -ddp --dependency-drive-prefix -dp --drive-prefix", Value, Ignored),

        ("-ptx --ptx -cubin --cubin -fatbin --fatbin -optix-ir --optix-ir -ltoir --ltoir -cuda --cuda -E --preprocess \
          -fdevice-syntax-only --fdevice-syntax-only", Nothing,
         Refused("cudainstr makes only objects, libraries and programs; use nvcc for PTX, cubins, fat binaries and preprocessed text")),
        ("-run --run", Nothing, Refused("use `cudainstr run` to build and run a program")),
        ("-run-args --run-args", Value, Refused("use `cudainstr run`, with the program's arguments after --")),
        ("-sanitize --sanitize", Value, Refused("it is for Compute Sanitizer; leave it out, and use `cudainstr check`")),
        ("-astoolspatch --compile-as-tools-patch", Nothing, Refused("a tool's patch cannot be instrumented; build it with nvcc")),
        ("-ewp --extensible-whole-program", Nothing, Refused("clang has no such mode; use -rdc=true")),
        ("-r --relocatable-link -aug-hls --augment-host-linker-script", Nothing, Refused(NO_PARTIAL_LINK)),
        ("-hls --host-linker-script", Value, Refused(NO_PARTIAL_LINK)),
        ("-Xarchive --archive-options", Value, Refused("-lib takes no options; compile with -c, and run ar yourself")),
        ("-dryrun --dryrun -clean --clean-targets", Nothing,
         Refused("cudainstr has other steps and temporary files than nvcc; leave it out")),
        ("-qpp-config --qpp-config", Nothing, Refused("it is for QNX, and cudainstr builds for Linux")),
        (QUESTIONS, Nothing, Refused("it is a question, which `cudainstr cc` answers when it is given alone")),
    ]
};

/// The flags that ask nvcc about itself.
pub const QUESTIONS: &str = "-V --version -code-ls --list-gpu-code -arch-ls --list-gpu-arch";

const NO_PARTIAL_LINK: &str =
    "cudainstr makes no partial links or linker scripts; use -dlink, -lib or a whole link";
const FLUSH_DENORMALS: &str = "-fgpu-flush-denormals-to-zero";
const APPROXIMATE: &str = "-fgpu-approx-transcendentals";

/// A word that the table knows.
pub struct Known<'w> {
    pub name: &'static str,
    pub takes: Takes,
    pub effect: Effect,
    /// The value, if it is part of the word.
    pub attached: Option<&'w OsStr>,
}

/// The longest name wins, so that `-lineinfo` is not `-l ineinfo`.
pub fn look_up(word: &OsStr) -> Option<Known<'_>> {
    let candidates = TABLE.iter().flat_map(|&(names, takes, effect)| {
        names.split(' ').filter_map(move |name| {
            let value = match word.as_bytes().strip_prefix(name.as_bytes())? {
                [] => None,
                [b'=', value @ ..] if takes != Takes::Nothing => Some(value),
                value if takes == Takes::Attached && !name.starts_with("--") => Some(value),
                _ => return None,
            };
            Some(Known { name, takes, effect, attached: value.map(OsStr::from_bytes) })
        })
    });
    candidates.max_by_key(|known| known.name.len())
}

/// nvcc's `-Werror` names kinds of its own warnings. clang's stands alone, or names one of clang's.
pub fn is_clangs_werror(known: &Known, next_word: Option<&OsStr>) -> bool {
    const KINDS: [&str; 7] = [
        "all-warnings",
        "cross-execution-space-call",
        "default-stream-launch",
        "deprecated-declarations",
        "ext-lambda-captures-this",
        "missing-launch-bounds",
        "reorder",
    ];
    let is_nvccs = |list| names(list).iter().all(|name| KINDS.iter().any(|kind| name == kind));
    known.name == "-Werror" && !known.attached.or(next_word).is_some_and(is_nvccs)
}

fn compile_only(flags: &mut Flags, relocatable: bool) {
    flags.action = Action::Compile;
    flags.compile.relocatable = relocatable;
}

fn set_language(flags: &mut Flags, name: &OsStr) -> Result<(), String> {
    flags.language = Some(match name.to_str() {
        Some("cu" | "cuda") => Language::Cuda,
        Some("c++") => Language::Cxx,
        Some("c") => Language::C,
        _ => return Err("-x takes cu, c++ or c".into()),
    });
    Ok(())
}

fn read_option_files(flags: &mut Flags, list: &OsStr) -> Result<(), String> {
    for path in paths(list) {
        flags.read_option_file(&path)?;
    }
    Ok(())
}

fn add_system_directories(flags: &mut Flags, list: &OsStr) {
    flags.compile.common.extend(paths(list).iter().map(|path| joined("-isystem", path)));
}

fn undefine(flags: &mut Flags, list: &OsStr) {
    for name in names(list) {
        flags.compile.undefine(&name);
    }
}

pub const PER_THREAD_STREAMS: &str = "CUDA_API_PER_THREAD_DEFAULT_STREAM";

fn set_default_stream(flags: &mut Flags, kind: &OsStr) -> Result<(), String> {
    match kind.to_str() {
        Some("per-thread") => flags.compile.defines.push(PER_THREAD_STREAMS.into()),
        Some("legacy" | "null") => {}
        _ => return Err("--default-stream takes legacy, null or per-thread".into()),
    }
    Ok(())
}

fn add_architectures(flags: &mut Flags, list: &OsStr) -> Result<(), String> {
    // Without an architecture, cudainstr builds for the GPU that is there.
    for name in
        list.to_string_lossy().split(',').filter(|name| !["native", "all", "all-major"].contains(name))
    {
        flags.architectures.push(name.parse()?);
    }
    Ok(())
}

fn add_generated_code(flags: &mut Flags, specification: &OsStr) -> Result<(), String> {
    let parts = names(specification);
    let name = parts
        .iter()
        .find_map(|part| part.as_bytes().strip_prefix(b"arch="))
        .ok_or("write -gencode as arch=compute_90,code=sm_90")?;
    add_architectures(flags, OsStr::from_bytes(name))
}

fn set_relocatable(flags: &mut Flags, on: &OsStr) -> Result<(), String> {
    flags.compile.relocatable = boolean(on)?;
    Ok(())
}

fn set_max_registers(flags: &mut Flags, count: &OsStr) -> Result<(), String> {
    let count = count.to_string_lossy().parse().map_err(|_| "-maxrregcount takes a number")?;
    flags.compile.max_registers = Some(count);
    Ok(())
}

fn set_flushing(flags: &mut Flags, on: &OsStr) -> Result<(), String> {
    if boolean(on)? {
        flags.compile.cuda.push(FLUSH_DENORMALS.into());
    }
    Ok(())
}

fn set_contraction(flags: &mut Flags, on: &OsStr) -> Result<(), String> {
    if !boolean(on)? {
        flags.compile.cuda.push("-ffp-contract=off".into());
    }
    Ok(())
}

fn add_ptxas_flags(flags: &mut Flags, list: &OsStr) -> Result<(), String> {
    flags.compile.ptxas.extend(options(list)?);
    Ok(())
}

fn check_machine(_: &mut Flags, bits: &OsStr) -> Result<(), String> {
    if bits == "64" { Ok(()) } else { Err("--machine takes only 64".into()) }
}

fn check_thread_count(_: &mut Flags, count: &OsStr) -> Result<(), String> {
    match count.to_string_lossy().parse::<u32>() {
        Ok(_) => Ok(()),
        Err(_) => Err(format!("-t takes a number of threads, and `{}` is none", count.display())),
    }
}

fn add_host_flags(flags: &mut Flags, list: &OsStr) -> Result<(), String> {
    for word in options(list)? {
        flags.add_host_flag(word);
    }
    Ok(())
}

fn add_linker_flags(flags: &mut Flags, list: &OsStr) -> Result<(), String> {
    for word in options(list)? {
        flags.add_linker_flag(joined("-Wl,", word));
    }
    Ok(())
}

fn add_library_directories(flags: &mut Flags, list: &OsStr) {
    flags.inputs.extend(paths(list).iter().map(|path| Input::LinkerFlag(joined("-L", path))));
}

fn add_libraries(flags: &mut Flags, list: &OsStr) {
    flags.inputs.extend(names(list).iter().map(|name| Input::LinkerFlag(joined("-l", name))));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::toolchain::Toolkit;

    #[test]
    fn every_flag_of_nvcc_is_in_the_table() {
        let nvcc = Toolkit::find(None).unwrap().tool("nvcc");
        let help = std::process::Command::new(nvcc).arg("--help").output().unwrap().stdout;
        let help = String::from_utf8(help).unwrap();
        // Such as `--output-file <file>   (-o)`.
        let headings = Vec::from_iter(help.lines().filter(|line| line.starts_with("--")));
        assert!(headings.len() > 100, "{help}");
        for heading in headings {
            let words = Vec::from_iter(heading.split_whitespace());
            let (long, short) = (words[0], words[words.len() - 1].trim_matches(['(', ')']));
            // cudainstr has a help of its own, and nvcc's forgets that -MF takes a file.
            if long == "--help" {
                continue;
            }
            let takes_value = words.len() > 2 || short == "-MF";
            for name in [long, short] {
                let known = look_up(name.as_ref()).unwrap_or_else(|| panic!("the table lacks {name}"));
                assert_eq!((known.name, known.takes != Takes::Nothing), (name, takes_value));
            }
        }
    }

    #[test]
    fn no_name_is_in_the_table_twice() {
        let mut seen = std::collections::BTreeSet::new();
        for name in TABLE.iter().flat_map(|(names, ..)| names.split(' ')) {
            assert!(name.starts_with('-') && seen.insert(name), "`{name}`");
        }
    }
}
