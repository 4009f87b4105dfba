// Loads an image in each way that the driver has, and launches its kernel on 32 numbers, with as many threads as asked.
#include <cstdio>
#include <cstdlib>
#include <cuda.h>
#include <fstream>
#include <iterator>
#include <string>

constexpr int kCount = 32;

void must(CUresult status) {
  if (status == CUDA_SUCCESS) return;
  printf("error %d\n", status);
  exit(3);
}

void run(CUfunction kernel, CUdeviceptr step_variable, int step, int threads) {
  int numbers[kCount];
  CUdeviceptr on_device;
  must(cuMemAlloc(&on_device, sizeof numbers));
  must(cuMemcpyHtoD(step_variable, &step, sizeof step));
  void *arguments[] = {&on_device};
  must(cuLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, 0, nullptr, arguments, nullptr)); // launch
  must(cuMemcpyDtoH(numbers, on_device, sizeof numbers));
  must(cuMemFree(on_device));
  printf("%d\n", numbers[kCount - 1]);
}

void run(CUmodule module, int step, int threads) {
  CUfunction kernel;
  CUdeviceptr variable;
  must(cuModuleGetFunction(&kernel, module, "count"));
  must(cuModuleGetGlobal(&variable, nullptr, module, "step"));
  run(kernel, variable, step, threads);
  must(cuModuleUnload(module));
}

int main(int, char **arguments) {
  const char *path = arguments[1];
  int threads = atoi(arguments[2]);
  std::ifstream file(path);
  std::string image(std::istreambuf_iterator<char>(file), {});

  CUcontext context;
  CUmodule module;
  must(cuInit(0));
  must(cuCtxCreate(&context, nullptr, 0, 0));
  must(cuModuleLoad(&module, path));
  run(module, 1, threads);
  must(cuModuleLoadData(&module, image.c_str()));
  run(module, 2, threads);
  must(cuCtxDestroy(context));

  CUlibrary library;
  CUkernel kernel;
  CUdeviceptr variable;
  must(cuLibraryLoadFromFile(&library, path, nullptr, nullptr, 0, nullptr, nullptr, 0));
  must(cuLibraryGetKernel(&kernel, library, "count"));
  must(cuDevicePrimaryCtxRetain(&context, 0));
  must(cuCtxSetCurrent(context));
  must(cuLibraryGetGlobal(&variable, nullptr, library, "step"));
  run(CUfunction(kernel), variable, 3, threads);
  must(cuDevicePrimaryCtxRelease(0));
}
