// Which failed calls are findings, and why a launch was refused.
#include "failures.h"
#include "session.h"

namespace cudainstr {

// After one of these the context is lost, and every later call fails with it too.
static bool is_sticky(int status) {
  switch (status) {
  case CUDA_ERROR_ASSERT:
  case CUDA_ERROR_ECC_UNCORRECTABLE:
  case CUDA_ERROR_HARDWARE_STACK_ERROR:
  case CUDA_ERROR_ILLEGAL_ADDRESS:
  case CUDA_ERROR_ILLEGAL_INSTRUCTION:
  case CUDA_ERROR_INVALID_ADDRESS_SPACE:
  case CUDA_ERROR_INVALID_PC:
  case CUDA_ERROR_LAUNCH_FAILED:
  case CUDA_ERROR_LAUNCH_TIMEOUT:
  case CUDA_ERROR_MISALIGNED_ADDRESS:
#if CUDA_VERSION >= 12080
  case CUDA_ERROR_CONTAINED:
  case CUDA_ERROR_TENSOR_MEMORY_LEAK:
#endif
    return true;
  default: return false;
  }
}

// The first is the answer to a query. The second is what a static destructor's calls get, whatever they ask.
static bool is_harmless(int status) {
  return status == CUDA_ERROR_NOT_READY || status == CUDA_ERROR_DEINITIALIZED;
}

// The name that the program wrote, without its version or the suffix for per-thread default streams.
static std::string as_written(const std::string &call) {
  return call.substr(0, std::min(call.find("_pt"), call.find("_v")));
}

void Call::report_failure(int status, const char *error_name, const char *error_text) {
  if (has_finding || is_harmless(status)) return;
  Session &session = Session::get();
  std::lock_guard lock(session.mutex);
  if (!session.checking.is_on()) return;
  Verdict verdict = is_launch ? kFailedLaunch : kFailedCall;
  if (is_sticky(status)) {
    bool is_new = session.faults_told.insert(status).second;
    if (!is_new) return;
    // It is no fault of a launch that meets it.
    verdict = kFailedCall;
    symbol.clear();
    cause = std::string("an earlier kernel stopped with a fault (") + error_text +
            "); the later calls that fail for this are not listed";
  }
  if (cause.empty()) cause = error_text;
  std::string text = as_written(name_) + '\n' + error_name + '\n' + symbol + '\n' + cause;
  session.collector.tell_with_caller(message::Failure{.verdict = verdict}, text);
}

void report_driver_failure(Call &call, CUresult status) {
  const char *name = nullptr;
  REAL(cuGetErrorName)(status, &name);
  call.report_failure(status, name ? name : "CUDA_ERROR_UNKNOWN", error_text(status));
}

static u64 device_limit(CUdevice_attribute attribute) {
  int limit = 0;
  REAL(cuDeviceGetAttribute)(&limit, attribute, current_device());
  return limit;
}

// Empty if the device allows each dimension of the grid and the block.
static std::string dimension_at_fault(const LaunchShape &shape) {
  struct Dimension {
    std::string name;
    u32 length;
    CUdevice_attribute limit;
  };
  const Dimension dimensions[] = {
      {"gridDim.x", shape.grid.x, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X},
      {"gridDim.y", shape.grid.y, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y},
      {"gridDim.z", shape.grid.z, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z},
      {"blockDim.x", shape.block.x, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X},
      {"blockDim.y", shape.block.y, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y},
      {"blockDim.z", shape.block.z, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z},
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
static std::string resource_at_fault(const LaunchShape &shape, const Kernel &kernel) {
  u64 threads = u64(shape.block.x) * shape.block.y * shape.block.z;
  std::string block = "a block has " + std::to_string(threads) + " threads, and ";
  u64 most_threads = device_limit(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  if (threads > most_threads) return block + "the device allows " + std::to_string(most_threads);

  CUfunction function = CUfunction(shape.kernel);
  if (!kernel.context && REAL(cuKernelGetFunction)(&function, CUkernel(shape.kernel))) return "";
  int kernel_threads = 0, static_shared = 0, dynamic_shared = 0;
  auto read = REAL(cuFuncGetAttribute);
  if (read(&kernel_threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function) ||
      read(&static_shared, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function) ||
      read(&dynamic_shared, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, function))
    return "";
  if (threads > u64(kernel_threads))
    return block + "the kernel's launch bounds or registers allow " + std::to_string(kernel_threads);
  if (shape.shared_bytes <= size_t(dynamic_shared)) return "";

  std::string shared =
      "it asks for " + std::to_string(shape.shared_bytes) + " bytes of dynamic shared memory, and ";
  u64 most_shared = device_limit(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) - static_shared;
  if (shape.shared_bytes > most_shared)
    return shared + "the device has room for " + std::to_string(most_shared);
  return shared + "the kernel may have " + std::to_string(dynamic_shared) +
         "; raise cudaFuncAttributeMaxDynamicSharedMemorySize with cudaFuncSetAttribute";
}

// CUDA says "invalid argument" for most mistakes in a launch. Empty if no more can be said than it does.
static std::string cause_of_refusal(CUresult status, const LaunchShape &shape, const Kernel &kernel) {
  // Only these show that the device works and the kernel loads.
  if (status != CUDA_ERROR_INVALID_VALUE && status != CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES) return "";
  Unnoticed unnoticed;
  std::string cause = dimension_at_fault(shape);
  return cause.empty() ? resource_at_fault(shape, kernel) : cause;
}

CUresult explain_launch(CUresult status, const LaunchShape *shape) {
  if (status == CUDA_SUCCESS) return status;
  Call &call = *Call::current;
  call.is_launch = true;
  Session &session = Session::get();
  std::lock_guard lock(session.mutex);
  if (!shape || !session.checking.is_on()) return status;
  if (const Kernel *kernel = session.code.known_kernel(shape->kernel)) {
    call.symbol = kernel->symbol;
    call.cause = cause_of_refusal(status, *shape, *kernel);
  }
  return status;
}

} // namespace cudainstr
