// The little that the shim needs of the shared runtime, which the driver cannot show it.
#include "forwarding.h"
#include "interpose.h"

#define IN_RUNTIME(name) ((decltype(&name))cudainstr::find_in_library("libcudart", #name))

namespace cudainstr {

void report_runtime_failure(Call &call, const char *name, cudaError_t status) {
  // The runtime refuses some launches without asking the driver.
  for (const char *launcher :
       {"LaunchKernel", "LaunchCooperativeKernel", "GraphLaunch", "GraphAddKernelNode"})
    if (strstr(name, launcher)) call.is_launch = true;
  call.report_failure(status, IN_RUNTIME(cudaGetErrorName)(status), IN_RUNTIME(cudaGetErrorString)(status));
}

void report_late_free(const char *name, void *address) {
  if (!address || !strstr(name, "cudaFree")) return;
  on_success(CUDA_SUCCESS, [&](Session &session) {
    session.collector.tell_with_caller(message::Free{.address = u64(address)});
  });
}

// One kernel of each registered fat binary. It needs the session's lock.
static std::map<void **, const void *> &first_stubs() {
  static auto *stubs = new std::map<void **, const void *>;
  return *stubs;
}

// The runtime loads a fat binary when one of its kernels is first asked about.
static void load_for_debugger() {
  Session &session = Session::get();
  std::unique_lock lock(session.mutex);
  if (!session.collector.is_listening() || !session.collector.settings.is_debugged) return;
  std::map<void **, const void *> stubs = first_stubs();
  lock.unlock();
  cudaError_t error_before = IN_RUNTIME(cudaPeekAtLastError)();
  cudaFuncAttributes unused;
  for (auto [handle, stub] : stubs) IN_RUNTIME(cudaFuncGetAttributes)(&unused, stub);
  if (error_before == cudaSuccess) IN_RUNTIME(cudaGetLastError)();
  lock.lock();
  session.attach();
}

} // namespace cudainstr

EXPORT void __cudaRegisterFunction(void **handle, const char *stub, char *device_function, const char *symbol,
                                   int limit, uint3 *tid, uint3 *bid, dim3 *block, dim3 *grid,
                                   int *warp_size) {
  static auto real = IN_RUNTIME(__cudaRegisterFunction);
  real(handle, stub, device_function, symbol, limit, tid, bid, block, grid, warp_size);
  std::lock_guard lock(cudainstr::Session::get().mutex);
  cudainstr::first_stubs().try_emplace(handle, stub);
}

EXPORT void __cudaUnregisterFatBinary(void **handle) {
  static auto real = IN_RUNTIME(__cudaUnregisterFatBinary);
  {
    std::lock_guard lock(cudainstr::Session::get().mutex);
    cudainstr::first_stubs().erase(handle);
  }
  real(handle);
}

// This runs before a kernel's host stub. Once the kernel is loaded, a debugger moves breakpoints out of the stub.
EXPORT unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream) {
  static auto real = IN_RUNTIME(__cudaPushCallConfiguration);
  cudainstr::load_for_debugger();
  return real(grid, block, shared, stream);
}
