// Copies and fills. Each goes to the driver's function of the same form, from which the shim learns whether it waits.
#include "../per_thread.h"
#include "calls.h"

#define DECLARE_TWIN(name) EXPORT decltype(name) PER_THREAD_TWIN(name)
DECLARE_TWIN(cuMemcpy);
DECLARE_TWIN(cuMemcpyHtoD);
DECLARE_TWIN(cuMemcpyDtoH);
DECLARE_TWIN(cuMemcpyDtoD);
DECLARE_TWIN(cuMemcpy3D);
DECLARE_TWIN(cuMemcpyPeer);
DECLARE_TWIN(cuMemsetD8);
DECLARE_TWIN(cuMemsetD2D8);

namespace cudainstr::cpu {

// Which of a function's forms the program called.
struct Form {
  enum { kPlain, kPerThread, kAsync } kind;
  cudaStream_t stream = nullptr;
};

template <class Plain, class Async, class... Arguments>
static cudaError_t issue(Form form, Plain plain, Plain twin, Async async, Arguments... arguments) {
  use_context();
  if (form.kind == Form::kAsync) return result(async(arguments..., form.stream));
  return result(form.kind == Form::kPerThread ? twin(arguments...) : plain(arguments...));
}
#define ISSUE(form, name, ...) issue(form, name, PER_THREAD_TWIN(name), name##Async, __VA_ARGS__)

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

cudaMemcpy3DParms rows_to_copy(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
                               size_t height, cudaMemcpyKind kind) {
  cudaMemcpy3DParms slice = {};
  slice.dstPtr = {to, to_pitch};
  slice.srcPtr = {(void *)from, from_pitch};
  slice.extent = {width, height, 1};
  slice.kind = kind;
  return slice;
}

static cudaError_t copy_volume(Form form, const cudaMemcpy3DParms *p) {
  CUDA_MEMCPY3D copy;
  if (cudaError_t refusal = translate(*p, copy)) return result(refusal);
  return ISSUE(form, cuMemcpy3D, &copy);
}

static cudaError_t copy_rows(Form form, void *to, size_t to_pitch, const void *from, size_t from_pitch,
                             size_t width, size_t height, cudaMemcpyKind kind) {
  cudaMemcpy3DParms slice = rows_to_copy(to, to_pitch, from, from_pitch, width, height, kind);
  return copy_volume(form, &slice);
}

static cudaError_t copy_bytes(Form form, void *to, const void *from, size_t bytes, cudaMemcpyKind kind) {
  switch (kind) {
  case cudaMemcpyHostToDevice: return ISSUE(form, cuMemcpyHtoD, CUdeviceptr(to), from, bytes);
  case cudaMemcpyDeviceToHost: return ISSUE(form, cuMemcpyDtoH, to, CUdeviceptr(from), bytes);
  case cudaMemcpyDeviceToDevice: return ISSUE(form, cuMemcpyDtoD, CUdeviceptr(to), CUdeviceptr(from), bytes);
  case cudaMemcpyDefault: return ISSUE(form, cuMemcpy, CUdeviceptr(to), CUdeviceptr(from), bytes);
  default: return copy_rows(form, to, bytes, from, bytes, bytes, 1, kind);
  }
}

static cudaError_t copy_between_devices(Form form, void *to, int to_device, const void *from, int from_device,
                                        size_t bytes) {
  CUcontext target = primary_context(to_device), source = primary_context(from_device);
  if (!target || !source) return result(cudaErrorInvalidDevice);
  return ISSUE(form, cuMemcpyPeer, CUdeviceptr(to), target, CUdeviceptr(from), source, bytes);
}

// `copy` takes the address of the part.
template <class Copy>
static cudaError_t with_part_of(const void *shadow, size_t offset, size_t bytes, Copy copy) {
  std::optional<Variable> variable = find_variable(shadow);
  if (!variable) return result(cudaErrorInvalidSymbol);
  if (offset > variable->bytes || bytes > variable->bytes - offset) return result(cudaErrorInvalidValue);
  return copy(variable->address + offset);
}

static cudaError_t copy_to_symbol(Form form, const void *shadow, const void *from, size_t bytes,
                                  size_t offset, cudaMemcpyKind kind) {
  return with_part_of(shadow, offset, bytes,
                      [&](char *part) { return copy_bytes(form, part, from, bytes, kind); });
}

static cudaError_t copy_from_symbol(Form form, void *to, const void *shadow, size_t bytes, size_t offset,
                                    cudaMemcpyKind kind) {
  return with_part_of(shadow, offset, bytes,
                      [&](char *part) { return copy_bytes(form, to, part, bytes, kind); });
}

static cudaError_t fill_bytes(Form form, void *to, int value, size_t bytes) {
  return ISSUE(form, cuMemsetD8, CUdeviceptr(to), value, bytes);
}

static cudaError_t fill_rows(Form form, void *to, size_t pitch, int value, size_t width, size_t height) {
  return ISSUE(form, cuMemsetD2D8, CUdeviceptr(to), pitch, value, width, height);
}

static cudaError_t fill_volume(Form form, cudaPitchedPtr to, int value, cudaExtent size) {
  if (size.height == to.ysize)
    return fill_rows(form, to.ptr, to.pitch, value, size.width, size.height * size.depth);
  cudaError_t status = result();
  for (size_t z = 0; z < size.depth && !status; z++)
    status =
        fill_rows(form, (char *)to.ptr + z * to.pitch * to.ysize, to.pitch, value, size.width, size.height);
  return status;
}

} // namespace cudainstr::cpu

#define ALL_FORMS(name, work, parameters, arguments)                                                         \
  cudaError_t name parameters { return work({Form::kPlain}, UNPACK arguments); }                             \
  EXPORT cudaError_t name##_ptds parameters { return work({Form::kPerThread}, UNPACK arguments); }           \
  cudaError_t name##Async(UNPACK parameters, cudaStream_t stream) {                                          \
    return work({Form::kAsync, stream}, UNPACK arguments);                                                   \
  }                                                                                                          \
  PER_THREAD(name##Async, parameters, arguments)

// clang-format off
ALL_FORMS(cudaMemcpy, copy_bytes, (void *to, const void *from, size_t bytes, cudaMemcpyKind kind), (to, from, bytes, kind))
ALL_FORMS(cudaMemcpy2D, copy_rows, (void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t height, cudaMemcpyKind kind),
          (to, to_pitch, from, from_pitch, width, height, kind))
ALL_FORMS(cudaMemcpy3D, copy_volume, (const cudaMemcpy3DParms *copy), (copy))
ALL_FORMS(cudaMemcpyPeer, copy_between_devices, (void *to, int to_device, const void *from, int from_device, size_t bytes), (to, to_device, from, from_device, bytes))
ALL_FORMS(cudaMemcpyToSymbol, copy_to_symbol, (const void *shadow, const void *from, size_t bytes, size_t offset, cudaMemcpyKind kind), (shadow, from, bytes, offset, kind))
ALL_FORMS(cudaMemcpyFromSymbol, copy_from_symbol, (void *to, const void *shadow, size_t bytes, size_t offset, cudaMemcpyKind kind), (to, shadow, bytes, offset, kind))
ALL_FORMS(cudaMemset, fill_bytes, (void *to, int value, size_t bytes), (to, value, bytes))
ALL_FORMS(cudaMemset2D, fill_rows, (void *to, size_t pitch, int value, size_t width, size_t height), (to, pitch, value, width, height))
ALL_FORMS(cudaMemset3D, fill_volume, (cudaPitchedPtr to, int value, cudaExtent size), (to, value, size))
// clang-format on
