// The hooks of `check` that are inlined. The pass itself compares each address with its bounds.
#pragma once
#include "checker.h"

using namespace cudainstr;

// What a pointer's accesses may touch without a closer look.
typedef u64 Extent __attribute__((vector_size(16)));

extern "C" {
CUDAINSTR_DEVICE Extent __cudainstr_search_extent(u64 pointer, u32 if_initialised);
CUDAINSTR_DEVICE void __cudainstr_begin_checking(u64 kernel);
}

extern "C" CUDAINSTR_DEVICE Extent __cudainstr_extent(u64 pointer, u32 if_initialised) {
  if (!__cudainstr_module.recorder) return Extent{0, ~0ull};
  auto &shortcut = shortcut_for(pointer);
  u64 start = shortcut.start, size = if_initialised ? shortcut.initialised_size : shortcut.size;
  if (__builtin_expect(start == pointer, 1)) return Extent{pointer, size};
  return __cudainstr_search_extent(pointer, if_initialised);
}

extern "C" CUDAINSTR_DEVICE void __cudainstr_enter_checked_kernel(u64 kernel) {
  if (__builtin_expect(is_first_in_grid() || __cudainstr_module.kernels, 0))
    __cudainstr_begin_checking(kernel);
}
