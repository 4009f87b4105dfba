// Graphs. Their kernels get their grid numbers when the graph is instantiated, and keep them in every replay,
// so each replay is given fresh keys to stand for those numbers.
#include "interpose.h"
#include "patching.h"

using namespace cudainstr;

template <class Make> static CUresult instantiate(CUgraphExec *executable, CUgraph graph, Make call) {
  Session &session = Session::get();
  std::lock_guard lock(session.mutex);
  if (!session.collector.is_listening()) return call();
  Context &context = session.attach();
  Graph made = {.shape = GraphShape(context, graph)};
  for (const LaunchShape &kernel : made.shape.kernels()) add_patches_for_good(context, kernel.kernel);
  made.first_grid = session.next_grid(context);
  CUresult status = call();
  if (status != CUDA_SUCCESS) return status;
  made.grid_count = session.next_grid(context) - made.first_grid;
  context.graphs[*executable] = made;
  return status;
}

template <class Make> static CUresult replay(CUgraphExec executable, CUstream stream, Make call) {
  Session &session = Session::get();
  std::lock_guard lock(session.mutex);
  if (!session.collector.is_listening() || is_capturing(stream)) return call();
  Context &context = session.attach();
  auto known = context.graphs.find(executable);
  if (known == context.graphs.end() || !context.recorder) return call();
  Graph &graph = known->second;
  const std::vector<LaunchShape> &kernels = graph.shape.kernels();
  bool is_recorded = session.regions.admit(kernels.size());
  if (is_timing()) {
    if (is_recorded && !kernels.empty()) context.timer.note_untimed("by graphs", kernels.size());
    session.skip_launches(is_recorded ? kernels.size() : 0);
    return call();
  }
  Hooks hooks = Hooks::kNone;
  for (const LaunchShape &kernel : kernels)
    hooks = std::max(hooks, session.switch_hooks(context, kernel.kernel, is_recorded));
  Pools::Turn turn(context, stream, hooks);
  if (!is_recorded) {
    session.streams.note_unrecorded_launch(stream);
    return call();
  }
  u64 first_mark = session.streams.before_replay(graph.shape, stream);
  Replay keys = {graph.first_grid, graph.grid_count, context.next_replay_key,
                 session.selects_any_of_next(kernels.size())};
  context.next_replay_key += graph.grid_count;
  for (Stop *stop : session.stops_in_next(context, kernels.size())) {
    stop->first_grid = keys.first_key;
    stop->last_grid = context.next_replay_key - 1;
  }
  // The recorder describes one replay at a time, so each waits for the one before, which CUDA always may do.
  if (!context.replayed) REAL(cuEventCreate)(&context.replayed, CU_EVENT_DISABLE_TIMING);
  REAL(cuStreamWaitEvent)(stream, context.replayed, 0);
  REAL(cuMemcpyHtoDAsync)(CUdeviceptr(&context.recorder->replay), &keys, sizeof keys, stream);
  Profiled profiled(context, graph, keys, stream);
  RecordedLaunches recorded(context);
  CUresult status = call();
  if (status != CUDA_SUCCESS) return status;
  REAL(cuEventRecord)(context.replayed, stream);
  session.streams.after_replay(graph.shape, stream, first_mark);
  for (const LaunchShape &kernel : kernels)
    session.after_launch(context, kernel, stream_identity(stream), profiled.has_specimen(), keys);
  return status;
}

template <class Change> static CUresult changed(CUresult status, CUgraphExec executable, Change change) {
  return on_success(status, [&](Session &session) {
    for (Context *context : session.contexts())
      if (auto known = context->graphs.find(executable); known != context->graphs.end())
        change(*context, known->second.shape);
  });
}

static CUresult updated(CUresult status, CUgraphExec executable, CUgraph graph) {
  return changed(status, executable, [&](const Context &context, GraphShape &shape) {
    shape = GraphShape(context, graph, shape.executable());
  });
}

static CUresult node_changed(CUresult status, CUgraphExec executable, CUgraphNode node,
                             const Transfers &copy = {}) {
  return changed(status, executable,
                 [&](const Context &, GraphShape &shape) { shape.change_node(node, copy); });
}

// A kernel that is refused as a node never runs, though the rest of its graph may.
static CUresult explain_node(CUresult status, const CUDA_KERNEL_NODE_PARAMS *node) {
  if (!node) return status;
  LaunchShape shape = shape_of(*node);
  return explain_launch(status, &shape);
}

// A captured kernel may get into a graph by an update, or in a conditional node, and is then not listed.
static void patch_captured_kernels(Session &session) {
  Context *context = session.attached_context();
  if (!context || captures_under_way) return;
  for (const void *kernel : std::exchange(context->captured_kernels, {}))
    add_patches_for_good(*context, kernel);
}

template <class End> static CUresult end_capture(CUstream stream, End end) {
  bool was_capturing = is_capturing(stream);
  on_success(CUDA_SUCCESS, [&](Session &session) { session.pools.before_capture_ends(stream); });
  CUresult status = end();
  if (was_capturing && !is_capturing(stream) && captures_under_way > 0) captures_under_way--;
  return on_success(status, patch_captured_kernels);
}

template <class Begin> static CUresult begin_capture(CUstream stream, Begin begin) {
  on_success(CUDA_SUCCESS, [&](Session &session) { session.streams.before_capture(stream); });
  CUresult status = begin();
  if (status == CUDA_SUCCESS) captures_under_way++;
  return status;
}

// clang-format off
INTERPOSE_STREAMED(cuStreamBeginCapture_v2, _ptsz, (CUstream stream, CUstreamCaptureMode mode),
                   begin_capture(resolve(stream), [&] { return real(stream, mode); }))
INTERPOSE_STREAMED(cuStreamEndCapture, _ptsz, (CUstream stream, CUgraph *graph),
                   end_capture(resolve(stream), [&] { return real(stream, graph); }))
INTERPOSE(cuGraphAddKernelNode_v2,
          (CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t count, const CUDA_KERNEL_NODE_PARAMS *node),
          explain_node(real(out, graph, after, count, node), node))
INTERPOSE(cuGraphInstantiate_v2, (CUgraphExec *out, CUgraph graph, CUgraphNode *culprit, char *log, size_t log_bytes),
          instantiate(out, graph, [&] { return real(out, graph, culprit, log, log_bytes); }))
INTERPOSE(cuGraphInstantiateWithFlags, (CUgraphExec *out, CUgraph graph, unsigned long long flags),
          instantiate(out, graph, [&] { return real(out, graph, flags); }))
INTERPOSE_STREAMED(cuGraphInstantiateWithParams, _ptsz, (CUgraphExec *out, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *how),
                   instantiate(out, graph, [&] { return real(out, graph, how); }))
INTERPOSE_STREAMED(cuGraphLaunch, _ptsz, (CUgraphExec graph, CUstream stream),
                   explain_launch(replay(graph, resolve(stream), [&] { return real(graph, stream); }), nullptr))

INTERPOSE_PROBE(cuGraphExecUpdate_v2, (CUgraphExec out, CUgraph graph, CUgraphExecUpdateResultInfo *outcome), updated(real(out, graph, outcome), out, graph))
INTERPOSE_PROBE(cuGraphExecMemcpyNodeSetParams, (CUgraphExec graph, CUgraphNode node, const CUDA_MEMCPY3D *copy, CUcontext context),
                node_changed(real(graph, node, copy, context), graph, node, volume_of(copy)))
INTERPOSE_PROBE(cuGraphExecMemsetNodeSetParams, (CUgraphExec graph, CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS *fill, CUcontext context),
                node_changed(real(graph, node, fill, context), graph, node, fill_of(fill)))
#define INTERPOSE_NODE_CHANGE(name, Value) \
  INTERPOSE_PROBE(name, (CUgraphExec graph, CUgraphNode node, Value value), node_changed(real(graph, node, value), graph, node))
INTERPOSE_NODE_CHANGE(cuGraphExecNodeSetParams, CUgraphNodeParams *)
INTERPOSE_NODE_CHANGE(cuGraphExecChildGraphNodeSetParams, CUgraph)
INTERPOSE_NODE_CHANGE(cuGraphExecEventRecordNodeSetEvent, CUevent)
INTERPOSE_NODE_CHANGE(cuGraphExecEventWaitNodeSetEvent, CUevent)
INTERPOSE_NODE_CHANGE(cuGraphNodeSetEnabled, unsigned)
// clang-format on
