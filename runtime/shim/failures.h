// Telling `check` of the runtime's calls that fail. Nothing here changes a result, or the thread's last error.
#pragma once

#include "../common/runtime.h"

namespace cudainstr {

// Whether the call that this thread is in has given a finding already, which says more than its status would.
inline thread_local bool call_has_finding = false;

void report_failed_call(const char *call, cudaError_t status);

// What a launch asked for.
struct LaunchShape {
  const void *kernel;
  dim3 grid, block;
  size_t shared_bytes;
};

// `shape` is null if the call names no single kernel, as for a graph.
void report_failed_launch(const char *call, cudaError_t status, const LaunchShape *shape);

// Makes one of the program's calls, and reports it if it fails.
template <class Call> cudaError_t watch(const char *name, Call call) {
  call_has_finding = false;
  cudaError_t status = call();
  if (status != cudaSuccess && !call_has_finding) report_failed_call(name, status);
  return status;
}

// Returns the status of a launch, and reports it if it is a failure.
inline cudaError_t watch_launch(const char *name, cudaError_t status, const LaunchShape *shape) {
  if (status != cudaSuccess) report_failed_launch(name, status, shape);
  return status;
}

} // namespace cudainstr
