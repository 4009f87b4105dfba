// Streams, events and synchronisation.
#include "device.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <unistd.h>
#include <utility>

struct CUevent_st {
  unsigned flags;
  cudaStream_t stream = nullptr; // null until it is recorded
};

namespace cudainstr::cpu {

static std::atomic<u64> streams_made;

cudaStream_t actual_stream(cudaStream_t stream) {
  static CUstream_st legacy = {};
  static thread_local cudaStream_t own = new CUstream_st{++streams_made, 0, 0};
  if (!stream || stream == cudaStreamLegacy) return &legacy;
  return stream == cudaStreamPerThread ? own : stream;
}

cudaError_t check_launch_stream(cudaStream_t handle) {
  cudaStream_t stream = actual_stream(handle);
  if (stream->is_destroyed || stream->device.value_or(current_ordinal) != current_ordinal)
    return cudaErrorInvalidResourceHandle;
  if (stream->capture && stream->capture->is_invalidated) return cudaErrorStreamCaptureInvalidated;
  if (stream != actual_stream(cudaStreamLegacy)) return cudaSuccess;

  // The legacy stream waits for every blocking stream of its device, which one that is captured cannot allow.
  auto is_waited_for = [](cudaStream_t other) {
    return !(other->flags & cudaStreamNonBlocking) &&
           other->device.value_or(current_ordinal) == current_ordinal;
  };
  cudaError_t status = cudaSuccess;
  std::lock_guard lock(device().mutex);
  for (cudaGraph_t graph : device().captures) {
    if (std::none_of(graph->streams.begin(), graph->streams.end(), is_waited_for)) continue;
    graph->is_invalidated = true;
    status = cudaErrorStreamCaptureImplicit;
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
  state.fault = cudaError_t(status.fault);
  state.pending = list_in<u64>(text.substr(0, stream_bytes));
  state.printed += text.substr(stream_bytes);
  return status.is_working;
}

void run_kernels(const Message &first) {
  bool is_working = ask_for_status(first);
  while (is_working) is_working = ask_for_status(Message(request::Advance{}, {}));
}

static bool is_busy(cudaStream_t stream) {
  std::lock_guard lock(device().mutex);
  auto holds_up = [&](u64 handle) {
    if (stream == kAllStreams) return true;
    cudaStream_t own = actual_stream(stream), other = cudaStream_t(handle);
    bool meet_in_legacy =
        (own->id == 0 || other->id == 0) && !((own->flags | other->flags) & cudaStreamNonBlocking);
    return own == other || meet_in_legacy;
  };
  return std::any_of(device().pending.begin(), device().pending.end(), holds_up);
}

static void wait_for(cudaStream_t stream) {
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

cudaError_t enqueue(cudaStream_t stream, cudaGraphNodeType type, std::function<cudaError_t()> work) {
  if (cudaGraph_t graph = actual_stream(stream)->capture) {
    graph->nodes.push_back({type, work, {}});
    return result();
  }
  wait_for(stream);
  return result(device().fault ? cudaSuccess : work());
}

cudaError_t synchronize(cudaStream_t stream) {
  wait_for(stream);
  show_printed();
  device().sticky = device().fault;
  return result();
}

} // namespace cudainstr::cpu

cudaError_t cudaDeviceSynchronize() { return synchronize(kAllStreams); }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
  *stream = new CUstream_st{++streams_made, flags, priority, nullptr, current_ordinal};
  return result();
}
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}
cudaError_t cudaStreamCreate(cudaStream_t *stream) { return cudaStreamCreateWithPriority(stream, 0, 0); }
// Events and pending kernels may still name a destroyed stream, so it stays allocated.
cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  cudaStream_t stream = actual_stream(handle);
  bool is_default = !stream->device;
  if (is_default || stream->is_destroyed) return result(cudaErrorInvalidResourceHandle);
  stream->is_destroyed = true;
  return result();
}
cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned *flags) {
  *flags = actual_stream(stream)->flags;
  return result();
}
cudaError_t cudaStreamGetPriority(cudaStream_t stream, int *level) {
  *level = actual_stream(stream)->priority;
  return result();
}
cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long *id) {
  *id = actual_stream(stream)->id;
  return cudaSuccess;
}
cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = -5;
  return result();
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return synchronize(stream); }

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (is_busy(stream)) run_kernels();
  return is_busy(stream) ? cudaErrorNotReady : synchronize(stream);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *data) {
  return enqueue(stream, cudaGraphNodeTypeHost, [=] {
    show_printed();
    function(data);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t function, void *data, unsigned) {
  function(stream, synchronize(stream), data);
  return result();
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode) {
  static thread_local cudaStreamCaptureMode current = cudaStreamCaptureModeGlobal;
  std::swap(*mode, current);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
  *event = new CUevent_st{flags};
  return result();
}
cudaError_t cudaEventCreate(cudaEvent_t *event) { return cudaEventCreateWithFlags(event, 0); }
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return result();
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->stream = actual_stream(stream);
  return result();
}
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}
cudaError_t cudaEventQuery(cudaEvent_t event) {
  return event->stream ? cudaStreamQuery(event->stream) : result();
}
cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return event->stream ? synchronize(event->stream) : result();
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  // Waiting for a stream that is being captured joins its capture.
  if (cudaGraph_t graph = event->stream ? event->stream->capture : nullptr) {
    graph->streams.emplace_back(actual_stream(stream))->capture = graph;
    return result();
  }
  if (event->stream) wait_for(event->stream);
  return result();
}

// A simulation says nothing about time, so none passes.
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (!start->stream || !end->stream || (start->flags | end->flags) & cudaEventDisableTiming)
    return result(cudaErrorInvalidResourceHandle);
  *milliseconds = 0;
  return cudaEventQuery(end);
}
