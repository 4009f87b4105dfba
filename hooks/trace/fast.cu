// The hooks of tracing that are inlined.
//
// Each function starts with a call to an `enter` hook, and hands the token that it returns to the others:
// the grid's key in the low half, and a bit per space to record in the high half.
#pragma once
#include "../common/ring.h"

using namespace cudainstr;

extern "C" {
CUDAINSTR_DEVICE bool __cudainstr_kernel_selected(u64 kernel);
CUDAINSTR_DEVICE void __cudainstr_start_grid(u64 kernel, bool recorded);
CUDAINSTR_DEVICE void __cudainstr_announce(u32 grid, u64 tag, u64 address, u32 *announced);
}

CUDAINSTR_INLINE bool wants(u64 token, u32 space) { return token >> (32 + space) & 1; }

CUDAINSTR_INLINE bool grid_in_window() {
  if (is_replayed()) return recorder()->replay.recorded;
  return grid_id() >= recorder()->first_grid && grid_id() <= recorder()->last_grid;
}

CUDAINSTR_INLINE u64 token_if(bool recorded) {
  auto *state = recorder();
  bool block_selected = block_in_grid() >= state->first_block && block_in_grid() <= state->last_block;
  // Multiples of the golden ratio lie evenly and have no period, so no row or column of a grid is favoured.
  bool is_sampled = u32(block_in_grid()) * 0x9e3779b9 <= ~state->unsampled;
  return recorded && block_selected && is_sampled ? grid_key() | u64(state->spaces) << 32 : 0;
}

extern "C" CUDAINSTR_DEVICE u64 __cudainstr_enter_kernel(u64 kernel) {
  u32 lanes = __nvvm_activemask();
  bool attached = recorder();
  bool recorded =
      attached && grid_in_window() && (!__cudainstr_module.kernels || __cudainstr_kernel_selected(kernel));
  if (block_in_grid() == 0 && thread_in_block() == 0) __cudainstr_start_grid(kernel, recorded);
  __nvvm_bar_warp_sync(lanes);
  return attached ? token_if(recorded) : 0;
}

extern "C" CUDAINSTR_DEVICE u32 __cudainstr_is_grid_selected() {
  u32 grid = grid_key();
  return grid_in_window() && recorder()->skipped_grids[grid % kSkippedGrids] != grid;
}

extern "C" CUDAINSTR_DEVICE u64 __cudainstr_enter_function() {
  return recorder() ? token_if(__cudainstr_is_grid_selected()) : 0;
}

// Tells the collector where a variable lies, once per grid. `announced` holds the last grid that did.
extern "C" CUDAINSTR_DEVICE void __cudainstr_variable(u64 token, u64 variable, u32 space, u64 address,
                                                      u32 *announced) {
  u32 lanes = __nvvm_activemask();
  if (wants(token, space) && *announced != u32(token) && lane_id() == first_lane(lanes))
    __cudainstr_announce(token, make_tag(variable, space), address, announced);
  __nvvm_bar_warp_sync(lanes);
}

// Runs before an access. `address` counts from the start of `space`.
extern "C" CUDAINSTR_DEVICE void __cudainstr_access(u64 token, u64 site, u32 space, u64 address) {
  u32 lanes = __nvvm_activemask();
  u32 mask = ballot(lanes, wants(token, space));
  if (wants(token, space)) record_request(mask, token, make_tag(site, space), address);
  // The access must find the warp as whole as it would have been without the hook.
  __nvvm_bar_warp_sync(lanes);
}
