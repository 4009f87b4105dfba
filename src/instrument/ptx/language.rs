//! Tells from a module's PTX what it was written in.

use crate::ptx::{Function, Module};
use citrace::model::Language;

/// Triton has one array for all shared memory. Its kernels end with a pointer to scratch memory, unless a framework
/// has taken that off.
pub fn of(module: &Module) -> Language {
    let ends_with_scratch = |kernel: &Function| {
        kernel.max_threads.is_some() && kernel.parameters.last().is_some_and(|last| last.points_to_global)
    };
    let has_tritons_array = module.variables.iter().any(|variable| variable.name == "global_smem");
    let is_from_python = module.files.values().any(|path| path.ends_with(".py"));
    if has_tritons_array || is_from_python && module.functions.iter().any(ends_with_scratch) {
        Language::Triton
    } else {
        Language::Cuda
    }
}
