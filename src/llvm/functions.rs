//! The functions of libLLVM that cudainstr and inkwell call.
//!
//! The binary is not linked with libLLVM, so that it starts without it. Each name is defined here as a jump through
//! a slot, which `library` fills. If the linker misses a function whose name starts with LLVM, add it to the list.

use std::ffi::c_void;
use std::sync::atomic::AtomicPtr;

pub type Slot = AtomicPtr<c_void>;

macro_rules! forwarded {
    ($($name:ident)*) => {
        #[allow(non_upper_case_globals)]
        mod slots {
            $(pub static $name: super::Slot = super::Slot::new(std::ptr::null_mut());)*
        }

        pub static FUNCTIONS: &[(&str, &Slot)] = &[$((stringify!($name), &slots::$name)),*];

        $(std::arch::global_asm!(
            concat!(".globl ", stringify!($name)),
            concat!(".hidden ", stringify!($name)),
            concat!(stringify!($name), ": jmp qword ptr [rip + {slot}]"),
            slot = sym slots::$name,
        );)*
    };
}

forwarded! {
    LLVMABISizeOfType LLVMAddAttributeAtIndex LLVMAddCallSiteAttribute LLVMAddFunction LLVMAddGlobal
    LLVMAddGlobalInAddressSpace LLVMAddIncoming LLVMAddNamedMetadataOperand LLVMAppendModuleInlineAsm
    LLVMAppendBasicBlockInContext
    LLVMBasicBlockAsValue LLVMBuildAlloca LLVMBuildBinOp LLVMBuildBitCast LLVMBuildBr LLVMBuildCall2
    LLVMBuildCondBr LLVMBuildExtractElement LLVMBuildExtractValue LLVMBuildFNeg LLVMBuildGEP2
    LLVMBuildICmp LLVMBuildInsertValue LLVMBuildIntCast2 LLVMBuildIntToPtr LLVMBuildLoad2 LLVMBuildPhi
    LLVMBuildPointerCast LLVMBuildPtrToInt LLVMBuildSelect LLVMBuildStore LLVMCanValueUseFastMathFlags
    LLVMConstArray2 LLVMConstInt LLVMConstIntGetSExtValue LLVMConstIntGetZExtValue LLVMConstNull
    LLVMConstPtrToInt LLVMConstStringInContext2 LLVMConstVector LLVMContextCreate LLVMContextDispose
    LLVMContextSetDiagnosticHandler LLVMCountParams LLVMCountStructElementTypes LLVMCreateBuilderInContext
    LLVMCreateEnumAttribute LLVMCreateMemoryBufferWithMemoryRangeCopy LLVMCreateMessage
    LLVMCreatePassBuilderOptions LLVMCreateStringAttribute LLVMCreateTargetMachine
    LLVMDIBuilderCreateDebugLocation LLVMDIFileGetDirectory LLVMDIFileGetFilename LLVMDILocationGetColumn
    LLVMDILocationGetInlinedAt LLVMDILocationGetLine LLVMDILocationGetScope LLVMDIScopeGetFile
    LLVMDISubprogramGetLine LLVMDeleteGlobal LLVMDisposeBuilder LLVMDisposeExecutionEngine
    LLVMDisposeMemoryBuffer LLVMDisposeMessage LLVMDisposeModule LLVMDisposePassBuilderOptions
    LLVMDisposeTargetData LLVMDisposeTargetMachine LLVMFunctionType LLVMGetAggregateElement
    LLVMGetAlignment LLVMGetAllocatedType LLVMGetArrayLength2 LLVMGetAsString LLVMGetAtomicRMWBinOp
    LLVMGetAtomicSyncScopeID LLVMGetBasicBlockParent LLVMGetBufferSize LLVMGetBufferStart
    LLVMGetCallSiteEnumAttribute LLVMGetCalledValue LLVMGetCmpXchgSuccessOrdering LLVMGetConstOpcode
    LLVMGetDataLayoutStr LLVMGetDiagInfoDescription LLVMGetDiagInfoSeverity LLVMGetElementType
    LLVMGetEnumAttributeAtIndex LLVMGetEnumAttributeKindForName LLVMGetEnumAttributeValue
    LLVMGetErrorMessage LLVMGetFastMathFlags LLVMGetFirstBasicBlock LLVMGetFirstFunction
    LLVMGetFirstGlobal LLVMGetFirstInstruction LLVMGetFirstParam LLVMGetFirstUse LLVMGetFunctionCallConv
    LLVMGetGEPSourceElementType LLVMGetICmpPredicate LLVMGetIncomingBlock LLVMGetInlineAsm
    LLVMGetInlineAsmAsmString LLVMGetInlineAsmConstraintString LLVMGetInstructionOpcode
    LLVMGetInstructionParent LLVMGetIntTypeWidth LLVMGetIsDisjoint LLVMGetLinkage LLVMGetMDKindIDInContext
    LLVMGetMDNodeNumOperands LLVMGetMDNodeOperands LLVMGetMDString LLVMGetMetadata LLVMGetMetadataKind
    LLVMGetModuleContext LLVMGetModuleDataLayout LLVMGetNSW LLVMGetNUW LLVMGetNamedFunctionWithLength
    LLVMGetNamedMetadataNumOperands LLVMGetNamedMetadataOperands LLVMGetNextBasicBlock LLVMGetNextFunction
    LLVMGetNextGlobal LLVMGetNextInstruction LLVMGetNextParam LLVMGetNextUse LLVMGetNumArgOperands
    LLVMGetNumOperands LLVMGetNumSuccessors LLVMGetOperand LLVMGetOrdering LLVMGetParam LLVMGetParamParent
    LLVMGetPointerAddressSpace LLVMGetPreviousInstruction LLVMGetSection LLVMGetStringAttributeAtIndex
    LLVMGetStringAttributeValue LLVMGetStructName LLVMGetSubprogram LLVMGetSuccessor LLVMGetSyncScopeID
    LLVMGetTarget LLVMGetTargetFromTriple LLVMGetTypeAttributeValue LLVMGetTypeContext LLVMGetTypeKind
    LLVMGetUser LLVMGetValueKind LLVMGetValueName2 LLVMGetVectorSize LLVMGetVersion LLVMGetVolatile
    LLVMGlobalGetValueType LLVMInitializeNVPTXAsmPrinter LLVMInitializeNVPTXTarget
    LLVMInitializeNVPTXTargetInfo LLVMInitializeNVPTXTargetMC LLVMInsertBasicBlockInContext
    LLVMInsertIntoBuilder LLVMInstructionClone LLVMInstructionEraseFromParent LLVMInstructionGetDebugLoc
    LLVMInstructionRemoveFromParent LLVMInstructionSetDebugLoc LLVMIntTypeInContext LLVMIsAArgument
    LLVMIsACallInst LLVMIsAConstant LLVMIsAConstantArray LLVMIsAConstantDataArray LLVMIsAConstantExpr
    LLVMIsAConstantInt LLVMIsAFunction LLVMIsAGlobalVariable LLVMIsAInlineAsm LLVMIsAInstruction
    LLVMIsAMDNode LLVMIsAMDString LLVMIsAUser LLVMIsAtomic LLVMIsConstant LLVMIsDeclaration LLVMIsNull
    LLVMIsPoison LLVMLinkModules2 LLVMMDNodeInContext2 LLVMMDStringInContext2 LLVMMetadataAsValue
    LLVMOffsetOfElement LLVMParseIRInContext2 LLVMPointerTypeInContext LLVMPositionBuilderAtEnd
    LLVMPositionBuilderBefore LLVMPositionBuilderBeforeInstrAndDbgRecords LLVMPrintModuleToString
    LLVMPrintTypeToString LLVMPrintValueToString LLVMRemoveCallSiteEnumAttribute
    LLVMRemoveEnumAttributeAtIndex LLVMReplaceAllUsesWith LLVMRunPasses LLVMSetAlignment
    LLVMSetCurrentDebugLocation2 LLVMSetFunctionCallConv LLVMSetGlobalConstant LLVMSetInitializer
    LLVMSetLinkage LLVMSetOperand LLVMSetSection LLVMSetSuccessor LLVMSetValueName2 LLVMStoreSizeOfType
    LLVMStripModuleDebugInfo LLVMStructGetTypeAtIndex LLVMTypeIsSized LLVMTypeOf LLVMValueAsBasicBlock
    LLVMValueAsMetadata
    LLVMVectorType LLVMVerifyModule LLVMVoidTypeInContext LLVMWriteBitcodeToMemoryBuffer
}
