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
template <class Call> static CUresult add_node(CUgraphNode *node, CUgraph graph, Call call) {
  CUstream stream = new CUstream_st{0, CU_STREAM_NON_BLOCKING, 0, graph};
  CUresult status = call(stream);
  stream->capture = nullptr;
  if (status == CUDA_SUCCESS) *node = &graph->nodes.back();
  return status;
}

} // namespace cudainstr::cpu

CUresult cuGraphCreate(CUgraph *graph, unsigned) {
  *graph = new CUgraph_st;
  return result();
}
CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return result();
}
CUresult cuGraphExecDestroy(CUgraphExec executable) {
  delete executable;
  return result();
}
CUresult cuGraphUpload(CUgraphExec, CUstream) { return result(); }

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  if (actual_stream(stream)->id == 0) return result(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  CUgraph graph = new CUgraph_st{{}, {actual_stream(stream)}};
  actual_stream(stream)->capture = graph;
  std::lock_guard lock(device().mutex);
  device().captures.push_back(graph);
  return result();
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  *graph = actual_stream(stream)->capture;
  if (!*graph) return result(CUDA_ERROR_ILLEGAL_STATE);
  for (CUstream member : (*graph)->streams) member->capture = nullptr;
  std::lock_guard lock(device().mutex);
  std::vector<CUgraph> &captures = device().captures;
  captures.erase(std::remove(captures.begin(), captures.end(), *graph), captures.end());
  if (!(*graph)->is_invalidated) return result();
  delete std::exchange(*graph, nullptr);
  return result(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  *status = actual_stream(stream)->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *, size_t,
                              const CUDA_KERNEL_NODE_PARAMS *p) {
  return add_node(node, graph, [&](CUstream stream) {
    return cuLaunchKernel(p->func ? p->func : CUfunction(p->kern), p->gridDimX, p->gridDimY, p->gridDimZ,
                          p->blockDimX, p->blockDimY, p->blockDimZ, p->sharedMemBytes, stream,
                          p->kernelParams, p->extra);
  });
}

CUresult cuGraphAddMemcpyNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *, size_t,
                              const CUDA_MEMCPY3D *p, CUcontext) {
  return add_node(node, graph, [&](CUstream stream) { return cuMemcpy3DAsync(p, stream); });
}

CUresult cuGraphAddMemsetNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *, size_t,
                              const CUDA_MEMSET_NODE_PARAMS *p, CUcontext) {
  return add_node(node, graph, [&](CUstream stream) {
    return fill(p->dst, p->pitch, p->value, p->elementSize, p->width, p->height, stream);
  });
}

CUresult cuGraphAddHostNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *, size_t,
                            const CUDA_HOST_NODE_PARAMS *p) {
  return add_node(node, graph, [&](CUstream stream) { return cuLaunchHostFunc(stream, p->fn, p->userData); });
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
  *count = nodes ? std::min(*count, graph->nodes.size()) : graph->nodes.size();
  for (size_t index = 0; nodes && index < *count; index++) nodes[index] = &graph->nodes[index];
  return result();
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
  *type = node->type;
  return result();
}
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *out) {
  *out = node->kernel;
  return result();
}

// As with a GPU, a graph's kernels get their grid numbers here, and keep them in every replay.
CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long) {
  if (!graph) return result(CUDA_ERROR_INVALID_VALUE);
  *executable = new CUgraphExec_st{{graph->nodes.begin(), graph->nodes.end()},
                                   device().next_grid.fetch_add(graph->nodes.size())};
  return result();
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  if (!executable) return result(CUDA_ERROR_INVALID_VALUE);
  return enqueue(stream, CU_GRAPH_NODE_TYPE_GRAPH, [=] {
    CUresult status = CUDA_SUCCESS;
    for (size_t index = 0; index < executable->nodes.size() && !status; index++) {
      replayed = {executable->first_grid + index, actual_stream(stream)};
      status = enqueue(stream, executable->nodes[index].type, executable->nodes[index].work);
    }
    replayed = {};
    return status;
  });
}
