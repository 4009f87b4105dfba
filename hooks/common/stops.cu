// Watchpoints and the other stops. Under -G, each access asks here first, and executes `brkpt` if told to.
#include "generic.h"

using namespace cudainstr;

CUDAINSTR_INLINE bool is_met(CUDAINSTR_GLOBAL u64 &wanted, u64 actual) {
  u64 value = read_fresh(wanted);
  return value == kAny || value == actual;
}

CUDAINSTR_INLINE u32 count_one(CUDAINSTR_GLOBAL u32 &counter) {
  return __scoped_atomic_fetch_add(&counter, 1, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE) + 1;
}

CUDAINSTR_INLINE void publish_windows() {
  auto &stops = in_global(recorder()->control)->stops;
  u64 shared = 0, local = 0;
  asm("cvta.shared.u64 %0, %0; cvta.local.u64 %1, %1;" : "+l"(shared), "+l"(local));
  stops.shared_window = shared;
  stops.local_window = local;
}

// The number of the first stop that this thread's access meets, or zero.
CUDAINSTR_INLINE u32 find_stop(u64 place, u64 other_place, u32 op, Location at, u64 size) {
  auto &stops = in_global(recorder()->control)->stops;
  u32 found = 0;
#pragma nounroll
  for (u32 slot = 0, used = read_fresh(stops.slots_used); slot < used; slot++) {
    auto &stop = stops.slots[slot];
    u32 number = read_fresh(stop.number);
    bool meets = number && at.address < read_fresh(stop.end) &&
                 at.address + (size ? size : 1) > read_fresh(stop.start) &&
                 (is_met(stop.place, place) || is_met(stop.place, other_place)) &&
                 is_met(stop.thread, thread_in_block()) && is_met(stop.block, block_in_grid()) &&
                 read_fresh(stop.spaces) >> at.space & 1 && read_fresh(stop.ops) >> op & 1 &&
                 grid_key() >= read_fresh(stop.first_grid) && grid_key() <= read_fresh(stop.last_grid) &&
                 is_met(stop.occurrence, count_one(recorder()->stop_counts.occurrences[number % 256]));
    if (meets && !found) found = number;
  }
  return found;
}

CUDAINSTR_INLINE void log_hit(u32 number, u32 op, u64 address, u64 size) {
  u32 serial = count_one(recorder()->stop_counts.hits);
  volatile auto &hit = in_global(recorder()->control)->stops.hits[serial % kMaxHits];
  hit.number = number;
  hit.grid = grid_key();
  hit.block = block_in_grid();
  hit.thread = thread_in_block();
  hit.address = address;
  hit.op = op;
  hit.size = size;
  __nvvm_membar_sys();
  hit.serial = serial;
  __nvvm_membar_sys();
}

// Each lane asks for itself. To a stop, findings are further kinds of operation.
extern "C" CUDAINSTR_DEVICE u32 __cudainstr_stop_at_finding(u64 place, u64 other_place, u32 verdict,
                                                            u64 address, u64 size) {
  u32 number = recorder()->stop_counts.is_debugged
                   ? find_stop(place, other_place, kFirstFindingOp + verdict, {kGlobal, 0}, 1)
                   : 0;
  if (number) log_hit(number, kFirstFindingOp + verdict, address, size);
  return number;
}

// Returns whether to stop. Of a warp's lanes only the first that meets a stop does, so the focus lands on it.
extern "C" CUDAINSTR_DEVICE u32 __cudainstr_should_stop(u64 place, u32 op, u32 spaces, const char *pointer,
                                                        u64 size) {
  if (!__cudainstr_module.recorder || !recorder()->stop_counts.is_debugged) return false;
  u32 lanes = __nvvm_activemask();
  Location at = locate(pointer);
  u32 number = spaces >> at.space & 1 ? find_stop(place, place, op, at, size) : 0;
  u32 stopping = ballot(lanes, number);
  bool stops = number && lane_id() == first_lane(stopping);
  if (stops) log_hit(number, op, at.address, size);
  __nvvm_bar_warp_sync(lanes);
  return stops;
}
