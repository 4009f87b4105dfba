// Instantiating and launching graphs. Their nodes run one at a time: always the earliest added of those that may.
#include "device.h"

#include <algorithm>

namespace cudainstr::cpu {

// The nodes in the order in which they run, with a child graph's in the place of its node.
using Steps = std::vector<const CUgraphNode_st *>;

// The indices of the nodes. Those in a cycle or after one are missing.
static std::vector<size_t> order_by_edges(const CUgraph_st &graph) {
  std::vector<size_t> awaited(graph.nodes.size());
  std::vector<std::vector<size_t>> successors(graph.nodes.size());
  for (const Edge &edge : graph.edges) {
    awaited[edge.to]++;
    successors[edge.from].push_back(edge.to);
  }
  NodeSet ready;
  for (const CUgraphNode_st &node : graph.nodes)
    if (awaited[node.index] == 0) ready.insert(node.index);

  std::vector<size_t> order;
  while (!ready.empty()) {
    size_t next = ready.extract(ready.begin()).value();
    order.push_back(next);
    for (size_t successor : successors[next])
      if (--awaited[successor] == 0) ready.insert(successor);
  }
  return order;
}

// None if there is a cycle.
static std::optional<Steps> steps_of(const CUgraph_st &graph) {
  std::vector<size_t> order = order_by_edges(graph);
  if (order.size() != graph.nodes.size()) return {};
  Steps steps;
  for (size_t index : order) {
    const CUgraphNode_st &node = graph.nodes[index];
    std::optional<Steps> own = node.child ? steps_of(*node.child) : Steps{&node};
    if (!own) return {};
    steps.insert(steps.end(), own->begin(), own->end());
  }
  return steps;
}

static CUgraphExecUpdateResult compare(const CUgraph_st &old, const CUgraph_st &updated) {
  auto have_same_ends = [](const Edge &a, const Edge &b) { return a.from == b.from && a.to == b.to; };
  if (old.nodes.size() != updated.nodes.size() ||
      !std::is_permutation(old.edges.begin(), old.edges.end(), updated.edges.begin(), updated.edges.end(),
                           have_same_ends))
    return CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
  for (const CUgraphNode_st &node : old.nodes) {
    const CUgraphNode_st &replacement = updated.nodes[node.index];
    if (node.type != replacement.type) return CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
    if (!node.child) continue;
    if (CUgraphExecUpdateResult difference = compare(*node.child, *replacement.child)) return difference;
  }
  return CU_GRAPH_EXEC_UPDATE_SUCCESS;
}

} // namespace cudainstr::cpu

struct CUgraphExec_st {
  std::shared_ptr<CUgraph_st> graph; // a copy, into which the steps point
  Steps steps;
  u64 first_grid;
};

// As with a GPU, a graph's kernels get their grid numbers here, in the order of its steps, and keep them in every replay.
CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long) {
  if (!graph) return result(CUDA_ERROR_INVALID_VALUE);
  std::shared_ptr<CUgraph_st> copy = clone(*graph);
  std::optional<Steps> steps = steps_of(*copy);
  if (!steps) return result(CUDA_ERROR_INVALID_VALUE);
  *executable = new CUgraphExec_st{copy, *steps, device().next_grid.fetch_add(steps->size())};
  return result();
}

CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo *outcome) {
  if (!executable || !graph || !outcome) return result(CUDA_ERROR_INVALID_VALUE);
  *outcome = {compare(*executable->graph, *graph)};
  if (outcome->result != CU_GRAPH_EXEC_UPDATE_SUCCESS) return result(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
  executable->graph = clone(*graph);
  executable->steps = steps_of(*executable->graph).value();
  return result();
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  delete executable;
  return result();
}
CUresult cuGraphUpload(CUgraphExec, CUstream) { return result(); }

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  if (!executable) return result(CUDA_ERROR_INVALID_VALUE);
  if (actual_stream(stream)->capture)
    return enqueue(stream, {.type = CU_GRAPH_NODE_TYPE_GRAPH, .child = clone(*executable->graph)});
  CUresult status = result();
  for (size_t index = 0; index < executable->steps.size() && status == CUDA_SUCCESS; index++) {
    replayed = {executable->first_grid + index, actual_stream(stream)};
    status = enqueue(stream, *executable->steps[index]);
  }
  replayed = {};
  return status;
}
