// Reaching the real driver from behind the shim's own definitions of its functions.
#pragma once

#include "../common/exports.h"

#include <cuda.h>

namespace cudainstr {

// If the driver is too old to have the function, this gives one that fails with CUDA_ERROR_NOT_SUPPORTED.
void *find_in_driver(const char *name);

// The next definition of a function that the shim defines too, from one of the toolkit's shared libraries.
void *find_in_library(const char *library, const char *name);

// A function of the driver that the shim defines too. The linker gathers these in one section.
struct Wrapped {
  const char *name;
  void (*own)();
};

// Null if this thread has none.
CUcontext current_context();
int current_device();
const char *error_text(CUresult);

// Lets the shim call CUDA while another stream is being captured.
class Unnoticed {
public:
  Unnoticed();
  ~Unnoticed();

private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

// Makes a context the current one for a while.
class InContext {
public:
  explicit InContext(CUcontext);
  ~InContext();

private:
  Unnoticed unnoticed_;
  bool is_pushed_;
};

} // namespace cudainstr

// The driver's own definition of a function. The extra step lets cuda.h add the version to its name.
#define REAL(name) REAL_AS(decltype(&name), name)
#define REAL_AS(Pointer, name)                                                                               \
  ([] {                                                                                                      \
    static auto function = (Pointer)cudainstr::find_in_driver(#name);                                        \
    return function;                                                                                         \
  }())

// Makes cuGetProcAddress hand out the shim's definition of `name`.
#define HAND_OUT(name)                                                                                       \
  __attribute__((used, section("cudainstr_wrapped"))) static const cudainstr::Wrapped wrapped_##name = {     \
      #name, (void (*)())name};
