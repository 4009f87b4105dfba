// The errors that the CPU device can give. The driver and the runtime agree on the number, and each has its own name.
#pragma once

// clang-format off
#define SHARED_ERRORS(ERROR) \
  ERROR(CUDA_SUCCESS, cudaSuccess, "no error") \
  ERROR(CUDA_ERROR_INVALID_VALUE, cudaErrorInvalidValue, "invalid argument") \
  ERROR(CUDA_ERROR_OUT_OF_MEMORY, cudaErrorMemoryAllocation, "out of memory") \
  ERROR(CUDA_ERROR_NO_DEVICE, cudaErrorNoDevice, "no CUDA-capable device is detected") \
  ERROR(CUDA_ERROR_INVALID_DEVICE, cudaErrorInvalidDevice, "invalid device ordinal") \
  ERROR(CUDA_ERROR_INVALID_CONTEXT, cudaErrorDeviceUninitialized, "invalid device context") \
  ERROR(CUDA_ERROR_FILE_NOT_FOUND, cudaErrorFileNotFound, "file not found") \
  ERROR(CUDA_ERROR_INVALID_HANDLE, cudaErrorInvalidResourceHandle, "invalid resource handle") \
  ERROR(CUDA_ERROR_NOT_FOUND, cudaErrorSymbolNotFound, "named symbol not found") \
  ERROR(CUDA_ERROR_NOT_READY, cudaErrorNotReady, "device not ready") \
  ERROR(CUDA_ERROR_ILLEGAL_ADDRESS, cudaErrorIllegalAddress, "an illegal memory access was encountered") \
  ERROR(CUDA_ERROR_ASSERT, cudaErrorAssert, "device-side assert triggered") \
  ERROR(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, cudaErrorHostMemoryAlreadyRegistered, "part or all of the requested memory range is already mapped") \
  ERROR(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, cudaErrorHostMemoryNotRegistered, "pointer does not correspond to a registered memory region") \
  ERROR(CUDA_ERROR_MISALIGNED_ADDRESS, cudaErrorMisalignedAddress, "misaligned address") \
  ERROR(CUDA_ERROR_INVALID_PC, cudaErrorInvalidPc, "invalid program counter") \
  ERROR(CUDA_ERROR_LAUNCH_FAILED, cudaErrorLaunchFailure, "unspecified launch failure") \
  ERROR(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, cudaErrorCooperativeLaunchTooLarge, "too many blocks in cooperative launch") \
  ERROR(CUDA_ERROR_NOT_SUPPORTED, cudaErrorNotSupported, "operation not supported") \
  ERROR(CUDA_ERROR_ILLEGAL_STATE, cudaErrorIllegalState, "the operation cannot be performed in the present state") \
  ERROR(CUDA_ERROR_LOSSY_QUERY, cudaErrorLossyQuery, "attempted introspection would be semantically lossy") \
  ERROR(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing") \
  ERROR(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, cudaErrorStreamCaptureInvalidated, "operation failed due to a previous error during capture") \
  ERROR(CUDA_ERROR_STREAM_CAPTURE_MERGE, cudaErrorStreamCaptureMerge, "operation would result in a merge of separate capture sequences") \
  ERROR(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, cudaErrorStreamCaptureUnjoined, "capturing stream has unjoined work") \
  ERROR(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, cudaErrorStreamCaptureImplicit, "operation would make the legacy stream depend on a capturing blocking stream") \
  ERROR(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE, cudaErrorGraphExecUpdateFailure, "the graph update was not performed because it included changes which violated constraints specific to instantiated graph update") \
  ERROR(CUDA_ERROR_INVALID_CLUSTER_SIZE, cudaErrorInvalidClusterSize, "a kernel launch error has occurred due to cluster misconfiguration") \
  ERROR(CUDA_ERROR_UNKNOWN, cudaErrorUnknown, "unknown error")
// clang-format on

namespace cudainstr::cpu {

struct ErrorText {
  int code;
  const char *name, *meaning;
};

} // namespace cudainstr::cpu

// Stops the run. The driver defines it, and the stubs that src/build/host_libraries/stand_in.rs writes call it too.
extern "C" [[noreturn]] __attribute__((visibility("default"))) void cudainstr_lacks(const char *name);
