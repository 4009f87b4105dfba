//! The boundary to LLVM. Raw handles do not leave this module.
//!
//! inkwell owns contexts and modules. The pass treats all values alike and reads debug metadata, neither of
//! which inkwell's typed wrappers allow, so [`Value`] and [`Type`] wrap the C API beneath it.
//!
//! Safety, for every `unsafe` block here: a handle comes from a live module and carries its context's
//! lifetime, and a method that needs a certain kind of value says so and is called only on that kind.

mod builder;
mod control;
mod copying;
mod debug;
mod functions;
mod global;
mod instruction;
mod library;
mod types;
mod value;

pub use builder::Builder;
pub use debug::{Location, SourceFrame};
pub use inkwell::llvm_sys::{LLVMIntPredicate as Comparison, LLVMOpcode as Opcode};
pub use library::MAJOR;
pub use types::Type;
pub use value::Value;

use anyhow::{Result, anyhow, bail};
use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::prelude::*;
use inkwell::llvm_sys::{LLVMDiagnosticSeverity, target};
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{CodeModel, InitializationConfig, RelocMode, Target, TargetMachine};
use std::ffi::{CStr, CString, c_char, c_void};
use std::path::Path;

pub struct Module<'c> {
    inner: inkwell::module::Module<'c>,
    context: &'c inkwell::context::Context,
}

/// Owns modules. Making one loads libLLVM, so whatever has a `Context` may call it.
pub struct Context(inkwell::context::Context);

impl Context {
    pub fn create() -> Result<Context> {
        library::load()?;
        Ok(Context(inkwell::context::Context::create()))
    }
}

/// This loads the library.
pub fn version() -> Result<(u32, u32, u32)> {
    library::load()?;
    Ok(inkwell::support::get_llvm_version())
}

/// This loads the library.
pub fn library_path() -> Result<&'static Path> {
    library::load()
}

impl<'c> Module<'c> {
    /// Reads bitcode or textual IR.
    pub fn read(Context(context): &'c Context, path: &Path) -> Result<Self> {
        // The default handler ends the process on an error.
        unsafe { LLVMContextSetDiagnosticHandler(context.raw(), Some(print_error), std::ptr::null_mut()) };
        let bytes = fs_err::read(path)?;
        let buffer = MemoryBuffer::create_from_memory_range_copy(&bytes, "input");
        let inner =
            context.create_module_from_ir(buffer).map_err(|error| unreadable(path, &error.to_string()))?;
        Ok(Module { inner, context })
    }

    /// A module for the same target, from the textual IR of its functions.
    pub fn parse_beside(&self, functions: &str) -> Result<Self> {
        let layout = self.inner.get_data_layout();
        let text = format!(
            "target datalayout = \"{}\"\ntarget triple = \"{}\"\n{functions}",
            layout.as_str().to_string_lossy(),
            self.triple()
        );
        let buffer = MemoryBuffer::create_from_memory_range_copy(text.as_bytes(), "functions");
        let inner = self
            .context
            .create_module_from_ir(buffer)
            .map_err(|error| anyhow::anyhow!("{}", error.to_string()))?;
        Ok(Module { inner, context: self.context })
    }

    pub fn bitcode(&self) -> Vec<u8> {
        let buffer = self.inner.write_bitcode_to_memory();
        let raw = buffer.as_mut_ptr();
        unsafe { std::slice::from_raw_parts(LLVMGetBufferStart(raw).cast(), LLVMGetBufferSize(raw)).to_vec() }
    }

    pub fn text(&self) -> Vec<u8> {
        self.inner.print_to_string().to_bytes().to_vec()
    }

    /// Keeps text in named metadata.
    pub fn set_note(&self, name: &str, text: &str) -> Result<()> {
        let node = self.context.metadata_node(&[self.context.metadata_string(text).into()]);
        self.inner.add_global_metadata(name, &node).map_err(|error| anyhow!("{error}"))
    }

    pub fn note(&self, name: &str) -> Option<String> {
        use inkwell::values::AsValueRef;
        let string = Value::wrap(self.inner.get_global_metadata(name).first()?.as_value_ref()).operand(0);
        Some(text_from(|length| unsafe { LLVMGetMDString(string.raw, length) }))
    }

    pub fn strip_debug_info(&self) {
        self.inner.strip_debug_info();
    }

    pub fn triple(&self) -> String {
        self.inner.get_triple().as_str().to_string_lossy().into_owned()
    }

    pub fn verify(&self) -> Result<()> {
        self.inner.verify().map_err(|error| anyhow!("{}", error.to_string().trim_end()))
    }

    pub fn link_in(&self, other: Module<'c>) -> Result<()> {
        self.inner.link_in_module(other.inner).map_err(|error| anyhow!("{error}"))
    }

    /// Runs a pipeline, written as for `opt -passes`.
    pub fn run_passes(&self, pipeline: &str) -> Result<()> {
        let machine = self.target_machine()?;
        self.inner
            .run_passes(pipeline, &machine, PassBuilderOptions::create())
            .map_err(|error| anyhow!("{error}"))
    }

    fn target_machine(&self) -> Result<TargetMachine> {
        Target::initialize_nvptx(&InitializationConfig::default());
        let triple = self.inner.get_triple();
        let Ok(target) = Target::from_triple(&triple) else {
            bail!(
                "this LLVM was built without the NVPTX target; install one that has it, such as Debian's llvm-22"
            )
        };
        let attribute =
            |name| self.functions().find_map(|function| function.string_attribute(name)).unwrap_or_default();
        let (cpu, features) = (attribute("target-cpu"), attribute("target-features"));
        let level = inkwell::OptimizationLevel::Default;
        target
            .create_target_machine(&triple, &cpu, &features, level, RelocMode::Default, CodeModel::Default)
            .ok_or_else(|| anyhow!("LLVM has no back end for {cpu}"))
    }

    pub fn functions(&self) -> impl Iterator<Item = Value<'c>> + use<'c> {
        Value::chain(unsafe { LLVMGetFirstFunction(self.raw()) }, LLVMGetNextFunction)
    }

    pub fn defined_functions(&self) -> Vec<Value<'c>> {
        self.functions().filter(|function| !function.is_declaration()).collect()
    }

    pub fn function(&self, name: &str) -> Option<Value<'c>> {
        Value::new(unsafe { LLVMGetNamedFunctionWithLength(self.raw(), name.as_ptr().cast(), name.len()) })
    }

    pub fn globals(&self) -> impl Iterator<Item = Value<'c>> + use<'c> {
        Value::chain(unsafe { LLVMGetFirstGlobal(self.raw()) }, LLVMGetNextGlobal)
    }

    /// The function of this name, declared first if need be.
    pub fn declare(&self, name: &str, result: Type<'c>, parameters: &[Type<'c>]) -> Value<'c> {
        self.function(name).unwrap_or_else(|| {
            let mut parameters: Vec<_> = parameters.iter().map(|parameter| parameter.raw).collect();
            Value::wrap(unsafe {
                let signature =
                    LLVMFunctionType(result.raw, parameters.as_mut_ptr(), parameters.len() as u32, 0);
                LLVMAddFunction(self.raw(), c_string(name).as_ptr(), signature)
            })
        })
    }

    /// Adds a variable in global memory.
    pub fn add_global(&self, name: &str, initial: Value<'c>) -> Value<'c> {
        Value::wrap(unsafe {
            let global =
                LLVMAddGlobalInAddressSpace(self.raw(), initial.ty().raw, c_string(name).as_ptr(), 1);
            LLVMSetInitializer(global, initial.raw);
            global
        })
    }

    /// Adds an array of 64-bit words in global memory, and returns its address as an integer.
    pub fn add_table(&self, name: &str, words: &[u64]) -> Value<'c> {
        let mut words = Vec::from_iter(words.iter().map(|&word| self.int(64).constant(word).raw));
        let table = self.add_global(
            name,
            Value::wrap(unsafe { LLVMConstArray2(self.int(64).raw, words.as_mut_ptr(), words.len() as u64) }),
        );
        table.make_internal();
        Value::wrap(unsafe {
            LLVMSetAlignment(table.raw, 16);
            LLVMConstPtrToInt(table.raw, self.int(64).raw)
        })
    }

    /// Adds a C string in global memory.
    pub fn add_string(&self, text: &str) -> Value<'c> {
        let bytes = Value::wrap(unsafe {
            LLVMConstStringInContext2(self.context.raw(), text.as_ptr().cast(), text.len(), 0)
        });
        let global = self.add_global("__cudainstr_text", bytes);
        global.make_internal();
        global
    }

    /// Adds a null pointer variable to a module for the host.
    pub fn add_host_pointer(&self, name: &str) -> Value<'c> {
        let global =
            Value::wrap(unsafe { LLVMAddGlobal(self.raw(), self.pointer(0).raw, c_string(name).as_ptr()) });
        unsafe { LLVMSetInitializer(global.raw, LLVMConstNull(self.pointer(0).raw)) };
        global.make_internal();
        global
    }

    /// Makes these bytes the contents of each variable that is in a section of this name.
    pub fn fill_section(&self, section: &str, bytes: &[u8]) {
        let is_inside = |global: &inkwell::values::GlobalValue| {
            global.get_section().is_some_and(|name| name.to_bytes() == section.as_bytes())
        };
        for old in Vec::from_iter(self.inner.get_globals().filter(is_inside)) {
            let contents = self.context.const_string(bytes, false);
            let new = self.inner.add_global(contents.get_type(), None, "");
            new.set_initializer(&contents);
            new.set_constant(true);
            new.set_linkage(old.get_linkage());
            new.set_alignment(old.get_alignment());
            new.set_section(Some(section));
            old.as_pointer_value().replace_all_uses_with(new.as_pointer_value());
            unsafe { old.delete() };
        }
    }

    pub fn add_assembly(&self, text: &str) {
        unsafe { LLVMAppendModuleInlineAsm(self.raw(), text.as_ptr().cast(), text.len()) }
    }

    fn raw(&self) -> LLVMModuleRef {
        self.inner.as_mut_ptr()
    }

    fn layout(&self) -> target::LLVMTargetDataRef {
        unsafe { target::LLVMGetModuleDataLayout(self.raw()) }
    }
}

fn unreadable(path: &Path, message: &str) -> anyhow::Error {
    let (path, major) = (path.display(), MAJOR);
    let producer =
        message.split("Producer: 'LLVM").nth(1).and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
    match producer {
        Some(newer) if newer > major => anyhow!(
            "{path} is bitcode from LLVM {newer}, which this cudainstr's LLVM {major} cannot read; make it with clang {major}"
        ),
        _ => anyhow!(
            "{path} is not whole LLVM {major} bitcode or IR; make it again with clang {major} ({})",
            message.lines().next().unwrap_or_default()
        ),
    }
}

extern "C" fn print_error(diagnostic: LLVMDiagnosticInfoRef, _: *mut c_void) {
    unsafe {
        if LLVMGetDiagInfoSeverity(diagnostic) == LLVMDiagnosticSeverity::LLVMDSError {
            let message = LLVMGetDiagInfoDescription(diagnostic);
            eprintln!("cudainstr: LLVM: {}", CStr::from_ptr(message).to_string_lossy());
            LLVMDisposeMessage(message);
        }
    }
}

fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

/// Copies a string that LLVM returns as a pointer and a length.
fn text_from<Length: Default + TryInto<usize>>(get: impl FnOnce(*mut Length) -> *const c_char) -> String {
    let mut length = Length::default();
    let start = get(&mut length);
    if start.is_null() {
        return String::new();
    }
    let bytes = unsafe { std::slice::from_raw_parts(start.cast(), length.try_into().unwrap_or(0)) };
    String::from_utf8_lossy(bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bitcode_from_a_newer_llvm_is_named() {
        let message = "Unknown attribute kind (120) (Producer: 'LLVM24.0.1' Reader: 'LLVM 22.1.8')";
        assert!(unreadable(Path::new("a.bc"), message).to_string().contains("a.bc is bitcode from LLVM 24"));
    }
}
