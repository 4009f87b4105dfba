//! Every compiler flag that cudainstr knows by name, and what it does.

use super::flags::{Action, Flags, Input, Language, joined};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

#[derive(Clone, Copy, PartialEq)]
pub enum Takes {
    Nothing,
    /// `-flag value` or `-flag=value`.
    Value,
    /// Those, or `-Fvalue`.
    Attached,
}

pub type Handler = fn(&mut Flags, &OsStr) -> Result<(), String>;

/// The last entries are prefixes of earlier ones, so the order matters.
#[rustfmt::skip]
pub const TABLE: &[(&[&str], Takes, Handler)] = {
    use Takes::*;
    &[
        // What to make.
        (&["-c", "--compile"], Nothing, |flags, _| Ok(flags.action = Action::Compile)),
        (&["-dc", "--device-c"], Nothing, |flags, _| Ok((flags.action, flags.compile.relocatable) = (Action::Compile, true))),
        (&["-dlink", "--device-link"], Nothing, |flags, _| Ok(flags.action = Action::DeviceLink)),
        (&["-lib", "--lib"], Nothing, |flags, _| Ok(flags.action = Action::Archive)),
        (&["-shared", "--shared"], Nothing, |flags, _| Ok(flags.inputs.push(Input::LinkerFlag("-shared".into())))),
        (&["-M", "-MM", "--generate-dependencies"], Nothing, |flags, _| Ok(flags.action = Action::ListDependencies)),
        (&["-MD", "-MMD", "--generate-dependencies-with-compile"], Nothing, |flags, _| Ok(flags.dependencies.wanted = true)),
        (&["-MP", "--generate-dependency-targets"], Nothing, |flags, _| Ok(flags.dependencies.phony_targets = true)),
        (&["-MF", "--dependency-output"], Attached, |flags, path| Ok(flags.dependencies.file = Some(path.into()))),
        (&["-MT", "--dependency-target-name"], Attached, |flags, name| Ok(flags.dependencies.target = Some(name.into()))),
        (&["-ptx", "--ptx", "-cubin", "--cubin", "-fatbin", "--fatbin", "-optix-ir", "-E"], Nothing,
         |_, _| Err("cudainstr makes only objects, libraries and programs; use nvcc for PTX, cubins, fat binaries and preprocessed text".into())),
        (&["-x", "--x"], Value, set_language),
        (&["--options-file", "-optf"], Value, |flags, paths| list(paths).iter().try_for_each(|path| flags.read_option_file(path.as_ref()))),

        // For which GPU, and how.
        (&["-G", "--device-debug"], Nothing, |flags, _| Ok(flags.compile.device_debug = true)),
        (&["-arch", "--gpu-architecture", "--cuda-gpu-arch", "--offload-arch"], Value, add_architectures),
        (&["-gencode", "--generate-code"], Value, add_generated_code),
        (&["--cuda-path"], Value, |flags, path| Ok(flags.cuda_path = Some(path.into()))),
        (&["-rdc", "--relocatable-device-code"], Value, |flags, on| Ok(flags.compile.relocatable = boolean(on)?)),
        (&["-fgpu-rdc"], Nothing, |flags, _| Ok(flags.compile.relocatable = true)),
        (&["-maxrregcount", "--maxrregcount"], Value, set_max_registers),
        (&["-use_fast_math", "--use_fast_math"], Nothing,
         |flags, _| Ok(flags.compile.cuda.extend(FAST_MATH.iter().map(OsString::from)))),
        (&["-ftz", "--ftz"], Value, |flags, on| Ok(flags.compile.cuda.extend(boolean(on)?.then(|| FAST_MATH[0].into())))),
        (&["-fmad", "--fmad"], Value, set_contraction),
        (&["-default-stream", "--default-stream"], Value,
         |flags, kind| Ok(flags.compile.defines.extend((kind == "per-thread").then(|| "CUDA_API_PER_THREAD_DEFAULT_STREAM".into())))),
        (&["-extended-lambda", "--extended-lambda", "-expt-extended-lambda", "--expt-extended-lambda"], Nothing,
         |flags, _| Ok(flags.compile.defines.push("__CUDACC_EXTENDED_LAMBDA__".into()))),
        (&["-expt-relaxed-constexpr", "--expt-relaxed-constexpr"], Nothing,
         |flags, _| Ok(flags.compile.defines.push("__CUDACC_RELAXED_CONSTEXPR__".into()))),

        // For other tools.
        (&["-Xcompiler", "--compiler-options"], Value, |flags, words| Ok(list(words).into_iter().for_each(|word| flags.add_host_flag(word)))),
        (&["-Xptxas", "--ptxas-options", "-Xcuda-ptxas"], Value, |flags, words| Ok(flags.compile.ptxas.extend(list(words)))),
        (&["-Xlinker", "--linker-options"], Value,
         |flags, words| Ok(flags.inputs.extend(list(words).iter().map(|word| Input::LinkerFlag(joined("-Wl,", word)))))),
        (&["-ccbin", "--compiler-bindir"], Value, |flags, path| Ok(flags.compile.host_compiler = Some(path.into()))),
        (&["-fopenmp"], Nothing, |flags, _| Ok(flags.add_host_flag("-fopenmp".into()))),

        // Flags that ask for what cudainstr does anyway, or that tune steps of nvcc which it does not have.
        (&["-g", "--debug", "-lineinfo", "--generate-line-info", "-m64", "--m64", "-forward-unknown-to-host-compiler",
           "--forward-unknown-to-host-compiler", "-forward-unknown-to-host-linker", "-Wno-deprecated-gpu-targets",
           "--Wno-deprecated-gpu-targets", "-keep", "--keep", "-v", "--verbose", "-res-usage", "--resource-usage", "-src-in-ptx",
           "-allow-unsupported-compiler", "--allow-unsupported-compiler", "-restrict", "--restrict", "-link", "--link",
           "-pthread", "-no-compress", "--no-compress", "-dlto", "--dlink-time-opt"], Nothing, |_, _| Ok(())),
        (&["-code", "--gpu-code", "-cudart", "--cudart", "-cudadevrt", "--cudadevrt", "-t", "--threads", "--split-compile", "-Xfatbin",
           "-Xcudafe", "-Xnvlink", "--diag-suppress", "-diag-suppress", "--keep-dir", "-prec-div", "--prec-div", "-prec-sqrt",
           "--prec-sqrt", "--compress-mode", "--Werror", "-dopt", "--dopt"], Value, |_, _| Ok(())),
        (&["--disable-warnings"], Nothing, |flags, _| Ok(flags.compile.common.push("-w".into()))),

        (&["-std", "--std"], Value, |flags, name| Ok(flags.compile.common.push(joined("-std=", name)))),
        (&["-isystem", "--system-include"], Attached, |flags, path| Ok(flags.compile.common.push(joined("-isystem", path)))),
        (&["-include", "--pre-include"], Value, |flags, path| Ok(flags.compile.common.extend(["-include".into(), path.into()]))),
        (&["-o", "--output-file"], Value, |flags, path| Ok(flags.output = Some(path.into()))),
        (&["-I", "--include-path"], Attached, |flags, path| Ok(flags.compile.include_directories.push(path.into()))),
        (&["-D", "--define-macro"], Attached, |flags, definition| Ok(flags.compile.defines.push(definition.into()))),
        (&["-U", "--undefine-macro"], Attached, undefine),
        (&["-O", "--optimize"], Attached, |flags, level| Ok(flags.compile.optimisation = Some(joined("-O", level)))),
        (&["-L", "--library-path"], Attached, |flags, path| Ok(flags.inputs.push(Input::LinkerFlag(joined("-L", path))))),
        (&["-l", "--library"], Attached, |flags, names| Ok(flags.inputs.extend(list(names).iter().map(|name| Input::LinkerFlag(joined("-l", name)))))),
    ]
};

const FAST_MATH: [&str; 2] = ["-fgpu-flush-denormals-to-zero", "-fgpu-approx-transcendentals"];

/// nvcc's lists are split at commas and spaces, and build systems wrap them in quotes.
fn list(words: &OsStr) -> Vec<OsString> {
    let unquoted =
        |word: &[u8]| OsString::from_vec(word.iter().copied().filter(|&byte| byte != b'"').collect());
    words
        .as_bytes()
        .split(|byte| b", ".contains(byte))
        .map(unquoted)
        .filter(|word| !word.is_empty())
        .collect()
}

fn boolean(value: &OsStr) -> Result<bool, String> {
    value.to_string_lossy().parse().map_err(|_| format!("`{}` must be true or false", value.display()))
}

fn set_language(flags: &mut Flags, name: &OsStr) -> Result<(), String> {
    let languages =
        [("cu", Language::Cuda), ("cuda", Language::Cuda), ("c++", Language::Cxx), ("c", Language::C)];
    let (_, language) =
        languages.into_iter().find(|(known, _)| name == *known).ok_or("-x takes cu, c++ or c")?;
    Ok(flags.language = Some(language))
}

fn set_max_registers(flags: &mut Flags, count: &OsStr) -> Result<(), String> {
    Ok(flags.compile.max_registers =
        Some(count.to_string_lossy().parse().map_err(|_| "-maxrregcount takes a number")?))
}

fn set_contraction(flags: &mut Flags, on: &OsStr) -> Result<(), String> {
    if !boolean(on)? {
        flags.compile.cuda.push("-ffp-contract=off".into());
    }
    Ok(())
}

fn undefine(flags: &mut Flags, name: &OsStr) -> Result<(), String> {
    flags.compile.defines.retain(|definition| {
        definition.as_bytes().split(|&byte| byte == b'=').next() != Some(name.as_bytes())
    });
    Ok(flags.compile.common.push(joined("-U", name)))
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
    let parts = list(specification);
    let name = parts
        .iter()
        .find_map(|part| part.as_bytes().strip_prefix(b"arch="))
        .ok_or("write -gencode as arch=compute_90,code=sm_90")?;
    add_architectures(flags, OsStr::from_bytes(name))
}
