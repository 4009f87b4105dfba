// Streams and synchronisation.
#include "device.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <unistd.h>
#include <utility>

namespace cudainstr::cpu {

static std::atomic<u64> streams_made;

CUstream actual_stream(CUstream stream) {
  static CUstream_st legacy = {};
  static thread_local CUstream own = new CUstream_st{++streams_made, 0, 0};
  if (!stream || stream == CU_STREAM_LEGACY) return &legacy;
  return stream == CU_STREAM_PER_THREAD ? own : stream;
}

CUresult check_launch_stream(CUstream handle) {
  CUstream stream = actual_stream(handle);
  if (stream->is_destroyed || stream->device.value_or(current_ordinal()) != current_ordinal())
    return CUDA_ERROR_INVALID_HANDLE;
  if (stream->capture && stream->capture->is_invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  if (stream != actual_stream(CU_STREAM_LEGACY)) return CUDA_SUCCESS;

  // The legacy stream waits for every blocking stream of its device, which one that is captured cannot allow.
  auto is_waited_for = [](CUstream other) {
    return !(other->flags & CU_STREAM_NON_BLOCKING) &&
           other->device.value_or(current_ordinal()) == current_ordinal();
  };
  CUresult status = CUDA_SUCCESS;
  std::lock_guard lock(device().mutex);
  for (CUgraph graph : device().captures) {
    if (std::none_of(graph->streams.begin(), graph->streams.end(), is_waited_for)) continue;
    graph->is_invalidated = true;
    status = CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  }
  return status;
}

// Returns whether kernels have more to do that waits for nothing.
static bool ask_for_status(const Message &question) {
  Device &state = device();
  std::lock_guard lock(state.mutex);
  Message answer = ask(question);
  request::Status status = answer.as<request::Status>().value();
  std::string_view text = answer.text;
  size_t stream_bytes = status.pending_kernels * sizeof(u64);
  state.fault = CUresult(status.fault);
  state.pending = list_in<u64>(text.substr(0, stream_bytes));
  state.printed += text.substr(stream_bytes);
  return status.is_working;
}

void run_kernels(const Message &first) {
  bool is_working = ask_for_status(first);
  while (is_working) is_working = ask_for_status(Message(request::Advance{}, {}));
}

static bool is_busy(CUstream stream) {
  std::lock_guard lock(device().mutex);
  auto holds_up = [&](u64 handle) {
    if (stream == kAllStreams) return true;
    CUstream own = actual_stream(stream), other = CUstream(handle);
    bool meet_in_legacy =
        (own->id == 0 || other->id == 0) && !((own->flags | other->flags) & CU_STREAM_NON_BLOCKING);
    return own == other || meet_in_legacy;
  };
  return std::any_of(device().pending.begin(), device().pending.end(), holds_up);
}

void wait_for(CUstream stream) {
  while (is_busy(stream)) {
    run_kernels();
    usleep(100);
  }
}

static void show_printed() {
  std::lock_guard lock(device().mutex);
  std::string text = std::exchange(device().printed, {});
  if (fwrite(text.data(), 1, text.size(), stdout)) fflush(stdout);
}

CUresult enqueue(CUstream stream, const CUgraphNode_st &node) {
  if (actual_stream(stream)->capture) {
    capture(actual_stream(stream), node);
    return result();
  }
  if (!node.work) return result();
  wait_for(stream);
  return result(device().fault ? CUDA_SUCCESS : node.work());
}

CUresult synchronize(CUstream stream) {
  wait_for(stream);
  show_printed();
  device().sticky = device().fault;
  return result();
}

} // namespace cudainstr::cpu

CUresult cuCtxSynchronize() { return synchronize(kAllStreams); }
EXPORT CUresult cuCtxSynchronize_v2(CUcontext) { return synchronize(kAllStreams); }

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
  *stream = new CUstream_st{++streams_made, flags, priority, nullptr, current_ordinal(), current_context()};
  return result();
}
CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  return cuStreamCreateWithPriority(stream, flags, 0);
}
// Events and pending kernels may still name a destroyed stream, so it stays allocated.
CUresult cuStreamDestroy(CUstream handle) {
  CUstream stream = actual_stream(handle);
  bool is_default = !stream->device;
  if (is_default || stream->is_destroyed) return result(CUDA_ERROR_INVALID_HANDLE);
  stream->is_destroyed = true;
  return result();
}
CUresult cuStreamGetFlags(CUstream stream, unsigned *flags) {
  *flags = actual_stream(stream)->flags;
  return result();
}
CUresult cuStreamGetPriority(CUstream stream, int *level) {
  *level = actual_stream(stream)->priority;
  return result();
}
CUresult cuStreamGetId(CUstream stream, unsigned long long *id) {
  *id = actual_stream(stream)->id;
  return CUDA_SUCCESS;
}
CUresult cuStreamGetCtx(CUstream handle, CUcontext *context) {
  CUstream stream = actual_stream(handle);
  *context = stream->context ? stream->context : current_context();
  return *context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}
CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = -5;
  return result();
}
CUresult cuStreamSynchronize(CUstream stream) { return synchronize(stream); }

CUresult cuStreamQuery(CUstream stream) {
  if (is_busy(stream)) run_kernels();
  return is_busy(stream) ? CUDA_ERROR_NOT_READY : synchronize(stream);
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
  auto work = [=] {
    show_printed();
    function(data);
    return CUDA_SUCCESS;
  };
  return enqueue(stream, {CU_GRAPH_NODE_TYPE_HOST, work});
}

CUresult cuStreamAddCallback(CUstream stream, CUstreamCallback function, void *data, unsigned) {
  function(stream, synchronize(stream), data);
  return result();
}
