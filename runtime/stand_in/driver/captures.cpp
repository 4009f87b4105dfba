// Capturing streams into graphs. Each stream knows the nodes that its next one will depend on, and an event carries
// those to another stream.
#include "device.h"

#include <algorithm>
#include <utility>

namespace cudainstr::cpu {

void capture(CUstream stream, CUgraphNode_st node) {
  CUgraph graph = stream->capture;
  node.index = graph->nodes.size();
  for (size_t earlier : stream->last_nodes) {
    CUgraphEdgeData data = {};
    if (node.may_start_early && graph->nodes[earlier].type == CU_GRAPH_NODE_TYPE_KERNEL) {
      data.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
      data.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    }
    graph->edges.push_back({earlier, node.index, data});
  }
  stream->last_nodes = {node.index};
  graph->nodes.push_back(std::move(node));
}

CUresult join_capture(CUstream stream, u64 number, const NodeSet &nodes) {
  std::lock_guard lock(device().mutex);
  const std::vector<CUgraph> &captures = device().captures;
  auto is_wanted = [&](CUgraph graph) { return graph->capture_number == number; };
  auto found = std::find_if(captures.begin(), captures.end(), is_wanted);
  if (found == captures.end()) return result();
  CUgraph graph = *found;
  if (stream->capture && stream->capture != graph) return CUDA_ERROR_STREAM_CAPTURE_MERGE;
  if (!stream->capture) graph->streams.push_back(stream);
  stream->capture = graph;
  stream->last_nodes.insert(nodes.begin(), nodes.end());
  return result();
}

// Whether the work of every stream of the capture comes before the end of `origin`.
static bool is_joined(const CUgraph_st &graph, CUstream origin) {
  NodeSet joined = origin->last_nodes;
  // A capture adds edges in the order of the nodes that they lead to, so one pass finds every ancestor.
  for (auto edge = graph.edges.rbegin(); edge != graph.edges.rend(); edge++)
    if (joined.count(edge->to)) joined.insert(edge->from);
  return joined.size() == graph.nodes.size();
}

} // namespace cudainstr::cpu

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode) {
  static u64 captures_begun = 0;
  CUstream stream = actual_stream(handle);
  if (stream->id == 0) return result(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  if (stream->capture) return result(CUDA_ERROR_ILLEGAL_STATE);
  std::lock_guard lock(device().mutex);
  stream->capture = new CUgraph_st{.streams = {stream}, .capture_number = ++captures_begun};
  device().captures.push_back(stream->capture);
  return result();
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph) {
  CUstream stream = actual_stream(handle);
  *graph = stream->capture;
  if (!*graph) return result(CUDA_ERROR_ILLEGAL_STATE);
  CUresult status = CUDA_SUCCESS;
  if ((*graph)->is_invalidated)
    status = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  else if (!is_joined(**graph, stream))
    status = CUDA_ERROR_STREAM_CAPTURE_UNJOINED;

  std::lock_guard lock(device().mutex);
  for (CUstream member : (*graph)->streams) {
    member->capture = nullptr;
    member->last_nodes.clear();
  }
  std::vector<CUgraph> &captures = device().captures;
  captures.erase(std::remove(captures.begin(), captures.end(), *graph), captures.end());
  if (status != CUDA_SUCCESS) delete std::exchange(*graph, nullptr);
  return result(status);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  *status = actual_stream(stream)->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  static thread_local CUstreamCaptureMode current = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::swap(*mode, current);
  return CUDA_SUCCESS;
}
