// The stand-in CUDA runtime of the CPU device.
//
// Like NVIDIA's, it does its work through the public functions of the driver, where the shim sees it. The functions
// that are not defined here stop the run with their name.
#pragma once

#include "../../common/exports.h"
#include "../errors.h"

#pragma GCC visibility push(default)
#include "../../common/runtime.h"
#include <cuda.h>
// Their header is a package of its own, which a toolkit may lack.
extern "C" cudaError_t cudaProfilerStart(), cudaProfilerStop();
#pragma GCC visibility pop

#include <optional>

#if CUDART_VERSION < 12030
constexpr cudaError_t cudaErrorLossyQuery = cudaError_t(402);
#endif

namespace cudainstr::cpu {

// Every call returns through this, which keeps the thread's last error.
cudaError_t result(cudaError_t status = cudaSuccess);
inline cudaError_t result(CUresult status) { return result(cudaError_t(status)); }

// Gives this thread the first device's primary context, unless it has one.
CUcontext use_context();
// Null if there is no such device.
CUcontext primary_context(int ordinal);

// Null if the program did not register it.
CUfunction find_kernel(const void *stub);
// The stub of a kernel that `find_kernel` gave.
const void *stub_of(CUfunction);

struct Variable {
  char *address;
  size_t bytes;
};
std::optional<Variable> find_variable(const void *shadow);

// Fails if the copy's direction or pitch is not valid.
cudaError_t translate(const cudaMemcpy3DParms &, CUDA_MEMCPY3D &);
cudaMemcpy3DParms rows_to_copy(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
                               size_t height, cudaMemcpyKind);

inline cudaStream_t per_thread(cudaStream_t stream) { return stream ? stream : cudaStreamPerThread; }

} // namespace cudainstr::cpu

using namespace cudainstr;
using namespace cudainstr::cpu;

// Makes a call to the driver that needs a context.
#define IN_CONTEXT(call) (use_context(), result(call))

// Defines the twin for per-thread default streams of a function whose last parameter is its stream.
#define PER_THREAD(name, parameters, arguments)                                                              \
  EXPORT cudaError_t name##_ptsz(UNPACK parameters, cudaStream_t stream) {                                   \
    return name(UNPACK arguments, per_thread(stream));                                                       \
  }

// The same for a function whose first parameter is its stream.
#define PER_THREAD_FIRST(name, parameters, arguments)                                                        \
  EXPORT cudaError_t name##_ptsz(cudaStream_t stream, UNPACK parameters) {                                   \
    return name(per_thread(stream), UNPACK arguments);                                                       \
  }
