// Allocations.
#include "calls.h"

namespace cudainstr::cpu {

// The driver refuses to allocate nothing, and the runtime gives null for that. `call` takes the place for the address.
template <class Call> static cudaError_t allocate(void **address, size_t bytes, Call call) {
  use_context();
  if (!address) return result(cudaErrorInvalidValue);
  *address = nullptr;
  return bytes ? result(call((CUdeviceptr *)address)) : result();
}

} // namespace cudainstr::cpu

cudaError_t cudaMalloc(void **p, size_t bytes) {
  return allocate(p, bytes, [&](CUdeviceptr *place) { return cuMemAlloc(place, bytes); });
}
cudaError_t cudaMallocManaged(void **p, size_t bytes, unsigned flags) {
  return allocate(p, bytes, [&](CUdeviceptr *place) { return cuMemAllocManaged(place, bytes, flags); });
}
cudaError_t cudaHostAlloc(void **p, size_t bytes, unsigned flags) {
  return allocate(p, bytes, [&](CUdeviceptr *) { return cuMemHostAlloc(p, bytes, flags); });
}
cudaError_t cudaMallocHost(void **p, size_t bytes) { return cudaHostAlloc(p, bytes, 0); }
cudaError_t cudaMallocAsync(void **p, size_t bytes, cudaStream_t stream) {
  return allocate(p, bytes, [&](CUdeviceptr *place) { return cuMemAllocAsync(place, bytes, stream); });
}
cudaError_t cudaMallocFromPoolAsync(void **p, size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
  return allocate(p, bytes,
                  [&](CUdeviceptr *place) { return cuMemAllocFromPoolAsync(place, bytes, pool, stream); });
}
cudaError_t cudaMallocPitch(void **p, size_t *pitch, size_t width, size_t height) {
  *pitch = 0;
  return allocate(p, width * height, [&](CUdeviceptr *place) {
    return cuMemAllocPitch(place, pitch, width, height, sizeof(int));
  });
}
cudaError_t cudaMalloc3D(cudaPitchedPtr *memory, cudaExtent size) {
  memory->xsize = size.width;
  memory->ysize = size.height;
  return cudaMallocPitch(&memory->ptr, &memory->pitch, size.width, size.height * size.depth);
}

// clang-format off
cudaError_t cudaFree(void *p) { return IN_CONTEXT(cuMemFree(CUdeviceptr(p))); }
cudaError_t cudaFreeHost(void *p) { return IN_CONTEXT(cuMemFreeHost(p)); }
cudaError_t cudaFreeAsync(void *p, cudaStream_t stream) { return IN_CONTEXT(cuMemFreeAsync(CUdeviceptr(p), stream)); }
PER_THREAD(cudaMallocAsync, (void **p, size_t bytes), (p, bytes))
PER_THREAD(cudaMallocFromPoolAsync, (void **p, size_t bytes, cudaMemPool_t pool), (p, bytes, pool))
PER_THREAD(cudaFreeAsync, (void *p), (p))

cudaError_t cudaHostRegister(void *p, size_t bytes, unsigned flags) { return IN_CONTEXT(cuMemHostRegister(p, bytes, flags)); }
cudaError_t cudaHostUnregister(void *p) { return IN_CONTEXT(cuMemHostUnregister(p)); }
cudaError_t cudaHostGetDevicePointer(void **p, void *host, unsigned flags) { return IN_CONTEXT(cuMemHostGetDevicePointer((CUdeviceptr *)p, host, flags)); }
cudaError_t cudaMemGetInfo(size_t *free, size_t *total) { return IN_CONTEXT(cuMemGetInfo(free, total)); }
cudaError_t cudaStreamAttachMemAsync(cudaStream_t stream, void *p, size_t length, unsigned flags) { return IN_CONTEXT(cuStreamAttachMemAsync(stream, CUdeviceptr(p), length, flags)); }
PER_THREAD_FIRST(cudaStreamAttachMemAsync, (void *p, size_t length, unsigned flags), (p, length, flags))

#if CUDART_VERSION >= 13000
cudaError_t cudaMemPrefetchAsync(const void *p, size_t bytes, cudaMemLocation place, unsigned flags, cudaStream_t stream) {
  return IN_CONTEXT(cuMemPrefetchAsync(CUdeviceptr(p), bytes, {CUmemLocationType(place.type), place.id}, flags, stream));
}
PER_THREAD(cudaMemPrefetchAsync, (const void *p, size_t bytes, cudaMemLocation place, unsigned flags), (p, bytes, place, flags))
cudaError_t cudaMemAdvise(const void *p, size_t bytes, cudaMemoryAdvise advice, cudaMemLocation place) {
  return IN_CONTEXT(cuMemAdvise(CUdeviceptr(p), bytes, CUmem_advise(advice), {CUmemLocationType(place.type), place.id}));
}
#endif
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int ordinal) { return result(cuDeviceGetDefaultMemPool(pool, ordinal)); }
cudaError_t cudaDeviceGetMemPool(cudaMemPool_t *pool, int ordinal) { return result(cuDeviceGetMemPool(pool, ordinal)); }
cudaError_t cudaMemPoolCreate(cudaMemPool_t *pool, const cudaMemPoolProps *kind) { return result(cuMemPoolCreate(pool, (const CUmemPoolProps *)kind)); }
cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) { return result(cuMemPoolDestroy(pool)); }
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t bytes) { return result(cuMemPoolTrimTo(pool, bytes)); }
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void *value) { return result(cuMemPoolSetAttribute(pool, CUmemPool_attribute(attribute), value)); }
// clang-format on

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *out, const void *p) {
  *out = {};
  unsigned type = 0, is_managed = 0;
  cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CUdeviceptr(p));
  cuPointerGetAttribute(&is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, CUdeviceptr(p));
  out->device = cudaInvalidDeviceId;
  cuPointerGetAttribute(&out->device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CUdeviceptr(p));
  cuPointerGetAttribute(&out->devicePointer, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CUdeviceptr(p));
  out->type = is_managed ? cudaMemoryTypeManaged : cudaMemoryType(type);
  out->hostPointer = out->type == cudaMemoryTypeDevice ? nullptr : (void *)p;
  return result();
}

cudaError_t cudaGetSymbolAddress(void **p, const void *shadow) {
  std::optional<Variable> variable = find_variable(shadow);
  if (!variable) return result(cudaErrorInvalidSymbol);
  *p = variable->address;
  return result();
}
cudaError_t cudaGetSymbolSize(size_t *bytes, const void *shadow) {
  std::optional<Variable> variable = find_variable(shadow);
  if (!variable) return result(cudaErrorInvalidSymbol);
  *bytes = variable->bytes;
  return result();
}
