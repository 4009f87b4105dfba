// The counters of `profile`, in device memory.
// src/abi/counters.rs defines a cell and a sample, which the collector reads too.
//
// Each function has a block of cells for each kernel that runs it, taken from a pool when it first runs. A block
// holds many copies of its cells, since atomics on one line take 30 cycles each, and then a sample per cell.
#pragma once
#include "../../abi/counters.h"

namespace cudainstr {

struct CounterBlock {
  u64 key;
  u64 place; // the first copy's address, plus the count of copies less one
  u64 kernel, owner, cells;
};

constexpr u64 kLineBytes = 128, kMostCopies = 1024, kNoPlace = 1;
constexpr u64 whole_lines(u64 bytes) { return (bytes + kLineBytes - 1) / kLineBytes * kLineBytes; }
// After a copy's cells come the ranks of the samples, as that copy last saw them.
constexpr u64 ranks_offset(u64 cells) { return whole_lines(cells * sizeof(Cell)); }
constexpr u64 copy_bytes(u64 cells) { return ranks_offset(cells) + whole_lines(cells * sizeof(u32)); }

constexpr u32 kMaxCounterBlocks = 1 << 15, kNamedGrids = 4096;
constexpr u64 kPoolBytes = 96 << 20;

struct Counters {
  u64 pool_used, is_full;
  struct alignas(16) {
    u64 key, kernel;
  } grids[kNamedGrids]; // tells a device function which kernel called it
  CounterBlock blocks[kMaxCounterBlocks];
  char pool[kPoolBytes + kMostCopies]; // used from its first aligned byte on
};

} // namespace cudainstr
