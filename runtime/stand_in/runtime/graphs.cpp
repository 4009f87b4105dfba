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
PER_THREAD(cudaGraphLaunch, (cudaGraphExec_t executable), (executable))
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
