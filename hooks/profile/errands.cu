// The kernels that the shim runs around a launch under `profile`. The driver numbers grids in the order of their
// launch calls, so the launch in between has the neighbouring number.
#pragma once
#include "survey.h"

constexpr u32 kMostErrandThreads = 512;
#define ERRAND extern "C" __attribute__((global, launch_bounds(kMostErrandThreads)))

CUDAINSTR_INLINE u32 own_thread() { return __nvvm_read_ptx_sreg_tid_x(); }
CUDAINSTR_INLINE u32 thread_count() { return __nvvm_read_ptx_sreg_ntid_x(); }

// Calls `visit` with each key that the errand is for, in some thread of this block.
template <class Visit> CUDAINSTR_INLINE void for_each_key(const Errand &errand, u32 neighbour, Visit visit) {
  u32 count = __builtin_elementwise_min(errand.key_count ? errand.key_count : 1, kSurveys);
#pragma nounroll
  for (u32 index = own_thread(); index < count; index += thread_count())
    visit(errand.key_count ? errand.first_key + index : neighbour);
}

ERRAND void __cudainstr_open_surveys(Errand errand) {
  auto *state = in_global(errand.recorder);
  for_each_key(errand, grid_id() + 1, [&](u32 key) {
    auto &survey = in_global(state->counters)->surveys[key % kSurveys];
    // Another stream's survey may still have the slot.
    if (compare_and_swap(survey.wishes, 0u, errand.wishes)) return;
    survey.key = key;
    survey.level = 0;
    survey.is_spoiled = false;
    survey.head = 0;
    for (u32 level = 0; level < kSurveyLevels; level++) survey.sectors[level] = 0;
    fetch_add(state->open_surveys, 1u);
  });
}

CUDAINSTR_INLINE void close_survey(CUDAINSTR_GLOBAL Recorder *state, u32 key) {
  auto &survey = in_global(state->counters)->surveys[key % kSurveys];
  if (survey.key != key || !survey.wishes) return;
  u64 sectors = 0;
#pragma nounroll
  for (u32 level = survey.level; level < kSurveyLevels; level++) sectors += survey.sectors[level];
  u64 flags = kFootprintIsKnown | (survey.level ? kFootprintIsEstimate : 0);
  if (survey.head && !survey.is_spoiled)
    raise_to(in_global((CopyHead *)survey.head)->footprint,
             sectors << survey.level << kFootprintShift | flags);
  survey.wishes = 0;
  fetch_add(state->open_surveys, -1u);
}

// All the block's threads call this. Neighbours take neighbouring words, and teams of them share out the copies, so
// that all the loads are in flight at once.
CUDAINSTR_INLINE void write_sums(u64 first_copy, u32 copies, u32 cells, CUDAINSTR_GLOBAL u64 *sums) {
  static __attribute__((shared)) u64 parts[kMostErrandThreads];
  u32 words = cells * kCellWords, stride = copy_bytes(cells), width = 16;
  while (width < words && width < thread_count()) width *= 2;
  u32 teams = thread_count() / width, place = own_thread() % width;
#pragma nounroll
  for (u32 word = place; word - place < words; word += width) {
    u64 sum = 0;
#pragma unroll 16
    for (u32 copy = word < words ? own_thread() / width : copies; copy < copies; copy += teams)
      sum += in_global((const u64 *)(first_copy + copy * stride))[word];
    parts[own_thread()] = sum;
    __syncthreads();
    if (own_thread() < width && word < words) {
      for (u32 team = 1; team < teams; team++) sum += parts[width * team + place];
      sums[word] = sum;
    }
    __syncthreads();
  }
}

// The collector may read at any moment. So the set of cells that it would take is left alone, and the other is written.
CUDAINSTR_INLINE void keep_block(CUDAINSTR_GLOBAL Counters *state, u32 index) {
  auto &changes = state->changes[index];
  auto &block = state->blocks[changes.block - 1];
  if (!own_thread())
    while (compare_and_swap(changes.is_locked, 0u, 1u)) {
    }
  __syncthreads();
  u32 generation = read_fresh(changes.generation) + 1, cells = block.cells,
      copies = block.place % kMostCopies + 1;
  u64 first_copy = block.place & -kMostCopies;
  auto *words = in_global(state->kept)->words + changes.first_word;
  write_sums(first_copy, copies, cells, words + generation % 2 * cells * kCellWords);
  // Samples are long, and soon stop changing.
  if (generation < 4 || !(generation & (generation - 1))) {
    auto *samples = in_global((const u64 *)(first_copy + copies * copy_bytes(cells)));
    for (u32 word = own_thread(); word < cells * kSampleWords; word += thread_count())
      words[2 * cells * kCellWords + word] = samples[word];
    __syncthreads();
  }
  if (own_thread()) return;
  auto &kept = in_global(state->kept)->blocks[index];
  if (generation == 1) {
    kept.kernel = block.kernel;
    kept.function = block.owner;
    kept.cells = cells;
    kept.first_word = changes.first_word;
  }
  write_through(changes.generation, generation);
  __nvvm_membar_sys();
  write_through(kept.generation, u64(generation));
  write_through(changes.is_locked, 0u);
}

// Ends the launch's survey, and copies the sums that it has changed to the host.
ERRAND void __cudainstr_keep_counters(Errand errand) {
  static __attribute__((shared)) u32 changed[kMostErrandThreads / 32];
  auto *state = in_global(in_global(errand.recorder)->counters);
  u32 own_block = __nvvm_read_ptx_sreg_ctaid_x(), blocks = __nvvm_read_ptx_sreg_nctaid_x();
  if (errand.wishes && !own_block)
    for_each_key(errand, grid_id() - 1, [&](u32 key) { close_survey(in_global(errand.recorder), key); });
  u64 since = errand.key_count ? errand.first_grid : grid_id() - 1;
#pragma nounroll
  for (u32 first = 0;; first += thread_count()) {
    u32 index = (first + own_thread()) * blocks + own_block;
    bool has_changed = index < kMostKeptBlocks && state->changes[index].last_grid >= since;
    // Kernels of other streams may be adding blocks, and all the threads must agree on when to stop.
    bool has_more = __nvvm_bar0_or((first + thread_count()) * blocks < state->kept_blocks);
    u32 votes = ballot(~0u, has_changed);
    if (!lane_id()) changed[own_thread() / 32] = votes;
    __syncthreads();
#pragma nounroll
    for (u32 warp = 0; warp < thread_count() / 32; warp++)
#pragma nounroll
      for (u32 pending = changed[warp]; pending; pending &= pending - 1)
        keep_block(state, (first + 32 * warp + first_lane(pending)) * blocks + own_block);
    if (!has_more) return;
  }
}
