// Graphs. A node depends only on nodes that were there before it, so they run in the order they were added.
#include "device.h"

#include <algorithm>
#include <utility>

struct CUgraphExec_st {
  std::vector<CUgraphNode_st> nodes;
  cudainstr::u64 first_grid;
};

namespace cudainstr::cpu {

// Adds a node by capturing the call that does the same on a stream.
template <class Call> static cudaError_t add_node(cudaGraphNode_t *node, cudaGraph_t graph, Call call) {
  cudaStream_t stream = new CUstream_st{0, cudaStreamNonBlocking, 0, graph};
  cudaError_t status = call(stream);
  stream->capture = nullptr;
  if (status == cudaSuccess) *node = &graph->nodes.back();
  return status;
}

} // namespace cudainstr::cpu

cudaError_t cudaGraphCreate(cudaGraph_t *graph, unsigned) {
  *graph = new CUgraph_st;
  return result();
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return result();
}
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return result();
}
cudaError_t cudaGraphUpload(cudaGraphExec_t, cudaStream_t) { return result(); }

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  if (actual_stream(stream)->id == 0) return result(cudaErrorStreamCaptureUnsupported);
  cudaGraph_t graph = new CUgraph_st{{}, {actual_stream(stream)}};
  actual_stream(stream)->capture = graph;
  std::lock_guard lock(device().mutex);
  device().captures.push_back(graph);
  return result();
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
  *graph = actual_stream(stream)->capture;
  if (!*graph) return result(cudaErrorIllegalState);
  for (cudaStream_t member : (*graph)->streams) member->capture = nullptr;
  std::lock_guard lock(device().mutex);
  std::vector<cudaGraph_t> &captures = device().captures;
  captures.erase(std::remove(captures.begin(), captures.end(), *graph), captures.end());
  if (!(*graph)->is_invalidated) return result();
  delete std::exchange(*graph, nullptr);
  return result(cudaErrorStreamCaptureInvalidated);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *status) {
  *status = actual_stream(stream)->capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t *node, cudaGraph_t graph, const cudaGraphNode_t *, size_t,
                                   const cudaKernelNodeParams *p) {
  return add_node(node, graph, [&](cudaStream_t stream) {
    return cudaLaunchKernel(p->func, p->gridDim, p->blockDim, p->kernelParams, p->sharedMemBytes, stream);
  });
}

cudaError_t cudaGraphAddMemcpyNode(cudaGraphNode_t *node, cudaGraph_t graph, const cudaGraphNode_t *, size_t,
                                   const cudaMemcpy3DParms *p) {
  return add_node(node, graph, [&](cudaStream_t stream) { return cudaMemcpy3DAsync(p, stream); });
}

cudaError_t cudaGraphAddMemsetNode(cudaGraphNode_t *node, cudaGraph_t graph, const cudaGraphNode_t *, size_t,
                                   const cudaMemsetParams *p) {
  if (p->elementSize > 1 && p->value) cudainstr_lacks("memset nodes with values wider than a byte");
  size_t width = p->width * p->elementSize;
  return add_node(node, graph, [&](cudaStream_t stream) {
    return cudaMemset2DAsync(p->dst, std::max(p->pitch, width), p->value, width, p->height, stream);
  });
}

cudaError_t cudaGraphAddHostNode(cudaGraphNode_t *node, cudaGraph_t graph, const cudaGraphNode_t *, size_t,
                                 const cudaHostNodeParams *p) {
  return add_node(node, graph,
                  [&](cudaStream_t stream) { return cudaLaunchHostFunc(stream, p->fn, p->userData); });
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) {
  *count = nodes ? std::min(*count, graph->nodes.size()) : graph->nodes.size();
  for (size_t index = 0; nodes && index < *count; index++) nodes[index] = &graph->nodes[index];
  return result();
}

cudaError_t cudaGraphNodeGetType(cudaGraphNode_t node, cudaGraphNodeType *type) {
  *type = node->type;
  return result();
}
cudaError_t cudaGraphKernelNodeGetParams(cudaGraphNode_t node, cudaKernelNodeParams *out) {
  *out = node->kernel;
  return result();
}

// As with a GPU, a graph's kernels get their grid numbers here, and keep them in every replay.
cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long) {
  if (!graph) return result(cudaErrorInvalidValue);
  *executable = new CUgraphExec_st{{graph->nodes.begin(), graph->nodes.end()},
                                   device().next_grid.fetch_add(graph->nodes.size())};
  return result();
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  if (!executable) return result(cudaErrorInvalidValue);
  return enqueue(stream, cudaGraphNodeTypeGraph, [=] {
    cudaError_t status = cudaSuccess;
    for (size_t index = 0; index < executable->nodes.size() && !status; index++) {
      replayed = {executable->first_grid + index, actual_stream(stream)};
      status = enqueue(stream, executable->nodes[index].type, executable->nodes[index].work);
    }
    replayed = {};
    return status;
  });
}
