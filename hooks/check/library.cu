// The hooks of `check` that are called. src/instrument/emit/check/ inserts them.
//
// blocks.h says what a token is. A hook that can find something returns kStopHere for a
// debugger, and one that checks accesses also a bit for each that must be skipped.
#include "../common/generic.h"
#include "fast.cu"
#include "routine.h"

extern "C" CUDAINSTR_DEVICE u64 __cudainstr_enter_kernel(u64 kernel);

#define HOOK extern "C" CUDAINSTR_DEVICE __attribute__((noinline))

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

// Called by every thread, first thing. `needs` has the checks for which this kernel needs state.
HOOK u64 __cudainstr_open_block(u32 needs) {
  if (!__cudainstr_module.recorder) return 0;
  u32 checks = (checker()->checks | kForCallees) & needs, thread = thread_in_block();
  if (!(checks & ~kInit) && (!checks || !shared_bytes())) return 0;
  if (!is_selected()) return 0;
  u32 chunk = from_first_thread(thread == 0 ? take_chunks() : 0);
  if (!chunk) return 0;
  Block *block = (Block *)(checker()->arenas + u64(chunk - 1) * chunk_bytes(checker()->checks));
#pragma nounroll
  for (u32 offset = thread * 16, end = state_bytes(); offset < end; offset += threads_in_block() * 16) {
    bool is_trusted = needs & kOfToolkit;
#if __CUDA_ARCH__ >= 900
    is_trusted |= __nvvm_read_ptx_sreg_cluster_nctarank() > 1;
#endif
    typedef u32 Four __attribute__((vector_size(16)));
    *in_global((Four *)(u64(block) + offset)) =
        offset ? Four{}
               : Four{shared_end(), u32(cells_origin(cell_bytes(checker()->checks))), threads_in_block(),
                      is_trusted};
  }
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
  if (!is_plainly_harmless<kShared>(writer, own))
    return compare_and_swap(*(Record *)cell, own | 15, writer), true;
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
  array.start = start, array.size = size, array.origin = origin;
}

// Checks `count` accesses at constant distances from `pointer`. `operand` is a length, or the value stored.
HOOK u32 __cudainstr_check(u64 token, u64 sites, u32 count, u64 pointer, u64 base, u64 extent, u64 origin,
                           u64 operand) {
  if (!__cudainstr_module.recorder) return 0;
  u32 lanes = __nvvm_activemask(), checks = checker()->checks, outcome = 0;
  bool is_shared = __nvvm_isspacep_shared((char *)pointer), is_initialised = false;
  Block *block = is_shared && is_quiet(token) ? nullptr : block_of(token);
  u32 space = is_shared ? kShared : locate((char *)pointer).space,
      in_global = ballot(lanes, space == kGlobal);
  u64 shadow = 0, known = extent;
  Moment now = {};
  if (block && checks & kRace)
    now = space == kGlobal ? moment_in<kGlobal>(in_global, token) : moment_in<kShared>(lanes, token);
  if (is_shared && block) {
    shadow = token + block->cells_origin;
  } else if (auto &shortcut = shortcut_for(base); space == kGlobal && shortcut.start == base && base) {
    known = shortcut.size, shadow = shortcut.shadow, is_initialised = shortcut.initialised_size;
  }
#pragma nounroll
  for (u32 index = 0; index < count; index++) {
    Site *site = (Site *)sites + index;
    Access access = {site, pointer + site->offset, site->size ? site->size : operand, base, extent, origin};
    bool is_inside = lies_within(base, known, access.address, access.size);
    u32 found = 0;
    if (access.size && space != kArgument) {
      if (checks & kBounds && (!is_inside || access.address & (site->alignment - 1)))
        found = check_bounds(block, space, access);
      Touch touch = {access, block, space, operand};
      if (found & (kSkip | kHasNoShadow) || !(checks & (kInit | kRace))) {
      } else if (is_shared) {
        if (block && lies_within(shared_start(), block->shared_end - shared_start(),
                                 shared_offset(access.address), access.size))
          found |= check_words<kShared>(touch, checks, shadow, false, now);
      } else if (space == kGlobal) {
        u64 cells = shadow;
        bool is_whole = is_initialised;
        if (!is_inside || !shadow) {
          Tracked *object = find_object(access.address, true);
          cells =
              is_live(object) && holds(object, access.address, access.size) ? read_fresh(object->shadow) : 0;
          is_whole = cells && read_fresh(object->is_initialised);
        }
        if (cells && (!is_whole || checks & kRace))
          found |= check_words<kGlobal>(touch, checks, cells, is_whole, now);
      }
    }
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
  if (Finding finding = finding_of(kNotChecked); is_first_of(lanes)) report((Site *)site, kGlobal, finding);
  __nvvm_bar_warp_sync(lanes);
}

// The optimiser may have made several copies of one barrier.
HOOK u32 __cudainstr_compare_barriers(u64 own, u64 other) {
  Site *site = (Site *)own, *rival = (Site *)other;
  u32 lanes = __nvvm_activemask(), outcome = 0;
  if (Finding finding = finding_of(kDivergentBarrier);
      checker()->checks & kSync && rival->place != site->place && is_first_of(lanes))
    finding.other_site = rival->site, outcome = report(site, kGlobal, finding, rival->place);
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
      if (seen != own && seen >> 32 == last_access)
        outcome = report_missed_barrier(
            read_fresh(block->barriers[(__builtin_elementwise_max(u32(seen), u32(own)) - 1) % 2]));
    }
  }
  __nvvm_bar_warp_sync(lanes);
  if (u32 leaving = __builtin_popcount(lanes);
      is_first_of(lanes) && fetch_add(block->threads_left, -leaving) == leaving)
    close_block(block);
  return outcome;
}

HOOK void __cudainstr_allocated(u64 site, u64 start, u64 size) {
  u32 lanes = __nvvm_activemask();
  if (__cudainstr_module.recorder && start)
    add_object({Object::kLive, true, start, size, 0, 0, ((Site *)site)->site, 0}, true);
  __nvvm_bar_warp_sync(lanes);
}

// A pointer that is near no known object may come from code that is not instrumented.
HOOK u32 __cudainstr_freeing(u64 site, u64 start, u32 is_of_pool) {
  u32 lanes = __nvvm_activemask(), outcome = 0;
  if (__cudainstr_module.recorder && start) {
    u32 space = locate((char *)start).space;
    Tracked *object = space == kGlobal ? find_object(start) : nullptr;
    bool is_part =
        object && (is_of_pool ? object != find_object(start, true) : !(read_fresh(object->made) & kHostNote));
    if (is_part && read_fresh(object->start) == start &&
        compare_and_swap((CUDAINSTR_GLOBAL u32 &)object->state, u32(Object::kLive), u32(Object::kFreed)) ==
            Object::kLive) {
      free_part(object, ((Site *)site)->site);
    } else if (checker()->checks & kBounds && (space != kGlobal || holds(object, start))) {
      Finding finding = finding_of(kInvalidFree, start);
      describe(finding, object);
      outcome = report((Site *)site, kGlobal, finding) | kSkip;
    }
  }
  __nvvm_bar_warp_sync(lanes);
  return outcome;
}

CUDAINSTR_INLINE void initialise(u64 shadow, u64 start, u64 end) {
  u32 stride = cell_bytes(checker()->checks);
  u64 step = 4ull * __nvvm_read_ptx_sreg_nctaid_x() * __nvvm_read_ptx_sreg_ntid_x();
#pragma nounroll
  for (u64 word = (start & ~3ull) + 4 * (block_in_grid() * __nvvm_read_ptx_sreg_ntid_x() + thread_in_block());
       word < end; word += step)
    mark_written(shadow + word / 4 * stride, bytes_within(word, start, end));
}

// The shim launches this when the host allocates, frees, copies or fills.
extern "C" __attribute__((global)) void __cudainstr_track(Change change) {
  Object described = change.object;
  if (change.action == Change::kInitialise && !described.is_initialised)
    return initialise(described.shadow, described.start, described.start + described.size);
  bool is_part = change.action == Change::kAddPart || change.action == Change::kFreePart;
  Tracked *object = change.action <= Change::kAddPart ? add_object(described, is_part)
                                                      : find_object(described.start, !is_part);
  if (!object || object->start != described.start) return;
  if (change.action == Change::kInitialise) object->is_initialised = true;
  // A part's shortcut takes the place of its pool's, and stays when the pool is written.
  if (change.action <= Change::kAddPart ||
      (change.action == Change::kInitialise && find_object(described.start) == object))
    offer_shortcut(object);
  if (change.action == Change::kMarkFreed || change.action == Change::kRemove)
    mark_freed(object, described.freed);
  if (change.action == Change::kFreePart && is_live(object)) free_part(object, described.freed);
  if (change.action == Change::kRemove) remove_object(object);
}
