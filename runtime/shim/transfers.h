// Copies and fills as plain data, whichever of the driver's descriptions they come in.
#pragma once

#include "checking.h"

#include <vector>

namespace cudainstr {

// A copy, or a fill, which has no source.
struct Transfer {
  message::Direction direction;
  Region to, from;
  Extent extent;
  bool has_rows;

  // In no stream yet.
  message::Transfer as_message() const {
    message::Rows rows = {};
    if (has_rows)
      rows = {extent.width, extent.height, {to.pitch, from.pitch}, {to.slice_pitch, from.slice_pitch}};
    return {.direction = direction,
            .device = 0,
            .destination = u64(to.start),
            .source = u64(from.start),
            .bytes = extent.bytes(),
            .stream = 0,
            .rows = rows};
  }
};

using Transfers = std::vector<Transfer>;

template <class To, class From>
Transfer linear(message::Direction direction, To to, From from, size_t bytes) {
  return {direction, {(const void *)to}, {(const void *)from}, {bytes}, false};
}

inline Transfer filled_rows(CUdeviceptr to, size_t pitch, size_t width, size_t height) {
  return {message::kFill, {(const void *)to, pitch}, {}, {width, height}, true};
}

inline message::Direction direction_between(CUmemorytype to, CUmemorytype from) {
  if (to == CU_MEMORYTYPE_UNIFIED || from == CU_MEMORYTYPE_UNIFIED) return message::kInferred;
  if (from == CU_MEMORYTYPE_HOST)
    return to == CU_MEMORYTYPE_HOST ? message::kHostToHost : message::kHostToDevice;
  return to == CU_MEMORYTYPE_HOST ? message::kDeviceToHost : message::kDeviceToDevice;
}

inline Region region_of(CUmemorytype type, const void *host, CUdeviceptr device, size_t pitch,
                        size_t slice_pitch, size_t offset) {
  if (type == CU_MEMORYTYPE_ARRAY) return {};
  u64 base = type == CU_MEMORYTYPE_HOST ? u64(host) : device;
  return {(const void *)(base + offset), pitch, slice_pitch};
}

inline Transfers rows_of(const CUDA_MEMCPY2D *copy) {
  if (!copy) return {};
  Region to = region_of(copy->dstMemoryType, copy->dstHost, copy->dstDevice, copy->dstPitch, 0,
                        copy->dstY * copy->dstPitch + copy->dstXInBytes);
  Region from = region_of(copy->srcMemoryType, copy->srcHost, copy->srcDevice, copy->srcPitch, 0,
                          copy->srcY * copy->srcPitch + copy->srcXInBytes);
  message::Direction direction = direction_between(copy->dstMemoryType, copy->srcMemoryType);
  return {{direction, to, from, {copy->WidthInBytes, copy->Height}, true}};
}

// The descriptions of a copy within a context and between peers have these fields in common.
template <class Copy> Transfers volume_of(const Copy *copy) {
  if (!copy) return {};
  size_t to_slice = copy->dstPitch * copy->dstHeight, from_slice = copy->srcPitch * copy->srcHeight;
  Region to = region_of(copy->dstMemoryType, copy->dstHost, copy->dstDevice, copy->dstPitch, to_slice,
                        copy->dstZ * to_slice + copy->dstY * copy->dstPitch + copy->dstXInBytes);
  Region from = region_of(copy->srcMemoryType, copy->srcHost, copy->srcDevice, copy->srcPitch, from_slice,
                          copy->srcZ * from_slice + copy->srcY * copy->srcPitch + copy->srcXInBytes);
  message::Direction direction = direction_between(copy->dstMemoryType, copy->srcMemoryType);
  return {{direction, to, from, {copy->WidthInBytes, copy->Height, copy->Depth}, true}};
}

inline Transfers fill_of(const CUDA_MEMSET_NODE_PARAMS *node) {
  if (!node) return {};
  return {filled_rows(node->dst, node->pitch, node->width * node->elementSize, node->height)};
}

#if CUDA_VERSION >= 13000
inline Transfers batch_of(const CUdeviceptr *to, const CUdeviceptr *from, const size_t *sizes, size_t count) {
  Transfers transfers;
  if (!to || !from || !sizes) return transfers;
  for (size_t index = 0; index < count; index++)
    transfers.push_back(linear(message::kInferred, to[index], from[index], sizes[index]));
  return transfers;
}

// Lengths count an array's elements if there is one, and else bytes. Zero if the array is not valid.
inline size_t element_bytes(const CUDA_MEMCPY3D_BATCH_OP &copy) {
  for (const CUmemcpy3DOperand &end : {copy.src, copy.dst}) {
    if (end.type != CU_MEMCPY_OPERAND_TYPE_ARRAY) continue;
    CUDA_ARRAY3D_DESCRIPTOR array = {};
    REAL(cuArray3DGetDescriptor)(&array, end.op.array.array);
    switch (array.Format) {
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF: return 2 * array.NumChannels;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT: return 4 * array.NumChannels;
    default: return array.NumChannels;
    }
  }
  return 1;
}

inline Transfers batch_of(const CUDA_MEMCPY3D_BATCH_OP *copies, size_t count) {
  Transfers transfers;
  for (size_t index = 0; copies && index < count; index++) {
    const CUDA_MEMCPY3D_BATCH_OP &copy = copies[index];
    size_t element = element_bytes(copy);
    auto region = [&](const CUmemcpy3DOperand &end) -> Region {
      if (end.type != CU_MEMCPY_OPERAND_TYPE_POINTER) return {};
      size_t pitch = element * (end.op.ptr.rowLength ? end.op.ptr.rowLength : copy.extent.width);
      size_t height = end.op.ptr.layerHeight ? end.op.ptr.layerHeight : copy.extent.height;
      return {(const void *)end.op.ptr.ptr, pitch, pitch * height};
    };
    Extent extent = {element * copy.extent.width, copy.extent.height, copy.extent.depth};
    transfers.push_back({message::kInferred, region(copy.dst), region(copy.src), extent, true});
  }
  return transfers;
}
#endif

} // namespace cudainstr
