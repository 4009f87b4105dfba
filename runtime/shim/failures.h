// Telling `check` of the calls that fail. Nothing here changes a result.
//
// A failure is told once, by the outermost function that the shim sees: the shared runtime's if the program called
// that, and else the driver's.
#pragma once

#include "driver.h"

#include <string>

namespace cudainstr {

// What a launch asked for.
struct LaunchShape {
  const void *kernel; // a CUfunction or a CUkernel
  Dimensions grid, block;
  size_t shared_bytes;
  // Null if they are given in another way, or are not kept.
  void **arguments = nullptr;
  // It may start before the kernel before it has ended.
  bool is_dependent = false;
};

// One of the program's calls, while it lasts.
class Call {
public:
  explicit Call(const char *name) : name_(name), outer_(current) { current = this; }
  ~Call() { current = outer_; }

  // The runtime and the driver agree on the numbers of their errors, but not on the words.
  void report_failure(int status, const char *error_name, const char *error_text);

  static inline thread_local Call *current = nullptr;

  // It has given a finding already, which says more than its status would.
  bool has_finding = false;
  bool is_launch = false;
  // Of a refused launch, where they are known.
  std::string symbol, cause;

private:
  const char *name_;
  Call *outer_;
};

void report_driver_failure(Call &, CUresult);

// Makes a call to the driver for the program, and reports it if it fails.
template <class Make> CUresult watch(const char *name, Make make) {
  if (Call::current) return make();
  Call call(name);
  CUresult status = make();
  if (status != CUDA_SUCCESS) report_driver_failure(call, status);
  return status;
}

template <class Make> CUresult unwatched(const char *, Make make) { return make(); }

// Returns the status of a launch, and notes why if it is a failure. `shape` is null if the call names no single
// kernel, as for a graph.
CUresult explain_launch(CUresult status, const LaunchShape *shape);

} // namespace cudainstr
