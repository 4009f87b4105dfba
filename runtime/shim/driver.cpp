// How the shim stands in for libcuda.so.1.
//
// It has that name, and depends on the real driver under another, which supplies every symbol that is not defined
// here. Runtimes ask for functions through cuGetProcAddress. The driver picks the version and the kind of default
// stream, and the shim knows its choice by the address.
#include "driver.h"
#include "../common/images.h"

#include <cstdio>
#include <dlfcn.h>
#include <unistd.h>
#include <unordered_map>
#include <vector>

extern "C" __attribute__((visibility("hidden"))) const cudainstr::Wrapped __start_cudainstr_wrapped[],
    __stop_cudainstr_wrapped[];

namespace cudainstr {

static CUresult not_supported() { return CUDA_ERROR_NOT_SUPPORTED; }

void *find_in_driver(const char *name) {
  static void *driver = dlopen(CUDAINSTR_REAL_DRIVER, RTLD_LAZY);
  void *function = driver ? dlsym(driver, name) : nullptr;
  return function ? function : (void *)not_supported;
}

void *find_in_library(const char *library, const char *name) {
  if (void *function = dlsym(RTLD_NEXT, name)) return function;
  // What was opened with RTLD_LOCAL keeps the libraries that it needs out of the global scope.
  void *function = nullptr;
  std::vector<std::string> paths;
  visit_images([&](const dl_phdr_info &image) {
    if (strstr(image.dlpi_name, library)) paths.push_back(image.dlpi_name);
    return true;
  });
  for (const std::string &path : paths)
    if (void *opened = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD); opened && !function)
      function = dlsym(opened, name);
  if (function) return function;
  fprintf(stderr, "cudainstr: %s lacks %s; run with the toolkit that built the program\n", library, name);
  _exit(kOwnFailure);
}

CUcontext current_context() {
  CUcontext context = nullptr;
  REAL(cuCtxGetCurrent)(&context);
  return context;
}

int current_device() {
  CUdevice device = 0;
  REAL(cuCtxGetDevice)(&device);
  return device;
}

const char *error_text(CUresult status) {
  const char *text = nullptr;
  REAL(cuGetErrorString)(status, &text);
  return text ? text : "unknown error";
}

Unnoticed::Unnoticed() { REAL(cuThreadExchangeStreamCaptureMode)(&mode_); }
Unnoticed::~Unnoticed() { REAL(cuThreadExchangeStreamCaptureMode)(&mode_); }

InContext::InContext(CUcontext context)
    : is_pushed_(context != current_context() && REAL(cuCtxPushCurrent)(context) == CUDA_SUCCESS) {}

InContext::~InContext() {
  CUcontext popped;
  if (is_pushed_) REAL(cuCtxPopCurrent)(&popped);
}

static CUresult hand_out_own(CUresult status, void **function) {
  static const auto *own_by_real = [] {
    auto *table = new std::unordered_map<void *, void *>;
    for (const Wrapped *wrapped = __start_cudainstr_wrapped; wrapped != __stop_cudainstr_wrapped; wrapped++)
      table->emplace(find_in_driver(wrapped->name), (void *)wrapped->own);
    return table;
  }();
  if (status != CUDA_SUCCESS || !function) return status;
  if (auto own = own_by_real->find(*function); own != own_by_real->end()) *function = own->second;
  return status;
}

} // namespace cudainstr

#undef cuGetProcAddress

EXPORT CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags) {
  return cudainstr::hand_out_own(REAL(cuGetProcAddress)(name, function, version, flags), function);
}
HAND_OUT(cuGetProcAddress)

EXPORT CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                                    CUdriverProcAddressQueryResult *outcome) {
  CUresult status = REAL(cuGetProcAddress_v2)(name, function, version, flags, outcome);
  return cudainstr::hand_out_own(status, function);
}
HAND_OUT(cuGetProcAddress_v2)
