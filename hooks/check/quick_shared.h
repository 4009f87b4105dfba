// The commonest cases of the race check in shared memory: what a block's barrier or a whole warp's __syncwarp has put in order.
// It is for kernels that have no asynchronous access and no clocks.
//
// Reads are checked in line. A write needs an atomic, and so a call: see src/image/convergence.rs.
#pragma once
#include "records.h"

namespace cudainstr {

// A moment is a record without its site and its bytes, and with these flags.
constexpr u64 kAllLanesHaveMet = 1, kMayHaveAcquired = 2;

CUDAINSTR_INLINE u64 moment_at(u32 stamp) {
  u32 thread = thread_in_block();
  return (u64(stamp) << 5 | thread / 32) << kWhenShift | thread % 32 << kLaneShift;
}

// For a kernel in which more than barriers moves a warp's stamp on.
CUDAINSTR_INLINE u64 moment_of_warp(Block *block) {
  u32 thread = thread_in_block(), lanes = __nvvm_activemask();
  FourWords warp = read_four_in_block(&block->warps[thread / 32]);
  static_assert(__builtin_offsetof(WarpState, acquired_in) == 8);
  u32 stamp = warp[0], acquired_in = warp[2], synced = read_in_block(thread_state(block, thread).synced);
  bool have_all_met = !~ballot(lanes, synced == stamp);
  return moment_at(stamp) | (have_all_met ? kAllLanesHaveMet : 0) |
         (acquired_in == epoch_of(stamp) + 1 ? kMayHaveAcquired : 0);
}

// How a record of this epoch stands to an access.
struct Relation {
  bool is_own_warps, is_own_lanes, is_of_same_stamp;
  bool is_before_meeting; // of all the warp's lanes

  CUDAINSTR_DEVICE Relation(u64 record, u64 own) {
    u64 difference = record ^ own;
    is_own_warps = !(difference >> kWhenShift & 31);
    is_own_lanes = is_own_warps & !(difference & 31 << kLaneShift);
    is_of_same_stamp = !(difference >> (kWhenShift + 5));
    is_before_meeting = is_own_warps & !is_of_same_stamp & bool(own & kAllLanesHaveMet);
  }
};

CUDAINSTR_INLINE bool is_beside_the_point(u64 record, u64 own) {
  return !(record & own & kWholeWord) | has_barrier_between(record, own);
}

CUDAINSTR_INLINE bool is_write_over(u64 writer, u64 own) {
  Relation relation(writer, own);
  return is_beside_the_point(writer, own) | relation.is_own_lanes | relation.is_before_meeting;
}

CUDAINSTR_INLINE bool are_reads_over(u64 reader, u64 own) {
  Relation relation(reader, own);
  return is_beside_the_point(reader, own) | (relation.is_own_lanes & !(reader & 15)) |
         (relation.is_before_meeting & !(reader & kInOtherWarp));
}

// What `with_read` makes of the read on record, or zero if that takes more to tell. `reader` is zero if there is none to keep.
CUDAINSTR_INLINE u64 with_plain_read(u64 reader, u64 own, bool has_ticks) {
  Relation relation(reader, own);
  u64 joined = reader | (!relation.is_own_warps ? kInOtherWarp : !relation.is_own_lanes ? kInOtherLane : 0);
  bool is_replaced = !reader;
  if (has_ticks) {
    is_replaced |= (relation.is_own_lanes & !relation.is_of_same_stamp) | relation.is_before_meeting;
    if (relation.is_own_warps ? !relation.is_of_same_stamp : own & kMayHaveAcquired) joined = 0;
  }
  return is_replaced ? own & ~15ull : joined;
}

struct Look {
  bool is_fine, has_stored;
};

// Leaves a read on record in some words, or notes beside the one that is there how far away this one was.
CUDAINSTR_INLINE Look look_at(u64 cell, u32 words, u64 own, bool has_ticks) {
  Records found[kVectorWords];
#pragma unroll
  for (u32 word = 0; word < kVectorWords; word++)
    if (word < words) found[word] = read_records<kShared>(cell + 16 * word);
  auto unless_stale = [&](u64 reader) {
    bool is_stale = bool((reader ^ own) & kWholeWord) | has_barrier_between(reader, own);
    return is_stale ? 0 : reader;
  };
  u64 reader = unless_stale(found[0].reader), kept = with_plain_read(reader, own, has_ticks);
  bool is_fine = kept;
#pragma unroll
  for (u32 word = 0; word < kVectorWords; word++) {
    if (word >= words) continue;
    u64 writer = found[word].writer;
    bool is_written = !(u32(own) >> kBytesShift & ~u32(writer) & 15);
    is_fine &= is_written & is_write_over(writer, own) & (unless_stale(found[word].reader) == reader);
  }
  bool stores = is_fine & (kept != reader);
#pragma unroll
  for (u32 word = 0; word < kVectorWords; word++)
    if (word < words)
      asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p st.relaxed.cta.global.u64 [%0+8], %1; }"
                   :
                   : "l"(cell + 16 * word), "l"(kept), "r"(u32(stores))
                   : "memory");
  return {is_fine, stores};
}

// `own` is a moment with its site and its bytes.
CUDAINSTR_INLINE bool is_quick_read(u64 cell, u32 words, u64 own, bool has_ticks) {
  Look first = look_at(cell, words, own, has_ticks);
  // A second look shows whether another thread stored its record at the same moment.
  return first.has_stored ? look_at(cell, words, own, has_ticks).is_fine : first.is_fine;
}

template <u32 words> CUDAINSTR_INLINE bool is_quick_write(Record *cell, u64 own) {
  u64 writers[words], readers[words];
#pragma unroll
  for (u32 word = 0; word < words; word++) writers[word] = exchange(cell[2 * word], own | 15);
#pragma unroll
  for (u32 word = 0; word < words; word++) readers[word] = read_fresh(cell[2 * word + 1]);
  bool is_fine = true;
#pragma unroll
  for (u32 word = 0; word < words; word++)
    is_fine &= is_write_over(writers[word], own) & are_reads_over(readers[word], own);
  if (is_fine) return true;
#pragma unroll
  for (u32 word = 0; word < words; word++) take_back_word(cell + 2 * word, own, writers[word]);
  return false;
}

// A part of a word takes this way only once the rest was written, since the record says that all of it is.
CUDAINSTR_INLINE bool is_quick_partial_write(Record *cell, u64 own) {
  return (read_in_block(cell[0]) & 15) == 15 && is_quick_write<1>(cell, own);
}

CUDAINSTR_INLINE u64 own_record_at(u64 moment, u32 site_number, u32 address, u32 size) {
  u32 bytes = size >= 4 ? 15 : (size * 2 - 1) << address % 4;
  return moment | site_number % kNumberedSites << kSiteShift | bytes << kBytesShift;
}

CUDAINSTR_INLINE u64 race_cell_at(u64 cells, u32 address) {
  return cells + address % (1 << 24) / 4 * cell_bytes(kRace);
}

} // namespace cudainstr
