// The inlined hooks of `profile` for Triton's kernels. src/instrument/modes/profile/runs.rs has the plan.
#pragma once
#include "fast.cu"

// Narrow accesses, and what has no cost, are often made by a few lanes or none. So their lanes are counted in line,
// with the least cost of that many.
CUDAINSTR_INLINE bool counts_lanes_in_line(u32 size) { return size <= 8 && !(size & (size - 1)); }

// `made` are the lanes that made the request, which may be none.
CUDAINSTR_INLINE void count_missing_lanes(u64 token, u32 cell, u32 lanes, u32 made) {
  u64 counter = made ? FIELD(token, cell, lanes) : FIELD(token, cell, requests);
  u64 change = made ? __builtin_popcount(made) - 32 : -1;
  add_if((token != 0) & (made != ~0u) & is_first_of(lanes), counter, change);
}

// Whether each of the lanes that are served together has banks of its own.
CUDAINSTR_INLINE bool has_own_banks(u32 made, bool is_made, u32 size, u32 address) {
  u32 shift = size == 16 ? 4 : size == 8 ? 3 : 2, last_slot = (128 >> shift) - 1;
  u32 slot = (address >> shift & last_slot) | (lane_id() & ~last_slot);
  return __builtin_popcount(union_of(~0u, u32(is_made) << slot)) == __builtin_popcount(made);
}

// Whether neighbours fill sectors that rise, if that holds in every lane.
CUDAINSTR_INLINE bool is_in_its_place(u32 size, u64 address) {
  constexpr u32 kLongestStep = 1 << 26;
  u32 place = lane_id() * size % 32, longest_gap = !lane_id() ? ~0u : place ? 0 : kLongestStep;
  u32 low = address, high = address >> 32;
  u32 gap = low - __nvvm_shfl_sync_up_i32(~0u, low, 1, 0) - size;
  return (gap <= longest_gap) & (low % 32 == place) & (high == u32(__nvvm_shfl_sync_up_i32(~0u, high, 1, 0)));
}

CUDAINSTR_INLINE u32 first_address(u32 made, u32 address) {
  return from_lane(~0u, address, first_lane(made | 1u << 31));
}

CUDAINSTR_INLINE bool shared_word_may_deviate(u32 op, u32 size, u32 made, bool is_made, u32 address) {
  bool is_in_row = (op != kAtomic) & (address - (first_address(made, address) & ~3) < 128);
  return is_made & !is_in_row & !has_own_banks(made, is_made, size, address);
}

CUDAINSTR_INLINE bool has_one_lane(u32 made) { return !(made & (made - 1)); }
CUDAINSTR_INLINE bool has_first_lanes(u32 made) { return !(made & (made + 1)); }

// An mbarrier is such a pair of words. One lane arrives at it, or all wait for it in a single wavefront.
CUDAINSTR_INLINE bool shared_pair_may_deviate(u64 token, u32 cell, u32 op, u32 made, bool is_made,
                                              u32 address) {
  u32 distance = address - first_address(made, address);
  bool is_broadcast = (op == kLoad) && __nvvm_vote_all_sync(~0u, !is_made | !distance);
  bool saves_one = is_broadcast & (packed_cost(kShared, 8, __builtin_popcount(made)) > 1);
  add_if((token != 0) & saves_one & !lane_id(), FIELD(token, cell, ideal), -1);
  // Loads within a row take one wavefront only if lanes agree with their neighbours, or with the lanes after those.
  bool agrees_with_first = (lane_id() - 1 < 2) & !distance;
  bool fills_row_twice = (op != kAtomic) & (made == ~0u) & (distance < 128) & !agrees_with_first;
  bool is_packed = has_first_lanes(made) & has_own_banks(made, is_made, 8, address);
  return !(is_broadcast | has_one_lane(made) | fills_row_twice | is_packed);
}

CUDAINSTR_INLINE bool narrow_global_may_deviate(u32 size, u32 made, bool is_made, u64 address) {
  bool is_packed = has_first_lanes(made) & (!is_made | is_in_its_place(size, address));
  return !(has_one_lane(made) | is_packed);
}

// Fewer lanes have a lower least cost.
CUDAINSTR_INLINE void count_least_cost(u64 token, u32 cell, u32 space, u32 size, u32 made) {
  int change = packed_cost(space, size, __builtin_popcount(made)) - packed_cost(space, size, 32);
  add_if((token != 0) & (change != 0) & !lane_id(), FIELD(token, cell, ideal), change);
}

CUDAINSTR_INLINE bool narrow_may_deviate(u64 token, u32 cell, u32 space, u32 op, u32 size, u64 address,
                                         bool is_made, bool has_mask) {
  u32 made = ~0u;
  if (has_mask) {
    made = ballot(~0u, is_made);
    count_missing_lanes(token, cell, ~0u, made);
    if (!made) return false;
  }
  if (!size) return false;
  // Any number of such words fits in one wavefront.
  if (space == kShared && size < 8) return shared_word_may_deviate(op, size, made, is_made, address);
  if (has_mask) count_least_cost(token, cell, space, size, made);
  if (space == kShared) return shared_pair_may_deviate(token, cell, op, made, is_made, address);
  return narrow_global_may_deviate(size, made, is_made, address);
}

// Only vectors of 16 bytes have a short test.
CUDAINSTR_INLINE bool wide_may_deviate(u32 space, u32 size, u64 address, bool is_made) {
  if (size != 16) return true;
  bool is_packed =
      space == kShared ? has_own_banks(~0u, true, size, address) : is_in_its_place(size, address);
  return !(is_made & is_packed);
}

// A run's executions are counted as whole requests of the least cost. A whole warp calls this to learn whether one of
// its accesses may deviate from that, as far as this lane can tell. If it does in any lane, __cudainstr_count_deviation
// follows. `bit` is the answer for yes.
extern "C" CUDAINSTR_DEVICE u32 __cudainstr_may_deviate(u64 token, u32 cell, u32 space, u32 op, u32 size,
                                                        u64 address, u32 is_made, u32 has_mask, u32 bit) {
  if (!counts_lanes_in_line(size)) return wide_may_deviate(space, size, address, is_made) ? bit : 0;
  return narrow_may_deviate(token, cell, space, op, size, address, is_made, has_mask) ? bit : 0;
}

extern "C" CUDAINSTR_DEVICE u32 __cudainstr_in_any_lane(u32 bits) { return union_of(~0u, bits); }
