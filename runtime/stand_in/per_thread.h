// The driver's copies and fills that take no stream have twins for per-thread default streams. Its header declares
// either those or the plain ones, and the stand-ins need both.
#pragma once

// The second step lets the header give `name` its version first.
#define PER_THREAD_TWIN(name) WITH_PTDS_SUFFIX(name)
#define WITH_PTDS_SUFFIX(name) name##_ptds
