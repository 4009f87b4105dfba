// Events. One stands for all that is pending in the stream in which it was last recorded.
#include "device.h"

struct CUevent_st {
  unsigned flags;
  CUstream stream = nullptr; // null until it is recorded outside a capture
  // If it was last recorded in a capture: that capture, and the nodes that a wait comes after.
  cudainstr::u64 capture_number = 0;
  NodeSet nodes;
};

namespace cudainstr::cpu {

static CUresult record(CUevent event, CUstream stream) {
  *event = {event->flags, stream};
  return result();
}

static CUresult wait_for_event(CUevent event) {
  if (event->stream) wait_for(event->stream);
  return result();
}

} // namespace cudainstr::cpu

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  *event = new CUevent_st{flags};
  return result();
}
CUresult cuEventDestroy(CUevent event) {
  delete event;
  return result();
}

CUresult cuEventRecord(CUevent event, CUstream stream) { return cuEventRecordWithFlags(event, stream, 0); }

CUresult cuEventRecordWithFlags(CUevent event, CUstream handle, unsigned flags) {
  if (!event) return CUDA_ERROR_INVALID_HANDLE;
  CUstream stream = actual_stream(handle);
  if (!stream->capture) return record(event, stream);
  if (flags & CU_EVENT_RECORD_EXTERNAL) {
    auto work = [=] { return record(event, replayed.second); };
    return enqueue(stream, {.type = CU_GRAPH_NODE_TYPE_EVENT_RECORD, .work = work, .event = event});
  }
  event->capture_number = stream->capture->capture_number;
  event->nodes = stream->last_nodes;
  return result();
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned flags) {
  if (!event) return CUDA_ERROR_INVALID_HANDLE;
  CUstream stream = actual_stream(handle);
  if (stream->capture && flags & CU_EVENT_WAIT_EXTERNAL) {
    auto work = [=] { return wait_for_event(event); };
    return enqueue(stream, {.type = CU_GRAPH_NODE_TYPE_WAIT_EVENT, .work = work, .event = event});
  }
  if (event->capture_number) return join_capture(stream, event->capture_number, event->nodes);
  return wait_for_event(event);
}

CUresult cuEventQuery(CUevent event) { return event->stream ? cuStreamQuery(event->stream) : result(); }
CUresult cuEventSynchronize(CUevent event) { return event->stream ? synchronize(event->stream) : result(); }

// A simulation says nothing about time, so none passes.
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  if (!start->stream || !end->stream || (start->flags | end->flags) & CU_EVENT_DISABLE_TIMING)
    return result(CUDA_ERROR_INVALID_HANDLE);
  *milliseconds = 0;
  return cuEventQuery(end);
}
