// Lets an allocator that carves up a large allocation tell `cudainstr check` where each part begins and ends.
// Call these from host or device code. In any other build they do nothing, so this header can be copied.
#pragma once
#include <stddef.h>

#ifdef __CUDACC__
#define CUDAINSTR_ANYWHERE __host__ __device__
#else
#define CUDAINSTR_ANYWHERE
#endif

#ifdef CUDAINSTR_CHECK
extern "C" {
#ifdef __CUDA_ARCH__
#define CUDAINSTR_IF_PRESENT(function) function
#define CUDAINSTR_OPTIONAL CUDAINSTR_ANYWHERE
#else
#define CUDAINSTR_IF_PRESENT(function)                                                                       \
  if (function) function
#define CUDAINSTR_OPTIONAL CUDAINSTR_ANYWHERE __attribute__((weak))
#endif
CUDAINSTR_OPTIONAL void __cudainstr_pool_allocated(const void *part, size_t bytes);
CUDAINSTR_OPTIONAL void __cudainstr_pool_freed(const void *part);
}
#endif

__attribute__((always_inline)) inline CUDAINSTR_ANYWHERE void cudainstr_pool_allocated(const void *part,
                                                                                       size_t bytes) {
#ifdef CUDAINSTR_CHECK
  CUDAINSTR_IF_PRESENT(__cudainstr_pool_allocated)(part, bytes);
#else
  (void)part, (void)bytes;
#endif
}

__attribute__((always_inline)) inline CUDAINSTR_ANYWHERE void cudainstr_pool_freed(const void *part) {
#ifdef CUDAINSTR_CHECK
  CUDAINSTR_IF_PRESENT(__cudainstr_pool_freed)(part);
#else
  (void)part;
#endif
}
