// Graphs. Their kernels get their grid numbers when the graph is instantiated, and keep them in every replay,
// so each replay is given fresh keys to stand for those numbers.
#include "interpose.h"

using namespace cudainstr;

static LaunchShape shape_of(const cudaKernelNodeParams &node) {
  return {node.func, node.gridDim, node.blockDim, node.sharedMemBytes};
}

static void list_kernels(cudaGraph_t graph, std::vector<cudaKernelNodeParams> &kernels) {
  size_t count = 0;
  REAL(cudaGraphGetNodes)(graph, nullptr, &count);
  std::vector<cudaGraphNode_t> nodes(count);
  if (count) REAL(cudaGraphGetNodes)(graph, nodes.data(), &count);
  for (cudaGraphNode_t node : nodes) {
    cudaGraphNodeType type = cudaGraphNodeTypeEmpty;
    cudaGraph_t child;
    REAL(cudaGraphNodeGetType)(node, &type);
    // This fails for a kernel of another runtime, such as cuBLAS's, which then stays nameless.
    if (type == cudaGraphNodeTypeKernel) REAL(cudaGraphKernelNodeGetParams)(node, &kernels.emplace_back());
    if (type == cudaGraphNodeTypeGraph && !REAL(cudaGraphChildGraphNodeGetGraph)(node, &child))
      list_kernels(child, kernels);
  }
}

template <class Call>
static cudaError_t instantiate(cudaGraphExec_t *executable, cudaGraph_t graph, Call call) {
  Session &session = Session::get();
  std::lock_guard lock(session.mutex);
  if (!session.collector.is_listening()) return call();
  Context &context = session.attach();
  Graph made = {};
  made.first_grid = session.next_grid(context);
  cudaError_t status = call();
  if (status != cudaSuccess) return status;
  made.grid_count = session.next_grid(context) - made.first_grid;
  Unnoticed unnoticed;
  list_kernels(graph, made.kernels);
  context.graphs[*executable] = made;
  return status;
}

template <class Call> static cudaError_t replay(cudaGraphExec_t executable, cudaStream_t stream, Call call) {
  Session &session = Session::get();
  std::lock_guard lock(session.mutex);
  if (!session.collector.is_listening() || is_capturing(stream)) return call();
  Context &context = session.attach();
  auto known = context.graphs.find(executable);
  if (known == context.graphs.end() || !context.recorder) return call();
  const Graph &graph = known->second;
  Replay keys = {graph.first_grid, graph.grid_count, context.next_replay_key,
                 session.selects_any_of_next(graph.kernels.size())};
  context.next_replay_key += graph.grid_count;
  for (Stop *stop : session.stops_in_next(context, graph.kernels.size())) {
    stop->first_grid = keys.first_key;
    stop->last_grid = context.next_replay_key - 1;
  }
  // The recorder describes one replay at a time, so each waits for the one before, which CUDA always may do.
  if (!context.replayed) REAL(cudaEventCreateWithFlags)(&context.replayed, cudaEventDisableTiming);
  REAL(cudaStreamWaitEvent)(stream, context.replayed, 0);
  REAL(cudaMemcpyAsync)(&context.recorder->replay, &keys, sizeof keys, cudaMemcpyHostToDevice, stream);
  cudaError_t status = call();
  if (status != cudaSuccess) return status;
  REAL(cudaEventRecord)(context.replayed, stream);
  for (const cudaKernelNodeParams &kernel : graph.kernels)
    session.after_launch(context, shape_of(kernel), stream_identity(stream), keys);
  return status;
}

// A kernel that is refused as a node never runs, though the rest of its graph may.
static cudaError_t watch_node(const char *called, cudaError_t status, const cudaKernelNodeParams *node) {
  if (!node) return status;
  LaunchShape shape = shape_of(*node);
  return watch_launch(called, status, &shape);
}

// clang-format off
INTERPOSE(cudaGraphAddKernelNode,
          (cudaGraphNode_t *out, cudaGraph_t graph, const cudaGraphNode_t *after, size_t count, const cudaKernelNodeParams *node),
          watch_node(called, real(out, graph, after, count, node), node))
INTERPOSE(cudaGraphInstantiate, (cudaGraphExec_t *out, cudaGraph_t graph, unsigned long long flags),
          instantiate(out, graph, [&] { return real(out, graph, flags); }))
INTERPOSE(cudaGraphInstantiateWithFlags, (cudaGraphExec_t *out, cudaGraph_t graph, unsigned long long flags),
          instantiate(out, graph, [&] { return real(out, graph, flags); }))
INTERPOSE_STREAMED(cudaGraphInstantiateWithParams, _ptsz, (cudaGraphExec_t *out, cudaGraph_t graph, cudaGraphInstantiateParams *how),
                   instantiate(out, graph, [&] { return real(out, graph, how); }))
INTERPOSE_STREAMED(cudaGraphLaunch, _ptsz, (cudaGraphExec_t graph, cudaStream_t stream),
                   watch_launch(called, replay(graph, resolve(stream), [&] { return real(graph, stream); }), nullptr))
// clang-format on
