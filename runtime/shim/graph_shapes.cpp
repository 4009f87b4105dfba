#include "interpose.h"

namespace cudainstr {

static u64 new_graph_number() {
  static u64 numbers = 0;
  return ++numbers;
}

// Calls `visit` with the lowest of the nodes that are ready, and the count of those, until none is left.
template <class Visit>
static void visit_in_order(size_t nodes, const std::vector<std::pair<u32, u32>> &edges, Visit visit) {
  std::vector<std::vector<u32>> dependants(nodes);
  std::vector<u32> awaited(nodes);
  for (auto [from, to] : edges) {
    dependants[from].push_back(to);
    awaited[to]++;
  }
  std::set<u32> ready;
  for (u32 node = 0; node < nodes; node++)
    if (!awaited[node]) ready.insert(node);
  while (!ready.empty()) {
    visit(*ready.begin(), ready.size());
    for (u32 dependant : dependants[ready.extract(ready.begin()).value()])
      if (!--awaited[dependant]) ready.insert(dependant);
  }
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
  can_overlap_.push_back(false);
  return nodes_.size() - 1;
}

// The driver numbers the grids in this order: always the earliest added of the nodes whose dependencies have their numbers.
static std::vector<CUgraphNode> numbered_nodes(CUgraph graph, const std::vector<CUgraphNode> &from,
                                               const std::vector<CUgraphNode> &to) {
  size_t count = 0;
  REAL(cuGraphGetNodes)(graph, nullptr, &count);
  std::vector<CUgraphNode> listed(count), numbered;
  if (count) REAL(cuGraphGetNodes)(graph, listed.data(), &count);
  std::unordered_map<CUgraphNode, u32> indices;
  for (u32 index = 0; index < count; index++) indices[listed[index]] = index;
  std::vector<std::pair<u32, u32>> edges;
  for (size_t edge = 0; edge < from.size(); edge++) edges.push_back({indices[from[edge]], indices[to[edge]]});
  visit_in_order(count, edges, [&](u32 index, size_t) { numbered.push_back(listed[index]); });
  return numbered;
}

std::vector<GraphShape::Ends> GraphShape::add_graph(const Context &context, CUgraph graph) {
  size_t count = 0;
  if (REAL(cuGraphGetEdges_v2)(graph, nullptr, nullptr, nullptr, &count)) has_unseen_order_ = true;
  std::vector<CUgraphNode> from(count), to(count);
  std::vector<CUgraphEdgeData> data(count);
  if (count) REAL(cuGraphGetEdges_v2)(graph, from.data(), to.data(), data.data(), &count);

  std::vector<Ends> added;
  for (CUgraphNode node : numbered_nodes(graph, from, to)) {
    added.push_back(add_node(context, node));
    ends_[node] = added.back();
  }
  for (size_t index = 0; index < count; index++) {
    // A cycle leaves nodes out, and the driver then refuses the graph.
    if (!ends_.count(from[index]) || !ends_.count(to[index])) continue;
    u32 dependant = ends_[to[index]].first;
    bool may_overlap = data[index].type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC && can_overlap_[dependant];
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
  bool can_overlap = false;
  switch (type) {
  case CU_GRAPH_NODE_TYPE_KERNEL: {
    CUDA_KERNEL_NODE_PARAMS kernel = {};
    REAL(cuGraphKernelNodeGetParams)(node, &kernel);
    if (kernel.func && kernel.func == context.parts.tracker) break;
    kind = message::kKernelNode;
    can_overlap = is_checked_for_overlap(kernels_.emplace_back(shape_of(kernel)).kernel);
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
  can_overlap_[first] = can_overlap;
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
  std::vector<std::pair<u32, u32>> ends;
  for (const message::Edge &edge : edges_) {
    ends.push_back({edge.from, edge.to});
    has_concurrency_ |= edge.may_overlap;
  }
  visit_in_order(nodes_.size(), ends, [&](u32, size_t ready) { has_concurrency_ |= ready > 1; });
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
