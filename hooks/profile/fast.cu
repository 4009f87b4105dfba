// The hooks of `profile` that are inlined. A token is the address of this warp's copy of the
// function's cells, or zero if nothing is counted. counters.h has the layout.
#pragma once
#include "costs.h"

using namespace cudainstr;

extern "C" {
CUDAINSTR_DEVICE u64 __cudainstr_find_counters(u64 kernel, u64 owner, u32 cells, u64 *remembered);
CUDAINSTR_DEVICE void __cudainstr_offer_sample(u64 token, u32 cell, u32 cells, u32 lanes, u32 rank,
                                               u64 address);
}

// Unlike an atomic that returns a value, this makes ptxas emit no YIELD.
CUDAINSTR_INLINE void add(u64 counter, u64 amount) {
  asm volatile("red.global.add.u64 [%0], %1;" : : "l"(counter), "l"(amount));
}

#define FIELD(token, cell, name) ((token) + (cell) * sizeof(Cell) + __builtin_offsetof(Cell, name))

CUDAINSTR_INLINE u64 own_copy(u64 place, u32 cells) {
  u32 copy = __nvvm_read_ptx_sreg_smid() + __nvvm_read_ptx_sreg_warpid() * 139;
  return (place & -kMostCopies) + (copy & u32(place) % kMostCopies) * u32(copy_bytes(cells));
}

// Local memory is worth a remark even where its pattern wastes nothing.
CUDAINSTR_INLINE void sample_if_worse(u64 token, u32 cell, u32 cells, u32 lanes, u32 space, u32 excess,
                                      u64 address) {
  u32 rank = excess + (space == kLocal);
  if (rank && rank > in_global((u32 *)(token + ranks_offset(cells)))[cell])
    __cudainstr_offer_sample(token, cell, cells, lanes, rank, address);
}

// `remembered` is set only if no filter applies, so that the usual start takes the time of one load.
extern "C" CUDAINSTR_DEVICE u64 __cudainstr_kernel_counters(u64 kernel, u64 owner, u32 cells,
                                                            u64 *remembered) {
  u32 lanes = __nvvm_activemask();
  u64 place = *in_global(remembered);
  if (__builtin_expect(holds_for_any(lanes, !place | !__cudainstr_module.recorder), 0))
    return __cudainstr_find_counters(kernel, owner, cells, remembered);
  u64 token = own_copy(place, cells);
  if (is_first_in_grid()) add(token, 1);
  return token;
}

// Returns the lanes of the stretch.
extern "C" CUDAINSTR_DEVICE u32 __cudainstr_count_execution(u64 token, u32 cell) {
  u32 lanes = __nvvm_activemask();
  if (token && is_first_of(lanes)) {
    add(FIELD(token, cell, requests), 1);
    if (~lanes) add(FIELD(token, cell, lanes), __builtin_popcount(lanes) - 32);
  }
  return lanes;
}

// A quick test for the commonest requests, which cost what a packed, whole warp does or one sector more.
CUDAINSTR_INLINE bool is_plainly_packed(u32 lanes, u32 space, u32 op, u32 size, u64 address) {
  if (space == kShared && size <= 4 && op != kAtomic) {
    u32 row = from_lane(lanes, u32(address), first_lane(lanes)) & ~3;
    return __nvvm_vote_all_sync(lanes, u32(address) - row < 128);
  }
  if (space != kGlobal || size > 16 || ~lanes) return false;
  u64 start = address - lane_id() * size;
  return __nvvm_vote_all_sync(~0u, start == from_lane(~0u, start, 0));
}

CUDAINSTR_INLINE void add_cost(u64 token, u32 cell, u32 cells, u32 space, u32 size, u32 lanes, u64 address,
                               int actual) {
  int usual = packed_cost(space, size, 32);
  int ideal = __builtin_elementwise_min(actual, int(packed_cost(space, size, __builtin_popcount(lanes))));
  if (!token) return;
  if (is_first_of(lanes)) {
    if (actual != ideal) add(FIELD(token, cell, excess), actual - ideal);
    if (ideal != usual) add(FIELD(token, cell, ideal), ideal - usual);
  }
  sample_if_worse(token, cell, cells, lanes, space, actual - ideal, address);
}

extern "C" CUDAINSTR_DEVICE void __cudainstr_count_cost(u64 token, u32 cell, u32 cells, u32 space, u32 op,
                                                        u32 size, u32 lanes, u64 address) {
  if (__builtin_expect(!is_plainly_packed(lanes, space, op, size, address), 0))
    add_cost(token, cell, cells, space, size, lanes, address, actual_cost(lanes, space, op, size, address));
  else if (space == kGlobal && (u32(address) - lane_id() * size) % 32)
    add_cost(token, cell, cells, space, size, ~0u, address, size + 1);
}

// For wide accesses to shared memory, which take long to cost and in a loop mostly repeat their addresses.
// `last` has a whole warp's previous address and cost, and the result takes its place.
extern "C" CUDAINSTR_DEVICE u64 __cudainstr_count_wide_cost(u64 token, u32 cell, u32 cells, u32 space, u32 op,
                                                            u32 size, u32 lanes, u64 address, u64 last) {
  u32 actual = last >> 32;
  if (!__nvvm_vote_all_sync(lanes, actual && !~lanes && u32(last) == u32(address)))
    actual = wavefronts(lanes, op, size, address);
  add_cost(token, cell, cells, space, size, lanes, address, actual);
  return u64(~lanes ? 0 : actual) << 32 | u32(address);
}

// Shared words and what has no cost are often made by a few lanes, so those are counted in line.
CUDAINSTR_INLINE bool counts_lanes_in_line(u32 space, u32 size) { return !size || (space == kShared && size <= 4); }

// `made` are the lanes that made the request, which may be none. It has no branch.
CUDAINSTR_INLINE void count_missing_lanes(u64 token, u32 cell, u32 lanes, u32 made) {
  u64 counter = made ? FIELD(token, cell, lanes) : FIELD(token, cell, requests);
  u64 change = made ? __builtin_popcount(made) - 32 : -1;
  u32 is_due = (token != 0) & (made != ~0u) & is_first_of(lanes);
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p red.global.add.u64 [%0], %1; }" : : "l"(counter), "l"(change), "r"(is_due));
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

// A run's executions are counted as whole requests of the least cost. A whole warp calls this to learn whether one of its accesses may
// deviate from that, as far as this lane can tell. If it does in any lane, __cudainstr_count_deviation follows.
extern "C" CUDAINSTR_DEVICE u32 __cudainstr_may_deviate(u64 token, u32 cell, u32, u32 space, u32 op, u32 size, u32,
                                                        u64 address, u32 is_made) {
  if (size > 16 || size & (size - 1)) return true;
  if (!counts_lanes_in_line(space, size))
    return !is_made | !(space == kShared ? has_own_banks(~0u, true, size, address) : is_in_its_place(size, address));
  u32 made = ballot(~0u, is_made);
  count_missing_lanes(token, cell, ~0u, made);
  if (!size) return false;
  u32 row = from_lane(~0u, u32(address), first_lane(made | 1u << 31)) & ~3;
  bool is_in_row = (op != kAtomic) & (u32(address) - row < 128);
  return (is_made != 0) & !is_in_row & !has_own_banks(made, is_made, size, address);
}

extern "C" CUDAINSTR_DEVICE u32 __cudainstr_none_deviates(u32 may_deviate) {
  return __nvvm_vote_all_sync(~0u, !may_deviate);
}
