// Decides what is loaded in the place of the program's image: itself, or what the collector makes of it.
#pragma once

#include "code.h"

namespace cudainstr {

// `image` is what the program gave the driver. If the result has a `substitute_path`, its image is to be loaded.
DeviceCode examine_image(const void *image);
DeviceCode examine_file(const char *path);

// Loads the instrumented form of an image as a module beside the program's own. If the result is null, `failure`
// says why. It needs the session's lock.
CUmodule load_substitute(std::string_view image, std::string_view hints, std::string &failure);

// Call when code is unloaded, since another library may take the place of the one that held it.
void forget_files();

} // namespace cudainstr
