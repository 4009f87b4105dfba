// The runtime's functions in which the shim has no interest unless they fail.
//
// src/build/host_libraries/shim.rs writes a source with a FORWARD for each function of the toolkit at hand. The definitions are
// weak, so they count only where the shim has none of its own.
#pragma once

#include "failures.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace cudainstr {

template <const char *name, class Signature> struct Forwarder;

template <const char *name, class... Parameters> struct Forwarder<name, cudaError_t(Parameters...)> {
  static cudaError_t call(Parameters... arguments) {
    static auto real = (cudaError_t (*)(Parameters...))find_in_runtime(name);
    cudaError_t status = real(arguments...);
    if (status != cudaSuccess) report_failed_call(name, status);
    return status;
  }
};

} // namespace cudainstr

// Exports `name`, which has the signature of `declared`. A macro cannot spell out a list of parameters that it
// knows only as a type, so the exported function is a jump to a template that can.
#define FORWARD(name, declared)                                                                              \
  static constexpr char name_of_##name[] = #name;                                                            \
  EXPORT __attribute__((weak, naked)) void forward_##name() asm(#name);                                      \
  void forward_##name() {                                                                                    \
    asm("jmp %P0" : : "X"(cudainstr::Forwarder<name_of_##name, decltype(declared)>::call));                  \
  }
