// The shared runtime's functions, in which the shim has no interest unless they fail. It sees their work at the driver.
//
// src/build/host_libraries/shim.rs writes a source with a FORWARD for each function of the toolkit at hand.
#pragma once

#include "../common/runtime.h"
#include "failures.h"

#include <string_view>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace cudainstr {

void call_users_ending();
void report_runtime_failure(Call &, const char *name, cudaError_t);

// Once the runtime has shut down, the frees of static destructors no longer reach the driver. They are no leaks.
void report_late_free(const char *name, void *address);
template <class... Rest> void report_late_free(const char *name, void *address, Rest...) {
  report_late_free(name, address);
}
template <class... Others> void report_late_free(const char *, Others...) {}

template <const char *name, class Signature> struct Forwarder;

template <const char *name, class... Parameters> struct Forwarder<name, cudaError_t(Parameters...)> {
  static cudaError_t call(Parameters... arguments) {
    static auto real = (cudaError_t (*)(Parameters...))find_in_library("libcudart", name);
    if constexpr (std::string_view(name) == "cudaDeviceReset") call_users_ending();
    Call call(name);
    cudaError_t status = real(arguments...);
    if (status != cudaSuccess) report_runtime_failure(call, name, status);
    if (status == cudaErrorCudartUnloading) report_late_free(name, arguments...);
    return status;
  }
};

} // namespace cudainstr

// Exports `name`, which has the signature of `declared`. A macro cannot spell out a list of parameters that it
// knows only as a type, so the exported function is a jump to a template that can.
#define FORWARD(name, declared)                                                                              \
  static constexpr char name_of_##name[] = #name;                                                            \
  EXPORT __attribute__((naked)) void forward_##name() asm(#name);                                            \
  void forward_##name() {                                                                                    \
    asm("jmp %P0" : : "X"(cudainstr::Forwarder<name_of_##name, decltype(declared)>::call));                  \
  }
