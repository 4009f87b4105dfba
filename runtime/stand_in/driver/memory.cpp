// Allocations.
#include "device.h"

struct CUmemPoolHandle_st {};

namespace cudainstr::cpu {

constexpr size_t kPitchAlignment = 512;

CUresult allocate(void **address, size_t bytes, MemoryKind type) {
  if (!address || !bytes) return CUDA_ERROR_INVALID_VALUE;
  if (!current_context()) return CUDA_ERROR_INVALID_CONTEXT;
  *address = nullptr;
  if (device().sticky) return result();
  std::lock_guard lock(device().mutex);
  request::Allocate wanted = {.bytes = bytes, .is_host_visible = type != kDeviceMemory};
  auto granted = ask(wanted).as<request::Range>();
  if (!granted) return CUDA_ERROR_OUT_OF_MEMORY;
  device().allocations[granted->address] = {bytes, type, true, current_context()};
  *address = (void *)granted->address;
  return result();
}

std::optional<std::pair<u64, Allocation>> allocation_at(u64 address) {
  std::lock_guard lock(device().mutex);
  auto after = device().allocations.upper_bound(address);
  if (after == device().allocations.begin()) return {};
  auto before = std::prev(after);
  if (address - before->first >= before->second.size) return {};
  return *before;
}

static CUresult release(u64 address, bool is_host) {
  if (!address) return result();
  std::lock_guard lock(device().mutex);
  auto found = allocation_at(address);
  if (!found || found->first != address || !found->second.is_releasable ||
      (found->second.type == kHostMemory) != is_host)
    return CUDA_ERROR_INVALID_VALUE;
  device().allocations.erase(address);
  ask(request::Release{.address = address});
  return result();
}

void release_memory_of(CUcontext context) {
  std::lock_guard lock(device().mutex);
  for (auto [address, allocation] : std::map(device().allocations)) {
    if (allocation.context != context) continue;
    device().allocations.erase(address);
    if (allocation.is_releasable)
      ask(request::Release{.address = address});
    else
      ask(request::Unregister{.address = address});
  }
}

// Pageable memory has null values.
static void describe_pointer(void *value, CUpointer_attribute attribute, CUdeviceptr p) {
  auto found = allocation_at(p);
  auto [start, allocation] = found.value_or(std::pair<u64, Allocation>());
  unsigned type = allocation.type == kHostMemory ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  int ordinal = allocation.context ? allocation.context->device : 0;
  switch (attribute) {
  case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: *(unsigned *)value = found ? type : 0; break;
  case CU_POINTER_ATTRIBUTE_IS_MANAGED: *(unsigned *)value = allocation.type == kManagedMemory; break;
  case CU_POINTER_ATTRIBUTE_CONTEXT: *(CUcontext *)value = allocation.context; break;
  case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: *(CUdeviceptr *)value = found ? p : 0; break;
  case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)value = found ? ordinal : CU_DEVICE_INVALID; break;
  case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *(CUdeviceptr *)value = start; break;
  case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)value = allocation.size; break;
  default: cudainstr_lacks("this attribute of a pointer");
  }
}

static CUmemPoolHandle_st default_pool;

} // namespace cudainstr::cpu

CUresult cuMemAlloc(CUdeviceptr *p, size_t bytes) { return allocate((void **)p, bytes, kDeviceMemory); }
CUresult cuMemAllocManaged(CUdeviceptr *p, size_t bytes, unsigned) {
  return allocate((void **)p, bytes, kManagedMemory);
}
CUresult cuMemAllocHost(void **p, size_t bytes) { return allocate(p, bytes, kHostMemory); }
CUresult cuMemHostAlloc(void **p, size_t bytes, unsigned) { return cuMemAllocHost(p, bytes); }
CUresult cuMemAllocAsync(CUdeviceptr *p, size_t bytes, CUstream stream) {
  if (CUresult refusal = cuMemAlloc(p, bytes)) return refusal;
  return enqueue(stream, {.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC, .address = *p, .bytes = bytes});
}
CUresult cuMemAllocFromPoolAsync(CUdeviceptr *p, size_t bytes, CUmemoryPool, CUstream stream) {
  return cuMemAllocAsync(p, bytes, stream);
}
CUresult cuMemAllocPitch(CUdeviceptr *p, size_t *pitch, size_t width, size_t height, unsigned) {
  *pitch = (width + kPitchAlignment - 1) / kPitchAlignment * kPitchAlignment;
  return cuMemAlloc(p, *pitch * height);
}

CUresult cuMemFree(CUdeviceptr p) { return p && synchronize(kAllStreams) ? result() : release(p, false); }
CUresult cuMemFreeHost(void *p) { return p && synchronize(kAllStreams) ? result() : release(u64(p), true); }
CUresult cuMemFreeAsync(CUdeviceptr p, CUstream stream) {
  CUgraphNode_st node = {.type = CU_GRAPH_NODE_TYPE_MEM_FREE, .address = p};
  // A graph keeps its allocations from one replay to the next.
  if (!actual_stream(stream)->capture) node.work = [=] { return release(p, false); };
  return enqueue(stream, node);
}

CUresult cuMemHostRegister(void *p, size_t bytes, unsigned) {
  std::lock_guard lock(device().mutex);
  if (!p || !bytes) return CUDA_ERROR_INVALID_VALUE;
  if (allocation_at(u64(p)) || allocation_at(u64(p) + bytes - 1))
    return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  device().allocations[u64(p)] = {bytes, kHostMemory, false, current_context()};
  ask(request::Register{.address = u64(p), .bytes = bytes});
  return result();
}

CUresult cuMemHostUnregister(void *p) {
  std::lock_guard lock(device().mutex);
  auto found = allocation_at(u64(p));
  if (!found || found->first != u64(p) || found->second.is_releasable)
    return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
  device().allocations.erase(u64(p));
  ask(request::Unregister{.address = u64(p)});
  return result();
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *p, void *host, unsigned) {
  if (!allocation_at(u64(host))) return CUDA_ERROR_INVALID_VALUE;
  *p = CUdeviceptr(host);
  return result();
}

CUresult cuMemGetAddressRange(CUdeviceptr *start, size_t *bytes, CUdeviceptr p) {
  auto found = allocation_at(p);
  if (!found) return CUDA_ERROR_NOT_FOUND;
  if (start) *start = found->first;
  if (bytes) *bytes = found->second.size;
  return result();
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr p) {
  if (!allocation_at(p)) return CUDA_ERROR_INVALID_VALUE;
  describe_pointer(value, attribute, p);
  return result();
}

// Unlike the call for one attribute, this succeeds for pageable memory too.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr p) {
  if (!attributes || !values) return CUDA_ERROR_INVALID_VALUE;
  for (unsigned index = 0; index < count; index++) describe_pointer(values[index], attributes[index], p);
  return result();
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  std::lock_guard lock(device().mutex);
  *total = device().part_bytes;
  *free = *total;
  for (auto &[address, allocation] : device().allocations)
    *free -= allocation.type == kDeviceMemory ? allocation.size : 0;
  return result();
}

// As with a GPU, the length is zero or that of the whole allocation.
CUresult cuStreamAttachMemAsync(CUstream, CUdeviceptr p, size_t length, unsigned) {
  auto found = allocation_at(p);
  bool is_part = found && found->second.is_releasable && length && length != found->second.size;
  return is_part ? CUDA_ERROR_INVALID_VALUE : result();
}

// There is one kind of memory and one pool, so hints about placement change nothing.
#if CUDA_VERSION >= 13000
CUresult cuMemPrefetchAsync(CUdeviceptr, size_t, CUmemLocation, unsigned, CUstream) { return result(); }
CUresult cuMemAdvise(CUdeviceptr, size_t, CUmem_advise, CUmemLocation) { return result(); }
#endif
CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice) {
  *pool = &default_pool;
  return result();
}
CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice ordinal) {
  return cuDeviceGetDefaultMemPool(pool, ordinal);
}
CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *) {
  return cuDeviceGetDefaultMemPool(pool, 0);
}
CUresult cuMemPoolDestroy(CUmemoryPool) { return result(); }
CUresult cuMemPoolTrimTo(CUmemoryPool, size_t) { return result(); }
CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute, void *) { return result(); }
