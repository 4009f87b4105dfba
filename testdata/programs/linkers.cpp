// Makes machine code of driver_kernel.cu at run time, in the way that is asked, and launches it on 32 numbers.
#include <cstdio>
#include <cstdlib>
#include <cuda.h>
#include <fstream>
#include <iterator>
#include <nvJitLink.h>
#include <nvrtc.h>
#include <string>
#include <vector>

void must(int status) {
  if (status == 0) return;
  printf("error %d\n", status);
  exit(3);
}

template <class Handle, class Size, class Get> std::string result_of(Handle handle, Size size, Get get) {
  size_t bytes = 0;
  must(size(handle, &bytes));
  std::string result(bytes, 0);
  must(get(handle, result.data()));
  return result;
}

// There is no -lineinfo, with which machine code would keep its PTX.
nvrtcProgram compiled(const char *path, std::vector<const char *> options) {
  std::ifstream file(path);
  std::string source(std::istreambuf_iterator<char>(file), {});
  nvrtcProgram program;
  must(nvrtcCreateProgram(&program, source.c_str(), path, 0, nullptr, nullptr));
  options.push_back("-arch=sm_90");
  must(nvrtcCompileProgram(program, options.size(), options.data()));
  return program;
}

std::string linked_by_driver(std::string ptx) {
  CUlinkState link;
  void *cubin;
  size_t bytes;
  must(cuLinkCreate(0, nullptr, nullptr, &link));
  must(cuLinkAddData(link, CU_JIT_INPUT_PTX, ptx.data(), ptx.size(), "kernel", 0, nullptr, nullptr));
  must(cuLinkComplete(link, &cubin, &bytes));
  std::string result((const char *)cubin, bytes);
  must(cuLinkDestroy(link));
  return result;
}

std::string linked_by_library(nvJitLinkInputType type, const std::string &input) {
  const char *options[] = {"-arch=sm_90", "-lto"};
  nvJitLinkHandle link;
  must(nvJitLinkCreate(&link, type == NVJITLINK_INPUT_LTOIR ? 2 : 1, options));
  must(nvJitLinkAddData(link, type, input.data(), input.size(), "kernel"));
  must(nvJitLinkComplete(link));
  std::string result = result_of(link, nvJitLinkGetLinkedCubinSize, nvJitLinkGetLinkedCubin);
  must(nvJitLinkDestroy(&link));
  return result;
}

std::string machine_code(const std::string &way, const char *path) {
  if (way == "nvrtc") return result_of(compiled(path, {}), nvrtcGetCUBINSize, nvrtcGetCUBIN);
  if (way == "lto")
    return linked_by_library(NVJITLINK_INPUT_LTOIR, result_of(compiled(path, {"-dlto"}), nvrtcGetLTOIRSize, nvrtcGetLTOIR));
  std::string ptx = result_of(compiled(path, {}), nvrtcGetPTXSize, nvrtcGetPTX);
  return way == "cuLink" ? linked_by_driver(ptx) : linked_by_library(NVJITLINK_INPUT_PTX, ptx);
}

int main(int, char **arguments) {
  CUcontext context;
  CUmodule module;
  CUfunction kernel;
  must(cuInit(0));
  must(cuCtxCreate(&context, nullptr, 0, 0));
  must(cuModuleLoadData(&module, machine_code(arguments[1], arguments[2]).data()));
  must(cuModuleGetFunction(&kernel, module, "count"));

  int numbers[32];
  CUdeviceptr on_device;
  must(cuMemAlloc(&on_device, sizeof numbers));
  void *parameters[] = {&on_device};
  must(cuLaunchKernel(kernel, 1, 1, 1, atoi(arguments[3]), 1, 1, 0, nullptr, parameters, nullptr));
  must(cuMemcpyDtoH(numbers, on_device, sizeof numbers));
  printf("%d\n", numbers[31]);
}
