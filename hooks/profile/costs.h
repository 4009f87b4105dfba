// The sectors or wavefronts of a request. crates/citrace/src/analysis/costs.rs is the same model, and the place to read it.
// All the lanes of `lanes` call these together, and get the same answer.
#pragma once
#include "../common/warp.h"

namespace cudainstr {

CUDAINSTR_INLINE u32 packed_cost(u32 space, u32 size, u32 lanes) {
  return space == kShared ? (size * lanes + 127) / 128 : (size * lanes + 31) / 32;
}

// The key of the nearest active lane below this one. The first lane gets its own.
template <class Key> CUDAINSTR_INLINE Key key_before(u32 lanes, Key key) {
  u32 below = lanes & __nvvm_read_ptx_sreg_lanemask_lt();
  return from_lane(lanes, key, below ? last_lane(below) : lane_id());
}

// The match instruction takes two cycles for each distinct word, and twice that for 64 bits.
CUDAINSTR_INLINE u32 matched_holders(u32 lanes, u32 key) {
  return ballot(lanes, is_first_of(same_key(lanes, key)));
}

CUDAINSTR_INLINE u32 matched_holders(u32 lanes, u64 key) {
  u32 high = key >> 32;
  if (__nvvm_vote_all_sync(lanes, high == low_among(lanes, high))) return matched_holders(lanes, u32(key));
  return ballot(lanes, is_first_of(same_key(lanes, key)));
}

// The first lane to hold each key. Keys usually rise with the lane, which spares the match instruction.
template <class Key> CUDAINSTR_INLINE u32 first_holders(u32 lanes, Key key) {
  Key before = key_before(lanes, key);
  if (__builtin_expect(__nvvm_vote_all_sync(lanes, key >= before), 1))
    return ballot(lanes, key != before || is_first_of(lanes));
  return matched_holders(lanes, key);
}

// More than 32 unless the keys rise with the lane.
CUDAINSTR_INLINE u32 count_if_rising(u32 lanes, u64 key) {
  constexpr u32 kFalls = 64;
  u64 before = key_before(lanes, key);
#if __CUDA_ARCH__ >= 800
  return 1 + __nvvm_redux_sync_add(key < before ? kFalls : key != before, lanes);
#else
  return ballot(lanes, key < before) ? kFalls : 1 + __builtin_popcount(ballot(lanes, key != before));
#endif
}

// For a whole warp. More than 32 unless its keys lie within 32 of each other, as when its rows repeat one another.
CUDAINSTR_INLINE u32 count_if_near(u64 key) {
  u64 distance = key - (u64(from_lane(~0u, u32(key >> 32), 0)) << 32 | low_among(~0u, key));
  u32 taken = union_of(~0u, distance < 32 ? 1u << distance : ~0u);
  return ~taken ? __builtin_popcount(taken) : 33;
}

// The lanes whose slots lie in the same banks as this one's, if a row of the banks has `slots` of them.
CUDAINSTR_INLINE u32 lanes_in_same_banks(u32 lanes, u32 slot, u32 slots) {
  u32 same = lanes;
#pragma unroll
  for (u32 place = 0; place < 5; place++) {
    // A bit that is left out is zero in every lane, and so tells none apart.
    bool is_set = slot & (slots - 1) & 1 << place;
    u32 ones = ballot(lanes, is_set);
    same &= is_set ? ones : ~ones;
  }
  return same;
}

// For accesses of up to 4 bytes. The banks serve the first wavefronts as they really do, which ends most requests
// sooner than a match would.
CUDAINSTR_INLINE u32 word_wavefronts(u32 lanes, u32 op, u32 word) {
  constexpr u32 kMostServed = 4;
  u32 same_bank = lanes_in_same_banks(lanes, word, 32), waiting = lanes, served = 0;
  if (op != kAtomic) {
#pragma nounroll
    while (served < kMostServed) {
      u32 rivals = same_bank & waiting;
      waiting &= ballot(lanes, from_lane(lanes, word, rivals ? last_lane(rivals) : lane_id()) != word);
      served++;
      if (!waiting) return served;
    }
    waiting &= first_holders(lanes, word);
  }
  u32 degrees = union_of(lanes, u32((1ull << __builtin_popcount(same_bank & waiting)) >> 1));
  return served + last_lane(degrees) + 1;
}

// Whether no active lane differs from lane^step, and whether each has such a partner.
struct Pairing {
  u32 differing, alone;
};

CUDAINSTR_INLINE Pairing pairing(u32 lanes, u32 slot, u32 step) {
  bool has_partner = lanes >> (lane_id() ^ step) & 1;
  u32 other = from_lane(lanes, slot, has_partner ? lane_id() ^ step : lane_id());
  return {ballot(lanes, other != slot), ballot(lanes, !has_partner)};
}

CUDAINSTR_INLINE u32 field_of(u32 width, u32 first) { return (~0u >> (32 - width)) << first; }

// A slot is as wide as an access, from 4 to 16 bytes.
CUDAINSTR_INLINE u32 slot_shift(u32 size) { return size <= 4 ? 2 : size <= 8 ? 3 : 4; }

CUDAINSTR_INLINE u32 wavefronts(u32 lanes, u32 op, u32 size, u32 address) {
  u32 shift = slot_shift(size), group = 128 >> shift, slot = address >> shift;
  // Slots within one row of banks cannot conflict.
  u32 distance = slot - from_lane(lanes, slot, first_lane(lanes));
  bool in_one_row = op != kAtomic && __nvvm_vote_all_sync(lanes, distance < group);
  if (group == 32) return in_one_row ? 1 : word_wavefronts(lanes, op, slot);

  // In each group's field of `degrees`, the highest bit that is set tells its degree of conflict.
  u32 own_start = lane_id() & -group, degrees = 0, clashing = 0;
  if (in_one_row) {
    for (u32 start = 0; start < 32; start += group)
      degrees |= u32((lanes & field_of(group, start)) != 0) << start;
  } else {
    u32 same_bank = lanes_in_same_banks(lanes, slot, group);
    u32 holders = op == kAtomic ? lanes : first_holders(lanes, slot | own_start << 27);
    degrees = union_of(lanes, 1u << (__builtin_popcount(same_bank & holders & field_of(group, own_start)) - 1)
                                 << own_start);
    if (op == kLoad) {
      u32 rival = first_lane(same_bank & field_of(2 * group, lane_id() & -(2 * group)));
      clashing = ballot(lanes, from_lane(lanes, slot, rival) != slot);
    }
  }
  auto degree = [&](u32 start) {
    u32 field = (degrees & field_of(group, start)) >> start;
    return field ? last_lane(field) + 1 : 0;
  };

  bool may_double = op == kLoad && size <= 16, is_last_lane_active = lanes >> 31;
  Pairing near = {~0u, ~0u}, far = near;
  if (may_double) {
    near = pairing(lanes, slot, 1);
    far = pairing(lanes, slot, 2);
  }
  if (may_double && group == 8 && !is_last_lane_active && __nvvm_vote_all_sync(lanes, distance == 0))
    return 1;
  u32 total = 0;
  for (u32 start = 0; start < 32; start += 2 * group) {
    u32 field = field_of(2 * group, start), apart = degree(start) + degree(start + group);
    bool is_paired = group == 8 && start == 0
                         ? !is_last_lane_active || !((near.differing | near.alone) & field) ||
                               !((far.differing | far.alone) & field)
                         : !(near.differing & field) || !(far.differing & field);
    total += may_double && is_paired && apart && !(clashing & field) ? 1 : apart;
  }
  return total * ((size + 15) / 16);
}

CUDAINSTR_INLINE u32 actual_cost(u32 lanes, u32 space, u32 op, u32 size, u64 address) {
  if (space == kShared) return wavefronts(lanes, op, size, address);
  if (space == kLocal)
    return (size + 3) / 4 * __builtin_popcount(first_holders(lanes, (u32(address) & ~3) + lane_id() / 8));
  if (size <= 16) return __builtin_popcount(first_holders(lanes, address / 32));
  u32 starts = first_holders(lanes, address), whole = (size + 31) / 32;
  return whole * __builtin_popcount(starts) +
         __builtin_popcount(starts & ballot(lanes, address % 32 + size > whole * 32));
}

} // namespace cudainstr
