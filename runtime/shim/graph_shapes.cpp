#include "interpose.h"

namespace cudainstr {

static u64 new_graph_number() {
  static u64 numbers = 0;
  return ++numbers;
}

LaunchShape shape_of(const CUDA_KERNEL_NODE_PARAMS &node) {
  // A node may have both, and the driver may have made the function without the shim's seeing it.
  bool has_known_kernel = Session::get().code.known_kernel(node.kern);
  return {node.func && !has_known_kernel ? (const void *)node.func : node.kern,
          {node.gridDimX, node.gridDimY, node.gridDimZ},
          {node.blockDimX, node.blockDimY, node.blockDimZ},
          node.sharedMemBytes};
}

GraphShape::GraphShape(const Context &context, CUgraph graph, u64 executable)
    : executable_(executable ? executable : new_graph_number()) {
  Unnoticed unnoticed;
  if (graph) add_graph(context, graph);
  look_for_concurrency();
}

u32 GraphShape::append(message::NodeKind kind, CUevent event) {
  nodes_.push_back({.kind = kind, .padding = 0, .event = u64(event), .copy = {}});
  is_instrumented_.push_back(false);
  return nodes_.size() - 1;
}

std::vector<GraphShape::Ends> GraphShape::add_graph(const Context &context, CUgraph graph) {
  size_t count = 0;
  REAL(cuGraphGetNodes)(graph, nullptr, &count);
  std::vector<CUgraphNode> nodes(count);
  if (count) REAL(cuGraphGetNodes)(graph, nodes.data(), &count);
  std::vector<Ends> added;
  for (CUgraphNode node : nodes) {
    added.push_back(add_node(context, node));
    ends_[node] = added.back();
  }

  if (REAL(cuGraphGetEdges_v2)(graph, nullptr, nullptr, nullptr, &count)) {
    has_unseen_order_ = true;
    return added;
  }
  std::vector<CUgraphNode> from(count), to(count);
  std::vector<CUgraphEdgeData> data(count);
  if (count) REAL(cuGraphGetEdges_v2)(graph, from.data(), to.data(), data.data(), &count);
  for (size_t index = 0; index < count; index++) {
    u32 dependant = ends_[to[index]].first;
    bool may_overlap =
        data[index].type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC && is_instrumented_[dependant];
    edges_.push_back({ends_[from[index]].last, dependant, may_overlap});
  }
  return added;
}

GraphShape::Ends GraphShape::add_node(const Context &context, CUgraphNode node) {
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
  REAL(cuGraphNodeGetType)(node, &type);
  message::NodeKind kind = message::kOtherNode;
  CUevent event = nullptr;
  CUgraph child = nullptr;
  Transfers copy;
  bool is_instrumented = false;
  switch (type) {
  case CU_GRAPH_NODE_TYPE_KERNEL: {
    CUDA_KERNEL_NODE_PARAMS kernel = {};
    REAL(cuGraphKernelNodeGetParams)(node, &kernel);
    if (kernel.func && kernel.func == context.parts.tracker) break;
    kind = message::kKernelNode;
    is_instrumented = Session::get().code.has_hooks(kernels_.emplace_back(shape_of(kernel)).kernel);
    break;
  }
  case CU_GRAPH_NODE_TYPE_MEMCPY:
    if (CUDA_MEMCPY3D described = {}; !REAL(cuGraphMemcpyNodeGetParams)(node, &described))
      copy = volume_of(&described);
    kind = message::kCopyNode;
    break;
  case CU_GRAPH_NODE_TYPE_MEMSET:
    if (CUDA_MEMSET_NODE_PARAMS described = {}; !REAL(cuGraphMemsetNodeGetParams)(node, &described))
      copy = fill_of(&described);
    kind = message::kCopyNode;
    break;
  case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
    REAL(cuGraphEventRecordNodeGetEvent)(node, &event);
    kind = message::kRecordEventNode;
    break;
  case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
    REAL(cuGraphEventWaitNodeGetEvent)(node, &event);
    kind = message::kWaitEventNode;
    break;
  case CU_GRAPH_NODE_TYPE_GRAPH: REAL(cuGraphChildGraphNodeGetGraph)(node, &child); break;
  case CU_GRAPH_NODE_TYPE_CONDITIONAL: kind = message::kConditionalNode; break;
  case CU_GRAPH_NODE_TYPE_HOST: has_host_functions_ = true; break;
  case CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT:
  case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP: has_unseen_order_ = true; break;
  default: break;
  }
  u32 first = append(kind, event);
  is_instrumented_[first] = is_instrumented;
  if (!copy.empty()) copies_.emplace(first, copy[0]);
  if (!child) return {first, first};

  std::vector<Ends> members = add_graph(context, child);
  u32 last = append(message::kOtherNode);
  edges_.push_back({first, last, false});
  for (Ends member : members)
    edges_.insert(edges_.end(), {{first, member.first, false}, {member.last, last, false}});
  return {first, last};
}

// A graph is one line if, as it runs, only one node is ever ready.
void GraphShape::look_for_concurrency() {
  std::vector<std::vector<u32>> dependants(nodes_.size());
  std::vector<u32> awaited(nodes_.size()), ready;
  for (const message::Edge &edge : edges_) {
    dependants[edge.from].push_back(edge.to);
    awaited[edge.to]++;
    has_concurrency_ |= edge.may_overlap;
  }
  for (u32 node = 0; node < nodes_.size(); node++)
    if (!awaited[node]) ready.push_back(node);
  while (ready.size() == 1) {
    u32 node = std::exchange(ready, {})[0];
    for (u32 dependant : dependants[node])
      if (!--awaited[dependant]) ready.push_back(dependant);
  }
  has_concurrency_ |= !ready.empty();
}

void GraphShape::change_node(CUgraphNode node, const Transfers &copy) {
  auto known = ends_.find(node);
  if (known == ends_.end()) return;
  auto [first, last] = known->second;
  if (nodes_[first].event) has_unseen_order_ = true;
  auto stale = copies_.lower_bound(first), end = copies_.upper_bound(last);
  if (stale == end && copy.empty()) return;
  copies_.erase(stale, end);
  if (!copy.empty()) copies_.emplace(first, copy[0]);
  id_ = 0;
}

u64 GraphShape::told_id(Collector &collector) {
  if (id_) return id_;
  id_ = new_graph_number();
  std::vector<message::Node> nodes = nodes_;
  for (const auto &[node, copy] : copies_) nodes[node].copy = copy.as_message();
  collector.tell(message::Graph{id_, executable_, nodes.size()},
                 std::string(bytes_of(nodes)).append(bytes_of(edges_)));
  return id_;
}

} // namespace cudainstr
