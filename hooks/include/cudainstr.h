// For the file that `--hooks` names. It includes this header and defines cudainstr_on_access.
#pragma once

// Later versions only add fields at the end of the struct, and values to the enumerations.
#define CUDAINSTR_HOOK_VERSION 1

enum cudainstr_op : unsigned { CUDAINSTR_LOAD, CUDAINSTR_STORE, CUDAINSTR_ATOMIC };
enum cudainstr_space : unsigned {
  CUDAINSTR_GLOBAL,
  CUDAINSTR_SHARED,
  CUDAINSTR_LOCAL,
  CUDAINSTR_CONSTANT,
  CUDAINSTR_TEXTURE
};

struct cudainstr_access {
  const void *address;     // generic; null if the operation has none
  unsigned long long size; // in bytes; 0 if it is not known
  cudainstr_op op;
  cudainstr_space space;
  const char *file;
  unsigned line;
};

// Called by each thread, just before each of its accesses.
__device__ void cudainstr_on_access(const cudainstr_access &access);

// Optional, and on the host. cudainstr calls it when the program exits, and before each cudaDeviceReset, once the GPU
// is idle. It may copy the hook's results from the device.
__attribute__((weak)) void cudainstr_on_end();

#ifndef __CUDA_ARCH__
#include <dlfcn.h>

__attribute__((constructor)) static void __cudainstr_register_ending() {
  auto call_at_end = (void (*)(void (*)()))dlsym(RTLD_DEFAULT, "__cudainstr_call_at_end");
  if (call_at_end && cudainstr_on_end) call_at_end(cudainstr_on_end);
}
#endif

// What the pass calls. `spaces` has a bit for each that the access may be in and is reported in.
extern "C" __device__ void __cudainstr_user_v1(unsigned spaces, const void *address, unsigned long long size,
                                               cudainstr_op op, const char *file, unsigned line) {
  cudainstr_space space = spaces == 1 << CUDAINSTR_TEXTURE ? CUDAINSTR_TEXTURE
                          : __isShared(address)            ? CUDAINSTR_SHARED
                          : __isLocal(address)             ? CUDAINSTR_LOCAL
                          : __isConstant(address)          ? CUDAINSTR_CONSTANT
                                                           : CUDAINSTR_GLOBAL;
  if (spaces >> space & 1) cudainstr_on_access({address, size, op, space, file, line});
}
