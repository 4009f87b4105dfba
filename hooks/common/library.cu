// The hook library that nvlink joins with instrumented code: every hook as a callable function, and the
// paths that are too rare or too long to inline.
#include "../trace/fast.cu"

#include "../profile/bulk.cu"
#include "../trace/bulk.cu"
#include "stops.cu"

CUDAINSTR_DEVICE Module __cudainstr_module;

// clang puts this in the table of an abstract class, and no device library defines it.
extern "C" CUDAINSTR_DEVICE __attribute__((weak)) void __cxa_pure_virtual() { __builtin_trap(); }

// Unlike nanosleep, this gives the rest of a divergent warp no leave to run ahead.
CUDAINSTR_INLINE void pause() {
  constexpr u32 kCycles = 4000;
  for (u32 start = __nvvm_read_ptx_sreg_clock(); __nvvm_read_ptx_sreg_clock() - start < kCycles;) {
  }
}

// Returns once the ring has room up to `end`, or false if nobody drains it any more.
CUDAINSTR_INLINE bool wait_for_room(u32 ring, u32 start, u32 end) {
  auto *state = recorder();
  auto *control = in_global(state->control);
  constexpr u32 kPatienceSeconds = 5;
  for (u32 round = 1, idle_before = 0;; round++) {
    u32 limit = read_fresh(state->cursors[ring].limit);
    if (int(limit - end) >= 0) return true;
    if (read_fresh(state->spaces) == 0) return false;
    // Thousands of warps polling the host would choke the bus, so the first in line polls for all. The
    // others look now and then, in case a debugger holds that warp.
    bool first_in_line = int(limit - start) >= 0;
    if (first_in_line || round % 1024 == 0) {
      u32 fresh = read_fresh(control->tails[ring].slots_freed) + state->ring_slots;
      if (int(fresh - end) >= 0) {
        if (first_in_line) __nvvm_atom_cas_gen_i((int *)&state->cursors[ring].limit, limit, fresh);
        return true;
      }
      // A ring that is full here and empty there was hit by a stray store, and will never move again.
      u32 idle = round % 1024 ? idle_before : read_fresh(control->tails[ring].idle_seconds);
      if (round == 1024) idle_before = idle;
      if (read_fresh(control->stopped) || idle - idle_before > kPatienceSeconds)
        write_through(state->spaces, 0u);
    }
    pause();
  }
}

extern "C" CUDAINSTR_DEVICE __attribute__((noinline)) u64 __cudainstr_reserve(u32 mask, u32 slots) {
  u64 place = 0;
  if (lane_id() == first_lane(mask)) {
    u32 ring = __builtin_elementwise_min(u32(__nvvm_read_ptx_sreg_smid()), recorder()->last_ring);
    auto *cursor = (CUDAINSTR_GLOBAL u64 *)&recorder()->cursors[ring];
    u64 before = __scoped_atomic_fetch_add(cursor, u64(slots) << 32, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
    u32 start = before >> 32, limit = before;
    bool granted = int(limit - (start + slots)) >= 0 || wait_for_room(ring, start, start + slots);
    place = granted ? u64(ring) << 32 | start : kNoRoom;
  }
  return from_lane(mask, place, first_lane(mask));
}

// The hook in line finds a stride only if the first two lanes are a power of two apart.
CUDAINSTR_INLINE bool record_line_with_gaps(u32 mask, u32 grid, u64 tag, u64 base, long long offset) {
  int position = lane_id() - first_lane(mask);
  u32 second = first_lane(mask & (mask - 1) | 1u << 31), gap = second - first_lane(mask);
  if (!(gap & (gap - 1)) || !(mask >> second & 1)) return false;
  int stride = int(from_lane(mask, u32(offset), second)) / int(gap);
  if (ballot(mask, offset == (long long)stride * position) != mask) return false;
  write_header(mask, reserve(mask, 1), {tag, kStride, mask, u32(block_in_grid()), base, grid, u32(stride)});
  return true;
}

// Describes the request as rows if it can. That is what a warp of a block narrower than 32 produces.
CUDAINSTR_INLINE bool record_rows(u32 mask, u32 grid, u64 tag, u64 base, long long offset) {
  int position = lane_id() - first_lane(mask);
  int stride = guess_stride(mask, offset);
  u32 off_line = ballot(mask, offset != (long long)stride * position);
  u32 width = first_lane(off_line | 1u << 31) - first_lane(mask);
  if (width - 1 >= 16 || !fits_signed(stride, kLaneStrideBits)) return false;
  int row_stride = from_lane(mask, u32(offset), first_lane(mask) + width);
  int row = u32(position) / width;
  if (ballot(mask, offset == (long long)row * row_stride + (position - row * int(width)) * stride) != mask)
    return false;
  tag |= u64(stride & ((1 << kLaneStrideBits) - 1)) << kLaneStrideShift;
  write_header(mask, reserve(mask, 1),
               {tag, kRows, mask, u32(block_in_grid()), base, grid, u32(row_stride), width});
  return true;
}

template <class Word> CUDAINSTR_INLINE void record_with_payload(u32 mask, const Header &header, Word word) {
  constexpr u32 per_slot = sizeof(Slot) / sizeof(Word);
  Reservation room = reserve(mask, 1 + (__builtin_popcount(mask) + per_slot - 1) / per_slot);
  write_header(mask, room, header);
  u32 rank = rank_in(mask);
  if (room.granted)
    ((volatile CUDAINSTR_GLOBAL Word *)room.slot(1 + rank / per_slot))[rank % per_slot] = word;
}

extern "C" CUDAINSTR_DEVICE __attribute__((noinline)) void __cudainstr_irregular(u32 mask, u32 grid, u64 tag,
                                                                                 u64 address) {
  u64 base = from_lane(mask, address, first_lane(mask));
  long long offset = address - base;
  bool base_fits = base >> kBaseBits == 0;
  if (base_fits && record_line_with_gaps(mask, grid, tag, base, offset)) return;
  if (base_fits && record_rows(mask, grid, tag, base, offset)) return;
  u32 block = block_in_grid();
  if (ballot(mask, base_fits && u64(offset + kOffsetBias - 1) < 2 * kOffsetBias - 1) == mask) {
    record_with_payload(mask, {tag, kOffsets, mask, block, base, grid, 0}, u32(offset + kOffsetBias));
  } else {
    u32 bits63 = ballot(mask, address >> 63), bits62 = ballot(mask, address >> 62 & 1);
    record_with_payload(mask, {tag, kAddresses, mask, block, bits63, grid, bits62},
                        (address & (kAddressPresent - 1)) | kAddressPresent);
  }
}

// Lanes may point into different spaces, and each space gets a request of its own.
CUDAINSTR_INLINE void record_generic(u32 lanes, u64 token, u64 site, u32 spaces, const char *pointer) {
  auto [space, address] = locate(pointer);
  u32 pending = ballot(lanes, wants(token, space) && spaces >> space & 1);
#pragma nounroll
  while (pending) {
    u32 current = from_lane(lanes, space, first_lane(pending));
    u32 mask = ballot(lanes, space == current) & pending;
    if (mask >> lane_id() & 1) record_request(mask, token, make_tag(site, space), address);
    __nvvm_bar_warp_sync(lanes);
    pending &= ~mask;
  }
}

// Runs before an access through a generic pointer. `spaces` has a bit for each that this site records.
extern "C" CUDAINSTR_DEVICE void __cudainstr_generic(u64 token, u64 site, u32 spaces, const char *pointer) {
  record_generic(__nvvm_activemask(), token, site, spaces, pointer);
}

// Runs before a copy or fill that the back end turns into a loop of accesses of `step` bytes.
extern "C" CUDAINSTR_DEVICE void __cudainstr_range(u64 token, u64 site, u32 spaces, const char *pointer,
                                                   u64 length, u32 step) {
  u32 lanes = __nvvm_activemask();
#pragma nounroll
  for (u64 done = 0; ballot(lanes, token && done < length); done += step)
    record_generic(lanes, done < length ? token : 0, site, spaces, pointer + done);
}

// Records a word of what each lane loaded or stored, as a request whose addresses are the words.
extern "C" CUDAINSTR_DEVICE void __cudainstr_value(u64 token, u64 site, u64 word) {
  __cudainstr_access(token >> 32 ? token | 1ull << (32 + kGlobal) : 0, site, kGlobal, word);
}

// Runs before an operation that the pass does not understand, so that the report can say whether it ran.
extern "C" CUDAINSTR_DEVICE void __cudainstr_unknown(u64 token, u64 site) {
  __cudainstr_value(token, site, 0);
}

extern "C" CUDAINSTR_DEVICE __attribute__((noinline)) bool __cudainstr_kernel_selected(u64 kernel) {
  const u64 *kernels = __cudainstr_module.kernels;
  u32 low = 0, high = __cudainstr_module.kernel_count;
  while (low < high) {
    u32 middle = (low + high) / 2;
    if (kernels[middle] == kernel) return true;
    if (kernels[middle] < kernel)
      low = middle + 1;
    else
      high = middle;
  }
  u32 grid = grid_key();
  // All the grid's warps come here, and their stores to one word would take turns.
  auto &skipped = recorder()->skipped_grids[grid % kSkippedGrids];
  if (holds_for_any(__nvvm_activemask(), skipped != grid)) skipped = grid;
  return false;
}

// Called by the first thread of a grid alone.
extern "C" CUDAINSTR_DEVICE __attribute__((noinline)) void __cudainstr_start_grid(u64 kernel, bool recorded) {
  if (!recorder()) {
    __cudainstr_module.missed_grids++;
    return;
  }
  if (recorder()->stop_counts.is_debugged) publish_windows();
  u64 grid_yz = u32(__nvvm_read_ptx_sreg_nctaid_y()) | u64(__nvvm_read_ptx_sreg_nctaid_z()) << 16;
  u32 block = __nvvm_read_ptx_sreg_ntid_x() | __nvvm_read_ptx_sreg_ntid_y() << 11 |
              __nvvm_read_ptx_sreg_ntid_z() << 22;
  write_header(
      1, reserve(1, 1),
      {kernel, kGridStart, recorded, u32(__nvvm_read_ptx_sreg_nctaid_x()), grid_yz, grid_key(), block});
}

// Called by one lane alone.
extern "C" CUDAINSTR_DEVICE __attribute__((noinline)) void __cudainstr_announce(u32 grid, u64 tag,
                                                                                u64 address, u32 *announced) {
  if (u32(__nvvm_atom_xchg_gen_i((int *)announced, grid)) == grid) return;
  u32 self = 1u << lane_id();
  write_header(self, reserve(self, 1), {tag, kVariable, self, 0, address, grid, 0});
}

#ifndef CUDAINSTR_WITHOUT_KERNELS
#include "../profile/errands.cu"

// The driver numbers grids in the order of their launch calls. The shim launches this kernel just before the
// first launch that --launch selects and just after the last, which turns launch numbers into grid numbers.
extern "C" __attribute__((global)) void __cudainstr_mark_grid(long long *bound) { *bound = grid_id(); }
#endif
