// The memory that the device hooks, the host shim and the collector share.
// src/record/wire.rs is the Rust side, and a test holds the two equal.
#pragma once
#include "../profile/counters.h"
#include "debugger.h"

namespace cudainstr {

enum Space : u32 { kGlobal, kShared, kLocal, kConstant, kTexture };

enum Op : u32 { kLoad, kStore, kAtomic };

// What a record says. Zero marks a slot that is not written yet.
enum Form : u32 {
  kStride = 1, // lane addresses are base + lane * stride
  kRows,       // the same within rows of `width` lanes, which lie a second stride apart
  kOffsets,    // followed by one biased 32-bit offset from the base per active lane
  kAddresses,  // followed by one 64-bit word per active lane
  kGridStart,  // a kernel began to run
  kVariable,   // where a variable lies in this grid
  kTaken,      // written by the collector over a record that it took out of turn
};

// A ring is an array of 32-byte slots, and a record is one header slot and its payload. Stores from the GPU
// arrive in any order and a fence per record would be slow, so no word of a record is ever zero: the
// collector takes a record once all its words are set, and zeroes them before it frees the slots.
//
//   word 0   id:44  space:3  form:3  lane stride of kRows:13  header mark:1
//   word 1   mask:32  block:32
//   word 2   base:54  warp:5  width - 1:4  1:1
//   word 3   grid:32  stride:32
//
// A payload word never has the header mark, so the records behind a hole left by a fault can be found.
struct alignas(32) Slot {
  u64 words[4];
};

constexpr u32 kIdBits = 44, kSpaceShift = 44, kFormShift = 47, kLaneStrideShift = 50, kLaneStrideBits = 13;
constexpr u32 kBaseBits = 54, kWarpShift = 54, kWidthShift = 59;
constexpr u64 kMark = 1ull << 63;
constexpr u32 kOffsetBias = 1u << 30;
// A word of kAddresses holds the low 62 bits and this bit; the header holds each lane's top two.
constexpr u64 kAddressPresent = 1ull << 62;

constexpr u32 kMaxRings = 256;

// The start of the host-mapped memory of one CUDA context. The rings follow at kRingsOffset.
struct Control {
  u32 stopped; // nobody drains any more
  struct alignas(64) Tail {
    u32 slots_freed;
    u32 idle_seconds; // in which the collector looked at the ring and found nothing
  } tails[kMaxRings];
  Stops stops;
};
constexpr u32 kRingsOffset = 32768;
static_assert(sizeof(Control) <= kRingsOffset, "the rings overlap the control block");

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
};

// The value of the device variable __cudainstr_module, one per linked module.
struct Module {
  Recorder *recorder; // null when nothing collects
  const u64 *kernels; // the sorted ids that --kernel selects; null selects all
  u32 kernel_count;
  u32 missed_grids; // grids that ran before `recorder` was set
};

} // namespace cudainstr
