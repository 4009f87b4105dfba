// What the callbacks add for `check` in a kernel that --kernel names: races, and the bounds of shared memory.
//
// Fences get no callback, and no access gets one after it. So in a kernel that has a fence, each strong write counts as a
// release, and each strong read as an acquire of all that is ever released. That can hide a race, and never invents one.
#pragma once
#include "../check/accesses.cu"
#include "../check/barriers.cu"
#include "../check/synchronisation.cu"
#include "checking.h"

namespace cudainstr {

// Null if races are not checked in this block. All the active lanes call this together.
CUDAINSTR_COLD Block *running_block(Table *kernel) {
  if (!kernel || !(enabled_checks() & kRace)) return nullptr;
  u32 lanes = __nvvm_activemask();
  u64 block = is_first_of(lanes) && token_if(grid_in_window()) ? u64(find_block()) : 0;
  return (Block *)from_lane(lanes, block, first_lane(lanes));
}

// A kernel may have been given no barrier, so the first warp makes the block's state and the others look until it is there.
CUDAINSTR_COLD void open_block_without_barrier(Table *kernel) {
  if (!(enabled_checks() & kRace) || !token_if(grid_in_window())) return;
  u32 lanes = __nvvm_activemask();
  if (thread_in_block() >= 32) {
    while (!running_block(kernel) && !holds_for_any(lanes, read_fresh(checker()->shortages) & kOfBlockState))
      pause();
    return;
  }
  Outline outline = outline_of(shared_bytes(), true);
  u32 chunk = from_lane(lanes, is_first_of(lanes) ? take_chunks(outline.bytes) : 0, 0);
  if (!chunk) return;
  clear_state(block_in_chunk(chunk), outline, true, __builtin_popcount(lanes));
  __nvvm_membar_cta();
  __nvvm_bar_warp_sync(lanes);
  if (is_first_of(lanes)) list_block(block_in_chunk(chunk));
  __nvvm_bar_warp_sync(lanes);
}

CUDAINSTR_INLINE void acquire_everything(Block *block) {
  __cudainstr_synchronise(u64(block), kAcquireInBlock);
  write_through(block->acquired_at, ~0ull);
}

CUDAINSTR_INLINE u64 stored_by(const PatchedAccess &access) {
  return access.value && !access.is_load() ? digest_of((const unsigned char *)access.value, access.size) : 0;
}

CUDAINSTR_INLINE void check_shared(Block *block, Site *site, const PatchedAccess &access) {
  u32 lanes = __nvvm_activemask();
  u64 generic = u64((char *)(__attribute__((address_space(3))) char *)access.address);
  Access whole = {site, generic, access.size, 0, 0, 0};
  Moment now = block ? moment_in<kShared>(lanes, u64(block)) : Moment{};
  Region region = {0, block ? u64(block) + block->cells_origin : 0, true};
  check_access({whole, block, kShared, stored_by(access)}, enabled_checks() & ~kInit, true, region, now);
}

CUDAINSTR_INLINE void check_global_races(Block *block, Site *site, const PatchedAccess &access,
                                         Tracked *holder) {
  u32 lanes = __nvvm_activemask();
  Access whole = {site, access.address, access.size, 0, 0, 0};
  Moment now = moment_in<kGlobal>(lanes, u64(block));
  if (holds(holder, access.address, access.size) && holder->shadow)
    check_words<kGlobal>({whole, block, kGlobal, stored_by(access)}, kRace, holder->shadow, true, now);
  __nvvm_bar_warp_sync(lanes);
}

CUDAINSTR_COLD void check_closely(Table *kernel, const PatchedAccess &access) {
  u32 lanes = __nvvm_activemask(), index = find_site(kernel, access);
  if (index == kUndescribedSite) return report_not_checked(kernel, index);
  Site *site = sites_of(kernel) + index;
  Block *block = running_block(kernel);
  if (access.space == kShared) return check_shared(block, site, access);
  Tracked *holder = check_global(kernel, access);
  __nvvm_bar_warp_sync(lanes);
  if (!block) return;
  bool may_signal = kernel->has_fences && site->strength >= kVolatile;
  check_global_races(block, site, access, holder);
  if (may_signal && site->op != kLoad) __cudainstr_synchronise(u64(block), kRelease);
  if (may_signal && site->op != kStore) acquire_everything(block);
}

struct CheckingClosely : Checking {
  CUDAINSTR_INLINE void start_thread(Table *kernel) {
    connect(kernel);
    open_block_without_barrier(kernel);
  }

  CUDAINSTR_INLINE void access(Table *kernel, const PatchedAccess &access) {
    u32 lanes = __nvvm_activemask();
    check_closely(kernel, access);
    __nvvm_bar_warp_sync(lanes);
  }
};

} // namespace cudainstr
