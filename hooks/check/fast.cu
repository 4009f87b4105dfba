// The hooks of `check` that are inlined. The pass itself compares each address with its bounds.
#pragma once
#include "../common/bulk.h"
#include "barriers.cu"
#include "records.h"

using namespace cudainstr;

// What a pointer's accesses may touch without a closer look.
typedef u64 Extent __attribute__((vector_size(16)));

extern "C" {
CUDAINSTR_DEVICE Extent __cudainstr_search_extent(u64 pointer, u32 if_initialised);
CUDAINSTR_DEVICE Extent __cudainstr_search_tensor(u64 pointer, u32 if_initialised);
CUDAINSTR_DEVICE u32 __cudainstr_check(u64 token, u64 sites, u32 count, u64 pointer, u64 base, u64 extent,
                                       u64 origin, u64 operand);
CUDAINSTR_DEVICE void __cudainstr_begin_checking(u64 kernel);
CUDAINSTR_DEVICE u32 __cudainstr_claim_shared_word(u64 cell, u64 own);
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

// For a pointer that is known to be a tensor's, or a view's.
extern "C" CUDAINSTR_DEVICE Extent __cudainstr_tensor_extent(u64 pointer, Extent shortcut,
                                                             u32 if_initialised) {
  return __builtin_expect(holds_for_any(__nvvm_activemask(), shortcut[0] != pointer), 0)
             ? __cudainstr_search_tensor(pointer, if_initialised)
             : shortcut;
}

// It is volatile, so that it stays where it is needed.
CUDAINSTR_INLINE u64 generic_of_shared(u32 address) {
  u64 generic;
  asm volatile("cvta.shared.u64 %0, %1;" : "=l"(generic) : "l"(u64(address)));
  return generic;
}

// The general hook for addresses within shared memory. Generic ones are slow to make, and so are made only here.
extern "C" CUDAINSTR_DEVICE u32 __cudainstr_check_shared(u64 token, u64 sites, u32 count, u32 address,
                                                         u32 start, u32 size, u64 origin, u64 operand) {
  return __cudainstr_check(token, sites, count, generic_of_shared(address), generic_of_shared(start), size,
                           origin, operand);
}

// For an operand of `wgmma`.
extern "C" CUDAINSTR_DEVICE u32 __cudainstr_matrix_may_stray(u32 form, u64 descriptor, u32 rows) {
  if (!__cudainstr_module.recorder) return false;
  MatrixLayout layout = layout_of(descriptor);
  return ((layout.start & -layout.line_bytes) < shared_start()) |
         (end_of_matrix(form, descriptor, rows) > shared_end());
}

extern "C" CUDAINSTR_DEVICE void __cudainstr_enter_checked_kernel(u64 kernel) {
  bool may_be_first =
      !(__nvvm_read_ptx_sreg_tid_x() | __nvvm_read_ptx_sreg_ctaid_x() | __nvvm_read_ptx_sreg_ctaid_y());
  if (__builtin_expect(may_be_first || __cudainstr_module.kernels, 0)) __cudainstr_begin_checking(kernel);
}

extern "C" CUDAINSTR_DEVICE u32 __cudainstr_is_following() { return is_following(); }

// Where the cell of shared address zero would lie, if cells have this size.
extern "C" CUDAINSTR_DEVICE u64 __cudainstr_shared_cells(u64 token, u32 bytes) {
  return token && cell_bytes(checker()->checks) == bytes ? token + cells_origin(bytes) : 0;
}

template <class Cells> CUDAINSTR_INLINE bool note_whole_words(u64 place, u32 op) {
  auto &cells = *in_global((Cells *)place);
  if (op == kStore) cells = Cells(0x0f0f0f0f);
  return cells == Cells(0x0f0f0f0f);
}

// The hooks below take an access of 4, 8 or 16 bytes that is in bounds, or else `cells` is zero. They return
// whether it needs a closer look.
extern "C" CUDAINSTR_DEVICE u32 __cudainstr_note_shared(u64 cells, u32 address, u32 size, u32 op) {
  u64 place = cells + address % (1 << 24) / 4;
  return !cells || !(size == 4   ? note_whole_words<unsigned char>(place, op)
                     : size == 8 ? note_whole_words<unsigned short>(place, op)
                                 : note_whole_words<u32>(place, op));
}

// The race check, where nothing but block barriers orders accesses. This is a record without its site.
extern "C" CUDAINSTR_DEVICE u64 __cudainstr_shared_moment(u64 token) {
  u32 thread = thread_in_block(), epoch = token ? thread_state((Block *)token, thread).epoch : 0;
  return (u64(epoch) << (kTickBits + 5) | thread / 32) << kWhenShift | thread % 32 << kLaneShift | kWholeWord;
}

// Leaves this read on record, or notes beside the one that is there how far away this one was.
CUDAINSTR_INLINE void join_readers(u64 cell, u64 reader, u64 own) {
  u64 difference = reader ^ own;
  bool is_other_warps = difference >> kWhenShift & 31, is_other_lanes = difference & 31 << kLaneShift;
  u64 others = is_other_warps ? kInOtherWarp : is_other_lanes ? kInOtherLane : 0;
  u64 kept = has_barrier_between(reader, own) || difference & kWholeWord ? own : reader | others;
  asm volatile("{ .reg .pred p; setp.ne.u64 p, %1, %2; @p st.relaxed.cta.global.u64 [%0+8], %1; }"
               :
               : "l"(cell), "l"(kept), "l"(reader)
               : "memory");
}

CUDAINSTR_INLINE bool reads_in_order(u64 cell, u64 own) {
  join_readers(cell, read_records<kShared>(cell).reader, own);
  // A second look shows whether another lane stored its record at the same moment.
  auto [writer, reader] = read_records<kShared>(cell);
  join_readers(cell, reader, own);
  return (writer & (kAsynchronous | 15)) == 15 &&
         (has_barrier_between(writer, own) || !((writer ^ own) & kWhoAndWhen));
}

extern "C" CUDAINSTR_DEVICE u32 __cudainstr_race_shared(u64 cells, u32 address, u32 size, u32 op, u64 moment,
                                                        u64 site) {
  u32 number = ((Site *)site)->number;
  bool has_doubt = !cells || !(number & kNumberedSites);
  u64 cell = cells + address % (1 << 24) * 4, own = moment | number % kNumberedSites << kSiteShift;
  if (!has_doubt)
#pragma unroll 4
    for (u32 word = 0; word < 4; word++)
      if (4 * word < size)
        has_doubt |= op == kLoad ? !reads_in_order(cell + 16 * word, own)
                                 : __cudainstr_claim_shared_word(cell + 16 * word, own);
  // Lanes that store to one word must have that look together.
  return op == kLoad ? has_doubt : __nvvm_vote_any_sync(__nvvm_activemask(), has_doubt);
}
