//! Source locations in debug metadata.

use super::{Value, text_from};
use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::debuginfo::*;
use inkwell::llvm_sys::prelude::*;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Location<'c> {
    pub(super) raw: LLVMMetadataRef,
    llvm: LLVMContextRef,
    context: PhantomData<&'c ()>,
}

pub struct SourceFrame {
    pub path: PathBuf,
    pub line: u32,
    pub column: u32,
    pub function: String,
}

// Operand positions shared by lexical blocks and subprograms.
const SCOPE_OPERAND: usize = 1;
const NAME_OPERAND: usize = 2;

impl<'c> Location<'c> {
    fn new(raw: LLVMMetadataRef, llvm: LLVMContextRef) -> Option<Self> {
        (!raw.is_null()).then_some(Location { raw, llvm, context: PhantomData })
    }

    /// Zero if the optimiser merged instructions from several lines.
    pub fn line(self) -> u32 {
        unsafe { LLVMDILocationGetLine(self.raw) }
    }

    /// The inline chain, innermost first.
    pub fn frames(self) -> impl Iterator<Item = SourceFrame> + use<'c> {
        self.chain().map(Location::frame)
    }

    /// This location, and those of the calls that it is inlined at.
    pub fn chain(self) -> impl Iterator<Item = Location<'c>> + use<'c> {
        std::iter::successors(Some(self), |inner| {
            Location::new(unsafe { LLVMDILocationGetInlinedAt(inner.raw) }, inner.llvm)
        })
    }

    pub fn frame(self) -> SourceFrame {
        unsafe {
            let scope = LLVMDILocationGetScope(self.raw);
            let file = LLVMDIScopeGetFile(scope);
            let text = |get: unsafe extern "C" fn(_, _) -> _| {
                if file.is_null() { String::new() } else { text_from::<u32>(|length| get(file, length)) }
            };
            let path =
                path_clean::clean(Path::new(&text(LLVMDIFileGetDirectory)).join(text(LLVMDIFileGetFilename)));
            SourceFrame {
                path,
                line: self.line(),
                column: LLVMDILocationGetColumn(self.raw),
                function: self.function_name(scope),
            }
        }
    }

    fn function_name(self, mut scope: LLVMMetadataRef) -> String {
        unsafe {
            loop {
                let node = LLVMMetadataAsValue(self.llvm, scope);
                let mut operands = vec![std::ptr::null_mut(); LLVMGetMDNodeNumOperands(node) as usize];
                LLVMGetMDNodeOperands(node, operands.as_mut_ptr());
                if matches!(LLVMGetMetadataKind(scope), LLVMMetadataKind::LLVMDISubprogramMetadataKind) {
                    let name = operands[NAME_OPERAND];
                    return if name.is_null() {
                        String::new()
                    } else {
                        text_from(|length| LLVMGetMDString(name, length))
                    };
                }
                scope = LLVMValueAsMetadata(operands[SCOPE_OPERAND]);
            }
        }
    }
}

impl<'c> Value<'c> {
    /// An instruction's location. None for other values.
    pub fn location(self) -> Option<Location<'c>> {
        self.is_instruction()
            .then(|| Location::new(unsafe { LLVMInstructionGetDebugLoc(self.raw) }, self.context()))?
    }

    /// Of an instruction.
    pub fn set_location(self, location: Location<'c>) {
        unsafe { LLVMInstructionSetDebugLoc(self.raw, location.raw) }
    }

    /// Of a function: the line that declares it, if it has debug info.
    pub fn declared_at(self) -> Option<Location<'c>> {
        unsafe {
            let subprogram = LLVMGetSubprogram(self.raw);
            if subprogram.is_null() {
                return None;
            }
            let line = LLVMDISubprogramGetLine(subprogram);
            let raw =
                LLVMDIBuilderCreateDebugLocation(self.context(), line, 0, subprogram, std::ptr::null_mut());
            Location::new(raw, self.context())
        }
    }
}
