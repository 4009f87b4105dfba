// Has the collector instrument the images that cudainstr did not build.
#pragma once

#include "../../abi/message.h"
#include "../common/images.h"

#include <string>

namespace cudainstr {

// An instrumented image, mapped for good, that is loaded in the original's place.
struct Substitute {
  std::string path;
  const void *start = nullptr; // null if there is none
  size_t bytes = 0;
  message::Substitute facts = {};
  std::string why_none;
};

// It has a connection of its own, so a process that loads code and never uses it leaves no recording.
Substitute substitute_for_fatbin(const void *fatbin);

} // namespace cudainstr
