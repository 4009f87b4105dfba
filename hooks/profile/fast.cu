// The hooks of `profile` that are inlined. A token is the address of this warp's copy of the
// function's cells, or zero if nothing is counted. counters.h has the layout.
//
// A function's first hook returns the token, and above it the word that survey.h describes. Hooks that are given such a
// word, and find it set, leave their quick paths.
#pragma once
#include "../common/ring.h"
#include "costs.h"

using namespace cudainstr;

extern "C" {
CUDAINSTR_DEVICE u64 __cudainstr_find_counters(u64 kernel, u64 owner, u32 cells, u64 *remembered);
CUDAINSTR_DEVICE void __cudainstr_offer_sample(u64 token, u32 cell, u32 cells, u32 lanes, u32 rank,
                                               u64 address);
CUDAINSTR_DEVICE void __cudainstr_survey(u32 word, u64 plan, u32 space, u32 lanes, u64 address);
}

// The word has the survey's wishes for this warp, and above them its slot.
constexpr u32 kSurveySlotShift = 2;

struct Surveyed {
  u32 word = 0;
  u64 plan = 0;
};

CUDAINSTR_INLINE void survey_if_asked(Surveyed surveyed, u32 space, u32 lanes, u64 address) {
  if (__builtin_expect(surveyed.word, 0)) __cudainstr_survey(surveyed.word, surveyed.plan, space, lanes, address);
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

// Says that this grid counts in the block. Called by one lane alone.
CUDAINSTR_INLINE void stamp(u64 token) {
  if (u64 last_grid = in_global((CopyHead *)token)->stamp)
    asm volatile("red.global.max.u64 [%0], %1;" : : "l"(last_grid), "l"(grid_id()));
}

// `remembered` is set only if no filter applies, so that the usual start is short.
extern "C" CUDAINSTR_DEVICE u64 __cudainstr_kernel_counters(u64 kernel, u64 owner, u32 cells,
                                                            u64 *remembered) {
  u32 lanes = __nvvm_activemask();
  u64 place = *in_global(remembered);
  bool is_unusual = !__cudainstr_module.recorder || recorder()->open_surveys;
  if (__builtin_expect(holds_for_any(lanes, !place | is_unusual), 0))
    return __cudainstr_find_counters(kernel, owner, cells, remembered);
  u64 token = own_copy(place, cells);
  if (is_first_in_grid()) {
    add(token, 1);
    stamp(token);
  }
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

// The cell already has the least cost of `counted_lanes`.
CUDAINSTR_INLINE void add_cost(u64 token, u32 cell, u32 cells, u32 space, u32 size, u32 lanes, u64 address,
                               int actual, u32 counted_lanes = 32) {
  int usual = packed_cost(space, size, counted_lanes);
  int ideal = __builtin_elementwise_min(actual, int(packed_cost(space, size, __builtin_popcount(lanes))));
  if (!token) return;
  if (is_first_of(lanes)) {
    if (actual != ideal) add(FIELD(token, cell, excess), actual - ideal);
    if (ideal != usual) add(FIELD(token, cell, ideal), ideal - usual);
  }
  sample_if_worse(token, cell, cells, lanes, space, actual - ideal, address);
}

CUDAINSTR_INLINE void count_cost(u64 token, u32 cell, u32 cells, u32 space, u32 op, u32 size, u32 lanes,
                                 u64 address, Surveyed surveyed) {
  if (__builtin_expect(!is_plainly_packed(lanes, space, op, size, address) | (surveyed.word != 0), 0)) {
    add_cost(token, cell, cells, space, size, lanes, address, actual_cost(lanes, space, op, size, address));
    survey_if_asked(surveyed, space, lanes, address);
  } else if (space == kGlobal && (u32(address) - lane_id() * size) % 32) {
    add_cost(token, cell, cells, space, size, ~0u, address, size + 1);
  }
}

extern "C" CUDAINSTR_DEVICE void __cudainstr_count_cost(u64 token, u32 cell, u32 cells, u32 space, u32 op,
                                                        u32 size, u32 lanes, u64 address, u32 word, u64 plan) {
  count_cost(token, cell, cells, space, op, size, lanes, address, {word, plan});
}

// For wide accesses to shared memory, which take long to cost and in a loop mostly repeat their addresses.
// `last` has a whole warp's previous address and cost, and the result takes its place.
extern "C" CUDAINSTR_DEVICE u64 __cudainstr_count_wide_cost(u64 token, u32 cell, u32 cells, u32 space, u32 op,
                                                            u32 size, u32 lanes, u64 address, u32 word, u64 plan, u64 last) {
  u32 actual = last >> 32;
  if (!__nvvm_vote_all_sync(lanes, actual && !~lanes && u32(last) == u32(address)))
    actual = wavefronts(lanes, op, size, address);
  add_cost(token, cell, cells, space, size, lanes, address, actual);
  survey_if_asked({word, plan}, space, lanes, address);
  return u64(~lanes ? 0 : actual) << 32 | u32(address);
}
