// Functions that CUDA 13's header has replaced, and that programs built with an earlier one still ask for.
#include "device.h"

EXPORT CUresult add_plain_edges(CUgraph, const CUgraphNode *, const CUgraphNode *,
                                size_t) asm("cuGraphAddDependencies");
CUresult add_plain_edges(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to, size_t count) {
  return cuGraphAddDependencies_v2(graph, from, to, nullptr, count);
}

EXPORT CUresult get_plain_edges(CUgraph, CUgraphNode *, CUgraphNode *, size_t *) asm("cuGraphGetEdges");
CUresult get_plain_edges(CUgraph graph, CUgraphNode *from, CUgraphNode *to, size_t *count) {
  return cuGraphGetEdges_v2(graph, from, to, nullptr, count);
}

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
