// Copies and fills.
#include "device.h"

namespace cudainstr::cpu {

// Where this process can reach a range. Null if it leaves its allocation, or should be in one and is not.
static char *reach(u64 address, size_t bytes, bool must_be_allocated) {
  const Device &state = device();
  auto found = allocation_at(address);
  u64 offset = address - state.arena;
  bool is_in_arena = offset < request::kArenaParts * state.part_bytes;
  if (!found) return must_be_allocated || is_in_arena ? nullptr : (char *)address;
  if (bytes > found->first + found->second.size - address) return nullptr;
  // As with a GPU, what the host may do with pinned pages does not bind a copy.
  return is_in_arena ? state.second_mapping + offset : (char *)address;
}

struct Extent {
  size_t width, height = 1, depth = 1;
};

// Rows of memory in slices.
struct Box {
  CUmemorytype type;
  u64 start;
  size_t pitch = 0, slice = 0;

  // Null if it does not hold so much.
  char *reach_for(Extent size) const {
    if (type == CU_MEMORYTYPE_ARRAY) cudainstr_lacks("arrays");
    if (size.height > 1 && size.width > pitch) return nullptr;
    size_t span = (size.depth - 1) * slice + (size.height - 1) * pitch + size.width;
    return reach(start, span, type == CU_MEMORYTYPE_DEVICE);
  }
};

static Box box_at(CUmemorytype type, const void *host, CUdeviceptr address, size_t pitch, size_t height,
                  size_t x, size_t y, size_t z) {
  u64 base = type == CU_MEMORYTYPE_HOST ? u64(host) : address;
  return {type, base + (z * height + y) * pitch + x, pitch, pitch * height};
}

static CUDA_MEMCPY3D describe_copy(Box to, Box from, Extent size) {
  CUDA_MEMCPY3D copy = {};
  copy.srcMemoryType = from.type;
  if (from.type == CU_MEMORYTYPE_HOST)
    copy.srcHost = (const void *)from.start;
  else
    copy.srcDevice = from.start;
  copy.srcPitch = from.pitch;
  copy.srcHeight = from.pitch ? from.slice / from.pitch : 0;
  copy.dstMemoryType = to.type;
  if (to.type == CU_MEMORYTYPE_HOST)
    copy.dstHost = (void *)to.start;
  else
    copy.dstDevice = to.start;
  copy.dstPitch = to.pitch;
  copy.dstHeight = to.pitch ? to.slice / to.pitch : 0;
  copy.WidthInBytes = size.width;
  copy.Height = size.height;
  copy.Depth = size.depth;
  return copy;
}

template <class Row> static std::function<CUresult()> each_row(Extent size, Row row) {
  return [=] {
    for (size_t z = 0; z < size.depth; z++)
      for (size_t y = 0; y < size.height; y++) row(y, z);
    return CUDA_SUCCESS;
  };
}

static CUresult copy(Box to, Box from, Extent size, CUstream stream) {
  if (size.width * size.height * size.depth == 0) return result();
  char *target = to.reach_for(size), *source = from.reach_for(size);
  if (!target || !source) return CUDA_ERROR_INVALID_VALUE;
  auto work = each_row(size, [=](size_t y, size_t z) {
    memmove(target + z * to.slice + y * to.pitch, source + z * from.slice + y * from.pitch, size.width);
  });
  return enqueue(stream,
                 {.type = CU_GRAPH_NODE_TYPE_MEMCPY, .work = work, .copy = describe_copy(to, from, size)});
}

CUresult fill(CUdeviceptr to, size_t pitch, u32 value, size_t element_bytes, size_t width, size_t height,
              CUstream stream) {
  if (width * height == 0) return result();
  Extent size = {width * element_bytes, height};
  char *target = Box{CU_MEMORYTYPE_DEVICE, to, pitch}.reach_for(size);
  if (!target) return CUDA_ERROR_INVALID_VALUE;
  auto work = each_row(size, [=](size_t y, size_t) {
    char *row = target + y * pitch;
    if (element_bytes == 1)
      memset(row, value, width);
    else
      for (size_t x = 0; x < width; x++) memcpy(row + x * element_bytes, &value, element_bytes);
  });
  CUDA_MEMSET_NODE_PARAMS description = {to, pitch, value, unsigned(element_bytes), width, height};
  return enqueue(stream, {.type = CU_GRAPH_NODE_TYPE_MEMSET, .work = work, .fill = description});
}

// A synchronous copy is its asynchronous form and a wait.
static CUresult waited(CUresult status, CUstream stream) { return status ? status : synchronize(stream); }

} // namespace cudainstr::cpu

// Defines a function that takes no stream, and its per-thread twin. In `call`, `stream` is the default one.
#define IN_DEFAULT_STREAM(name, parameters, call)                                                            \
  CUresult name parameters {                                                                                 \
    CUstream stream = CU_STREAM_LEGACY;                                                                      \
    return call;                                                                                             \
  }                                                                                                          \
  EXPORT CUresult PER_THREAD_TWIN(name) parameters {                                                         \
    CUstream stream = CU_STREAM_PER_THREAD;                                                                  \
    return call;                                                                                             \
  }
#define WAITING_COPY(name, parameters, call) IN_DEFAULT_STREAM(name, parameters, waited(call, stream))

#define LINEAR_COPY(waiting, queued, To, to_type, From, from_type)                                           \
  CUresult queued(To to, From from, size_t bytes, CUstream stream) {                                         \
    return copy({CU_MEMORYTYPE_##to_type, u64(to)}, {CU_MEMORYTYPE_##from_type, u64(from)}, {bytes},         \
                stream);                                                                                     \
  }                                                                                                          \
  WAITING_COPY(waiting, (To to, From from, size_t bytes), queued(to, from, bytes, stream))
LINEAR_COPY(cuMemcpy, cuMemcpyAsync, CUdeviceptr, UNIFIED, CUdeviceptr, UNIFIED)
LINEAR_COPY(cuMemcpyHtoD, cuMemcpyHtoDAsync, CUdeviceptr, DEVICE, const void *, HOST)
LINEAR_COPY(cuMemcpyDtoH, cuMemcpyDtoHAsync, void *, HOST, CUdeviceptr, DEVICE)
LINEAR_COPY(cuMemcpyDtoD, cuMemcpyDtoDAsync, CUdeviceptr, DEVICE, CUdeviceptr, DEVICE)

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t bytes,
                           CUstream stream) {
  return cuMemcpyDtoDAsync(to, from, bytes, stream);
}
WAITING_COPY(cuMemcpyPeer, (CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t bytes),
             cuMemcpyDtoDAsync(to, from, bytes, stream))

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *p, CUstream stream) {
  if (!p) return CUDA_ERROR_INVALID_VALUE;
  return copy(box_at(p->dstMemoryType, p->dstHost, p->dstDevice, p->dstPitch, 0, p->dstXInBytes, p->dstY, 0),
              box_at(p->srcMemoryType, p->srcHost, p->srcDevice, p->srcPitch, 0, p->srcXInBytes, p->srcY, 0),
              {p->WidthInBytes, p->Height}, stream);
}
WAITING_COPY(cuMemcpy2D, (const CUDA_MEMCPY2D *p), cuMemcpy2DAsync(p, stream))
WAITING_COPY(cuMemcpy2DUnaligned, (const CUDA_MEMCPY2D *p), cuMemcpy2DAsync(p, stream))

CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D *p, CUstream stream) {
  if (!p) return CUDA_ERROR_INVALID_VALUE;
  Box to = box_at(p->dstMemoryType, p->dstHost, p->dstDevice, p->dstPitch, p->dstHeight, p->dstXInBytes,
                  p->dstY, p->dstZ);
  Box from = box_at(p->srcMemoryType, p->srcHost, p->srcDevice, p->srcPitch, p->srcHeight, p->srcXInBytes,
                    p->srcY, p->srcZ);
  return copy(to, from, {p->WidthInBytes, p->Height, p->Depth}, stream);
}
WAITING_COPY(cuMemcpy3D, (const CUDA_MEMCPY3D *p), cuMemcpy3DAsync(p, stream))

#define FILLS(bits, Value)                                                                                   \
  CUresult cuMemsetD2D##bits##Async(CUdeviceptr to, size_t pitch, Value value, size_t width, size_t height,  \
                                    CUstream stream) {                                                       \
    return fill(to, pitch, value, sizeof value, width, height, stream);                                      \
  }                                                                                                          \
  CUresult cuMemsetD##bits##Async(CUdeviceptr to, Value value, size_t count, CUstream stream) {              \
    return fill(to, 0, value, sizeof value, count, 1, stream);                                               \
  }                                                                                                          \
  IN_DEFAULT_STREAM(cuMemsetD2D##bits,                                                                       \
                    (CUdeviceptr to, size_t pitch, Value value, size_t width, size_t height),                \
                    fill(to, pitch, value, sizeof value, width, height, stream))                             \
  IN_DEFAULT_STREAM(cuMemsetD##bits, (CUdeviceptr to, Value value, size_t count),                            \
                    fill(to, 0, value, sizeof value, count, 1, stream))
FILLS(8, unsigned char)
FILLS(16, unsigned short)
FILLS(32, unsigned)
