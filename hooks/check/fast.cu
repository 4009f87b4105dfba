// The hooks of `check` that are inlined. The pass itself compares each address with its bounds.
#pragma once
#include "blocks.h"

using namespace cudainstr;

// What a pointer's accesses may touch without a closer look.
typedef u64 Extent __attribute__((vector_size(16)));

extern "C" {
CUDAINSTR_DEVICE Extent __cudainstr_search_extent(u64 pointer, u32 if_initialised);
CUDAINSTR_DEVICE void __cudainstr_begin_checking(u64 kernel);
}

// Perhaps the object that starts at `pointer`. It has no branch, so that several can be in flight.
extern "C" CUDAINSTR_DEVICE Extent __cudainstr_shortcut(u64 pointer, u32 if_initialised) {
  // Without a recorder this reads the module, whose first word is zero and so matches no pointer.
  auto *words = (CUDAINSTR_GLOBAL u64 *)(__cudainstr_module.recorder ? u64(&shortcut_for(pointer))
                                                                     : u64(&__cudainstr_module));
  static_assert(__builtin_offsetof(Shortcut, initialised_size) == 16 && sizeof(Module) >= 24);
  return Extent{words[0], words[if_initialised ? 2 : 1]};
}

extern "C" CUDAINSTR_DEVICE Extent __cudainstr_extent(u64 pointer, Extent shortcut, u32 if_initialised) {
  return __builtin_expect(shortcut[0] == pointer, 1) ? shortcut
                                                     : __cudainstr_search_extent(pointer, if_initialised);
}

extern "C" CUDAINSTR_DEVICE void __cudainstr_enter_checked_kernel(u64 kernel) {
  bool may_be_first =
      !(__nvvm_read_ptx_sreg_tid_x() | __nvvm_read_ptx_sreg_ctaid_x() | __nvvm_read_ptx_sreg_ctaid_y());
  if (__builtin_expect(may_be_first || __cudainstr_module.kernels, 0)) __cudainstr_begin_checking(kernel);
}

// Where the cell of shared address zero would lie, if cells are single bytes.
extern "C" CUDAINSTR_DEVICE u64 __cudainstr_shared_cells(u64 token) {
  return token && cell_bytes(checker()->checks) == 1 ? token + cells_offset() - kReservedShared / 4 : 0;
}

template <class Cells> CUDAINSTR_INLINE bool note_whole_words(u64 place, u32 op) {
  auto &cells = *in_global((Cells *)place);
  if (op == kStore) cells = Cells(0x0f0f0f0f);
  return cells == Cells(0x0f0f0f0f);
}

// For an access of 4, 8 or 16 bytes that is in bounds, or else `cells` is zero. Returns whether all is well.
extern "C" CUDAINSTR_DEVICE u32 __cudainstr_note_shared(u64 cells, u32 address, u32 size, u32 op) {
  u64 place = cells + address % (1 << 24) / 4;
  return cells && (size == 4   ? note_whole_words<unsigned char>(place, op)
                   : size == 8 ? note_whole_words<unsigned short>(place, op)
                               : note_whole_words<u32>(place, op));
}
