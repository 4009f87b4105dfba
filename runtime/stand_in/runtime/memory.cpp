// Allocations, copies and fills.
#include "calls.h"

namespace cudainstr::cpu {

// The driver refuses to allocate nothing, and the runtime gives null for that. `call` takes the place for the address.
template <class Call> static cudaError_t allocate(void **address, size_t bytes, Call call) {
  use_context();
  if (!address) return result(cudaErrorInvalidValue);
  *address = nullptr;
  return bytes ? result(call((CUdeviceptr *)address)) : result();
}

static CUmemorytype type_of_end(cudaMemcpyKind kind, cudaMemcpyKind only_this_on_device) {
  if (kind == cudaMemcpyDefault) return CU_MEMORYTYPE_UNIFIED;
  bool is_on_device = kind == cudaMemcpyDeviceToDevice || kind == only_this_on_device;
  return is_on_device ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
}

cudaError_t translate(const cudaMemcpy3DParms &p, CUDA_MEMCPY3D &copy) {
  if (unsigned(p.kind) > cudaMemcpyDefault) return cudaErrorInvalidMemcpyDirection;
  bool is_empty = p.extent.width * p.extent.height * p.extent.depth == 0;
  if (!is_empty && (p.extent.width > p.dstPtr.pitch || p.extent.width > p.srcPtr.pitch))
    return cudaErrorInvalidPitchValue;
  copy = {};
  copy.srcMemoryType = type_of_end(p.kind, cudaMemcpyDeviceToHost);
  copy.srcHost = p.srcPtr.ptr;
  copy.srcDevice = CUdeviceptr(p.srcPtr.ptr);
  copy.srcPitch = p.srcPtr.pitch;
  copy.srcHeight = p.srcPtr.ysize;
  copy.srcXInBytes = p.srcPos.x;
  copy.srcY = p.srcPos.y;
  copy.srcZ = p.srcPos.z;
  copy.dstMemoryType = type_of_end(p.kind, cudaMemcpyHostToDevice);
  copy.dstHost = p.dstPtr.ptr;
  copy.dstDevice = CUdeviceptr(p.dstPtr.ptr);
  copy.dstPitch = p.dstPtr.pitch;
  copy.dstHeight = p.dstPtr.ysize;
  copy.dstXInBytes = p.dstPos.x;
  copy.dstY = p.dstPos.y;
  copy.dstZ = p.dstPos.z;
  copy.WidthInBytes = p.extent.width;
  copy.Height = p.extent.height;
  copy.Depth = p.extent.depth;
  return cudaSuccess;
}

// `copy` takes the address of the part.
template <class Copy>
static cudaError_t with_part_of(const void *shadow, size_t offset, size_t bytes, Copy copy) {
  std::optional<Variable> variable = find_variable(shadow);
  if (!variable) return result(cudaErrorInvalidSymbol);
  if (offset > variable->bytes || bytes > variable->bytes - offset) return result(cudaErrorInvalidValue);
  return copy(variable->address + offset);
}

static cudaError_t waited(cudaError_t status, cudaStream_t stream) {
  return status ? status : cudaStreamSynchronize(stream);
}

// A fill returns at once, also when it has no stream of its own.
static cudaError_t not_waited(cudaError_t status, cudaStream_t) { return status; }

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

#if CUDART_VERSION >= 13000
cudaError_t cudaMemPrefetchAsync(const void *p, size_t bytes, cudaMemLocation place, unsigned flags, cudaStream_t stream) {
  return IN_CONTEXT(cuMemPrefetchAsync(CUdeviceptr(p), bytes, {CUmemLocationType(place.type), place.id}, flags, stream));
}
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

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  use_context();
  switch (kind) {
  case cudaMemcpyHostToDevice: return result(cuMemcpyHtoDAsync(CUdeviceptr(to), from, bytes, stream));
  case cudaMemcpyDeviceToHost: return result(cuMemcpyDtoHAsync(to, CUdeviceptr(from), bytes, stream));
  case cudaMemcpyDeviceToDevice:
    return result(cuMemcpyDtoDAsync(CUdeviceptr(to), CUdeviceptr(from), bytes, stream));
  case cudaMemcpyDefault: return result(cuMemcpyAsync(CUdeviceptr(to), CUdeviceptr(from), bytes, stream));
  default: return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
  }
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
                              size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
  cudaMemcpy3DParms slice = {};
  slice.dstPtr = {to, to_pitch};
  slice.srcPtr = {(void *)from, from_pitch};
  slice.extent = {width, height, 1};
  slice.kind = kind;
  return cudaMemcpy3DAsync(&slice, stream);
}

cudaError_t cudaMemcpy3DAsync(const cudaMemcpy3DParms *p, cudaStream_t stream) {
  CUDA_MEMCPY3D copy;
  if (cudaError_t refusal = translate(*p, copy)) return result(refusal);
  return IN_CONTEXT(cuMemcpy3DAsync(&copy, stream));
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device, size_t bytes,
                                cudaStream_t stream) {
  CUcontext target = primary_context(to_device), source = primary_context(from_device);
  if (!target || !source) return result(cudaErrorInvalidDevice);
  return IN_CONTEXT(cuMemcpyPeerAsync(CUdeviceptr(to), target, CUdeviceptr(from), source, bytes, stream));
}

cudaError_t cudaMemcpyToSymbolAsync(const void *shadow, const void *from, size_t bytes, size_t offset,
                                    cudaMemcpyKind kind, cudaStream_t stream) {
  return with_part_of(shadow, offset, bytes,
                      [&](char *part) { return cudaMemcpyAsync(part, from, bytes, kind, stream); });
}
cudaError_t cudaMemcpyFromSymbolAsync(void *to, const void *shadow, size_t bytes, size_t offset,
                                      cudaMemcpyKind kind, cudaStream_t stream) {
  return with_part_of(shadow, offset, bytes,
                      [&](char *part) { return cudaMemcpyAsync(to, part, bytes, kind, stream); });
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) {
  return IN_CONTEXT(cuMemsetD8Async(CUdeviceptr(to), value, bytes, stream));
}
cudaError_t cudaMemset2DAsync(void *to, size_t pitch, int value, size_t width, size_t height,
                              cudaStream_t stream) {
  return IN_CONTEXT(cuMemsetD2D8Async(CUdeviceptr(to), pitch, value, width, height, stream));
}
cudaError_t cudaMemset3DAsync(cudaPitchedPtr to, int value, cudaExtent size, cudaStream_t stream) {
  if (size.height == to.ysize)
    return cudaMemset2DAsync(to.ptr, to.pitch, value, size.width, size.height * size.depth, stream);
  cudaError_t status = result();
  for (size_t z = 0; z < size.depth && !status; z++)
    status = cudaMemset2DAsync((char *)to.ptr + z * to.pitch * to.ysize, to.pitch, value, size.width,
                               size.height, stream);
  return status;
}

// Defines the other three forms of a function from its Async one.
#define OTHER_FORMS(name, finish, parameters, arguments)                                                     \
  cudaError_t name parameters { return finish(name##Async(UNPACK arguments, nullptr), nullptr); }            \
  EXPORT cudaError_t name##_ptds parameters {                                                                \
    return finish(name##Async(UNPACK arguments, cudaStreamPerThread), cudaStreamPerThread);                  \
  }                                                                                                          \
  PER_THREAD(name##Async, parameters, arguments)

// clang-format off
OTHER_FORMS(cudaMemcpy, waited, (void *to, const void *from, size_t bytes, cudaMemcpyKind kind), (to, from, bytes, kind))
OTHER_FORMS(cudaMemcpy2D, waited, (void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t height, cudaMemcpyKind kind),
            (to, to_pitch, from, from_pitch, width, height, kind))
OTHER_FORMS(cudaMemcpy3D, waited, (const cudaMemcpy3DParms *copy), (copy))
OTHER_FORMS(cudaMemcpyPeer, waited, (void *to, int to_device, const void *from, int from_device, size_t bytes), (to, to_device, from, from_device, bytes))
OTHER_FORMS(cudaMemcpyToSymbol, waited, (const void *shadow, const void *from, size_t bytes, size_t offset, cudaMemcpyKind kind), (shadow, from, bytes, offset, kind))
OTHER_FORMS(cudaMemcpyFromSymbol, waited, (void *to, const void *shadow, size_t bytes, size_t offset, cudaMemcpyKind kind), (to, shadow, bytes, offset, kind))
OTHER_FORMS(cudaMemset, not_waited, (void *to, int value, size_t bytes), (to, value, bytes))
OTHER_FORMS(cudaMemset2D, not_waited, (void *to, size_t pitch, int value, size_t width, size_t height), (to, pitch, value, width, height))
OTHER_FORMS(cudaMemset3D, not_waited, (cudaPitchedPtr to, int value, cudaExtent size), (to, value, size))
// clang-format on
