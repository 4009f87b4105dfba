// What the callbacks do for `run` and for `profile`.
#pragma once
#include "../common/library.cu"
#include "table.h"

namespace cudainstr {

struct Tracing {
  CUDAINSTR_INLINE void start_grid(Table *kernel) { __cudainstr_start_grid(kernel->id, grid_in_window()); }

  CUDAINSTR_INLINE void note(Table *kernel, u32 site, u32 space, u64 address) {
    __cudainstr_access(token_if(grid_in_window()), kernel->id + site, space, address);
  }
};

struct Profiling {
  CUDAINSTR_INLINE u32 cells_of(Table *kernel) { return kernel->site_count + 1; }

  CUDAINSTR_INLINE void start_grid(Table *kernel) {
    __cudainstr_find_counters(kernel->id, kernel->id, cells_of(kernel), (u64 *)&kernel->counters);
  }

  CUDAINSTR_INLINE void note(Table *kernel, u32 index, u32 space, u64 address) {
    if (!is_counting()) return;
    u32 lanes = __nvvm_activemask(), cells = cells_of(kernel);
    u64 place = from_lane(lanes, kernel->counters, first_lane(lanes));
    if (!place) {
      place = find_place(lanes, kernel->id, kernel->id, cells, kMostCopies);
      if (place == kNoPlace || !token_if(true)) return;
      if (recorder()->selects_all) kernel->counters = place;
    }
    u64 token = own_copy(place, cells);
    __cudainstr_count_execution(token, index + 1);
    __nvvm_bar_warp_sync(lanes);
    Site *site = sites_of(kernel) + index;
    u32 cell = index + 1, op = site->op, size = site->size;
    if (!size) return;
    if (space == kGlobal && size <= 16)
      __cudainstr_count_global(token, cell, cells, op, size, lanes, address, 0, 0, 0, false);
    else
      __cudainstr_count_cost(token, cell, cells, space, op, size, lanes, address, 0, 0);
  }
};

// Gives either of those what library.cu needs of a mode.
template <class Mode> struct Recording : Mode {
  CUDAINSTR_INLINE void start_thread(Table *) {}

  CUDAINSTR_INLINE void note_unpatched(Table *kernel) { Mode::note(kernel, kUnpatchedSite, kGlobal, 0); }

  CUDAINSTR_INLINE void access(Table *kernel, const PatchedAccess &access) {
    connect(kernel);
    Mode::note(kernel, find_site(kernel, access), access.space, access.address);
  }
};

} // namespace cudainstr
