// Building graphs node by node, and reading them back.
#include "device.h"

#include <algorithm>

namespace cudainstr::cpu {

static bool holds(CUgraph graph, CUgraphNode node) {
  return node && node->index < graph->nodes.size() && &graph->nodes[node->index] == node;
}

// Adds a node by capturing the call that does the same on a stream.
template <class Call>
static CUresult add_node(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                         Call call) {
  if (!node || !graph || (count && !after)) return CUDA_ERROR_INVALID_VALUE;
  CUstream_st stream = {0, CU_STREAM_NON_BLOCKING, 0, graph};
  for (size_t index = 0; index < count; index++) {
    if (!holds(graph, after[index])) return CUDA_ERROR_INVALID_VALUE;
    bool is_new = stream.last_nodes.insert(after[index]->index).second;
    if (!is_new) return CUDA_ERROR_INVALID_VALUE;
  }
  size_t nodes_before = graph->nodes.size();
  if (CUresult refusal = call(&stream)) return refusal;
  // A copy or a fill of nothing is left out of a capture.
  if (graph->nodes.size() == nodes_before) return CUDA_ERROR_INVALID_VALUE;
  *node = &graph->nodes.back();
  return CUDA_SUCCESS;
}

template <class Part>
static CUresult read_node(CUgraphNode node, CUgraphNodeType type, Part CUgraphNode_st::*part, Part *out) {
  if (!node || !out || node->type != type) return CUDA_ERROR_INVALID_VALUE;
  *out = node->*part;
  return result();
}

static bool has_edge(CUgraph graph, CUgraphNode from, CUgraphNode to) {
  auto joins_them = [&](const Edge &edge) { return edge.from == from->index && edge.to == to->index; };
  return std::any_of(graph->edges.begin(), graph->edges.end(), joins_them);
}

std::shared_ptr<CUgraph_st> clone(const CUgraph_st &graph) {
  auto copy = std::make_shared<CUgraph_st>(CUgraph_st{graph.nodes, graph.edges});
  for (CUgraphNode_st &node : copy->nodes)
    if (node.child) node.child = clone(*node.child);
  return copy;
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

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS *p) {
  return add_node(node, graph, after, count, [&](CUstream stream) {
    return cuLaunchKernel(p->func ? p->func : CUfunction(p->kern), p->gridDimX, p->gridDimY, p->gridDimZ,
                          p->blockDimX, p->blockDimY, p->blockDimZ, p->sharedMemBytes, stream,
                          p->kernelParams, p->extra);
  });
}

CUresult cuGraphAddMemcpyNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                              const CUDA_MEMCPY3D *p, CUcontext) {
  return add_node(node, graph, after, count, [&](CUstream stream) { return cuMemcpy3DAsync(p, stream); });
}

CUresult cuGraphAddMemsetNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                              const CUDA_MEMSET_NODE_PARAMS *p, CUcontext) {
  return add_node(node, graph, after, count, [&](CUstream stream) {
    return fill(p->dst, p->pitch, p->value, p->elementSize, p->width, p->height, stream);
  });
}

CUresult cuGraphAddHostNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                            const CUDA_HOST_NODE_PARAMS *p) {
  return add_node(node, graph, after, count,
                  [&](CUstream stream) { return cuLaunchHostFunc(stream, p->fn, p->userData); });
}

CUresult cuGraphAddEmptyNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count) {
  return add_node(node, graph, after, count,
                  [&](CUstream stream) { return enqueue(stream, {CU_GRAPH_NODE_TYPE_EMPTY}); });
}

CUresult cuGraphAddChildGraphNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                                  CUgraph child) {
  if (!child) return CUDA_ERROR_INVALID_VALUE;
  return add_node(node, graph, after, count, [&](CUstream stream) {
    return enqueue(stream, {.type = CU_GRAPH_NODE_TYPE_GRAPH, .child = clone(*child)});
  });
}

CUresult cuGraphAddEventRecordNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                                   CUevent event) {
  return add_node(node, graph, after, count, [&](CUstream stream) {
    return cuEventRecordWithFlags(event, stream, CU_EVENT_RECORD_EXTERNAL);
  });
}

CUresult cuGraphAddEventWaitNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                                 CUevent event) {
  return add_node(node, graph, after, count,
                  [&](CUstream stream) { return cuStreamWaitEvent(stream, event, CU_EVENT_WAIT_EXTERNAL); });
}

EXPORT CUresult cuGraphAddDependencies_v2(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                          const CUgraphEdgeData *data, size_t count) {
  if (!graph || (count && (!from || !to))) return CUDA_ERROR_INVALID_VALUE;
  for (size_t index = 0; index < count; index++) {
    CUgraphNode earlier = from[index], later = to[index];
    if (!holds(graph, earlier) || !holds(graph, later) || earlier == later || has_edge(graph, earlier, later))
      return CUDA_ERROR_INVALID_VALUE;
    graph->edges.push_back({earlier->index, later->index, data ? data[index] : CUgraphEdgeData{}});
  }
  return result();
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
  *count = nodes ? std::min(*count, graph->nodes.size()) : graph->nodes.size();
  for (size_t index = 0; nodes && index < *count; index++) nodes[index] = &graph->nodes[index];
  return result();
}

EXPORT CUresult cuGraphGetEdges_v2(CUgraph graph, CUgraphNode *from, CUgraphNode *to, CUgraphEdgeData *data,
                                   size_t *count) {
  if (!graph || !count || !from != !to || (data && !from)) return CUDA_ERROR_INVALID_VALUE;
  *count = from ? std::min(*count, graph->edges.size()) : graph->edges.size();
  for (size_t index = 0; from && index < *count; index++) {
    const Edge &edge = graph->edges[index];
    if (!data && (edge.data.type || edge.data.from_port)) return CUDA_ERROR_LOSSY_QUERY;
    from[index] = &graph->nodes[edge.from];
    to[index] = &graph->nodes[edge.to];
    if (data) data[index] = edge.data;
  }
  return result();
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
  *type = node->type;
  return result();
}
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *out) {
  return read_node(node, CU_GRAPH_NODE_TYPE_KERNEL, &CUgraphNode_st::kernel, out);
}
CUresult cuGraphMemcpyNodeGetParams(CUgraphNode node, CUDA_MEMCPY3D *out) {
  return read_node(node, CU_GRAPH_NODE_TYPE_MEMCPY, &CUgraphNode_st::copy, out);
}
CUresult cuGraphMemsetNodeGetParams(CUgraphNode node, CUDA_MEMSET_NODE_PARAMS *out) {
  return read_node(node, CU_GRAPH_NODE_TYPE_MEMSET, &CUgraphNode_st::fill, out);
}
CUresult cuGraphEventRecordNodeGetEvent(CUgraphNode node, CUevent *out) {
  return read_node(node, CU_GRAPH_NODE_TYPE_EVENT_RECORD, &CUgraphNode_st::event, out);
}
CUresult cuGraphEventWaitNodeGetEvent(CUgraphNode node, CUevent *out) {
  return read_node(node, CU_GRAPH_NODE_TYPE_WAIT_EVENT, &CUgraphNode_st::event, out);
}
CUresult cuGraphMemFreeNodeGetParams(CUgraphNode node, CUdeviceptr *out) {
  return read_node(node, CU_GRAPH_NODE_TYPE_MEM_FREE, &CUgraphNode_st::address, out);
}

CUresult cuGraphMemAllocNodeGetParams(CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS *out) {
  if (!node || !out || node->type != CU_GRAPH_NODE_TYPE_MEM_ALLOC) return CUDA_ERROR_INVALID_VALUE;
  *out = {.bytesize = node->bytes, .dptr = node->address};
  return result();
}

CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph *out) {
  if (!node || !out || !node->child) return CUDA_ERROR_INVALID_VALUE;
  *out = node->child.get();
  return result();
}
