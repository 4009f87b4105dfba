// The little that the shim needs of the shared runtime, which the driver cannot show it.
#include "forwarding.h"
#include "interpose.h"

#include <cstdio>
#include <dlfcn.h>

#define IN_RUNTIME(name) ((decltype(&name))cudainstr::find_in_runtime(#name))

namespace cudainstr {

void *find_in_runtime(const char *name) {
  if (void *function = dlsym(RTLD_NEXT, name)) return function;
  // A library that was opened with RTLD_LOCAL keeps its runtime out of the global scope.
  std::string library = "libcudart.so." + std::to_string(CUDART_VERSION / 1000);
  if (void *runtime = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD))
    if (void *function = dlsym(runtime, name)) return function;
  fprintf(stderr, "cudainstr: %s lacks %s; run with the toolkit that built the program\n", library.c_str(),
          name);
  _exit(kOwnFailure);
}

void report_runtime_failure(Call &call, const char *name, cudaError_t status) {
  // The runtime refuses some launches without asking the driver.
  for (const char *launcher : {"LaunchKernel", "LaunchCooperativeKernel", "GraphLaunch", "GraphAddKernelNode"})
    if (strstr(name, launcher)) call.is_launch = true;
  call.report_failure(status, IN_RUNTIME(cudaGetErrorName)(status), IN_RUNTIME(cudaGetErrorString)(status));
}

} // namespace cudainstr

// This runs before a kernel's host stub. Once the kernel is loaded, a debugger moves breakpoints out of the stub.
EXPORT unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream) {
  using namespace cudainstr;
  static auto real = IN_RUNTIME(__cudaPushCallConfiguration);
  bool is_debugged = false;
  on_success(CUDA_SUCCESS, [&](Session &session) { is_debugged = session.collector.settings.is_debugged; });
  if (is_debugged) {
    // Freeing nothing makes the runtime set up its context.
    if (!current_context()) IN_RUNTIME(cudaFree)(nullptr);
    on_success(CUDA_SUCCESS, [](Session &session) { session.attach(); });
  }
  return real(grid, block, shared, stream);
}
