// The sectors or wavefronts of a request. crates/citrace/src/analysis/costs.rs is the same model, and the place to read it.
// All the lanes of `lanes` call these together, and get the same answer.
#pragma once
#include "../common/warp.h"

namespace cudainstr {

CUDAINSTR_INLINE u32 packed_cost(u32 space, u32 size, u32 lanes) {
  return space == kShared ? (size * lanes + 127) / 128 : (size * lanes + 31) / 32;
}

// The first lane to hold each key. Keys usually rise with the lane, which spares the slow match instruction.
template <class Key> CUDAINSTR_INLINE u32 first_holders(u32 lanes, Key key) {
  u32 below = lanes & __nvvm_read_ptx_sreg_lanemask_lt();
  Key before = from_lane(lanes, key, below ? last_lane(below) : lane_id());
  if (__builtin_expect(__nvvm_vote_all_sync(lanes, key >= before), 1))
    return ballot(lanes, key != before || !below);
  return ballot(lanes, !(same_key(lanes, key) & below));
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

CUDAINSTR_INLINE u32 wavefronts(u32 lanes, u32 op, u32 size, u32 address) {
  u32 shift = size <= 4 ? 2 : size <= 8 ? 3 : 4, group = 128 >> shift, slot = address >> shift;
  // Slots within one row of banks cannot conflict.
  u32 distance = slot - from_lane(lanes, slot, first_lane(lanes));
  bool in_one_row = op != kAtomic && __nvvm_vote_all_sync(lanes, distance < group);
  if (group == 32 && in_one_row) return 1;

  // In each group's field of `degrees`, the highest bit that is set tells its degree of conflict.
  u32 own_start = lane_id() & -group, degrees = 0, clashing = 0;
  if (in_one_row) {
    for (u32 start = 0; start < 32; start += group)
      degrees |= u32((lanes & field_of(group, start)) != 0) << start;
  } else {
    u32 same_bank = lanes;
    for (u32 bit = 1; bit < group; bit *= 2) {
      u32 ones = ballot(lanes, slot & bit);
      same_bank &= slot & bit ? ones : ~ones;
    }
    u32 holders = op == kAtomic ? lanes : first_holders(lanes, slot | own_start << 27);
    degrees = union_of(lanes, 1u << (__builtin_popcount(same_bank & holders & field_of(group, own_start)) - 1)
                                 << own_start);
    if (group < 32 && op == kLoad) {
      u32 rival = first_lane(same_bank & field_of(2 * group, lane_id() & -(2 * group)));
      clashing = ballot(lanes, from_lane(lanes, slot, rival) != slot);
    }
  }
  auto degree = [&](u32 start) {
    u32 field = (degrees & field_of(group, start)) >> start;
    return field ? last_lane(field) + 1 : 0;
  };
  if (group == 32) return degree(0);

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
  if (size <= 16) return __builtin_popcount(first_holders(lanes, address & ~31ull));
  u32 starts = first_holders(lanes, address), whole = (size + 31) / 32;
  return whole * __builtin_popcount(starts) +
         __builtin_popcount(starts & ballot(lanes, address % 32 + size > whole * 32));
}

} // namespace cudainstr
