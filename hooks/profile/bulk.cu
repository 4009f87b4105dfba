// Counts a bulk copy. Each of its sites has a cell for each space.
#pragma once
#include "../common/bulk.h"
#include "library.cu"

// Called by one lane alone. Its costs follow from its length, since it has no gaps.
static CUDAINSTR_DEVICE __attribute__((noinline)) void count_burst(u64 token, u32 cell, u32 space, u64 start,
                                                                   u32 count, u32 size) {
  u32 ideal = packed_cost(space, size, count);
  add(FIELD(token, cell, requests), 1);
  add(FIELD(token, cell, lanes), count);
  add(FIELD(token, cell, ideal), ideal);
  u32 sectors = (start % kSectorBytes + count * size + kSectorBytes - 1) / kSectorBytes;
  if (space == kGlobal && sectors != ideal) add(FIELD(token, cell, excess), sectors - ideal);
}

extern "C" CUDAINSTR_DEVICE __attribute__((noinline)) void
__cudainstr_count_bulk(u64 token, u32 first_cell, u32 word, BULK_PARAMETERS) {
  constexpr u32 kSpaces = kTexture + 1;
  if (!token) return;
  Bulk bulk = BULK_OF_PARAMETERS;
  u32 lanes = __nvvm_activemask();
  auto count = [&](Burst burst) {
    count_burst(token, first_cell + burst.site * kSpaces + burst.space, burst.space, burst.start, burst.count,
                burst.size);
  };
  for_each_copy(lanes, bulk, [&] {
    auto count_range = [&](u32 site, u32 space, u64 start, u32 bytes) {
      for_each_burst(site, space, start, bytes, count);
      if (word && space == kGlobal) note_bytes(1u << lane_id(), word, start, bytes);
    };
    if (!for_each_range(bulk, count_range)) count({kUnfollowed, kGlobal, 0, 1, 0});
  });
}
