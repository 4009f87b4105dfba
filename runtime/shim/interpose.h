// Defining the runtime's functions again, with something done around the real call.
#pragma once

#include "failures.h"
#include "session.h"

// Defines `name`, and its twin for per-thread default streams. In the body, `real` is the runtime's function,
// `called` is its name, and `resolve` gives the stream that a handle stands for.
#define INTERPOSE_STREAMED(name, suffix, parameters, ...)                                                    \
  INTERPOSE_AS(name, cudaStream_t(nullptr), parameters, __VA_ARGS__)                                         \
  INTERPOSE_AS(name##suffix, cudaStreamPerThread, parameters, __VA_ARGS__)

#define INTERPOSE(name, parameters, ...) INTERPOSE_AS(name, cudaStream_t(nullptr), parameters, __VA_ARGS__)

#define INTERPOSE_AS(name, default_stream, parameters, ...)                                                  \
  EXPORT cudaError_t name parameters {                                                                       \
    auto real = REAL(name);                                                                                  \
    [[maybe_unused]] auto resolve = [](cudaStream_t stream) { return stream ? stream : default_stream; };    \
    const char *called = #name;                                                                              \
    return watch(called, [&] { return __VA_ARGS__; });                                                       \
  }

namespace cudainstr {

// Work given to a stream that is being captured does not run now.
inline bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  if (stream && stream != cudaStreamLegacy) REAL(cudaStreamIsCapturing)(stream, &status);
  return status != cudaStreamCaptureStatusNone;
}

// Tells streams apart. A destroyed stream's handle is used again, but its id is not.
inline u64 stream_identity(cudaStream_t stream) {
  u64 id = 0;
  if (!stream || stream == cudaStreamLegacy || REAL(cudaStreamGetId)(stream, &id)) return 0;
  return id + 1;
}

// Fails as the runtime does with a bad pointer, so that cudaGetLastError says so too.
inline cudaError_t refuse() {
  REAL(cudaFree)((void *)1);
  return cudaErrorInvalidValue;
}

// Runs `report` with the session locked, if the call succeeded and a collector listens.
template <class Report> cudaError_t on_success(cudaError_t status, Report report) {
  if (status != cudaSuccess) return status;
  Session &session = Session::get();
  std::lock_guard lock(session.mutex);
  if (session.collector.is_listening()) report(session);
  return status;
}

} // namespace cudainstr
