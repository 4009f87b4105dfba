// The nodes and edges of a graph, read from the driver when it is instantiated or updated. A child's nodes are among its parent's.
//
// Every function here needs the session's lock.
#pragma once

#include "collector.h"
#include "failures.h"
#include "transfers.h"

#include <unordered_map>

namespace cudainstr {

class GraphShape {
public:
  GraphShape() = default;
  // `executable` tells an updated graph's versions from other graphs. Zero gives a new one.
  GraphShape(const Context &, CUgraph, u64 executable = 0);

  u64 executable() const { return executable_; }
  size_t node_count() const { return nodes_.size(); }
  // Without the shim's own.
  const std::vector<LaunchShape> &kernels() const { return kernels_; }
  // By the index of their nodes.
  const std::map<u32, Transfer> &copies() const { return copies_; }
  bool has_concurrency() const { return has_concurrency_; }
  bool has_host_functions() const { return has_host_functions_; }
  bool has_unseen_order() const { return has_unseen_order_; }

  // Call after the program has changed a node of the executable graph. `copy` is empty unless that is a known copy now.
  void change_node(CUgraphNode, const Transfers &copy);
  // Tells the collector of it, if that has not heard of this version.
  u64 told_id(Collector &);

private:
  // The indices of the nodes that stand for one of the driver's. They differ for a child graph.
  struct Ends {
    u32 first, last;
  };

  std::vector<Ends> add_graph(const Context &, CUgraph);
  Ends add_node(const Context &, CUgraphNode);
  u32 append(message::NodeKind, CUevent = nullptr);
  void look_for_concurrency();

  u64 executable_ = 0, id_ = 0;
  std::vector<message::Node> nodes_;
  std::vector<message::Edge> edges_;
  std::unordered_map<CUgraphNode, Ends> ends_;
  std::vector<LaunchShape> kernels_;
  // By node: see `is_checked_for_overlap`.
  std::vector<bool> can_overlap_;
  std::map<u32, Transfer> copies_;
  bool has_concurrency_ = false, has_host_functions_ = false, has_unseen_order_ = false;
};

LaunchShape shape_of(const CUDA_KERNEL_NODE_PARAMS &);

} // namespace cudainstr
