// The runtime's functions that allocate, free, copy and fill memory.
#include "interpose.h"

using namespace cudainstr;

// Allocating also attaches, so that the hooks are on before a launch by a route that the shim does not see.
static void report_allocation(Session &session, const void *address, size_t size, AllocationKind kind,
                              std::string_view symbol = {}, cudaStream_t stream = nullptr) {
  Context &context = session.attach();
  if (!address) return;
  message::Allocation allocation = {
      .device = u32(current_device()), .kind = kind, .address = u64(address), .size = size};
  session.collector.tell_with_caller(allocation, symbol);
  if (kind != message::kSymbol && !is_capturing(stream))
    session.checking.add(context, address, size, kind, stream);
}

// Returns what `use` does, which runs with the session locked if `check` is on, and else `otherwise`.
template <class Result, class Use> static Result if_checking(Result otherwise, Use use) {
  Session &session = Session::get();
  std::lock_guard lock(session.mutex);
  return session.checking.is_on() ? use(session.checking) : otherwise;
}

// `call` takes the count of bytes to ask for.
template <class Call>
static cudaError_t allocate(void *const *address, size_t size, AllocationKind kind, Call call,
                            cudaStream_t stream = nullptr) {
  size_t padded =
      size + if_checking(size_t(0), [&](Checking &checking) { return checking.padding_for(size, kind); });
  cudaError_t status = call(padded);
  if (status == cudaErrorMemoryAllocation &&
      if_checking(false, [](Checking &checking) { return checking.shrink_quarantine(0); })) {
    REAL(cudaGetLastError)();
    status = call(padded);
  }
  return on_success(status,
                    [&](Session &session) { report_allocation(session, *address, size, kind, {}, stream); });
}

// Reported before the call: after it, another thread may already have been given the address.
static void report_free(void *address) {
  if (address)
    on_success(cudaSuccess, [&](Session &session) {
      session.collector.tell_with_caller(message::Free{.address = u64(address)});
    });
}

template <class Call>
static cudaError_t freeing(void *address, bool is_host, const cudaStream_t *stream, Call call) {
  if (stream && is_capturing(*stream)) return call();
  report_free(address);
  if (!address || !if_checking(false, [](Checking &) { return true; })) return call();
  // A free waits for the device, also when the memory is only held back.
  if (!stream && REAL(cudaDeviceSynchronize)()) return call();
  return if_checking(cudaSuccess,
                     [&](Checking &checking) { return checking.free(address, is_host, stream, call); });
}

template <class Call> static cudaError_t unregistering(void *address, Call call) {
  report_free(address);
  return on_success(call(), [&](Session &session) { session.checking.unregister(address); });
}

// The padding and the quarantine would let a copy through that the runtime refuses. `from` is null for a fill.
static bool admits(const void *to, const void *from, size_t bytes) {
  return if_checking(true, [&](Checking &checking) {
    if (!checking.may_copy(to, bytes) || !checking.may_copy(from, bytes)) return false;
    checking.written(to, bytes, from);
    return true;
  });
}

constexpr bool is_same(message::Direction direction, cudaMemcpyKind kind) {
  return u32(direction) == u32(kind);
}
static_assert(is_same(message::kHostToHost, cudaMemcpyHostToHost) &&
              is_same(message::kHostToDevice, cudaMemcpyHostToDevice) &&
              is_same(message::kDeviceToHost, cudaMemcpyDeviceToHost) &&
              is_same(message::kDeviceToDevice, cudaMemcpyDeviceToDevice) &&
              is_same(message::kInferred, cudaMemcpyDefault));

// `direction` is a cudaMemcpyKind, or kFill.
static cudaError_t copied(cudaError_t status, u32 direction, const void *to, const void *from, size_t bytes,
                          cudaStream_t stream, message::Rows rows = {}) {
  return on_success(status, [&](Session &session) {
    if (is_capturing(stream)) return;
    session.collector.tell_with_caller(message::Transfer{.direction = message::Direction(direction),
                                                         .padding = 0,
                                                         .destination = u64(to),
                                                         .source = u64(from),
                                                         .bytes = bytes,
                                                         .stream = stream_identity(stream),
                                                         .rows = rows});
  });
}

// The device address of a variable, which is reported as an allocation the first time.
static const char *variable_at(Session &session, const void *shadow) {
  void *address = nullptr;
  size_t size = 0;
  REAL(cudaGetSymbolAddress)(&address, shadow);
  REAL(cudaGetSymbolSize)(&size, shadow);
  if (session.attach().known_variables.insert(shadow).second)
    report_allocation(session, address, size, message::kSymbol, session.variables[shadow]);
  return (const char *)address;
}

static cudaError_t copied_symbol(cudaError_t status, cudaMemcpyKind direction, bool to_symbol,
                                 const void *shadow, size_t offset, const void *other, size_t bytes,
                                 cudaStream_t stream) {
  return on_success(status, [&](Session &session) {
    const void *variable = variable_at(session, shadow) + offset;
    copied(status, direction, to_symbol ? variable : other, to_symbol ? other : variable, bytes, stream);
  });
}

static cudaError_t copied_3d(cudaError_t status, const cudaMemcpy3DParms *copy, cudaStream_t stream) {
  if (status != cudaSuccess) return status;
  auto start = [](const cudaPitchedPtr &memory, const cudaPos &at) -> const void * {
    return memory.ptr ? (char *)memory.ptr + (at.z * memory.ysize + at.y) * memory.pitch + at.x : nullptr;
  };
  // With an array on either side, the extent's width counts its elements.
  size_t element = 1;
  if (cudaArray_t array = copy->srcArray ? copy->srcArray : copy->dstArray) {
    cudaChannelFormatDesc format = {};
    REAL(cudaGetChannelDesc)(&format, array);
    element = (format.x + format.y + format.z + format.w) / 8;
  }
  return copied(status, copy->kind, start(copy->dstPtr, copy->dstPos), start(copy->srcPtr, copy->srcPos),
                element * copy->extent.width * copy->extent.height * copy->extent.depth, stream,
                {element * copy->extent.width,
                 copy->extent.height,
                 {copy->dstPtr.pitch, copy->srcPtr.pitch},
                 {copy->dstPtr.pitch * copy->dstPtr.ysize, copy->srcPtr.pitch * copy->srcPtr.ysize}});
}

// clang-format off
INTERPOSE(cudaMalloc, (void **p, size_t size), allocate(p, size, message::kDevice, [&](size_t bytes) { return real(p, bytes); }))
INTERPOSE(cudaMallocManaged, (void **p, size_t size, unsigned flags), allocate(p, size, message::kManaged, [&](size_t bytes) { return real(p, bytes, flags); }))
INTERPOSE(cudaMallocHost, (void **p, size_t size), allocate(p, size, message::kPinned, [&](size_t bytes) { return real(p, bytes); }))
INTERPOSE(cudaHostAlloc, (void **p, size_t size, unsigned flags), allocate(p, size, message::kPinned, [&](size_t bytes) { return real(p, bytes, flags); }))
INTERPOSE(cudaHostRegister, (void *p, size_t size, unsigned flags), allocate(&p, size, message::kRegistered, [&](size_t) { return real(p, size, flags); }))
INTERPOSE(cudaMallocPitch, (void **p, size_t *pitch, size_t width, size_t height),
          on_success(real(p, pitch, width, height),
                     [&](Session &session) { report_allocation(session, *p, *pitch * height, message::kPitched); }))
INTERPOSE(cudaMalloc3D, (cudaPitchedPtr *p, cudaExtent extent),
          on_success(real(p, extent), [&](Session &session) {
            report_allocation(session, p->ptr, p->pitch * extent.height * extent.depth, message::kPitched);
          }))
INTERPOSE_STREAMED(cudaMallocAsync, _ptsz, (void **p, size_t size, cudaStream_t stream),
                   allocate(p, size, message::kStreamOrdered, [&](size_t bytes) { return real(p, bytes, stream); }, resolve(stream)))
INTERPOSE_STREAMED(cudaMallocFromPoolAsync, _ptsz, (void **p, size_t size, cudaMemPool_t pool, cudaStream_t stream),
                   allocate(p, size, message::kStreamOrdered, [&](size_t bytes) { return real(p, bytes, pool, stream); }, resolve(stream)))
INTERPOSE(cudaGetSymbolAddress, (void **p, const void *shadow),
          on_success(real(p, shadow), [&](Session &session) { variable_at(session, shadow); }))

INTERPOSE(cudaFree, (void *p), freeing(p, false, nullptr, [&] { return real(p); }))
INTERPOSE(cudaFreeHost, (void *p), freeing(p, true, nullptr, [&] { return real(p); }))
INTERPOSE(cudaHostUnregister, (void *p), unregistering(p, [&] { return real(p); }))
INTERPOSE_STREAMED(cudaFreeAsync, _ptsz, (void *p, cudaStream_t stream),
                   freeing(p, false, &(stream = resolve(stream)), [&] { return real(p, stream); }))

// Defines a copy and its Async form. `report` is a macro that takes the call's status and its stream.
#define UNPACK(...) __VA_ARGS__
#define INTERPOSE_COPY(name, parameters, arguments, report) \
  INTERPOSE_STREAMED(name, _ptds, parameters, report(real arguments, resolve(nullptr))) \
  INTERPOSE_STREAMED(name##Async, _ptsz, (UNPACK parameters, cudaStream_t stream), \
                     report(real(UNPACK arguments, stream), resolve(stream)))

#define LINEAR(status, stream) !admits(to, from, bytes) ? refuse() : copied(status, kind, to, from, bytes, stream)
#define ROWS(status, stream) copied(status, kind, to, from, width * height, stream, {width, height, {to_pitch, from_pitch}})
#define ROWS_TO_ARRAY(status, stream) copied(status, kind, nullptr, from, width * height, stream, {width, height, {0, pitch}})
#define ROWS_FROM_ARRAY(status, stream) copied(status, kind, to, nullptr, width * height, stream, {width, height, {pitch}})
#define VOLUME(status, stream) copied_3d(status, copy, stream)
#define TO_SYMBOL(status, stream) copied_symbol(status, kind, true, shadow, offset, from, bytes, stream)
#define FROM_SYMBOL(status, stream) copied_symbol(status, kind, false, shadow, offset, to, bytes, stream)
#define FILL(status, stream) !admits(to, nullptr, bytes) ? refuse() : copied(status, message::kFill, to, nullptr, bytes, stream)
#define FILL_ROWS(status, stream) copied(status, message::kFill, to, nullptr, width * height, stream, {width, height, {pitch}})
#define FILL_VOLUME(status, stream) copied(status, message::kFill, to.ptr, nullptr, size.width * size.height * size.depth, stream, {size.width, size.height, {to.pitch}, {to.pitch * to.ysize}})

INTERPOSE_COPY(cudaMemcpy, (void *to, const void *from, size_t bytes, cudaMemcpyKind kind), (to, from, bytes, kind), LINEAR)
INTERPOSE_COPY(cudaMemcpy2D,
               (void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t height, cudaMemcpyKind kind),
               (to, to_pitch, from, from_pitch, width, height, kind), ROWS)
INTERPOSE_COPY(cudaMemcpy2DToArray,
               (cudaArray_t to, size_t x, size_t y, const void *from, size_t pitch, size_t width, size_t height, cudaMemcpyKind kind),
               (to, x, y, from, pitch, width, height, kind), ROWS_TO_ARRAY)
INTERPOSE_COPY(cudaMemcpy2DFromArray,
               (void *to, size_t pitch, cudaArray_const_t from, size_t x, size_t y, size_t width, size_t height, cudaMemcpyKind kind),
               (to, pitch, from, x, y, width, height, kind), ROWS_FROM_ARRAY)
INTERPOSE_COPY(cudaMemcpy3D, (const cudaMemcpy3DParms *copy), (copy), VOLUME)
INTERPOSE_COPY(cudaMemcpyToSymbol, (const void *shadow, const void *from, size_t bytes, size_t offset, cudaMemcpyKind kind),
               (shadow, from, bytes, offset, kind), TO_SYMBOL)
INTERPOSE_COPY(cudaMemcpyFromSymbol, (void *to, const void *shadow, size_t bytes, size_t offset, cudaMemcpyKind kind),
               (to, shadow, bytes, offset, kind), FROM_SYMBOL)
INTERPOSE_COPY(cudaMemset, (void *to, int value, size_t bytes), (to, value, bytes), FILL)
INTERPOSE_COPY(cudaMemset2D, (void *to, size_t pitch, int value, size_t width, size_t height),
               (to, pitch, value, width, height), FILL_ROWS)
INTERPOSE_COPY(cudaMemset3D, (cudaPitchedPtr to, int value, cudaExtent size), (to, value, size), FILL_VOLUME)

INTERPOSE(cudaMemcpyPeer, (void *to, int to_device, const void *from, int from_device, size_t bytes),
          copied(real(to, to_device, from, from_device, bytes), cudaMemcpyDeviceToDevice, to, from, bytes, nullptr))
INTERPOSE(cudaMemcpyPeerAsync, (void *to, int to_device, const void *from, int from_device, size_t bytes, cudaStream_t stream),
          copied(real(to, to_device, from, from_device, bytes, stream), cudaMemcpyDeviceToDevice, to, from, bytes, stream))
// clang-format on
