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

constexpr u32 kCellWords = sizeof(Cell) / sizeof(u64), kSampleWords = sizeof(CellSample) / sizeof(u64);

constexpr u32 kMaxCounterBlocks = 1 << 15, kNamedGrids = 4096;
constexpr u64 kPoolBytes = 96 << 20;

// What is known of one launch that is surveyed. hooks/profile/survey.h explains it.
constexpr u32 kSurveys = 4096, kSurveyLevels = 24, kSurveyEntries = 1 << 21, kMostProcessors = 256;
enum SurveyWish : u32 { kWantsFootprint = 1, kWantsSpecimen = 2 };

struct alignas(kLineBytes) Survey {
  u32 key, wishes;
  u32 level, is_spoiled;
  u64 head; // of the kernel's first copy
  u32 sectors[kSurveyLevels];
};

// What the shim tells the kernels that it runs around a launch, or around a replay of a graph.
struct Errand {
  struct Recorder *recorder;
  u32 wishes;
  // For a replay: its keys, and the first of its grids' numbers. A count of zero stands for the neighbouring launch.
  u32 first_key, key_count, first_grid;
};

// A block of counters, in the order of first use.
struct Changes {
  u64 last_grid;  // the highest number of a grid that has counted in it
  u32 block;      // its index in `Counters::blocks`, plus one
  u32 first_word; // in `Kept::words`
  u32 generation, is_locked;
};

// Built programs know this layout, so it grows only at its end.
struct Counters {
  u64 pool_used, is_full;
  struct alignas(16) {
    u64 key, kernel;
  } grids[kNamedGrids]; // tells a device function which kernel called it
  CounterBlock blocks[kMaxCounterBlocks];
  char pool[kPoolBytes + kMostCopies]; // used from its first aligned byte on

  Kept *kept;
  u32 most_copies, kept_blocks, kept_words;
  Changes changes[kMostKeptBlocks];
  Survey surveys[kSurveys];
  struct alignas(kLineBytes) {
    u64 key_and_level;
  } level_hints[kMostProcessors];
  u64 survey_entries[kSurveyEntries];
};

} // namespace cudainstr
