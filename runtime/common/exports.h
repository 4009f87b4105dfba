// What all the libraries in the user's process share.
#pragma once

#include "../../abi/framing.h"

namespace cudainstr {

// The status with which cudainstr says that it has failed itself.
constexpr int kOwnFailure = 125;

} // namespace cudainstr

#define EXPORT extern "C" __attribute__((visibility("default")))

// Takes the brackets off a list that a macro got as one argument.
#define UNPACK(...) __VA_ARGS__
