// Device code as a program hands it over, and questions to the collector about it.
//
// A process that loads code but never uses it must leave no recording, and one that forks first must leave that to
// its child. So each question has a connection of its own.
#pragma once

#include "../../abi/message.h"
#include "../common/socket.h"

#include <string_view>
#include <vector>

namespace cudainstr {

// The fat binary, cubin or PTX text that starts here. If it is damaged, some of the result may not be readable.
std::string_view whole_image(const void *start);

// Empty if the file cannot be read.
std::string_view map_file(const char *path);
void unmap_file(std::string_view);

// Sends a message that has no body, and whose text is these parts. The answer is of no kind if that fails.
Message ask_once(u32 kind, const std::vector<std::string_view> &parts);

// The same, with each part after its length.
Message ask_about(u32 kind, const std::vector<std::string_view> &parts);

// Tells the collector where to look for the PTX of an image that a compiler or a linker has made.
void tell_inputs(std::string_view image, const std::vector<std::string_view> &inputs);

} // namespace cudainstr
