// Allocations, copies and fills.
#include "device.h"

#include <cstring>

struct CUmemPoolHandle_st {};

namespace cudainstr::cpu {

constexpr size_t kPitchAlignment = 512;

cudaError_t allocate(void **address, size_t bytes, cudaMemoryType type) {
  if (!address) return result(cudaErrorInvalidValue);
  *address = nullptr;
  if (bytes == 0 || device().sticky) return result();
  std::lock_guard lock(device().mutex);
  request::Allocate wanted = {.bytes = bytes, .is_host_visible = type != cudaMemoryTypeDevice};
  auto granted = ask(wanted).as<request::Range>();
  if (!granted) return result(cudaErrorMemoryAllocation);
  device().allocations[granted->address] = {bytes, type, true};
  *address = (void *)granted->address;
  return result();
}

static std::optional<std::pair<u64, Allocation>> allocation_at(const void *address) {
  std::lock_guard lock(device().mutex);
  auto after = device().allocations.upper_bound(u64(address));
  if (after == device().allocations.begin() ||
      u64(address) - std::prev(after)->first >= std::prev(after)->second.size)
    return {};
  return *std::prev(after);
}

static cudaError_t release(void *address, bool is_host) {
  if (!address) return result();
  std::lock_guard lock(device().mutex);
  auto found = allocation_at(address);
  if (!found || found->first != u64(address) || !found->second.is_releasable ||
      (found->second.type == cudaMemoryTypeHost) != is_host)
    return result(cudaErrorInvalidValue);
  device().allocations.erase(found->first);
  ask(request::Release{.address = found->first});
  return result();
}

// Where this process can reach a range. Null if it leaves its allocation, or should be in one and is not.
static char *reach(const void *address, size_t bytes, bool must_be_allocated) {
  const Device &state = device();
  auto found = allocation_at(address);
  u64 offset = u64(address) - state.arena;
  bool is_in_arena = offset < request::kArenaParts * state.part_bytes;
  if (!found) return must_be_allocated || is_in_arena ? nullptr : (char *)address;
  if (bytes > found->first + found->second.size - u64(address)) return nullptr;
  bool is_hidden = offset < request::kPartsHiddenFromHost * state.part_bytes;
  return is_hidden ? state.device_memory + offset : (char *)address;
}

// Rows of memory in slices.
struct Box {
  const void *start;
  size_t pitch, slice;

  size_t span(cudaExtent size) const {
    return (size.depth - 1) * slice + (size.height - 1) * pitch + size.width;
  }
};

template <class Row>
static cudaError_t each_row(cudaStream_t stream, cudaGraphNodeType type, cudaExtent size, Row row) {
  return enqueue(stream, type, [=] {
    for (size_t z = 0; z < size.depth; z++)
      for (size_t y = 0; y < size.height; y++) row(y, z);
    return cudaSuccess;
  });
}

static cudaError_t copy(Box to, Box from, cudaExtent size, cudaMemcpyKind kind, cudaStream_t stream) {
  if (unsigned(kind) > cudaMemcpyDefault) return result(cudaErrorInvalidMemcpyDirection);
  if (size.width * size.height * size.depth == 0) return result();
  if (size.width > to.pitch || size.width > from.pitch) return result(cudaErrorInvalidPitchValue);
  bool both = kind == cudaMemcpyDeviceToDevice;
  char *target = reach(to.start, to.span(size), both || kind == cudaMemcpyHostToDevice);
  char *source = reach(from.start, from.span(size), both || kind == cudaMemcpyDeviceToHost);
  if (!target || !source) return result(cudaErrorInvalidValue);
  return each_row(stream, cudaGraphNodeTypeMemcpy, size, [=](size_t y, size_t z) {
    memmove(target + z * to.slice + y * to.pitch, source + z * from.slice + y * from.pitch, size.width);
  });
}

static cudaError_t fill(Box to, int value, cudaExtent size, cudaStream_t stream) {
  if (size.width * size.height * size.depth == 0) return result();
  char *target = reach(to.start, to.span(size), true);
  if (!target || size.width > to.pitch) return result(cudaErrorInvalidValue);
  return each_row(stream, cudaGraphNodeTypeMemset, size, [=](size_t y, size_t z) {
    memset(target + z * to.slice + y * to.pitch, value, size.width);
  });
}

static Box box_in(cudaPitchedPtr memory, cudaPos at = {}) {
  size_t slice = memory.pitch * memory.ysize;
  return {(char *)memory.ptr + at.z * slice + at.y * memory.pitch + at.x, memory.pitch, slice};
}

// A synchronous copy is its asynchronous form and a wait.
static cudaError_t waited(cudaError_t status) { return status ? status : synchronize(nullptr); }

static CUmemPoolHandle_st default_pool;

} // namespace cudainstr::cpu

cudaError_t cudaMalloc(void **p, size_t bytes) { return allocate(p, bytes, cudaMemoryTypeDevice); }
cudaError_t cudaMallocManaged(void **p, size_t bytes, unsigned) {
  return allocate(p, bytes, cudaMemoryTypeManaged);
}
cudaError_t cudaMallocHost(void **p, size_t bytes) { return allocate(p, bytes, cudaMemoryTypeHost); }
cudaError_t cudaHostAlloc(void **p, size_t bytes, unsigned) { return cudaMallocHost(p, bytes); }
cudaError_t cudaMallocAsync(void **p, size_t bytes, cudaStream_t) { return cudaMalloc(p, bytes); }
cudaError_t cudaMallocFromPoolAsync(void **p, size_t bytes, cudaMemPool_t, cudaStream_t) {
  return cudaMalloc(p, bytes);
}

cudaError_t cudaMallocPitch(void **p, size_t *pitch, size_t width, size_t height) {
  *pitch = (width + kPitchAlignment - 1) / kPitchAlignment * kPitchAlignment;
  return cudaMalloc(p, *pitch * height);
}

cudaError_t cudaMalloc3D(cudaPitchedPtr *memory, cudaExtent size) {
  memory->xsize = size.width;
  memory->ysize = size.height;
  return cudaMallocPitch(&memory->ptr, &memory->pitch, size.width, size.height * size.depth);
}

cudaError_t cudaFree(void *p) { return p && synchronize(kAllStreams) ? result() : release(p, false); }
cudaError_t cudaFreeHost(void *p) { return p && synchronize(kAllStreams) ? result() : release(p, true); }
cudaError_t cudaFreeAsync(void *p, cudaStream_t stream) {
  // A graph keeps its allocations from one replay to the next.
  bool in_graph = actual_stream(stream)->capture;
  return enqueue(stream, cudaGraphNodeTypeMemFree,
                 [=] { return in_graph ? cudaSuccess : release(p, false); });
}

cudaError_t cudaHostRegister(void *p, size_t bytes, unsigned) {
  std::lock_guard lock(device().mutex);
  if (!p || !bytes) return result(cudaErrorInvalidValue);
  if (allocation_at(p) || allocation_at((char *)p + bytes - 1))
    return result(cudaErrorHostMemoryAlreadyRegistered);
  device().allocations[u64(p)] = {bytes, cudaMemoryTypeHost, false};
  ask(request::Register{.address = u64(p), .bytes = bytes});
  return result();
}

cudaError_t cudaHostUnregister(void *p) {
  std::lock_guard lock(device().mutex);
  auto found = allocation_at(p);
  if (!found || found->first != u64(p) || found->second.is_releasable)
    return result(cudaErrorHostMemoryNotRegistered);
  device().allocations.erase(u64(p));
  ask(request::Unregister{.address = u64(p)});
  return result();
}

cudaError_t cudaHostGetDevicePointer(void **p, void *host, unsigned) {
  if (!allocation_at(host)) return result(cudaErrorInvalidValue);
  *p = host;
  return result();
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *out, const void *p) {
  auto found = allocation_at(p);
  *out = {};
  out->type = found ? found->second.type : cudaMemoryTypeUnregistered;
  out->device = found ? 0 : cudaInvalidDeviceId;
  out->devicePointer = found ? (void *)p : nullptr;
  out->hostPointer = out->type == cudaMemoryTypeDevice ? nullptr : (void *)p;
  return result();
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
  std::lock_guard lock(device().mutex);
  *free = *total = device().part_bytes;
  for (auto &[address, allocation] : device().allocations)
    *free -= allocation.type == cudaMemoryTypeDevice ? allocation.size : 0;
  return result();
}

// There is one kind of memory and one pool, so hints about placement change nothing.
#if CUDART_VERSION >= 13000
cudaError_t cudaMemPrefetchAsync(const void *, size_t, cudaMemLocation, unsigned, cudaStream_t) {
  return result();
}
cudaError_t cudaMemAdvise(const void *, size_t, cudaMemoryAdvise, cudaMemLocation) { return result(); }
#endif
cudaError_t cudaStreamAttachMemAsync(cudaStream_t, void *, size_t, unsigned) { return result(); }
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int) {
  *pool = &default_pool;
  return result();
}
cudaError_t cudaDeviceGetMemPool(cudaMemPool_t *pool, int) {
  *pool = &default_pool;
  return result();
}
cudaError_t cudaMemPoolCreate(cudaMemPool_t *pool, const cudaMemPoolProps *) {
  *pool = &default_pool;
  return result();
}
cudaError_t cudaMemPoolDestroy(cudaMemPool_t) { return result(); }
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t, size_t) { return result(); }
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void *) { return result(); }

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
                              size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
  return copy({to, to_pitch, 0}, {from, from_pitch, 0}, {width, height, 1}, kind, stream);
}
cudaError_t cudaMemcpy2D(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
                         size_t height, cudaMemcpyKind kind) {
  return waited(cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, kind, nullptr));
}
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}
cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, cudaMemcpyKind kind) {
  return waited(cudaMemcpyAsync(to, from, bytes, kind, nullptr));
}
cudaError_t cudaMemcpy3DAsync(const cudaMemcpy3DParms *p, cudaStream_t stream) {
  return copy(box_in(p->dstPtr, p->dstPos), box_in(p->srcPtr, p->srcPos), p->extent, p->kind, stream);
}
cudaError_t cudaMemcpy3D(const cudaMemcpy3DParms *p) { return waited(cudaMemcpy3DAsync(p, nullptr)); }

cudaError_t cudaMemset3DAsync(cudaPitchedPtr to, int value, cudaExtent size, cudaStream_t stream) {
  return fill(box_in(to), value, size, stream);
}
cudaError_t cudaMemset3D(cudaPitchedPtr to, int value, cudaExtent size) {
  return fill(box_in(to), value, size, nullptr);
}
cudaError_t cudaMemset2DAsync(void *to, size_t pitch, int value, size_t width, size_t height,
                              cudaStream_t stream) {
  return fill({to, pitch, 0}, value, {width, height, 1}, stream);
}
cudaError_t cudaMemset2D(void *to, size_t pitch, int value, size_t width, size_t height) {
  return cudaMemset2DAsync(to, pitch, value, width, height, nullptr);
}
cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) {
  return cudaMemset2DAsync(to, bytes, value, bytes, 1, stream);
}
cudaError_t cudaMemset(void *to, int value, size_t bytes) {
  return cudaMemsetAsync(to, value, bytes, nullptr);
}

cudaError_t cudaGetSymbolAddress(void **p, const void *shadow) {
  auto variable = find_variable(shadow);
  if (!variable) return result(cudaErrorInvalidSymbol);
  *p = (void *)variable->address;
  return result();
}
cudaError_t cudaGetSymbolSize(size_t *bytes, const void *shadow) {
  auto variable = find_variable(shadow);
  if (!variable) return result(cudaErrorInvalidSymbol);
  *bytes = variable->bytes;
  return result();
}
cudaError_t cudaMemcpyToSymbolAsync(const void *shadow, const void *from, size_t bytes, size_t offset,
                                    cudaMemcpyKind kind, cudaStream_t stream) {
  void *p = nullptr;
  cudaError_t status = cudaGetSymbolAddress(&p, shadow);
  return status ? status : cudaMemcpyAsync((char *)p + offset, from, bytes, kind, stream);
}
cudaError_t cudaMemcpyFromSymbolAsync(void *to, const void *shadow, size_t bytes, size_t offset,
                                      cudaMemcpyKind kind, cudaStream_t stream) {
  void *p = nullptr;
  cudaError_t status = cudaGetSymbolAddress(&p, shadow);
  return status ? status : cudaMemcpyAsync(to, (char *)p + offset, bytes, kind, stream);
}
cudaError_t cudaMemcpyToSymbol(const void *shadow, const void *from, size_t bytes, size_t offset,
                               cudaMemcpyKind kind) {
  return waited(cudaMemcpyToSymbolAsync(shadow, from, bytes, offset, kind, nullptr));
}
cudaError_t cudaMemcpyFromSymbol(void *to, const void *shadow, size_t bytes, size_t offset,
                                 cudaMemcpyKind kind) {
  return waited(cudaMemcpyFromSymbolAsync(to, shadow, bytes, offset, kind, nullptr));
}
