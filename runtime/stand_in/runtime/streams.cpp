// Streams, events and synchronisation. The handles and flags are the driver's own.
#include "calls.h"

// clang-format off
cudaError_t cudaDeviceSynchronize() { return IN_CONTEXT(cuCtxSynchronize()); }
cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { return IN_CONTEXT(cuCtxGetStreamPriorityRange(least, greatest)); }

cudaError_t cudaStreamCreate(cudaStream_t *stream) { return cudaStreamCreateWithFlags(stream, 0); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) { return IN_CONTEXT(cuStreamCreate(stream, flags)); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int level) { return IN_CONTEXT(cuStreamCreateWithPriority(stream, flags, level)); }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return IN_CONTEXT(cuStreamDestroy(stream)); }
cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned *flags) { return IN_CONTEXT(cuStreamGetFlags(stream, flags)); }
cudaError_t cudaStreamGetPriority(cudaStream_t stream, int *level) { return IN_CONTEXT(cuStreamGetPriority(stream, level)); }
cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long *id) { return IN_CONTEXT(cuStreamGetId(stream, id)); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return IN_CONTEXT(cuStreamSynchronize(stream)); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return IN_CONTEXT(cuStreamQuery(stream)); }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) { return IN_CONTEXT(cuStreamWaitEvent(stream, event, flags)); }
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *data) { return IN_CONTEXT(cuLaunchHostFunc(stream, function, data)); }
cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t function, void *data, unsigned flags) {
  return IN_CONTEXT(cuStreamAddCallback(stream, CUstreamCallback(function), data, flags));
}

cudaError_t cudaEventCreate(cudaEvent_t *event) { return cudaEventCreateWithFlags(event, 0); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) { return IN_CONTEXT(cuEventCreate(event, flags)); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return IN_CONTEXT(cuEventDestroy(event)); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { return IN_CONTEXT(cuEventRecord(event, stream)); }
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) { return IN_CONTEXT(cuEventRecordWithFlags(event, stream, flags)); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return IN_CONTEXT(cuEventQuery(event)); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return IN_CONTEXT(cuEventSynchronize(event)); }
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) { return IN_CONTEXT(cuEventElapsedTime(milliseconds, start, end)); }

EXPORT cudaError_t cudaStreamSynchronize_ptsz(cudaStream_t stream) { return cudaStreamSynchronize(per_thread(stream)); }
EXPORT cudaError_t cudaStreamQuery_ptsz(cudaStream_t stream) { return cudaStreamQuery(per_thread(stream)); }
PER_THREAD_FIRST(cudaStreamGetId, (unsigned long long *id), (id))
PER_THREAD_FIRST(cudaStreamWaitEvent, (cudaEvent_t event, unsigned flags), (event, flags))
PER_THREAD_FIRST(cudaLaunchHostFunc, (cudaHostFn_t function, void *data), (function, data))
PER_THREAD_FIRST(cudaStreamAddCallback, (cudaStreamCallback_t function, void *data, unsigned flags), (function, data, flags))
PER_THREAD(cudaEventRecord, (cudaEvent_t event), (event))
EXPORT cudaError_t cudaEventRecordWithFlags_ptsz(cudaEvent_t event, cudaStream_t stream, unsigned flags) { return cudaEventRecordWithFlags(event, per_thread(stream), flags); }
// clang-format on
