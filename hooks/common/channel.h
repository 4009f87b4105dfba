// The recorder's state in device memory, which the hooks and the shim share. src/abi/channel.rs defines the records
// and the control block, which the collector sees too.
#pragma once
#include "../../abi/channel.h"
#include "../profile/counters.h"
#include "debugger.h"

namespace cudainstr {

// One atomic add on both halves reserves slots and tells whether they are free.
struct alignas(128) Cursor {
  u32 limit; // a copy of slots_freed + the ring's size, since reading the original crosses the bus
  u32 head;
};

constexpr u32 kSkippedGrids = 1024;

// The graph that is being replayed. Its grids' keys count from `first_key`, in place of their numbers.
struct alignas(16) Replay {
  u32 first_grid, grid_count, first_key, recorded;
};
constexpr u32 kFirstReplayKey = 1u << 30;

// The recorder's state in device memory, one per CUDA context. Programs that are built already know this
// layout, so it grows only at its end.
struct Recorder {
  Slot *rings;
  Control *control;
  u32 last_ring;
  u32 ring_slots;  // a power of two
  u32 spaces;      // a bit per Space to record
  u32 first_block; // --block
  u32 last_block;
  long long first_grid; // --launch, as values of %gridid
  long long last_grid;
  long long marked_grid;
  Replay replay;
  u32 skipped_grids[kSkippedGrids]; // tells device functions that --kernel left their caller out
  Cursor cursors[kMaxRings];
  StopCounts stop_counts;
  Counters *counters;
  bool selects_all; // of the launches and blocks
  u32 open_surveys;
  u32 unsampled; // the share of blocks that --sample leaves out, in parts of 2^32
};

// The value of the device variable __cudainstr_module, one per linked module.
struct Module {
  Recorder *recorder; // null when nothing collects
  const u64 *kernels; // the sorted ids that --kernel selects; null selects all
  u32 kernel_count;
  u32 missed_grids; // grids that ran before `recorder` was set
};

static_assert(__builtin_offsetof(Module, recorder) == kRecorderInModule);
static_assert(__builtin_offsetof(Recorder, rings) == kRingsInRecorder);

} // namespace cudainstr
