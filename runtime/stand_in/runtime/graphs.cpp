// Graphs. The handles are the driver's own.
#include "calls.h"

// clang-format off
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) { return IN_CONTEXT(cuStreamBeginCapture(stream, CUstreamCaptureMode(mode))); }
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) { return IN_CONTEXT(cuStreamEndCapture(stream, graph)); }
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *status) { return IN_CONTEXT(cuStreamIsCapturing(stream, (CUstreamCaptureStatus *)status)); }
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode) { return result(cuThreadExchangeStreamCaptureMode((CUstreamCaptureMode *)mode)); }

cudaError_t cudaGraphCreate(cudaGraph_t *graph, unsigned flags) { return IN_CONTEXT(cuGraphCreate(graph, flags)); }
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return IN_CONTEXT(cuGraphDestroy(graph)); }
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) { return IN_CONTEXT(cuGraphGetNodes(graph, nodes, count)); }
cudaError_t cudaGraphNodeGetType(cudaGraphNode_t node, cudaGraphNodeType *type) { return IN_CONTEXT(cuGraphNodeGetType(node, (CUgraphNodeType *)type)); }
cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long flags) { return cudaGraphInstantiateWithFlags(executable, graph, flags); }
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long flags) { return IN_CONTEXT(cuGraphInstantiateWithFlags(executable, graph, flags)); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return IN_CONTEXT(cuGraphExecDestroy(executable)); }
cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t stream) { return IN_CONTEXT(cuGraphUpload(executable, stream)); }
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) { return IN_CONTEXT(cuGraphLaunch(executable, stream)); }
cudaError_t cudaGraphExecUpdate(cudaGraphExec_t executable, cudaGraph_t graph, cudaGraphExecUpdateResultInfo *outcome) { return IN_CONTEXT(cuGraphExecUpdate(executable, graph, (CUgraphExecUpdateResultInfo *)outcome)); }

PER_THREAD_FIRST(cudaStreamBeginCapture, (cudaStreamCaptureMode mode), (mode))
PER_THREAD_FIRST(cudaStreamEndCapture, (cudaGraph_t *graph), (graph))
PER_THREAD_FIRST(cudaStreamIsCapturing, (cudaStreamCaptureStatus *status), (status))
PER_THREAD(cudaGraphUpload, (cudaGraphExec_t executable), (executable))
PER_THREAD(cudaGraphLaunch, (cudaGraphExec_t executable), (executable))

cudaError_t cudaGraphAddEmptyNode(cudaGraphNode_t *node, cudaGraph_t graph, const cudaGraphNode_t *after, size_t count) { return IN_CONTEXT(cuGraphAddEmptyNode(node, graph, after, count)); }
cudaError_t cudaGraphAddChildGraphNode(cudaGraphNode_t *node, cudaGraph_t graph, const cudaGraphNode_t *after, size_t count, cudaGraph_t child) { return IN_CONTEXT(cuGraphAddChildGraphNode(node, graph, after, count, child)); }
cudaError_t cudaGraphAddEventRecordNode(cudaGraphNode_t *node, cudaGraph_t graph, const cudaGraphNode_t *after, size_t count, cudaEvent_t event) { return IN_CONTEXT(cuGraphAddEventRecordNode(node, graph, after, count, event)); }
cudaError_t cudaGraphAddEventWaitNode(cudaGraphNode_t *node, cudaGraph_t graph, const cudaGraphNode_t *after, size_t count, cudaEvent_t event) { return IN_CONTEXT(cuGraphAddEventWaitNode(node, graph, after, count, event)); }
cudaError_t cudaGraphChildGraphNodeGetGraph(cudaGraphNode_t node, cudaGraph_t *child) { return IN_CONTEXT(cuGraphChildGraphNodeGetGraph(node, child)); }
cudaError_t cudaGraphEventRecordNodeGetEvent(cudaGraphNode_t node, cudaEvent_t *event) { return IN_CONTEXT(cuGraphEventRecordNodeGetEvent(node, event)); }
cudaError_t cudaGraphEventWaitNodeGetEvent(cudaGraphNode_t node, cudaEvent_t *event) { return IN_CONTEXT(cuGraphEventWaitNodeGetEvent(node, event)); }

#if CUDART_VERSION >= 13000
cudaError_t cudaGraphAddDependencies(cudaGraph_t graph, const cudaGraphNode_t *from, const cudaGraphNode_t *to, const cudaGraphEdgeData *data, size_t count) { return IN_CONTEXT(cuGraphAddDependencies(graph, from, to, (const CUgraphEdgeData *)data, count)); }
cudaError_t cudaGraphGetEdges(cudaGraph_t graph, cudaGraphNode_t *from, cudaGraphNode_t *to, cudaGraphEdgeData *data, size_t *count) { return IN_CONTEXT(cuGraphGetEdges(graph, from, to, (CUgraphEdgeData *)data, count)); }
#else
cudaError_t cudaGraphAddDependencies(cudaGraph_t graph, const cudaGraphNode_t *from, const cudaGraphNode_t *to, size_t count) { return IN_CONTEXT(cuGraphAddDependencies(graph, from, to, count)); }
cudaError_t cudaGraphGetEdges(cudaGraph_t graph, cudaGraphNode_t *from, cudaGraphNode_t *to, size_t *count) { return IN_CONTEXT(cuGraphGetEdges(graph, from, to, count)); }
#endif
// clang-format on

cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t *node, cudaGraph_t graph, const cudaGraphNode_t *after,
                                   size_t count, const cudaKernelNodeParams *p) {
  CUfunction kernel = find_kernel(p->func);
  if (!kernel) return result(cudaErrorInvalidDeviceFunction);
  CUDA_KERNEL_NODE_PARAMS launch = {kernel,          p->gridDim.x,  p->gridDim.y,  p->gridDim.z,
                                    p->blockDim.x,   p->blockDim.y, p->blockDim.z, p->sharedMemBytes,
                                    p->kernelParams, p->extra};
  return result(cuGraphAddKernelNode(node, graph, after, count, &launch));
}

cudaError_t cudaGraphKernelNodeGetParams(cudaGraphNode_t node, cudaKernelNodeParams *out) {
  CUDA_KERNEL_NODE_PARAMS launch = {};
  CUresult status = cuGraphKernelNodeGetParams(node, &launch);
  *out = {(void *)stub_of(launch.func), dim3(launch.gridDimX, launch.gridDimY, launch.gridDimZ),
          dim3(launch.blockDimX, launch.blockDimY, launch.blockDimZ), launch.sharedMemBytes};
  return result(status);
}

cudaError_t cudaGraphAddMemcpyNode(cudaGraphNode_t *node, cudaGraph_t graph, const cudaGraphNode_t *after,
                                   size_t count, const cudaMemcpy3DParms *p) {
  CUDA_MEMCPY3D copy;
  if (cudaError_t refusal = translate(*p, copy)) return result(refusal);
  return result(cuGraphAddMemcpyNode(node, graph, after, count, &copy, use_context()));
}

cudaError_t cudaGraphAddMemcpyNode1D(cudaGraphNode_t *node, cudaGraph_t graph, const cudaGraphNode_t *after,
                                     size_t count, void *to, const void *from, size_t bytes,
                                     cudaMemcpyKind kind) {
  cudaMemcpy3DParms row = rows_to_copy(to, bytes, from, bytes, bytes, 1, kind);
  return cudaGraphAddMemcpyNode(node, graph, after, count, &row);
}

static cudaMemcpyKind kind_of(const CUDA_MEMCPY3D &copy) {
  if (copy.srcMemoryType == CU_MEMORYTYPE_UNIFIED || copy.dstMemoryType == CU_MEMORYTYPE_UNIFIED)
    return cudaMemcpyDefault;
  bool is_to_host = copy.dstMemoryType == CU_MEMORYTYPE_HOST;
  if (copy.srcMemoryType == CU_MEMORYTYPE_HOST)
    return is_to_host ? cudaMemcpyHostToHost : cudaMemcpyHostToDevice;
  return is_to_host ? cudaMemcpyDeviceToHost : cudaMemcpyDeviceToDevice;
}

// The driver has added the copy's positions to its addresses.
cudaError_t cudaGraphMemcpyNodeGetParams(cudaGraphNode_t node, cudaMemcpy3DParms *out) {
  CUDA_MEMCPY3D copy;
  if (CUresult refusal = cuGraphMemcpyNodeGetParams(node, &copy)) return result(refusal);
  void *from = copy.srcHost ? (void *)copy.srcHost : (void *)copy.srcDevice;
  void *to = copy.dstHost ? copy.dstHost : (void *)copy.dstDevice;
  *out = {};
  out->srcPtr = {from, copy.srcPitch, copy.WidthInBytes, copy.srcHeight};
  out->dstPtr = {to, copy.dstPitch, copy.WidthInBytes, copy.dstHeight};
  out->extent = {copy.WidthInBytes, copy.Height, copy.Depth};
  out->kind = kind_of(copy);
  return result();
}

cudaError_t cudaGraphMemsetNodeGetParams(cudaGraphNode_t node, cudaMemsetParams *out) {
  CUDA_MEMSET_NODE_PARAMS fill;
  if (CUresult refusal = cuGraphMemsetNodeGetParams(node, &fill)) return result(refusal);
  *out = {(void *)fill.dst, fill.pitch, fill.value, fill.elementSize, fill.width, fill.height};
  return result();
}

cudaError_t cudaGraphAddMemsetNode(cudaGraphNode_t *node, cudaGraph_t graph, const cudaGraphNode_t *after,
                                   size_t count, const cudaMemsetParams *p) {
  CUDA_MEMSET_NODE_PARAMS fill = {CUdeviceptr(p->dst), p->pitch, p->value,
                                  p->elementSize,      p->width, p->height};
  return result(cuGraphAddMemsetNode(node, graph, after, count, &fill, use_context()));
}

cudaError_t cudaGraphAddHostNode(cudaGraphNode_t *node, cudaGraph_t graph, const cudaGraphNode_t *after,
                                 size_t count, const cudaHostNodeParams *p) {
  CUDA_HOST_NODE_PARAMS call = {p->fn, p->userData};
  return IN_CONTEXT(cuGraphAddHostNode(node, graph, after, count, &call));
}
