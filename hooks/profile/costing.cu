// The inlined hooks that cost the usual kinds of access. Each settles the usual requests itself, and has one call for
// all others: every call costs the kernel registers, and ptxas time.
//
// After a branch or a call, ptxas checks a mask that is not constant before each use, which takes as long as the use.
// So all but a hook's first test are for whole warps. In a function with many hooks, `is_brief` leaves only that test.
#pragma once
#include "fast.cu"

// A warp's pattern in shared memory is its lanes' distances from the lowest. Moving all lanes alike changes no cost, and
// a loop mostly repeats its patterns, so a function remembers the last two that took long to cost. Each is a word in
// every lane that took part, with these fields from the lowest on. A lane that has forgotten its word has zero.
constexpr u32 kTurnBit = 1, kCostShift = 1, kAccessKindShift = 7, kLaneCountShift = 12, kDistanceShift = 17;
constexpr u32 kMostRememberedCost = 1 << (kAccessKindShift - kCostShift);
// It matches nothing, since no kind of access has all its bits.
constexpr u32 kNoPattern = ~0u << kAccessKindShift;

// An access's size and operation share an argument with the number of cells, since more would go on the stack.
constexpr u32 kOpShift = 6, kCellsShift = 8;

extern "C" {
CUDAINSTR_DEVICE void __cudainstr_cost_global(u64 token, u32 cell, u32 packed, u32 lanes, u64 address,
                                              u32 word, u64 plan);
CUDAINSTR_DEVICE u64 __cudainstr_cost_shared_word(u64 token, u32 cell, u32 packed, u32 lanes, u32 address,
                                                  u32 word, u64 plan, u64 patterns);
CUDAINSTR_DEVICE u64 __cudainstr_cost_shared_wide(u64 token, u32 cell, u32 packed, u32 lanes, u32 address,
                                                  u32 word, u64 plan, u64 patterns);
}

// It is volatile, or ptxas would compute it ahead of the loop and spill it.
CUDAINSTR_INLINE u64 plan_at(u64 plans, u32 offset) {
  u64 plan;
  asm volatile("add.u64 %0, %1, %2;" : "=l"(plan) : "l"(plans), "l"(u64(offset)));
  return plan;
}

#define SHORT_PARAMETERS                                                                                     \
  u64 token, u32 cell, u32 cells, u32 op, u32 size, u32 lanes, u64 address, u32 word, u64 plans, u32 plan,   \
      u32 is_brief
#define PASSED_ON                                                                                            \
  token, cell, cells << kCellsShift | op << kOpShift | size, lanes, address, word, plan_at(plans, plan)

// Counts a cost unless the request would make a better sample. Returns whether it did.
CUDAINSTR_INLINE bool settle(u64 token, u32 cell, u32 cells, u32 lanes, int actual, int least, int usual) {
  if (!token) return true;
  int ideal = __builtin_elementwise_min(actual, least);
  if (rank_if_worse(token, cell, cells, kGlobal, actual - ideal)) return false;
  add_if(is_first_of(lanes) & (actual != ideal), FIELD(token, cell, excess), u32(actual - ideal));
  add_if(is_first_of(lanes) & (ideal != usual), FIELD(token, cell, ideal), ideal - usual);
  return true;
}

// Of up to 16 bytes.
extern "C" CUDAINSTR_DEVICE void __cudainstr_count_global(SHORT_PARAMETERS) {
  u32 actual = count_if_rising(lanes, address / 32);
  if (__builtin_expect((actual == size) & !~lanes & !word, 1)) return;
  if (actual > 32 && !~lanes && !is_brief) actual = count_if_near(address / 32);
  u32 least = packed_cost(kGlobal, size, __builtin_popcount(lanes));
  if (__builtin_expect(
          (actual <= 32) & !word & !is_brief && settle(token, cell, cells, lanes, actual, least, size), 1))
    return;
  __cudainstr_cost_global(PASSED_ON);
}

// Only a warp's first lanes have a pattern. `size` is a power of two up to 32.
CUDAINSTR_INLINE u32 pattern_of(u32 lanes, u32 op, u32 size, u32 distance) {
  u32 kind = size <= 4 ? 1 + (op == kAtomic) : op * 8 + (size == 8 ? 3 : size == 16 ? 4 : 5);
  bool fits = !(distance >> (32 - kDistanceShift)) & !(lanes & (lanes + 1));
  return fits ? distance << kDistanceShift | last_lane(lanes) << kLaneCountShift | kind << kAccessKindShift
              : kNoPattern;
}

// Zero if the pattern is not among them.
CUDAINSTR_INLINE u32 recalled_cost(u64 patterns, u32 lanes, u32 pattern) {
  u32 first = patterns, second = patterns >> 32;
  auto differs = [&](u32 kept) { return u32((kept ^ pattern) >> kAccessKindShift != 0); };
  u32 misses = union_of(lanes, differs(first) | differs(second) << 1);
  return misses == 3 ? 0 : ((misses & 1 ? second : first) >> kCostShift) % kMostRememberedCost + 1;
}

// The two are replaced in turn, and all lanes replace the same.
CUDAINSTR_INLINE u64 with_pattern(u64 patterns, u32 lanes, u32 pattern, u32 cost) {
  u32 first = patterns, second = patterns >> 32;
  u32 kept = pattern == kNoPattern ? 0 : pattern | (cost - 1) << kCostShift;
  if (holds_for_any(lanes, u32(lane_id() == 0) & (first ^ second) & kTurnBit))
    second = kept | (~second & kTurnBit);
  else
    first = kept | (~first & kTurnBit);
  return u64(second) << 32 | first;
}

// Of up to 4 bytes. This and the next return what takes the place of `patterns`.
extern "C" CUDAINSTR_DEVICE u64 __cudainstr_count_shared_word(SHORT_PARAMETERS, u64 patterns) {
  u32 slot = u32(address) / 4, distance = slot - low_among(lanes, slot);
  bool is_unsurveyed = !(word & kWantsSpecimen);
  if (__builtin_expect(__nvvm_vote_all_sync(lanes, (distance < 32) & (op != kAtomic) & is_unsurveyed), 1))
    return patterns;
  if (__builtin_expect(!~lanes & is_unsurveyed & !is_brief, 1)) {
    if (!~union_of(~0u, 1u << slot % 32)) return patterns;
    u32 actual = recalled_cost(patterns, ~0u, pattern_of(~0u, op, 4, distance));
    if (__builtin_expect(actual && settle(token, cell, cells, ~0u, actual, 1, 1), 1)) return patterns;
  }
  return __cudainstr_cost_shared_word(PASSED_ON, patterns);
}

// Of 8, 16 or 32 bytes.
extern "C" CUDAINSTR_DEVICE u64 __cudainstr_count_shared_wide(SHORT_PARAMETERS, u64 patterns) {
  if (__builtin_expect(!~lanes & !(word & kWantsSpecimen), 1)) {
    u32 slot = u32(address) >> slot_shift(size), last_slot = (128 >> slot_shift(size)) - 1;
    u32 least = packed_cost(kShared, size, 32);
    // Groups of lanes that each fill the banks have the least cost.
    if (size <= 16 && !~union_of(~0u, 1u << ((slot & last_slot) | (lane_id() & ~last_slot)))) return patterns;
    u32 actual =
        is_brief ? 0 : recalled_cost(patterns, ~0u, pattern_of(~0u, op, size, slot - low_among(~0u, slot)));
    if (__builtin_expect(actual && settle(token, cell, cells, ~0u, actual, least, least), 1)) return patterns;
  }
  return __cudainstr_cost_shared_wide(PASSED_ON, patterns);
}
