// Follows PyTorch's caching allocator, with no need for its headers.
//
// The allocator tells PyTorch's profiler of each block that it hands out or takes back, through a function that the
// shim defines too. That has only the rounded size. The size that was asked for comes from `Allocator::allocate`,
// which the shim takes over in the allocator's table of virtual functions.
#include "interpose.h"
#include "memory.h"

#include <dlfcn.h>
#include <sys/mman.h>

using namespace cudainstr;

namespace {

// These are passed as their namesakes in c10 are.
struct TorchDevice {
  signed char type, index;
};
struct TorchStream {
  TorchDevice device;
  long long id;
};
// A class with a destructor is returned through a hidden first parameter.
struct TorchDataPointer {
  u64 data;
};
using Allocate = TorchDataPointer *(*)(TorchDataPointer * result, void *allocator, size_t bytes);

constexpr signed char kCudaDevice = 1;
// It follows the two destructors.
constexpr size_t kSlotOfAllocate = 2;

Allocate torchs_allocate = nullptr;
TorchStream (*current_torch_stream)(signed char device) = nullptr;
CUstream (*handle_of)(const TorchStream *) = nullptr;

// A call of `allocate`, while it lasts. It may end by an exception.
struct Allocating {
  explicit Allocating(size_t asked_for) : bytes(asked_for), outer(std::exchange(current, this)) {
    is_growing_pool = true;
  }
  ~Allocating() {
    current = outer;
    is_growing_pool = outer;
  }

  static inline thread_local Allocating *current = nullptr;
  size_t bytes, room = bytes;
  bool is_of_pool = false;
  Allocating *outer;
};

TorchDataPointer *allocate_and_tell(TorchDataPointer *result, void *allocator, size_t bytes) {
  Allocating call(bytes);
  torchs_allocate(result, allocator, bytes);
  if (!result->data) return result;
  TorchStream stream = current_torch_stream(-1);
  NewPart part = {result->data, bytes, call.room, NewPart::kUnwritten, handle_of(&stream), true};
  // Another back end gets each tensor from the driver, where the shim has seen it.
  on_success(CUDA_SUCCESS, [&](Session &session) {
    if (session.pools.holds(part.start) || call.is_of_pool) session.pools.add_part(part);
  });
  return result;
}

// As it takes a block back, the allocator records an event in each stream that `record_stream` has named.
thread_local bool has_allocator_recorded_event = false;

void follow_block(u64 start, long long change) {
  bool is_awaited = std::exchange(has_allocator_recorded_event, false);
  Allocating *call = Allocating::current;
  if (change > 0 && call) {
    call->room = std::max<size_t>(change, call->bytes);
    call->is_of_pool = true;
    return;
  }
  on_success(CUDA_SUCCESS, [&](Session &session) {
    // A library's raw block has no other size, and one that a graph's checkpoint restores has data.
    if (change > 0) return session.pools.add_part({start, size_t(change), size_t(change), NewPart::kWritten});
    if (!is_awaited) session.pools.order_free_of_part(start);
    session.pools.free_part(start);
  });
}

} // namespace

void cudainstr::note_event_for_pytorch() {
  if (torchs_allocate && is_called_from({"libc10_cuda"})) has_allocator_recorded_event = true;
}

#define REPORT_TO_PROFILER "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"

EXPORT void report_to_profiler(void *, long long, size_t, size_t, TorchDevice) asm(REPORT_TO_PROFILER);
void report_to_profiler(void *start, long long change, size_t allocated, size_t reserved,
                        TorchDevice device) {
  static auto real = (decltype(&report_to_profiler))find_in_library("libc10.so", REPORT_TO_PROFILER);
  if (device.type == kCudaDevice && torchs_allocate) follow_block(u64(start), change);
  real(start, change, allocated, reserved, device);
}

// `library` is the path of libc10_cuda.so, which is loaded. False if it is not as expected.
EXPORT bool __cudainstr_follow_pytorch(const char *library) {
  void *opened = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  if (!opened || !dlsym(opened, REPORT_TO_PROFILER)) return false;
  auto *allocator = (Allocate ***)dlsym(opened, "_ZN3c104cuda20CUDACachingAllocator9allocatorE");
  current_torch_stream =
      (decltype(current_torch_stream))dlsym(opened, "_ZN3c104cuda20getCurrentCUDAStreamEa");
  handle_of = (decltype(handle_of))dlsym(opened, "_ZNK3c104cuda10CUDAStream6streamEv");
  if (!allocator || !*allocator || !current_torch_stream || !handle_of) return false;

  Allocate *slot = **allocator + kSlotOfAllocate;
  if (*slot == allocate_and_tell) return true;
  u64 page_bytes = getpagesize();
  if (mprotect((void *)(u64(slot) / page_bytes * page_bytes), page_bytes, PROT_READ | PROT_WRITE))
    return false;
  torchs_allocate = std::exchange(*slot, allocate_and_tell);
  return true;
}
