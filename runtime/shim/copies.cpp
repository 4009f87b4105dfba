// The driver's functions that copy and fill memory.
#include "interpose.h"
#include "memory.h"
#include "transfers.h"

using namespace cudainstr;

namespace {

// How a copy or a fill is asked for.
enum class Manner { kWaiting, kQueued, kBetweenPeers };

enum class Memory { kOnDevice, kManaged, kPinned, kPageable };

// When the host waits for the stream, as the runtime's manual says under "API synchronization behavior".
struct Waits {
  bool before = false, after = false;
};

} // namespace

static Memory memory_of(const Region &end) {
  unsigned type = 0, is_managed = 0;
  if (!end.start) return Memory::kOnDevice;
  if (REAL(cuPointerGetAttribute)(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CUdeviceptr(end.start)))
    return Memory::kPageable;
  REAL(cuPointerGetAttribute)(&is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, CUdeviceptr(end.start));
  return is_managed ? Memory::kManaged : type == CU_MEMORYTYPE_HOST ? Memory::kPinned : Memory::kOnDevice;
}

static Waits waits_of(const Transfers &transfers, Manner manner) {
  if (transfers.size() != 1) return {};
  Memory to = memory_of(transfers[0].to), from = memory_of(transfers[0].from);
  bool is_within_host = to >= Memory::kPinned && from >= Memory::kPinned;
  if (manner != Manner::kWaiting) return {.after = to == Memory::kPageable || is_within_host};
  // It returns once the data is staged, which is before that has arrived.
  if (from == Memory::kPageable && to == Memory::kOnDevice) return {.before = true};
  return {.after = to != Memory::kOnDevice || from != Memory::kOnDevice};
}

static bool is_allowed(Checking &checking, const Transfer &transfer) {
  Pools &pools = Session::get().pools;
  pools.check_copy(u64(transfer.to.start), transfer.extent.span_in(transfer.to));
  pools.check_copy(u64(transfer.from.start), transfer.extent.span_in(transfer.from));
  return checking.may_copy(transfer.to.start, transfer.extent.span_in(transfer.to)) &&
         checking.may_copy(transfer.from.start, transfer.extent.span_in(transfer.from));
}

// Without a stream, they count as written from now on.
static void note_written(Session &session, const Transfers &transfers, const CUstream *stream = nullptr) {
  for (const Transfer &transfer : transfers) {
    session.checking.written(transfer.to, transfer.extent, transfer.from.start, stream);
    session.pools.written(u64(transfer.to.start), transfer.extent.bytes(), u64(transfer.from.start));
  }
}

// The padding and the quarantine would let a copy through that the driver refuses.
static bool are_allowed(const Transfers &transfers) {
  return if_checking(true, [&](Checking &checking) {
    auto allows = [&](const Transfer &transfer) { return is_allowed(checking, transfer); };
    return std::all_of(transfers.begin(), transfers.end(), allows);
  });
}

// What a graph will write counts as written from now on.
template <class Make> static CUresult add_to_graph(const Transfers &transfers, Make call) {
  if (!are_allowed(transfers)) return CUDA_ERROR_INVALID_VALUE;
  return on_success(call(), [&](Session &session) { note_written(session, transfers); });
}

static void take_turn(CUstream stream) {
  on_success(CUDA_SUCCESS, [&](Session &session) {
    if (Context *context = session.attached_context()) Pools::Turn turn(*context, stream, Hooks::kNone);
  });
}

static void report_transfers(Session &session, const Transfers &transfers, CUstream stream, Manner manner,
                             u64 first_mark) {
  Streams &streams = session.streams;
  Waits waits = streams.are_told() ? waits_of(transfers, manner) : Waits{};
  // The manual puts a copy between peers in order with all work of both devices.
  if (manner == Manner::kBetweenPeers) streams.host_waited_for_all_devices();
  if (waits.before) streams.host_waited_for(stream, message::kStageCopy);
  note_written(session, transfers, waits.after ? nullptr : &stream);
  u64 mark = first_mark;
  for (const Transfer &transfer : transfers) {
    message::Transfer told = transfer.as_message();
    told.stream = stream_identity(stream);
    told.device = streams.device_of(stream);
    session.collector.tell_with_caller(told);
    streams.mark_latest(mark);
    if (!waits.after) session.guards.watch(transfer, mark);
    mark++;
  }
  if (waits.after) streams.host_waited_for(stream);
  if (manner == Manner::kBetweenPeers) streams.host_waited_for_all_devices();
}

template <class Make>
static CUresult transfer(const Transfers &transfers, CUstream stream, Manner manner, Make call) {
  take_turn(stream);
  if (is_capturing(stream)) return add_to_graph(transfers, call);
  if (!are_allowed(transfers)) return CUDA_ERROR_INVALID_VALUE;
  u64 first_mark = 0;
  on_success(CUDA_SUCCESS,
             [&](Session &session) { first_mark = session.streams.before_transfers(transfers, stream); });
  return on_success(
      call(), [&](Session &session) { report_transfers(session, transfers, stream, manner, first_mark); });
}

void cudainstr::written_by_node(Session &session, const CUDA_MEMCPY3D &copy) {
  note_written(session, volume_of(&copy));
}

void cudainstr::written_by_node(Session &session, const CUDA_MEMSET_NODE_PARAMS &fill) {
  note_written(session, fill_of(&fill));
}

// clang-format off
// These define a function that waits, one that takes a stream, and both. The last argument gives the Transfers.
#define INTERPOSE_WAITING(name, parameters, arguments, ...) \
  INTERPOSE_STREAMED(name, _ptds, parameters, transfer(__VA_ARGS__, resolve(nullptr), Manner::kWaiting, [&] { return real arguments; }))
#define INTERPOSE_QUEUED(name, parameters, arguments, ...) \
  INTERPOSE_STREAMED(name, _ptsz, (UNPACK parameters, CUstream stream), \
                     transfer(__VA_ARGS__, resolve(stream), Manner::kQueued, [&] { return real(UNPACK arguments, stream); }))
#define INTERPOSE_COPY(waiting, queued, ...) INTERPOSE_WAITING(waiting, __VA_ARGS__) INTERPOSE_QUEUED(queued, __VA_ARGS__)

#define INTERPOSE_LINEAR(waiting, queued, direction, To, From) \
  INTERPOSE_COPY(waiting, queued, (To to, From from, size_t bytes), (to, from, bytes), {linear(direction, to, from, bytes)})
INTERPOSE_LINEAR(cuMemcpy, cuMemcpyAsync, message::kInferred, CUdeviceptr, CUdeviceptr)
INTERPOSE_LINEAR(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, message::kHostToDevice, CUdeviceptr, const void *)
INTERPOSE_LINEAR(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, message::kDeviceToHost, void *, CUdeviceptr)
INTERPOSE_LINEAR(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, message::kDeviceToDevice, CUdeviceptr, CUdeviceptr)

#define INTERPOSE_PEER_COPY(waiting, queued, parameters, arguments, ...) \
  INTERPOSE_STREAMED(waiting, _ptds, parameters, transfer(__VA_ARGS__, resolve(nullptr), Manner::kBetweenPeers, [&] { return real arguments; })) \
  INTERPOSE_QUEUED(queued, parameters, arguments, __VA_ARGS__)
INTERPOSE_PEER_COPY(cuMemcpyPeer, cuMemcpyPeerAsync, (CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t bytes),
                    (to, to_context, from, from_context, bytes), {linear(message::kDeviceToDevice, to, from, bytes)})

INTERPOSE_COPY(cuMemcpy2D_v2, cuMemcpy2DAsync_v2, (const CUDA_MEMCPY2D *copy), (copy), rows_of(copy))
INTERPOSE_WAITING(cuMemcpy2DUnaligned_v2, (const CUDA_MEMCPY2D *copy), (copy), rows_of(copy))
INTERPOSE_COPY(cuMemcpy3D_v2, cuMemcpy3DAsync_v2, (const CUDA_MEMCPY3D *copy), (copy), volume_of(copy))
INTERPOSE_PEER_COPY(cuMemcpy3DPeer, cuMemcpy3DPeerAsync, (const CUDA_MEMCPY3D_PEER *copy), (copy), volume_of(copy))

INTERPOSE_COPY(cuMemcpyHtoA_v2, cuMemcpyHtoAAsync_v2, (CUarray to, size_t offset, const void *from, size_t bytes),
               (to, offset, from, bytes), {linear(message::kHostToDevice, nullptr, from, bytes)})
INTERPOSE_COPY(cuMemcpyAtoH_v2, cuMemcpyAtoHAsync_v2, (void *to, CUarray from, size_t offset, size_t bytes),
               (to, from, offset, bytes), {linear(message::kDeviceToHost, to, nullptr, bytes)})
INTERPOSE_WAITING(cuMemcpyDtoA_v2, (CUarray to, size_t offset, CUdeviceptr from, size_t bytes),
                  (to, offset, from, bytes), {linear(message::kDeviceToDevice, nullptr, from, bytes)})
INTERPOSE_WAITING(cuMemcpyAtoD_v2, (CUdeviceptr to, CUarray from, size_t offset, size_t bytes),
                  (to, from, offset, bytes), {linear(message::kDeviceToDevice, to, nullptr, bytes)})

#if CUDA_VERSION >= 13000
INTERPOSE_QUEUED(cuMemcpyBatchAsync_v2,
                 (CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count, CUmemcpyAttributes *kinds, size_t *firsts, size_t kind_count),
                 (to, from, sizes, count, kinds, firsts, kind_count), batch_of(to, from, sizes, count))
INTERPOSE_QUEUED(cuMemcpy3DBatchAsync_v2, (size_t count, CUDA_MEMCPY3D_BATCH_OP *copies, unsigned long long flags),
                 (count, copies, flags), batch_of(copies, count))
#endif

#define INTERPOSE_FILLS(bits, Value) \
  INTERPOSE_COPY(cuMemsetD##bits##_v2, cuMemsetD##bits##Async, (CUdeviceptr to, Value value, size_t count), (to, value, count), \
                 {linear(message::kFill, to, nullptr, count * sizeof value)}) \
  INTERPOSE_COPY(cuMemsetD2D##bits##_v2, cuMemsetD2D##bits##Async, (CUdeviceptr to, size_t pitch, Value value, size_t width, size_t height), \
                 (to, pitch, value, width, height), {filled_rows(to, pitch, width * sizeof value, height)})
INTERPOSE_FILLS(8, unsigned char)
INTERPOSE_FILLS(16, unsigned short)
INTERPOSE_FILLS(32, unsigned)

INTERPOSE(cuGraphAddMemcpyNode, (CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t count, const CUDA_MEMCPY3D *copy, CUcontext context),
          add_to_graph(volume_of(copy), [&] { return real(out, graph, after, count, copy, context); }))
INTERPOSE(cuGraphAddMemsetNode, (CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t count, const CUDA_MEMSET_NODE_PARAMS *node, CUcontext context),
          add_to_graph(fill_of(node), [&] { return real(out, graph, after, count, node, context); }))
// clang-format on
