// Triton's kernels stay as the program loaded them, and an instrumented twin is launched in their place.
//
// Frameworks choose among kernels by their registers and their times, and so must see the originals. A twin is made
// when it is first needed, so a kernel that is only tried out or warmed up costs nothing. This works only for code
// without variables, whose two copies have no state to disagree on.
#pragma once

#include "code.h"

namespace cudainstr {

// While Python loads such a kernel on this thread: what it knows of it, as `message::Load` takes that.
inline thread_local const char *hints_of_loading = nullptr;

// The kernel to launch in place of this one, which is itself if there is none. It needs the session's lock.
CUfunction twin_of(CUfunction);

} // namespace cudainstr
