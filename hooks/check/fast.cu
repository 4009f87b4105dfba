// The hooks of `check` that are inlined. The pass itself compares each address with its bounds.
#pragma once
#include "../common/bulk.h"
#include "barriers.cu"
#include "quick_shared.h"

using namespace cudainstr;

// What a pointer's accesses may touch without a closer look.
typedef u64 Extent __attribute__((vector_size(16)));

extern "C" {
CUDAINSTR_DEVICE Extent __cudainstr_search_extent(u64 pointer, u32 if_initialised);
CUDAINSTR_DEVICE Extent __cudainstr_search_tensor(u64 pointer, u32 if_initialised);
CUDAINSTR_DEVICE u32 __cudainstr_check(u64 token, u64 sites, u32 count, u64 pointer, u64 base, u64 extent,
                                       u64 origin, u64 operand);
CUDAINSTR_DEVICE u32 __cudainstr_check_in_one(u64 token, u64 sites, u32 orders, u64 pointer, u64 base,
                                              u64 extent, u64 origin, u64 operand);
CUDAINSTR_DEVICE void __cudainstr_begin_checking(u64 kernel);
CUDAINSTR_DEVICE u32 __cudainstr_needs_hooks_despite_filter(u32 may_meet_unwritten);
CUDAINSTR_DEVICE u32 __cudainstr_claim_shared_part(u64 cell, u64 own);
CUDAINSTR_DEVICE u32 __cudainstr_claim_shared_word(u64 cell, u64 own);
CUDAINSTR_DEVICE u32 __cudainstr_claim_shared_8(u64 cell, u64 own);
CUDAINSTR_DEVICE u32 __cudainstr_claim_shared_16(u64 cell, u64 own);
}

// Perhaps the object that starts at `pointer`. It has no branch, so that several can be in flight.
extern "C" CUDAINSTR_DEVICE Extent __cudainstr_shortcut(u64 pointer, u32 if_initialised) {
  // Without a recorder this reads the module, whose first word is zero and so matches no pointer.
  auto *words = (CUDAINSTR_GLOBAL u64 *)(recorder() ? u64(&shortcut_for(pointer)) : u64(&__cudainstr_module));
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

// All that the block has. It is the only bound of an address that comes from no known pointer.
extern "C" CUDAINSTR_DEVICE Extent __cudainstr_shared_extent() {
  u32 start = recorder() ? shared_start() : 0;
  return Extent{generic_of_shared(start), shared_bytes()};
}

// The general hook for addresses within shared memory. Generic ones are slow to make, and so are made only here.
extern "C" CUDAINSTR_DEVICE u32 __cudainstr_check_shared(u64 token, u64 sites, u32 count, u32 address,
                                                         u32 start, u32 size, u64 origin, u64 operand) {
  return __cudainstr_check(token, sites, count, generic_of_shared(address), generic_of_shared(start), size,
                           origin, operand);
}

// The same for the hook that takes orders.
extern "C" CUDAINSTR_DEVICE u32 __cudainstr_check_shared_in_one(u64 token, u64 sites, u32 orders, u32 address,
                                                                u32 start, u32 size, u64 origin,
                                                                u64 operand) {
  return __cudainstr_check_in_one(token, sites, orders, generic_of_shared(address), generic_of_shared(start),
                                  size, origin, operand);
}

// For an operand of `wgmma`.
extern "C" CUDAINSTR_DEVICE u32 __cudainstr_matrix_may_stray(u32 form, u64 descriptor, u32 rows) {
  if (!recorder()) return false;
  MatrixLayout layout = layout_of(descriptor);
  return ((layout.start & -layout.line_bytes) < shared_start()) |
         (end_of_matrix(form, descriptor, rows) > shared_end());
}

extern "C" CUDAINSTR_DEVICE void __cudainstr_enter_checked_kernel(u64 kernel) {
  bool may_be_first =
      !(__nvvm_read_ptx_sreg_tid_x() | __nvvm_read_ptx_sreg_ctaid_x() | __nvvm_read_ptx_sreg_ctaid_y());
  if (__builtin_expect(may_be_first || __cudainstr_module.kernels, 0)) __cudainstr_begin_checking(kernel);
}

// Called by every thread of a block, which all get the same answer.
extern "C" CUDAINSTR_DEVICE u32 __cudainstr_needs_hooks(u32 may_meet_unwritten) {
  if (!recorder()) return false;
  return __builtin_expect(!has_filter(), 1) || __cudainstr_needs_hooks_despite_filter(may_meet_unwritten);
}

extern "C" CUDAINSTR_DEVICE u32 __cudainstr_is_following() { return is_following(); }

// Where the cell of shared address zero would lie, if cells have this size.
extern "C" CUDAINSTR_DEVICE u64 __cudainstr_shared_cells(u64 token, u32 bytes) {
  return token && cell_bytes(enabled_checks()) == bytes ? token + cells_origin(bytes) : 0;
}

template <class Cells> CUDAINSTR_INLINE bool note_whole_words(u64 place, u32 op) {
  auto &cells = *in_global((Cells *)place);
  if (op == kStore) cells = Cells(0x0f0f0f0f);
  return cells == Cells(0x0f0f0f0f);
}

// This takes an access of 4, 8 or 16 bytes that is in bounds, or else `cells` is zero. It returns whether that needs a
// closer look.
extern "C" CUDAINSTR_DEVICE u32 __cudainstr_note_shared(u64 cells, u32 address, u32 size, u32 op) {
  u64 place = cells + address % (1 << 24) / 4;
  return !cells || !(size == 4   ? note_whole_words<unsigned char>(place, op)
                     : size == 8 ? note_whole_words<unsigned short>(place, op)
                                 : note_whole_words<u32>(place, op));
}

// These two give a moment, as quick_shared.h has it. The first is for a kernel that has nothing but block barriers.
extern "C" CUDAINSTR_DEVICE u64 __cudainstr_moment_in_epoch(u32 epoch) {
  return moment_at(epoch % kEpochs << kTickBits);
}
extern "C" CUDAINSTR_DEVICE u64 __cudainstr_moment_of_warp(u64 token) {
  return token ? moment_of_warp((Block *)token) : 0;
}

// These two are like __cudainstr_note_shared, for the race check and an aligned access of up to 16 bytes.
extern "C" CUDAINSTR_DEVICE u32 __cudainstr_race_shared_load(u64 cells, u32 address, u32 size, u64 moment,
                                                             u64 site, u32 has_ticks) {
  u32 number = ((Site *)site)->number;
  if (!cells || !(number & kNumberedSites)) return true;
  u64 own = own_record_at(has_ticks ? moment : moment & ~15ull, number, address, size);
  return !is_quick_read(race_cell_at(cells, address), (size + 3) / 4, own, has_ticks);
}

extern "C" CUDAINSTR_DEVICE u32 __cudainstr_race_shared_store(u64 cells, u32 address, u32 size, u64 moment,
                                                              u64 site) {
  u32 number = ((Site *)site)->number;
  u64 cell = race_cell_at(cells, address), own = own_record_at(moment, number, address, size);
  bool has_doubt = !cells || !(number & kNumberedSites);
  if (!has_doubt)
    has_doubt = size < 4    ? __cudainstr_claim_shared_part(cell, own)
                : size == 4 ? __cudainstr_claim_shared_word(cell, own)
                : size == 8 ? __cudainstr_claim_shared_8(cell, own)
                            : __cudainstr_claim_shared_16(cell, own);
  // Lanes that store to one word must have that look together.
  return holds_for_any(__nvvm_activemask(), has_doubt);
}

// Whether a load of up to 16 bytes would find poison in any piece of `grain` bytes, the least that the kernel writes.
// Only if it `is_made` need the address be valid.
extern "C" CUDAINSTR_DEVICE u32 __cudainstr_finds_poison(u32 address, u32 size, u32 grain, u32 is_made) {
  u32 words[4] = {};
#define LOAD_IF_MADE(type, destination)                                                                      \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.shared" type " " destination ", [%4]; }"         \
               : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])                              \
               : "r"(address), "r"(is_made)                                                                  \
               : "memory")
  if (size == 1) LOAD_IF_MADE(".u8", "%0");
  if (size == 2) LOAD_IF_MADE(".u16", "%0");
  if (size == 4) LOAD_IF_MADE(".u32", "%0");
  if (size == 8) LOAD_IF_MADE(".v2.u32", "{%0, %1}");
  if (size == 16) LOAD_IF_MADE(".v4.u32", "{%0, %1, %2, %3}");
#undef LOAD_IF_MADE
  // Taking one from each piece borrows from its highest bit only if the piece is zero.
  u32 lowest_bits = grain == 1 ? 0x01010101 : 0x00010001, highest_bits = lowest_bits << (8 * grain - 1);
  bool is_found = false;
#pragma unroll
  for (u32 word : words) {
    u32 difference = word ^ kPoison;
    is_found |= grain >= 4 ? !difference : ((difference - lowest_bits) & ~difference & highest_bits) != 0;
  }
  return is_found;
}
