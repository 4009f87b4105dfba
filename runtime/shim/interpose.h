// Defining the driver's functions again, with something done around the real call.
#pragma once

#include "failures.h"
#include "session.h"

// Defines `name`, and its twin for per-thread default streams. In the body, `real` is the driver's function, and
// `resolve` gives the stream that a handle stands for. A name is written with its version.
#define INTERPOSE_STREAMED(name, suffix, parameters, ...)                                                    \
  INTERPOSE_AS(name, CUstream(nullptr), watch, parameters, __VA_ARGS__)                                      \
  INTERPOSE_AS(name##suffix, CU_STREAM_PER_THREAD, watch, parameters, __VA_ARGS__)

#define INTERPOSE(name, parameters, ...) INTERPOSE_AS(name, CUstream(nullptr), watch, parameters, __VA_ARGS__)

// For a function with which runtimes probe, so that its failure says nothing about the program.
#define INTERPOSE_PROBE(name, parameters, ...)                                                               \
  INTERPOSE_AS(name, CUstream(nullptr), unwatched, parameters, __VA_ARGS__)

#define INTERPOSE_AS(name, default_stream, make_call, parameters, ...)                                       \
  EXPORT CUresult name parameters {                                                                          \
    auto real = REAL(name);                                                                                  \
    [[maybe_unused]] auto resolve = [](CUstream stream) { return stream ? stream : default_stream; };        \
    return make_call(#name, [&] { return __VA_ARGS__; });                                                    \
  }                                                                                                          \
  HAND_OUT(name)

namespace cudainstr {

// Work given to a stream that is being captured does not run now.
inline bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (stream && stream != CU_STREAM_LEGACY) REAL(cuStreamIsCapturing)(stream, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

// Tells streams apart. A destroyed stream's handle is used again, but its id is not.
inline u64 stream_identity(CUstream stream) {
  u64 id = 0;
  if (!stream || stream == CU_STREAM_LEGACY || REAL(cuStreamGetId)(stream, &id)) return 0;
  return id + 1;
}

// Runs `report` with the session locked, if the call succeeded and a collector listens.
template <class Report> CUresult on_success(CUresult status, Report report) {
  if (status != CUDA_SUCCESS) return status;
  Session &session = Session::get();
  std::lock_guard lock(session.mutex);
  if (session.collector.is_listening()) report(session);
  return status;
}

// Returns what `use` does, which runs with the session locked if `check` is on, and else `otherwise`.
template <class Result, class Use> Result if_checking(Result otherwise, Use use) {
  Session &session = Session::get();
  std::lock_guard lock(session.mutex);
  return session.checking.is_on() ? use(session.checking) : otherwise;
}

} // namespace cudainstr
