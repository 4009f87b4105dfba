// The stops that a debugger asks for, and the hooks' log of reaching them.
// src/record/stops.rs is the Rust side, and a test holds the two equal.
#pragma once

namespace cudainstr {

using u32 = unsigned;
using u64 = unsigned long long;

constexpr u32 kMaxStops = 16, kMaxHits = 128, kFirstFindingOp = 3;
// In a field of a stop: it does not matter.
constexpr u64 kAny = ~0ull;

// An access stops if it meets every field.
struct Stop {
  u64 number; // zero if the slot is free
  u64 start, end;
  u64 spaces, ops; // a bit for each
  u64 place;       // a hash of the file's name, and the line
  u64 first_grid, last_grid;
  u64 block, thread;
  u64 occurrence; // only this one of the accesses that meet the rest, counted from 1
  u64 launch;     // the shim sets the grids when the host makes this launch
};

struct Hit {
  u64 serial; // counts from 1, and is written last
  u64 number, grid, block, thread, address, op, size;
};

struct Stops {
  u64 slots_used;
  u64 shared_window, local_window; // the generic addresses at which those spaces start
  Stop slots[kMaxStops];
  Hit hits[kMaxHits];
};

// In device memory, since atomics may not reach the host's.
struct StopCounts {
  u32 is_debugged;
  u32 hits;
  u32 occurrences[256]; // by a stop's number
};

} // namespace cudainstr
