// Functions that CUDA 13's header has replaced, and that programs built with an earlier one still ask for.
#include "device.h"

#if CUDA_VERSION >= 13000
EXPORT CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice ordinal) {
  return cuCtxCreate(context, nullptr, flags, ordinal);
}

EXPORT CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                          CUgraph *graph, const CUgraphNode **, size_t *) {
  if (id) *id = cuuint64_t(actual_stream(stream)->capture);
  if (graph) *graph = actual_stream(stream)->capture;
  return cuStreamIsCapturing(stream, status);
}

EXPORT CUresult elapsed_time(float *, CUevent, CUevent) asm("cuEventElapsedTime");
CUresult elapsed_time(float *milliseconds, CUevent start, CUevent end) {
  return cuEventElapsedTime(milliseconds, start, end);
}
#endif
