// The runtime's functions that register and launch device code.
#include "interpose.h"

#include <sys/mman.h>

using namespace cudainstr;

EXPORT void **__cudaRegisterFatBinary(void *wrapper) {
  Session &session = Session::get();
  std::unique_lock lock(session.mutex);
  DeviceCode *code = session.choose_code(wrapper);
  lock.unlock();
  void **handle = REAL(__cudaRegisterFatBinary)((void *)code->wrapper);
  lock.lock();
  session.add_module(handle, code);
  return handle;
}

EXPORT void __cudaUnregisterFatBinary(void **handle) {
  {
    std::lock_guard lock(Session::get().mutex);
    Session::get().remove_module(handle);
  }
  REAL(__cudaUnregisterFatBinary)(handle);
}

EXPORT void __cudaRegisterFunction(void **handle, const char *stub, char *device_function, const char *symbol,
                                   int limit, uint3 *tid, uint3 *bid, dim3 *block, dim3 *grid,
                                   int *warp_size) {
  REAL(__cudaRegisterFunction)(handle, stub, device_function, symbol, limit, tid, bid, block, grid,
                               warp_size);
  Session &session = Session::get();
  std::lock_guard lock(session.mutex);
  auto code = session.modules.find(handle);
  if (code != session.modules.end()) session.kernels.try_emplace(stub, Kernel{code->second, symbol, stub});
}

EXPORT void __cudaRegisterVar(void **handle, char *shadow, char *device_address, const char *symbol,
                              int external, size_t size, int constant, int global) {
  REAL(__cudaRegisterVar)(handle, shadow, device_address, symbol, external, size, constant, global);
  std::lock_guard lock(Session::get().mutex);
  Session::get().variables[shadow] = symbol;
  if (auto code = Session::get().modules.find(handle);
      code != Session::get().modules.end() && !constant && !external)
    code->second->variables.push_back({shadow, symbol, size, nullptr});
}

EXPORT void __cudaRegisterManagedVar(void **handle, void **pointer, char *device_address, const char *symbol,
                                     int external, size_t size, int constant, int global) {
  REAL(__cudaRegisterManagedVar)(handle, pointer, device_address, symbol, external, size, constant, global);
  std::lock_guard lock(Session::get().mutex);
  if (auto code = Session::get().modules.find(handle); code != Session::get().modules.end())
    code->second->variables.push_back({pointer, symbol, size, handle});
}

// Code from nvcc launches by handle, so a handle becomes another name for its kernel.
static cudaError_t alias_kernel(cudaError_t status, const cudaKernel_t *handle, const void *stub) {
  return on_success(status, [&](Session &session) {
    auto kernel = session.kernels.find(stub);
    if (kernel != session.kernels.end()) session.kernels.insert_or_assign(*handle, Kernel(kernel->second));
  });
}

INTERPOSE(__cudaGetKernel, (cudaKernel_t * handle, const void *stub),
          alias_kernel(real(handle, stub), handle, stub))
INTERPOSE(cudaGetKernel, (cudaKernel_t * handle, const void *stub),
          alias_kernel(real(handle, stub), handle, stub))

// This runs before a kernel's host stub. Once the kernel is loaded, a debugger moves breakpoints out of the stub.
EXPORT unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream) {
  on_success(cudaSuccess, [](Session &session) {
    if (session.collector.settings.is_debugged) session.attach();
  });
  return REAL(__cudaPushCallConfiguration)(grid, block, shared, stream);
}

// The lock is held across the call, so that the collector hears of launches in the order of their grid numbers.
template <class Call>
static cudaError_t record_launch(const LaunchShape &shape, cudaStream_t stream, Call call) {
  Session &session = Session::get();
  std::unique_lock lock(session.mutex);
  if (!session.collector.is_listening()) {
    lock.unlock();
    return call();
  }
  Context &context = session.attach();
  if (is_capturing(stream)) return call();
  session.before_launch(context);
  std::vector<Stop *> stops = session.stops_in_next(context, 1);
  for (Stop *stop : stops) {
    stop->first_grid = session.next_grid(context);
    stop->last_grid = kFirstReplayKey - 1;
  }
  cudaError_t status = call();
  if (status == cudaSuccess) session.after_launch(context, shape, stream_identity(stream));
  for (Stop *stop : stops) stop->last_grid = session.next_grid(context);
  return status;
}

template <class Call>
static cudaError_t launch(const char *called, LaunchShape shape, cudaStream_t stream, Call call) {
  return watch_launch(called, record_launch(shape, stream, call), &shape);
}

#define INTERPOSE_LAUNCH(name, Function)                                                                     \
  INTERPOSE_STREAMED(                                                                                        \
      name, _ptsz,                                                                                           \
      (Function kernel, dim3 grid, dim3 block, void **arguments, size_t shared, cudaStream_t stream),        \
      launch(called, {kernel, grid, block, shared}, resolve(stream),                                         \
             [&] { return real(kernel, grid, block, arguments, shared, stream); }))

INTERPOSE_LAUNCH(cudaLaunchKernel, const void *)
INTERPOSE_LAUNCH(cudaLaunchCooperativeKernel, const void *)
INTERPOSE_LAUNCH(__cudaLaunchKernel, cudaKernel_t)

INTERPOSE_STREAMED(cudaLaunchKernelExC, _ptsz,
                   (const cudaLaunchConfig_t *config, const void *kernel, void **arguments),
                   !config
                       ? watch_launch(called, real(config, kernel, arguments), nullptr)
                       : launch(called, {kernel, config->gridDim, config->blockDim, config->dynamicSmemBytes},
                                resolve(config->stream), [&] { return real(config, kernel, arguments); }))

EXPORT cudaError_t cudaDeviceReset() {
  Session &session = Session::get();
  std::lock_guard lock(session.mutex);
  Context context = session.detach_for_reset();
  cudaError_t status = watch("cudaDeviceReset", REAL(cudaDeviceReset));
  if (status == cudaSuccess) session.faults_told.clear();
  if (context.control) munmap(context.control, context.shared_bytes);
  return status;
}
