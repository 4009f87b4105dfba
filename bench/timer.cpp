// Times the launches of any program that uses the shared CUDA runtime. bench/compare preloads it under every tool.
//
// It appends a line of milliseconds and the kernel's symbol to the file that BENCH_TIMES names. A kernel's launches
// after its BENCH_LAUNCHES-th are not made at all, so that a program which repeats itself ends soon under a slow tool.
// Its results may then be wrong. With BENCH_REPEAT, a kernel's first launch is made that many times, for a program that
// has only one: it alone pays for what is set up once. Programs that run side by side take turns on the GPU, by a lock on BENCH_LOCK.
#include <cstdio>
#include <cstdlib>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <map>
#include <string>
#include <sys/file.h>
#include <unistd.h>

#define NEXT(name) ((decltype(&name))dlsym(RTLD_NEXT, #name))

// By the host's function for a kernel, or by the runtime's handle for it.
static std::map<const void *, std::pair<const void *, std::string>> &kernels() {
  static auto *known = new std::map<const void *, std::pair<const void *, std::string>>;
  return *known;
}

template <class Launch>
static cudaError_t timed_once(const void *kernel, cudaStream_t stream, Launch launch) {
  static std::map<const void *, int> launches;
  static int most = atoi(getenv("BENCH_LAUNCHES")), lock = open(getenv("BENCH_LOCK"), O_CREAT | O_RDWR, 0600);
  static FILE *times = fopen(getenv("BENCH_TIMES"), "a");
  auto [function, symbol] = kernels()[kernel];
  if (!function) return launch();
  if (launches[function]++ >= most) return cudaSuccess;

  // This loads the kernel, which would otherwise happen between the events.
  cudaFuncAttributes attributes;
  NEXT(cudaFuncGetAttributes)(&attributes, function);
  cudaEvent_t start, stop;
  NEXT(cudaEventCreate)(&start);
  NEXT(cudaEventCreate)(&stop);
  auto record = NEXT(cudaEventRecord);
  flock(lock, LOCK_EX);
  NEXT(cudaDeviceSynchronize)();
  record(start, stream);
  cudaError_t status = launch();
  record(stop, stream);
  NEXT(cudaEventSynchronize)(stop);
  flock(lock, LOCK_UN);
  float milliseconds = 0;
  if (status == cudaSuccess && NEXT(cudaEventElapsedTime)(&milliseconds, start, stop) == cudaSuccess)
    fprintf(times, "%f %s\n", milliseconds, symbol.c_str());
  fflush(times);
  NEXT(cudaEventDestroy)(start);
  NEXT(cudaEventDestroy)(stop);
  return status;
}

template <class Launch> static cudaError_t timed(const void *kernel, cudaStream_t stream, Launch launch) {
  static int turns = getenv("BENCH_REPEAT") ? atoi(getenv("BENCH_LAUNCHES")) : 1;
  cudaError_t status = timed_once(kernel, stream, launch);
  for (int turn = 1; turn < turns && kernels()[kernel].first; turn++) timed_once(kernel, stream, launch);
  return status;
}

extern "C" {

void __cudaRegisterFunction(void **image, const char *function, char *device_function, const char *symbol,
                            int limit, void *thread, void *block, void *block_size, void *grid_size,
                            int *warp_size) {
  kernels()[function] = {function, symbol};
  NEXT(__cudaRegisterFunction)(image, function, device_function, symbol, limit, thread, block, block_size,
                               grid_size, warp_size);
}

cudaError_t __cudaGetKernel(cudaKernel_t *handle, const void *function) {
  cudaError_t status = NEXT(__cudaGetKernel)(handle, function);
  if (status == cudaSuccess) kernels()[*handle] = kernels()[function];
  return status;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void **arguments, size_t shared,
                               cudaStream_t stream) {
  static auto next = NEXT(__cudaLaunchKernel);
  return timed(kernel, stream, [&] { return next(kernel, grid, block, arguments, shared, stream); });
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared,
                             cudaStream_t stream) {
  static auto next = NEXT(cudaLaunchKernel);
  return timed(kernel, stream, [&] { return next(kernel, grid, block, arguments, shared, stream); });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *kernel, void **arguments) {
  static auto next = NEXT(cudaLaunchKernelExC);
  return timed(kernel, config->stream, [&] { return next(config, kernel, arguments); });
}
}
