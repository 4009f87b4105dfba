//! Turns the tools' complaints into their likely causes.

use citrace::model::demangle;
use std::collections::BTreeSet;

/// `relocatable` says whether the device code of all files was linked together.
pub fn of_nvlink(messages: &str, relocatable: bool) -> Option<String> {
    let references = messages.split("Undefined reference to '").skip(1);
    let symbols = BTreeSet::from_iter(references.filter_map(|rest| rest.split('\'').next()));
    if symbols.is_empty() {
        return None;
    }
    let mut sentences = Vec::new();
    for symbol in symbols {
        let name = demangle(symbol);
        sentences.push(format!("device code uses `{name}`, which {}", cause(&name, relocatable)));
    }
    Some(sentences.join("\n"))
}

/// What nvcc accepts and clang cannot.
pub fn of_compiler(messages: &str) -> Option<String> {
    let differences = [
        (
            "initialization is not supported for __shared__",
            "unlike nvcc, clang does not skip the constructor of a __shared__ object; declare aligned bytes and cast their address",
        ),
        (
            "invalid % escape in inline assembly",
            "unlike nvcc, clang needs a special register's % doubled in assembly with operands; write %%tid.x",
        ),
    ];
    differences.into_iter().find(|(complaint, _)| messages.contains(complaint)).map(|(_, cause)| cause.into())
}

fn cause(name: &str, relocatable: bool) -> &'static str {
    let is = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    if is(&["cublas", "cufft", "cusparse", "cusolver", "cudnn", "nccl"]) {
        "is in a library that runs on the host only; call it from host code"
    } else if is(&["std::", "__cxa_", "__gxx_"]) {
        "is in the C++ library and runs on the host only; use cuda::std or plain arrays in device code"
    } else if is(&["cuda", "__cudaCDP"]) {
        "is in the device runtime; build with -rdc=true -lcudadevrt"
    } else if relocatable {
        "no input defines for the device; add the file that defines it, and check that it is marked __device__ there"
    } else {
        "this file does not define; if another file does, build both with -rdc=true"
    }
}
