// Which failed calls are findings, and why a launch was refused.
#include "failures.h"
#include "session.h"

namespace cudainstr {

// After one of these the context is lost, and every later call fails with it too.
static bool is_sticky(cudaError_t status) {
  switch (status) {
  case cudaErrorAssert:
  case cudaErrorECCUncorrectable:
  case cudaErrorHardwareStackError:
  case cudaErrorIllegalAddress:
  case cudaErrorIllegalInstruction:
  case cudaErrorInvalidAddressSpace:
  case cudaErrorInvalidPc:
  case cudaErrorLaunchFailure:
  case cudaErrorLaunchTimeout:
  case cudaErrorMisalignedAddress:
#if CUDART_VERSION >= 12080
  case cudaErrorContained:
  case cudaErrorTensorMemoryLeak:
#endif
    return true;
  default: return false;
  }
}

// The first is the answer to a query. The second is what a static destructor's calls get, whatever they ask.
static bool is_harmless(cudaError_t status) {
  return status == cudaErrorNotReady || status == cudaErrorCudartUnloading;
}

// The name that the program wrote, without the suffix for per-thread default streams.
static std::string as_written(const std::string &call) { return call.substr(0, call.find("_pt")); }

// An empty `cause` stands for the runtime's own words.
static void tell_failure(Verdict verdict, const char *call, cudaError_t status, const std::string &symbol,
                         std::string cause) {
  if (cause.empty()) cause = REAL(cudaGetErrorString)(status);
  std::string text = as_written(call) + '\n' + REAL(cudaGetErrorName)(status) + '\n' + symbol + '\n' + cause;
  Session::get().collector.tell_with_caller(message::Failure{.verdict = verdict}, text);
}

void report_failed_call(const char *call, cudaError_t status) {
  if (is_harmless(status)) return;
  Session &session = Session::get();
  std::lock_guard lock(session.mutex);
  if (!session.checking.is_on()) return;
  std::string cause;
  if (is_sticky(status)) {
    bool is_new = session.faults_told.insert(status).second;
    if (!is_new) return;
    cause = std::string("an earlier kernel stopped with a fault (") + REAL(cudaGetErrorString)(status) +
            "); the later calls that fail for this are not listed";
  }
  tell_failure(kFailedCall, call, status, "", cause);
}

static u64 device_limit(cudaDeviceAttr attribute) {
  int limit = 0;
  REAL(cudaDeviceGetAttribute)(&limit, attribute, current_device());
  return limit;
}

// Empty if the device allows each dimension of the grid and the block.
static std::string dimension_at_fault(const LaunchShape &shape) {
  struct Dimension {
    std::string name;
    u32 length;
    cudaDeviceAttr limit;
  };
  const Dimension dimensions[] = {
      {"gridDim.x", shape.grid.x, cudaDevAttrMaxGridDimX},
      {"gridDim.y", shape.grid.y, cudaDevAttrMaxGridDimY},
      {"gridDim.z", shape.grid.z, cudaDevAttrMaxGridDimZ},
      {"blockDim.x", shape.block.x, cudaDevAttrMaxBlockDimX},
      {"blockDim.y", shape.block.y, cudaDevAttrMaxBlockDimY},
      {"blockDim.z", shape.block.z, cudaDevAttrMaxBlockDimZ},
  };
  for (const Dimension &dimension : dimensions) {
    if (dimension.length == 0) return dimension.name + " is 0";
    u64 limit = device_limit(dimension.limit);
    if (dimension.length > limit)
      return dimension.name + " is " + std::to_string(dimension.length) + ", and the device allows " +
             std::to_string(limit);
  }
  return "";
}

// Empty if a block needs no more than the device and the kernel allow.
static std::string resource_at_fault(const LaunchShape &shape, const void *stub) {
  u64 threads = u64(shape.block.x) * shape.block.y * shape.block.z;
  std::string block = "a block has " + std::to_string(threads) + " threads, and ";
  u64 most_threads = device_limit(cudaDevAttrMaxThreadsPerBlock);
  if (threads > most_threads) return block + "the device allows " + std::to_string(most_threads);

  cudaFuncAttributes kernel = {};
  if (REAL(cudaFuncGetAttributes)(&kernel, stub) != cudaSuccess) return "";
  if (threads > u64(kernel.maxThreadsPerBlock))
    return block + "the kernel's launch bounds or registers allow " +
           std::to_string(kernel.maxThreadsPerBlock);
  if (shape.shared_bytes <= size_t(kernel.maxDynamicSharedSizeBytes)) return "";

  std::string shared =
      "it asks for " + std::to_string(shape.shared_bytes) + " bytes of dynamic shared memory, and ";
  u64 most_shared = device_limit(cudaDevAttrMaxSharedMemoryPerBlockOptin) - kernel.sharedSizeBytes;
  if (shape.shared_bytes > most_shared)
    return shared + "the device has room for " + std::to_string(most_shared);
  return shared + "the kernel may have " + std::to_string(kernel.maxDynamicSharedSizeBytes) +
         "; raise cudaFuncAttributeMaxDynamicSharedMemorySize with cudaFuncSetAttribute";
}

// The runtime says "invalid argument" for most mistakes in a launch. Empty if no more can be said than it does.
static std::string cause_of_refusal(cudaError_t status, const LaunchShape &shape, const void *stub) {
  // Only these show that the device works and the kernel loads. A query that failed would replace the
  // program's last error.
  bool is_about_shape = status == cudaErrorInvalidValue || status == cudaErrorInvalidConfiguration ||
                        status == cudaErrorLaunchOutOfResources;
  if (!is_about_shape) return "";
  Unnoticed unnoticed;
  std::string cause = dimension_at_fault(shape);
  return cause.empty() ? resource_at_fault(shape, stub) : cause;
}

void report_failed_launch(const char *call, cudaError_t status, const LaunchShape *shape) {
  // These are no fault of the launch, and are judged as for any other call.
  if (is_sticky(status) || is_harmless(status)) return;
  Session &session = Session::get();
  std::lock_guard lock(session.mutex);
  if (!session.checking.is_on()) return;
  std::string symbol, cause;
  auto known = shape ? session.kernels.find(shape->kernel) : session.kernels.end();
  if (known != session.kernels.end()) {
    symbol = known->second.symbol;
    cause = cause_of_refusal(status, *shape, known->second.stub);
  }
  tell_failure(kFailedLaunch, call, status, symbol, cause);
  call_has_finding = true;
}

} // namespace cudainstr
