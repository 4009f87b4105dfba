// The hooks of `check` that are called. src/instrument/modes/check/ inserts them.
//
// blocks.h says what a token is. A hook that can find something returns kStopHere for a
// debugger, and one that checks accesses also a bit for each that must be skipped.
#include "accesses.cu"
#include "allocations.cu"
#include "bulk.cu"
#include "confirming.cu"
#include "fast.cu"
#include "masks.cu"
#include "parts.cu"
#include "quick_global.cu"
#include "quick_shared.cu"
#include "routine.cu"
#include "streams.cu"
#include "synchronisation.cu"
#include "tensors.cu"

extern "C" CUDAINSTR_DEVICE u64 __cudainstr_enter_kernel(u64 kernel);
extern "C" CUDAINSTR_DEVICE u32 __cudainstr_is_grid_selected();

// A filter may take some blocks of a cluster, and those need the others' states.
CUDAINSTR_INLINE bool may_serve_its_cluster() { return cluster_size() > 1 && __cudainstr_is_grid_selected(); }

HOOK void __cudainstr_begin_checking(u64 kernel) { __cudainstr_enter_kernel(kernel); }

// A block that is left out must still note what it writes, where not all is written yet.
HOOK u32 __cudainstr_needs_hooks_despite_filter(u32 may_meet_unwritten) {
  if (is_selected() || may_serve_its_cluster()) return true;
  // Another stream may fill an object while the block starts, and all its warps must go one way.
  return enabled_checks() & kInit && __cudainstr_vote_in_block(may_meet_unwritten, false);
}

HOOK Extent __cudainstr_search_extent(u64 pointer, u32 if_initialised) {
  if (!recorder()) return Extent{0, ~0ull >> 1};
  u32 lanes = __nvvm_activemask();
  Tracked *object = locate((char *)pointer).space == kGlobal ? find_object(pointer) : nullptr;
  // What a kernel allocated, it may also free before it uses the pointer.
  bool vouches = is_live(object) && read_fresh(object->made) & kHostNote &&
                 (!if_initialised || read_fresh(object->is_initialised));
  Extent extent = {object ? read_fresh(object->start) : 0, vouches ? read_fresh(object->size) : 0};
  __nvvm_bar_warp_sync(lanes);
  return extent;
}

// Called by every thread, first thing. `needs` has the checks for which this kernel needs state.
HOOK u64 __cudainstr_open_block(u32 needs) {
  if (!recorder()) return 0;
  fetched_early(read_fixed(checker()->arenas));
  fetched_early(read_fixed(checker()->arena_count));
  fetched_early(shared_start());
  bool is_wanted = is_selected();
  u32 checks = (enabled_checks() | kForCallees) & needs, thread = thread_in_block();
  bool has_use = checks & ~kInit || (checks && shared_bytes());
  bool has_clocks = checks & kRace && needs & kWithClocks, is_linked = has_clocks && cluster_size() > 1;
  if (!has_use || !(is_wanted || (is_linked && may_serve_its_cluster()))) return 0;
  Outline outline =
      outline_of(needs & kWithoutShared ? 0 : shared_bytes(), checks & kRace && needs & kWithGroups);
  if (has_clocks) add_clocks(outline, needs & kWithGates);
  u32 chunk = from_first_thread(thread == 0 ? take_chunks(outline.bytes) : 0);
  Block *block = chunk ? block_in_chunk(chunk) : nullptr;
  if (block) {
    // Unless they are linked, what other blocks write here is not seen.
    bool is_trusted = !(enabled_checks() & kInit) || needs & kOfToolkit || (cluster_size() > 1 && !is_linked);
    clear_state(block, outline, is_trusted, threads_in_block());
    if (needs & kWithPoison && !is_trusted) poison_shared_memory();
    __nvvm_barrier_sync(0);
    if (needs & kForCallees || is_linked) {
      if (thread == 0) list_block(block);
      __nvvm_barrier_sync(0);
    }
  }
  return u64(is_linked ? link_cluster(block) : block);
}

// In place of that, in a quiet block.
HOOK u64 __cudainstr_open_warp() {
  if (!recorder()) return 0;
  fetched_early(read_fixed(checker()->segments));
  fetched_early(grid_key());
  bool races = fetched_early(enabled_checks()) & kRace;
  if (!is_selected() || !races) return 0;
  u32 lanes = __nvvm_activemask();
  return from_lane(lanes, is_first_of(lanes) ? begin_segment(0, 0) : 0, first_lane(lanes)) * 2 + 1;
}

// In a long function, this takes the place of the several calls that a group would have.
HOOK u32 __cudainstr_check_in_one(u64 token, u64 sites, u32 orders, u64 pointer, u64 base, u64 extent,
                                  u64 origin, u64 operand) {
  u32 lanes = __nvvm_activemask(), count = orders % kNeedsLook, doubts = orders & kNeedsLook, outcome = 0;
  bool is_load = ((Site *)sites)->op == kLoad;
  u32 address = shared_offset(pointer), is_suspect = (orders & kIsSuspect) != 0;
  if (doubts && orders & kTriesQuickSharedHook)
    doubts = is_load ? __cudainstr_quick_shared_load(token, sites, count, address, is_suspect)
                     : __cudainstr_quick_shared_store(token, sites, count, address, is_suspect);
  __nvvm_bar_warp_sync(lanes);
  if (doubts && orders & kTriesGlobalHook) {
    doubts = is_load ? __cudainstr_global_load(token, sites, count, pointer, base)
                     : __cudainstr_global_store(token, sites, count, pointer, base);
  } else if (doubts && orders & kTriesSharedHook) {
    doubts = is_load ? __cudainstr_shared_load(token, sites, count, address, is_suspect)
                     : __cudainstr_shared_store(token, sites, count, address, is_suspect);
  }
  __nvvm_bar_warp_sync(lanes);
  if (doubts) outcome = __cudainstr_check(token, sites, count, pointer, base, extent, origin, operand);
  __nvvm_bar_warp_sync(lanes);
  if (orders & kIsFollowed)
    __cudainstr_follow(token, sites, count, pointer, orders & kHasLength ? operand : 0, outcome);
  return outcome;
}

HOOK u64 __cudainstr_find_block() {
  u32 lanes = __nvvm_activemask();
  u64 block = recorder() && read_fixed(checker()->arenas) ? u64(find_block()) : 0;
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
