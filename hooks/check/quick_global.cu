// The commonest case of the race check in global memory: words that no other thread of the grid has touched.
//
// A hook that needs many registers saves them to its stack, which costs more than its own work. So these know only that
// one case, and on doubt the caller goes on to routine.cu.
#pragma once
#include "touch.h"

using namespace cudainstr;

namespace cudainstr {

// The records of an access's words, as the first and the bits in which any other differs from it.
struct Similar {
  u64 first, differences = 0;

  CUDAINSTR_DEVICE void add(u64 other) { differences |= other ^ first; }
};

// `must_match` has the bits in which a record of this very thread must be like `own`.
CUDAINSTR_INLINE bool are_own_or_long_ago(Similar records, u64 own, u32 must_match) {
  if (records.differences >> kWhenShift) return false;
  u64 segment = records.first >> kWhenShift;
  bool is_of_own_lane = !(u32((records.first ^ own) | records.differences) & (31 << kLaneShift | must_match));
  if (!segment || (is_of_own_lane && segment == own >> kWhenShift)) return true;
  // A copy in the cache may be of an earlier lap, which only raises a doubt.
  auto head = __builtin_bit_cast(SegmentHead, read_four_in_block(&segment_at(segment)));
  u32 lap = head.lap_and_warp >> 5, grid = grid_key();
  if (lap != lap_of(segment)) return lap > lap_of(segment);
  return head.grid != grid || (is_of_own_lane && head.block == u32(block_in_grid()) &&
                               head.lap_and_warp % 32 == thread_in_block() / 32);
}

template <u32 words> CUDAINSTR_INLINE Similar read_readers(Record *cell) {
  Similar readers = {read_fresh(cell[1])};
#pragma unroll
  for (u32 word = 1; word < words; word++) readers.add(read_fresh(cell[2 * word + 1]));
  return readers;
}

template <u32 words> CUDAINSTR_INLINE bool is_sole_reader(Record *cell, u64 own, bool must_be_written) {
  if (!are_own_or_long_ago(read_readers<words>(cell), own, 15)) return false;
#pragma unroll
  for (u32 word = 0; word < words; word++) write_through(cell[2 * word + 1], own);
  // A second look shows whether another thread stored its record at the same moment.
  Similar writers;
  bool is_kept = true;
#pragma unroll
  for (u32 word = 0; word < words; word++) {
    auto [writer, reader] = read_records<kGlobal>(u64(cell + 2 * word));
    if (!word) writers.first = writer;
    writers.add(writer);
    is_kept &= reader == own;
  }
  bool is_written = (writers.first & ~writers.differences & 15) == 15;
  return is_kept && (is_written || !must_be_written) && are_own_or_long_ago(writers, own, 0);
}

template <u32 words> CUDAINSTR_INLINE bool is_sole_writer(Record *cell, u64 own) {
  u64 before[words];
#pragma unroll
  for (u32 word = 0; word < words; word++) before[word] = exchange(cell[2 * word], own | 15);
  Similar readers = read_readers<words>(cell), writers = {before[0]};
#pragma unroll
  for (u64 writer : before) writers.add(writer);
  if (are_own_or_long_ago(writers, own, 0)) return are_own_or_long_ago(readers, own, 15);
#pragma unroll
  for (u32 word = 0; word < words; word++) take_back_word(cell + 2 * word, own, before[word]);
  return false;
}

template <u32 op, u32 words>
CUDAINSTR_INLINE bool is_sole_user(u64 token, Site *site, u64 address, u64 base) {
  u32 lanes = __nvvm_activemask();
  if (!token) return false;
  fetched_early(recorder());
  u32 number = read_in_block(site->number);
  Progress progress = is_quiet(token) ? Progress{} : progress_of((Block *)token);
  bool races = fetched_early(enabled_checks()) & kRace;
  Shortcut object = read_shortcut(base);
  constexpr u64 kBytes = 4 * words;
  bool is_inside =
      (object.start == base) & (address - base < (object.size & -kBytes)) & !((address | base) % kBytes);
  bool is_ready = is_inside & races & bool(number & kNumberedSites) & (object.shadow != 0);
  if (holds_for_any(lanes, !is_ready)) return false;
  Record *cell = (Record *)(object.shadow + address / 4 * cell_bytes(kRace));
  u64 segment = is_quiet(token) ? token / 2 : current_segment(lanes, (Block *)token, progress);
  u64 own =
      segment << kWhenShift | number % kNumberedSites << kSiteShift | lane_id() << kLaneShift | kWholeWord;
  return op == kLoad ? is_sole_reader<words>(cell, own, !object.initialised_size)
                     : is_sole_writer<words>(cell, own);
}

} // namespace cudainstr

// They return whether there is doubt. Lanes that store to one word must have that together.
#define SOLE_HOOKS(suffix, words)                                                                            \
  HOOK u32 __cudainstr_sole_load##suffix(u64 token, u64 site, u64 address, u64 base) {                       \
    return !is_sole_user<kLoad, words>(token, (Site *)site, address, base);                                  \
  }                                                                                                          \
  HOOK u32 __cudainstr_sole_store##suffix(u64 token, u64 site, u64 address, u64 base) {                      \
    u32 lanes = __nvvm_activemask();                                                                         \
    return holds_for_any(lanes, !is_sole_user<kStore, words>(token, (Site *)site, address, base));           \
  }

SOLE_HOOKS(, 1)
SOLE_HOOKS(_8, 2)
SOLE_HOOKS(_16, 4)
