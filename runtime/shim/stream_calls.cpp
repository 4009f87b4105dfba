// The driver's functions that make streams, put their work in order, and wait for it.
#include "interpose.h"
#include "memory.h"

using namespace cudainstr;

template <class Use> static CUresult with_streams(CUresult status, Use use) {
  return on_success(status, [&](Session &session) { use(session.streams); });
}

static CUresult created(CUresult status, const CUstream *stream, unsigned flags) {
  return with_streams(status, [&](Streams &streams) { streams.created(*stream, flags); });
}

static CUresult recorded(CUresult status, CUevent event, CUstream stream) {
  if (status == CUDA_SUCCESS) note_event_for_pytorch();
  return with_streams(status,
                      [&](Streams &streams) { streams.tell(message::kRecordEvent, stream, u64(event)); });
}

static CUresult waited_for(CUresult status, CUstream stream) {
  return with_streams(status, [&](Streams &streams) { streams.host_waited_for(stream); });
}

static CUresult waited_for(CUresult status, CUevent event) {
  return with_streams(status, [&](Streams &streams) { streams.host_waited_for_event(event); });
}

// Null stands for the current one.
static CUresult waited_for(CUresult status, CUcontext context) {
  return with_streams(status, [&](Streams &streams) {
    InContext in_context(context ? context : current_context());
    streams.host_waited_for_device();
  });
}

static CUresult unseen(CUresult status) {
  return with_streams(status, [&](Streams &streams) { streams.waits_unseen(); });
}

namespace {

// A function of the program's, in either form, that a stream calls.
struct HostFunction {
  CUhostFn function;
  CUstreamCallback callback;
  void *data;
  u64 event = 0;

  static void run_callback(CUstream stream, CUresult status, void *queued) {
    std::unique_ptr<HostFunction> self((HostFunction *)queued);
    Session::get().streams.host_function_began(self->event);
    self->function ? self->function(self->data) : self->callback(stream, status, self->data);
    Session::get().guards.end_pause();
  }

  static void run(void *queued) { run_callback(nullptr, CUDA_SUCCESS, queued); }
};

} // namespace

// `call` takes the function to queue in place of the program's, or null if that stays.
template <class Make> static CUresult queue(HostFunction function, CUstream stream, Make call) {
  Session &session = Session::get();
  std::unique_lock lock(session.mutex);
  bool is_wrapped =
      session.streams.are_told() && !is_capturing(stream) && (function.function || function.callback);
  if (is_wrapped) {
    session.guards.begin_pause();
    function.event = session.streams.host_function_queued(stream);
  }
  lock.unlock();
  if (!is_wrapped) return call(nullptr);
  auto *queued = new HostFunction(function);
  CUresult status = call(queued);
  if (status == CUDA_SUCCESS) return status;
  delete queued;
  session.guards.end_pause();
  return status;
}

// clang-format off
INTERPOSE_PROBE(cuStreamCreate, (CUstream *stream, unsigned flags), created(real(stream, flags), stream, flags))
INTERPOSE_PROBE(cuStreamCreateWithPriority, (CUstream *stream, unsigned flags, int priority), created(real(stream, flags, priority), stream, flags))
INTERPOSE_PROBE(cuGreenCtxStreamCreate, (CUstream *stream, CUgreenCtx context, unsigned flags, int priority),
                created(real(stream, context, flags, priority), stream, flags))
INTERPOSE_PROBE(cuStreamDestroy_v2, (CUstream stream), with_streams(real(stream), [&](Streams &streams) { streams.destroyed(stream); }))

// These are also where a program learns of a kernel's fault.
INTERPOSE(cuCtxSynchronize, (), waited_for(real(), CUcontext(nullptr)))
INTERPOSE(cuCtxSynchronize_v2, (CUcontext context), waited_for(real(context), context))
INTERPOSE(cuEventSynchronize, (CUevent event), waited_for(real(event), event))
INTERPOSE_STREAMED(cuStreamSynchronize, _ptsz, (CUstream stream), waited_for(real(stream), resolve(stream)))

#define INTERPOSE_IN_STREAM(name, parameters, ...) \
  INTERPOSE_AS(name, CUstream(nullptr), unwatched, parameters, __VA_ARGS__) \
  INTERPOSE_AS(name##_ptsz, CU_STREAM_PER_THREAD, unwatched, parameters, __VA_ARGS__)

INTERPOSE_IN_STREAM(cuStreamQuery, (CUstream stream), waited_for(real(stream), resolve(stream)))
INTERPOSE_PROBE(cuEventQuery, (CUevent event), waited_for(real(event), event))
#undef cuEventElapsedTime
INTERPOSE_PROBE(cuEventElapsedTime, (float *time, CUevent start, CUevent end), waited_for(waited_for(real(time, start, end), start), end))
INTERPOSE_PROBE(cuEventElapsedTime_v2, (float *time, CUevent start, CUevent end), waited_for(waited_for(real(time, start, end), start), end))

INTERPOSE_IN_STREAM(cuEventRecord, (CUevent event, CUstream stream), recorded(real(event, stream), event, resolve(stream)))
INTERPOSE_IN_STREAM(cuEventRecordWithFlags, (CUevent event, CUstream stream, unsigned flags), recorded(real(event, stream, flags), event, resolve(stream)))
INTERPOSE_IN_STREAM(cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags),
                    with_streams(real(stream, event, flags), [&](Streams &streams) { streams.tell(message::kWaitEvent, resolve(stream), u64(event)); }))

INTERPOSE_IN_STREAM(cuLaunchHostFunc, (CUstream stream, CUhostFn function, void *data),
                    queue({function, nullptr, data}, resolve(stream), [&](HostFunction *own) {
                      return own ? real(stream, HostFunction::run, own) : real(stream, function, data);
                    }))
INTERPOSE_IN_STREAM(cuStreamAddCallback, (CUstream stream, CUstreamCallback callback, void *data, unsigned flags),
                    queue({nullptr, callback, data}, resolve(stream), [&](HostFunction *own) {
                      return own ? real(stream, HostFunction::run_callback, own, flags) : real(stream, callback, data, flags);
                    }))

#define INTERPOSE_ON_VALUE(name, Value) \
  INTERPOSE_AS(name, CUstream(nullptr), unwatched, (CUstream stream, CUdeviceptr address, Value value, unsigned flags), unseen(real(stream, address, value, flags))) \
  INTERPOSE_AS(name##_ptsz, CUstream(nullptr), unwatched, (CUstream stream, CUdeviceptr address, Value value, unsigned flags), unseen(real(stream, address, value, flags)))
INTERPOSE_ON_VALUE(cuStreamWaitValue32_v2, cuuint32_t)
INTERPOSE_ON_VALUE(cuStreamWaitValue64_v2, cuuint64_t)
INTERPOSE_ON_VALUE(cuStreamWriteValue32_v2, cuuint32_t)
INTERPOSE_ON_VALUE(cuStreamWriteValue64_v2, cuuint64_t)
INTERPOSE_IN_STREAM(cuStreamBatchMemOp_v2, (CUstream stream, unsigned count, CUstreamBatchMemOpParams *steps, unsigned flags),
                    unseen(real(stream, count, steps, flags)))
INTERPOSE_IN_STREAM(cuWaitExternalSemaphoresAsync,
                    (const CUexternalSemaphore *semaphores, const CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS *how, unsigned count, CUstream stream),
                    unseen(real(semaphores, how, count, stream)))
INTERPOSE_PROBE(cuCtxRecordEvent, (CUcontext context, CUevent event), unseen(real(context, event)))
INTERPOSE_PROBE(cuCtxWaitEvent, (CUcontext context, CUevent event), unseen(real(context, event)))
INTERPOSE_PROBE(cuGreenCtxRecordEvent, (CUgreenCtx context, CUevent event), unseen(real(context, event)))
INTERPOSE_PROBE(cuGreenCtxWaitEvent, (CUgreenCtx context, CUevent event), unseen(real(context, event)))
// clang-format on
