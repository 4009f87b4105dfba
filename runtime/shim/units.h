// Learns from the collector which of the program's fat binaries cudainstr built.
//
// The answer is needed while a fat binary is registered, which is before main. A process that never uses CUDA must
// leave no recording, and one that forks first must leave that to its child. So the question has a connection of
// its own. It covers a whole executable or library, whose fat binaries are registered one after another.
#pragma once

#include "../../abi/message.h"
#include "../common/images.h"

#include <string>
#include <vector>

namespace cudainstr {

class UnitFinder {
public:
  // Empty if cudainstr did not build the fat binary, or if there is no collector.
  std::vector<message::FoundUnit> units_in(const void *wrapper);
  // Call when a library is closed, since another may take its place.
  void forget() { image_.reset(); }

  // Why files could not be read. They wait here until there is a recording.
  std::vector<std::string> problems;

private:
  void ask_about(const LoadedImage &);

  // The last that was asked about, and its units.
  std::optional<LoadedImage> image_;
  std::vector<message::FoundUnit> units_;
};

} // namespace cudainstr
