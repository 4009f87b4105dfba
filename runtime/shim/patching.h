// Has Compute Sanitizer's library patch callbacks into the modules that have no hooks.
//
// The library calls back from inside the driver. No function of the driver may be called there, and the session's lock may not
// be waited for, since its holder may be waiting for the driver. A module is patched as it is loaded: patching it at a launch
// can hang.
#pragma once

#include "driver.h"

#include <optional>
#include <string>

namespace cudainstr {

struct Context;

bool is_patching();

// While one lives, the patched kernels that this thread launches are recorded. It needs the session's lock.
class RecordedLaunches {
public:
  explicit RecordedLaunches(Context &);
  ~RecordedLaunches();
};

// For a kernel that was just launched. Empty if it has callbacks, else why not. None if patching was not tried.
std::optional<std::string> why_not_patched(const std::string &symbol);

} // namespace cudainstr
