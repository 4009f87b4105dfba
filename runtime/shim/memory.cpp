// The driver's functions that allocate and free memory.
#include "memory.h"
#include "interpose.h"

using namespace cudainstr;

Context &cudainstr::report_allocation(Session &session, u64 address, size_t size, AllocationKind kind,
                                      std::string_view symbol) {
  Context &context = session.attach();
  message::Allocation allocation = {
      .device = u32(context.device), .kind = kind, .address = address, .size = size};
  if (address) session.collector.tell_with_caller(allocation, symbol);
  return context;
}

// By their starts, while they are live. It needs the session's lock.
static std::unordered_map<u64, size_t> &stream_ordered_sizes() {
  static auto *sizes = new std::unordered_map<u64, size_t>;
  return *sizes;
}

static void add_allocation(Session &session, u64 address, size_t size, AllocationKind kind,
                           CUstream stream = nullptr) {
  Context &context = report_allocation(session, address, size, kind);
  if (is_capturing(stream)) return session.checking.add_of_graph(context, (const void *)address, size);
  session.checking.add(context, (const void *)address, size, kind, stream);
  if (kind != message::kStreamOrdered || !session.streams.are_told()) return;
  stream_ordered_sizes()[address] = size;
  session.streams.change_lifetime(message::kAllocate, address, size, stream);
}

// What `check` holds back must not make an allocation fail.
template <class Make> static CUresult with_all_memory(size_t bytes, Make call) {
  CUresult status = call();
  if (status != CUDA_ERROR_OUT_OF_MEMORY) return status;
  bool has_freed = if_checking(false, [](Checking &checking) { return checking.shrink_quarantine(0); });
  bool has_pools = if_checking(false, [](Checking &) { return Session::get().pools.trim_shadows(); });
  if (has_freed || has_pools) status = call();
  if (status != CUDA_ERROR_OUT_OF_MEMORY) return status;
  return if_checking(false, [&](Checking &) { return Session::get().histories.make_room(bytes); }) ? call()
                                                                                                   : status;
}

// `call` takes the count of bytes to ask for.
template <class Address, class Make>
static CUresult allocate(const Address *address, size_t size, AllocationKind kind, Make call,
                         CUstream stream = nullptr) {
  if (is_growing_pool && kind == message::kDevice)
    return on_success(with_all_memory(size, [&] { return call(size); }),
                      [&](Session &session) { session.pools.add_pool(u64(*address), size, true); });
  size_t padding =
      if_checking(size_t(0), [&](Checking &checking) { return checking.padding_for(size, kind); });
  CUresult status = with_all_memory(size, [&] { return call(size + padding); });
  return on_success(status,
                    [&](Session &session) { add_allocation(session, u64(*address), size, kind, stream); });
}

void cudainstr::report_free(u64 address) {
  if (address)
    on_success(CUDA_SUCCESS, [&](Session &session) {
      session.collector.tell_with_caller(message::Free{.address = address});
    });
}

// A plain free waits for the device, unless the memory is from a stream-ordered allocation.
static void order_free(Session &session, u64 address, const CUstream *stream) {
  auto ordered = stream_ordered_sizes().extract(address);
  if (stream) {
    size_t bytes = ordered ? ordered.mapped() : session.checking.unpadded_size((const void *)address);
    session.streams.change_lifetime(message::kFree, address, bytes, *stream);
  } else if (Context *context = session.attached_context(); ordered && context && context->recorder) {
    session.streams.free_at_once(address, ordered.mapped(), *context);
  } else {
    session.streams.tell(message::kSynchronizeDevice, nullptr);
    session.guards.lift_all();
  }
}

template <class Make> static CUresult freeing(u64 address, bool is_host, const CUstream *stream, Make call) {
  if (stream && is_capturing(*stream)) return call();
  if (address) on_success(CUDA_SUCCESS, [&](Session &session) { order_free(session, address, stream); });
  bool is_pool = false;
  on_success(CUDA_SUCCESS, [&](Session &session) { is_pool = session.pools.release(address); });
  if (is_pool) return call();
  report_free(address);
  if (!address || !if_checking(false, [](Checking &) { return true; })) return call();
  // A free waits for the device, also when the memory is only held back.
  if (!stream && REAL(cuCtxSynchronize)()) return call();
  return if_checking(CUDA_SUCCESS, [&](Checking &checking) {
    return checking.free((void *)address, is_host, stream, call);
  });
}

template <class Make> static CUresult unregistering(void *address, Make call) {
  report_free(u64(address));
  // The driver waits for the copies that use it.
  on_success(CUDA_SUCCESS, [&](Session &session) { order_free(session, u64(address), nullptr); });
  return on_success(call(), [&](Session &session) { session.checking.drop(address, message::kRegistered); });
}

// A variable is reported as an allocation when the program first asks where it is.
static CUresult found_variable(CUresult status, const CUdeviceptr *address, size_t size, const char *symbol) {
  if (!address) return status;
  return on_success(status, [&](Session &session) {
    if (session.attach().known_variables.insert(*address).second)
      report_allocation(session, *address, size, message::kSymbol, symbol);
  });
}

// `find` takes the place for the size, which the program need not give.
template <class Find>
static CUresult find_variable(const CUdeviceptr *address, size_t *size, const char *symbol, Find find) {
  size_t own_size = 0;
  if (address && !size) size = &own_size;
  CUresult status = find(size);
  return found_variable(status, address, size ? *size : 0, symbol);
}

static size_t unpadded_size(u64 start) {
  return if_checking(size_t(0),
                     [&](Checking &checking) { return checking.unpadded_size((const void *)start); });
}

// The driver takes only the length of the whole allocation, padding included, or zero for the same.
template <class Attach> static CUresult attach_memory(u64 start, size_t length, Attach attach) {
  size_t size = unpadded_size(start);
  if (!size || !length) return attach(length);
  return length == size ? attach(0) : CUDA_ERROR_INVALID_VALUE;
}

template <class Find> static CUresult find_range(CUdeviceptr *start, size_t *size, Find find) {
  CUdeviceptr own_start = 0;
  if (!start) start = &own_start;
  CUresult status = find(start);
  if (status != CUDA_SUCCESS || !size) return status;
  if (size_t asked_for = unpadded_size(*start)) *size = asked_for;
  return status;
}

// clang-format off
INTERPOSE(cuMemAlloc_v2, (CUdeviceptr *p, size_t size), allocate(p, size, message::kDevice, [&](size_t bytes) { return real(p, bytes); }))
INTERPOSE(cuMemAllocManaged, (CUdeviceptr *p, size_t size, unsigned flags), allocate(p, size, message::kManaged, [&](size_t bytes) { return real(p, bytes, flags); }))
INTERPOSE(cuMemAllocHost_v2, (void **p, size_t size), allocate(p, size, message::kPinned, [&](size_t bytes) { return real(p, bytes); }))
INTERPOSE(cuMemHostAlloc, (void **p, size_t size, unsigned flags), allocate(p, size, message::kPinned, [&](size_t bytes) { return real(p, bytes, flags); }))
INTERPOSE(cuMemHostRegister_v2, (void *p, size_t size, unsigned flags), allocate(&p, size, message::kRegistered, [&](size_t) { return real(p, size, flags); }))
INTERPOSE(cuMemAllocPitch_v2, (CUdeviceptr *p, size_t *pitch, size_t width, size_t height, unsigned element),
          on_success(with_all_memory(width * height, [&] { return real(p, pitch, width, height, element); }),
                     [&](Session &session) { add_allocation(session, *p, *pitch * height, message::kPitched); }))
INTERPOSE_STREAMED(cuMemAllocAsync, _ptsz, (CUdeviceptr *p, size_t size, CUstream stream),
                   allocate(p, size, message::kStreamOrdered, [&](size_t bytes) { return real(p, bytes, stream); }, resolve(stream)))
INTERPOSE_STREAMED(cuMemAllocFromPoolAsync, _ptsz, (CUdeviceptr *p, size_t size, CUmemoryPool pool, CUstream stream),
                   allocate(p, size, message::kStreamOrdered, [&](size_t bytes) { return real(p, bytes, pool, stream); }, resolve(stream)))
INTERPOSE_PROBE(cuModuleGetGlobal_v2, (CUdeviceptr *p, size_t *size, CUmodule module, const char *symbol),
                find_variable(p, size, symbol, [&](size_t *bytes) { return real(p, bytes, module, symbol); }))
INTERPOSE_PROBE(cuLibraryGetGlobal, (CUdeviceptr *p, size_t *size, CUlibrary library, const char *symbol),
                find_variable(p, size, symbol, [&](size_t *bytes) { return real(p, bytes, library, symbol); }))

INTERPOSE(cuMemFree_v2, (CUdeviceptr p), freeing(p, false, nullptr, [&] { return real(p); }))
INTERPOSE(cuMemFreeHost, (void *p), freeing(u64(p), true, nullptr, [&] { return real(p); }))
INTERPOSE(cuMemHostUnregister, (void *p), unregistering(p, [&] { return real(p); }))
INTERPOSE_STREAMED(cuMemFreeAsync, _ptsz, (CUdeviceptr p, CUstream stream),
                   freeing(p, false, &(stream = resolve(stream)), [&] { return real(p, stream); }))

INTERPOSE_STREAMED(cuStreamAttachMemAsync, _ptsz, (CUstream stream, CUdeviceptr p, size_t length, unsigned flags),
                   attach_memory(p, length, [&](size_t bytes) { return real(stream, p, bytes, flags); }))
INTERPOSE_PROBE(cuMemGetAddressRange_v2, (CUdeviceptr *start, size_t *size, CUdeviceptr p),
                find_range(start, size, [&](CUdeviceptr *place) { return real(place, size, p); }))
// clang-format on
