// What the hooks count for a debugger. src/abi/debugger.rs defines its stops, and the log of reaching them.
#pragma once
#include "../../abi/debugger.h"

namespace cudainstr {

// In device memory, since atomics may not reach the host's.
struct StopCounts {
  u32 is_debugged;
  u32 hits;
  u32 occurrences[256]; // by a stop's number
};

} // namespace cudainstr
