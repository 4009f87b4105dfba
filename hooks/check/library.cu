// The hooks of `check` that are called. src/instrument/modes/check/ inserts them.
//
// blocks.h says what a token is. A hook that can find something returns kStopHere for a
// debugger, and one that checks accesses also a bit for each that must be skipped.
#include "../common/generic.h"
#include "allocations.cu"
#include "fast.cu"
#include "parts.cu"
#include "routine.h"
#include "tensors.cu"

extern "C" CUDAINSTR_DEVICE u64 __cudainstr_enter_kernel(u64 kernel);

HOOK void __cudainstr_begin_checking(u64 kernel) { __cudainstr_enter_kernel(kernel); }

HOOK Extent __cudainstr_search_extent(u64 pointer, u32 if_initialised) {
  if (!__cudainstr_module.recorder) return Extent{0, ~0ull >> 1};
  u32 lanes = __nvvm_activemask();
  Tracked *object = locate((char *)pointer).space == kGlobal ? find_object(pointer) : nullptr;
  // What a kernel allocated, it may also free before it uses the pointer.
  bool vouches = is_live(object) && read_fresh(object->made) & kHostNote &&
                 (!if_initialised || read_fresh(object->is_initialised));
  Extent extent = {object ? read_fresh(object->start) : 0, vouches ? read_fresh(object->size) : 0};
  __nvvm_bar_warp_sync(lanes);
  return extent;
}

CUDAINSTR_INLINE bool is_selected() {
  return (recorder()->selects_all && !__cudainstr_module.kernels) || __cudainstr_enter_function();
}

// All the block's threads share the work. With `is_trusted`, its shared memory counts as written.
CUDAINSTR_INLINE void clear_state(Block *block, u32 shadowed, bool is_trusted) {
  typedef u32 Four __attribute__((vector_size(16)));
  u32 end = state_bytes(shadowed);
#pragma nounroll
  for (u32 offset = thread_in_block() * sizeof(Four); offset < end;
       offset += threads_in_block() * sizeof(Four)) {
    // These are the first four fields of BlockState.
    Four head = {shared_start() + shadowed, u32(cells_origin(cell_bytes(checker()->checks))),
                 threads_in_block(), is_trusted};
    *in_global((Four *)(u64(block) + offset)) = offset ? Four{} : head;
  }
}

// Other blocks may then write this one's shared memory, which no hook here sees.
CUDAINSTR_INLINE bool is_in_cluster() {
#if __CUDA_ARCH__ >= 900
  return __nvvm_read_ptx_sreg_cluster_nctarank() > 1;
#else
  return false;
#endif
}

// Called by every thread, first thing. `needs` has the checks for which this kernel needs state.
HOOK u64 __cudainstr_open_block(u32 needs) {
  if (!__cudainstr_module.recorder) return 0;
  u32 checks = (checker()->checks | kForCallees) & needs, thread = thread_in_block();
  bool has_use = checks & ~kInit || (checks && shared_bytes());
  if (!has_use || !is_selected()) return 0;
  u32 shadowed = needs & kWithoutShared ? 0 : shared_bytes();
  u32 chunk = from_first_thread(thread == 0 ? take_chunks(shadowed) : 0);
  if (!chunk) return 0;
  Block *block = (Block *)(checker()->arenas + u64(chunk - 1) * chunk_bytes(checker()->checks));
  clear_state(block, shadowed, needs & kOfToolkit || is_in_cluster());
  __nvvm_barrier_sync(0);
  if (needs & kForCallees) {
    if (thread == 0) block->slot = list_block(block);
    __nvvm_barrier_sync(0);
  }
  return u64(block);
}

// In place of that, in a quiet block.
HOOK u64 __cudainstr_open_warp() {
  if (!__cudainstr_module.recorder || !(checker()->checks & kRace) || !is_selected()) return 0;
  u32 lanes = __nvvm_activemask();
  return from_lane(lanes, is_first_of(lanes) ? begin_segment(0, 0) : 0, first_lane(lanes)) * 2 + 1;
}

// It is no more than this, so that it saves no register.
HOOK u32 __cudainstr_claim_shared_word(u64 cell, u64 own) {
  u64 writer = exchange(*(Record *)cell, own | 15), reader = read_fresh(((Record *)cell)[1]);
  if (!is_plainly_harmless<kShared>(writer, own)) {
    compare_and_swap(*(Record *)cell, own | 15, writer);
    return true;
  }
  return reader & kWholeWord && !has_barrier_between(reader, own) && (reader ^ own) & (kWhoAndWhen | 15);
}

HOOK u32 __cudainstr_sole_load(u64 token, u64 site, u64 address, u64 base) {
  return !is_sole_user<kLoad>(token, (Site *)site, address, base);
}
HOOK u32 __cudainstr_sole_store(u64 token, u64 site, u64 address, u64 base) {
  u32 lanes = __nvvm_activemask();
  return __nvvm_vote_any_sync(lanes, !is_sole_user<kStore>(token, (Site *)site, address, base));
}

HOOK u32 __cudainstr_shared_load(u64 token, u64 sites, u32 count, u32 pointer, u32 is_suspect) {
  return note_in_shared<kLoad>(token, (Site *)sites, count, pointer, is_suspect);
}
HOOK u32 __cudainstr_shared_store(u64 token, u64 sites, u32 count, u32 pointer, u32 is_suspect) {
  return note_in_shared<kStore>(token, (Site *)sites, count, pointer, is_suspect);
}
HOOK u32 __cudainstr_global_load(u64 token, u64 sites, u32 count, u64 pointer, u64 base) {
  return note_in_global<kLoad>(token, (Site *)sites, count, pointer, base);
}
HOOK u32 __cudainstr_global_store(u64 token, u64 sites, u32 count, u64 pointer, u64 base) {
  return note_in_global<kStore>(token, (Site *)sites, count, pointer, base);
}

HOOK u64 __cudainstr_find_block() {
  u32 lanes = __nvvm_activemask();
  u64 block = __cudainstr_module.recorder && checker()->arenas ? u64(find_block()) : 0;
  __nvvm_bar_warp_sync(lanes);
  return block;
}

// Lets the hooks know an array by its address, when a pointer to it has passed through a call or memory.
HOOK void __cudainstr_declare_array(u64 token, u32 index, u64 start, u64 size, u64 origin) {
  if (!token) return;
  auto &array = ((Block *)token)->arrays[index];
  array.start = start;
  array.size = size;
  array.origin = origin;
}

// What is known of the memory that a group of accesses lies in.
struct Region {
  u64 size;   // from the extent's start
  u64 shadow; // where the cell of address zero would lie
  bool is_initialised;
};

CUDAINSTR_INLINE u32 check_shared_shadow(const Touch &touch, u32 checks, const Region &region,
                                         const Moment &now) {
  Block *block = touch.block;
  if (!block) return 0;
  u32 offset = shared_offset(touch.access.address);
  if (!lies_within(shared_start(), block->shared_end - shared_start(), offset, touch.access.size)) return 0;
  return check_words<kShared>(touch, checks, region.shadow, false, now);
}

CUDAINSTR_INLINE u32 check_global_shadow(const Touch &touch, u32 checks, Region region, bool is_inside,
                                         const Moment &now) {
  if (!is_inside || !region.shadow) {
    Tracked *object = find_object(touch.access.address, true);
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
  if (is_own_shared) return found | check_shared_shadow(touch, checks, region, now);
  if (touch.space == kGlobal) return found | check_global_shadow(touch, checks, region, is_inside, now);
  return found;
}

// Checks `count` accesses at constant distances from `pointer`. `operand` is a length, or the value stored.
HOOK u32 __cudainstr_check(u64 token, u64 sites, u32 count, u64 pointer, u64 base, u64 extent, u64 origin,
                           u64 operand) {
  if (!__cudainstr_module.recorder) return 0;
  u32 lanes = __nvvm_activemask(), checks = checker()->checks;
  bool is_own_shared = __nvvm_isspacep_shared((char *)pointer);
  Block *block = is_own_shared && is_quiet(token) ? nullptr : block_of(token);
  u32 space = is_own_shared ? kShared : locate((char *)pointer).space;
  u32 lanes_in_global = ballot(lanes, space == kGlobal);

  Moment now = {};
  if (block && checks & kRace)
    now = space == kGlobal ? moment_in<kGlobal>(lanes_in_global, token) : moment_in<kShared>(lanes, token);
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
  if (!__cudainstr_module.recorder || !(checker()->checks & kBounds)) return 0;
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
  if (!__cudainstr_module.recorder) return;
  u32 lanes = __nvvm_activemask();
  if (token && may_write_shared) write_in_block(block_of(token)->shared_counts_as_written, 1u);
  Finding finding = finding_of(kNotChecked);
  if (is_first_of(lanes)) report((Site *)site, kGlobal, finding);
  __nvvm_bar_warp_sync(lanes);
}

// The optimiser may have made several copies of one barrier.
HOOK u32 __cudainstr_compare_barriers(u64 own, u64 other) {
  Site *site = (Site *)own, *rival = (Site *)other;
  u32 lanes = __nvvm_activemask(), outcome = 0;
  Finding finding = finding_of(kDivergentBarrier);
  if (checker()->checks & kSync && rival->place != site->place && is_first_of(lanes)) {
    finding.other_site = rival->site;
    outcome = report(site, kGlobal, finding, rival->place);
  }
  __nvvm_bar_warp_sync(lanes);
  return outcome;
}

HOOK void __cudainstr_synchronise(u64 token, u32 kind) {
  Block *block = (Block *)token;
  if (!block || !(checker()->checks & kRace)) return;
  u32 lanes = __nvvm_activemask(), thread = thread_in_block();
  auto &warp = block->warps[thread / 32];
  u32 stamp = kind < kAcquireInBlock ? tick(lanes, warp) : read_in_block(warp.stamp);
  if (kind == kWarpBarrier) write_in_block(thread_state(block, thread).synced, stamp);
  if (kind == kCopiesWaitedFor) write_in_block(thread_state(block, thread).waited, stamp);
  if (kind == kReleaseInBlock || kind == kRelease) write_in_block(warp.released, stamp);
  if (kind == kRelease && is_first_of(lanes)) publish(block, stamp);
  if (kind == kLock) write_in_block(warp.is_locking, 1u);
  if ((kind == kRelease || kind == kReleaseInBlock) && read_in_block(warp.is_locking))
    kind = kind == kRelease ? kAcquire : kAcquireInBlock;
  if (kind == kAcquire || kind == kAcquireInBlock) write_in_block(warp.acquired_in, epoch_of(stamp) + 1);
  if (kind == kAcquire && is_first_of(lanes)) {
    // The signal must have been read before the time is.
    __nvvm_membar_gl();
    __scoped_atomic_fetch_max(&block->acquired_at, read_fresh(checker()->time), __ATOMIC_RELAXED,
                              __MEMORY_SCOPE_DEVICE);
  }
  __nvvm_membar_cta();
  __nvvm_bar_warp_sync(lanes);
}

CUDAINSTR_COLD u32 report_missed_barrier(u64 site) {
  Finding finding = finding_of(kDivergentBarrier);
  return site ? report((Site *)site, kGlobal, finding) : 0;
}

// Threads that end with the same access after different counts of barriers did not return early: some went round
// a barrier. `last_access` numbers the kernel's own accesses from 1.
HOOK u32 __cudainstr_close_block(u64 token, u32 last_access) {
  Block *block = (Block *)token;
  if (!block) return 0;
  u32 lanes = __nvvm_activemask(), outcome = 0;
  if (checker()->checks & kSync) {
    u64 own = u64(last_access) << 32 | thread_state(block, thread_in_block()).epoch;
    auto &slot = block->exits[last_access % kExitSlots];
    if (is_first_of(same_key(lanes, own)) && last_access && read_in_block(slot) != own) {
      u64 seen = exchange(slot, own);
      u32 later_epoch = __builtin_elementwise_max(u32(seen), u32(own));
      if (seen != own && seen >> 32 == last_access)
        outcome = report_missed_barrier(read_fresh(block->barriers[(later_epoch - 1) % 2]));
    }
  }
  __nvvm_bar_warp_sync(lanes);
  u32 leaving = __builtin_popcount(lanes);
  if (is_first_of(lanes) && fetch_add(block->threads_left, -leaving) == leaving) close_block(block);
  return outcome;
}
