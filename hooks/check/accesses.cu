// The hooks that take an access through all the checks, and report what they find.
#pragma once
#include "../common/generic.h"
#include "heap.h"
#include "neighbours.h"
#include "shadow.h"

using namespace cudainstr;

// What is known of the memory that a group of accesses lies in.
struct Region {
  u64 size;   // from the extent's start
  u64 shadow; // where the cell of address zero would lie
  bool is_initialised;
};

// It may be in another block's memory.
CUDAINSTR_COLD u32 check_clocked_words(const Touch &touch, u32 checks, const Moment &now) {
  u32 address = locate((char *)touch.access.address).address, rank = rank_at(address);
  if (rank >= cluster_size()) return 0;
  u32 outcome = rank != own_rank()
                    ? note_visit(touch.block, touch.access.site, address, touch.access.size, now.stamp)
                    : 0;
  return outcome | check_words<kClockedShared>(touch, checks, cells_of_rank(touch.block, rank), false, now);
}

CUDAINSTR_INLINE u32 check_shared_shadow(const Touch &touch, u32 checks, const Region &region,
                                         const Moment &now) {
  Block *block = touch.block;
  if (!block) return 0;
  u32 offset = shared_offset(touch.access.address);
  if (!lies_within(shared_start(), block->shared_end - shared_start(), offset, touch.access.size)) return 0;
  if (now.has_clocks) return check_clocked_words(touch, checks, now);
  return check_words<kShared>(touch, checks, region.shadow, false, now);
}

CUDAINSTR_INLINE u32 check_global_shadow(const Touch &touch, u32 checks, Region region, bool is_inside,
                                         const Moment &now) {
  if (!is_inside || !region.shadow) {
    Tracked *object = find_object(touch.access.address, true);
    if (!holds(object, touch.access.address) && checks & kInit) return check_in_heap(touch.access);
    bool is_valid = is_live(object) && holds(object, touch.access.address, touch.access.size);
    region.shadow = is_valid ? read_fresh(object->shadow) : 0;
    region.is_initialised = region.shadow && read_fresh(object->is_initialised);
  }
  if (!region.shadow || (region.is_initialised && !(checks & kRace))) return 0;
  return check_words<kGlobal>(touch, checks, region.shadow, region.is_initialised, now);
}

// Returns kSkip and kStopHere.
CUDAINSTR_INLINE u32 check_access(const Touch &touch, u32 checks, bool is_own_shared, const Region &region,
                                  const Moment &now) {
  const Access &access = touch.access;
  if (!access.size || touch.space == kArgument) return 0;
  bool is_inside = lies_within(access.base, region.size, access.address, access.size);
  u32 found = 0;
  if (checks & kBounds && (!is_inside || access.address & (access.site->alignment - 1)))
    found = check_bounds(touch.block, touch.space, access);
  if (found & (kSkip | kHasNoShadow) || !(checks & (kInit | kRace))) return found;
  if (is_own_shared || (touch.space == kShared && now.has_clocks))
    return found | check_shared_shadow(touch, checks, region, now);
  if (touch.space == kGlobal) return found | check_global_shadow(touch, checks, region, is_inside, now);
  return found;
}

// Checks `count` accesses at constant distances from `pointer`. `operand` is a length, or the stored value's digest.
HOOK u32 __cudainstr_check(u64 token, u64 sites, u32 count, u64 pointer, u64 base, u64 extent, u64 origin,
                           u64 operand) {
  if (!recorder()) return 0;
  u32 lanes = __nvvm_activemask(), checks = enabled_checks();
  bool is_own_shared = __nvvm_isspacep_shared((char *)pointer);
  Block *block = is_own_shared && is_quiet(token) ? nullptr : block_of(token);
  u32 space = is_own_shared ? kShared : locate((char *)pointer).space;
  u32 lanes_in_global = ballot(lanes, space == kGlobal);

  Moment now = {};
  if (block && checks & kRace) {
    if (space == kGlobal)
      now = moment_in<kGlobal>(lanes_in_global, token);
    else
      now = block->clocks ? moment_in<kClockedShared>(lanes, token) : moment_in<kShared>(lanes, token);
    now.has_clocks = block->clocks;
  }
  Region region = {extent, 0, false};
  if (is_own_shared && block) {
    region.shadow = token + block->cells_origin;
  } else if (auto &shortcut = shortcut_for(base); space == kGlobal && shortcut.start == base && base) {
    region = {shortcut.size, shortcut.shadow, shortcut.initialised_size != 0};
  }

  u32 outcome = 0;
#pragma nounroll
  for (u32 index = 0; index < count; index++) {
    Site *site = (Site *)sites + index;
    Access access = {site, pointer + site->offset, site->size ? site->size : operand, base, extent, origin};
    u32 found = check_access({access, block, space, operand}, checks, is_own_shared, region, now);
    outcome |= (found & kStopHere) | (found & kSkip) << index;
    __nvvm_bar_warp_sync(lanes);
  }
  return outcome;
}

// Called for an access that leaves an argument which is passed by value.
HOOK u32 __cudainstr_stray_in_argument(u64 described, u32 space, u64 offset, u64 extent, u64 origin) {
  if (!recorder() || !(enabled_checks() & kBounds)) return 0;
  u32 lanes = __nvvm_activemask();
  Site *site = (Site *)described;
  Finding finding = finding_of(kOutOfBounds, offset, site->size);
  finding.object_size = extent;
  finding.made = origin;
  u32 outcome = report(site, space, finding) | kSkip;
  stop_if_stuck(site);
  __nvvm_bar_warp_sync(lanes);
  return outcome;
}

// Runs before an operation whose accesses cannot be checked.
HOOK void __cudainstr_not_checked(u64 token, u64 site, u32 may_write_shared) {
  if (!recorder()) return;
  u32 lanes = __nvvm_activemask();
  if (token && may_write_shared) distrust_shared_memory(block_of(token));
  Finding finding = finding_of(kNotChecked);
  if (is_first_of(lanes)) report((Site *)site, kGlobal, finding);
  __nvvm_bar_warp_sync(lanes);
}
