// Reads a CUtensorMap. It is read at each copy, so one that a kernel has edited needs nothing more.
//
// NVIDIA does not publish its layout. This is what the driver writes for sm_90, and what `tensormap.replace` changes.
#pragma once
#include "warp.h"

namespace cudainstr {

constexpr u32 kMostDimensions = 5;

class TensorMap {
public:
  CUDAINSTR_DEVICE explicit TensorMap(u64 generic) {
    // Volatile loads wait for one another, so there are few.
    typedef u32 Four __attribute__((vector_size(16)));
#pragma unroll
    for (u32 first = 0; first < kWords; first += 4) {
      Four four = *(const volatile Four *)(generic + first * sizeof(u32));
#pragma unroll
      for (u32 index = 0; index < 4; index++) words_[first + index] = four[index];
    }
  }

  CUDAINSTR_DEVICE u64 start() const { return words_[0] | u64(words_[1]) << 32; }
  CUDAINSTR_DEVICE u32 rank() const { return __builtin_elementwise_min(field(2, 4, 3) + 1, kMostDimensions); }

  // Zero for the types that are narrower than a byte.
  CUDAINSTR_DEVICE u32 element_bytes() const { return 0x4428442884421ull >> 4 * field(2, 7, 4) & 15; }

  CUDAINSTR_DEVICE u64 length(u32 dimension) const { return u64(words_[8 + dimension]) + 1; }

  // In bytes.
  CUDAINSTR_DEVICE u64 stride(u32 dimension) const {
    if (!dimension) return element_bytes();
    return (words_[2 + dimension] | u64(field(7, 4 * (dimension - 1), 4)) << 32) * 16;
  }

  CUDAINSTR_DEVICE u32 box_length(u32 dimension) const {
    return (dimension ? field(14, 8 * (dimension - 1), 8) : field(13, 24, 8)) + 1;
  }

  // The box takes one element in so many.
  CUDAINSTR_DEVICE u32 step(u32 dimension) const { return field(13, 3 * dimension, 3) + 1; }
  CUDAINSTR_DEVICE u32 taken(u32 dimension) const {
    return (box_length(dimension) - 1) / step(dimension) + 1;
  }

  CUDAINSTR_DEVICE u32 row_bytes() const { return box_length(0) * element_bytes(); }

  CUDAINSTR_DEVICE u32 rows() const {
    u32 rows = 1;
#pragma nounroll
    for (u32 dimension = 1; dimension < rank(); dimension++) rows *= taken(dimension);
    return rows;
  }

  // From the tensor's first byte to its last.
  CUDAINSTR_DEVICE u64 span() const {
    u64 span = element_bytes();
#pragma nounroll
    for (u32 dimension = 0; dimension < rank(); dimension++)
      span += (length(dimension) - 1) * stride(dimension);
    return span;
  }

  // Whether the box is plain rows, which lie side by side in shared memory. A swizzle only permutes the pieces of a row.
  CUDAINSTR_DEVICE bool is_understood() const {
    constexpr u32 kLargestBox = 256 << 10;
    bool is_im2col = field(2, 0, 1), is_interleaved = field(2, 11, 2);
    u32 swizzle = field(2, 13, 2);
    bool fills_swizzle = !swizzle || row_bytes() == 16u << swizzle;
    return !is_im2col && !is_interleaved && element_bytes() && step(0) == 1 && fills_swizzle &&
           u64(rows()) * row_bytes() <= kLargestBox;
  }

private:
  static constexpr u32 kWords = 16;

  CUDAINSTR_DEVICE u32 field(u32 word, u32 shift, u32 bits) const {
    return words_[word] >> shift & ((1u << bits) - 1);
  }

  u32 words_[kWords];
};

} // namespace cudainstr
