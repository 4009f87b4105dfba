// Resolving generic pointers.
#pragma once
#include "ring.h"

namespace cudainstr {

// In a module without constants the window of that space starts at zero, where null and wild pointers lead.
constexpr u64 kWindowBytes = 1ull << 32;
// A __grid_constant__ parameter that is passed on by address is still an argument, and in no recorded space.
constexpr u32 kArgument = 7;

struct Location {
  u32 space;
  u64 address; // from the start of the space
};

CUDAINSTR_INLINE Location locate(const char *pointer) {
  Location at = {kGlobal, u64(pointer)};
  if (__nvvm_isspacep_shared(pointer)) {
    at = {kShared, u32(u64((const __attribute__((address_space(3))) char *)pointer))};
#if __CUDA_ARCH__ >= 900
  } else if (__nvvm_isspacep_shared_cluster(pointer)) {
    asm("cvta.to.shared::cluster.u64 %0, %0;" : "+l"(at.address));
    at = {kShared, u32(at.address)};
#endif
  } else if (__nvvm_isspacep_local(pointer)) {
    at = {kLocal, u32(u64((const __attribute__((address_space(5))) char *)pointer))};
  } else if (at.address >= kWindowBytes && __nvvm_isspacep_const(pointer)) {
    at = {kConstant, u32(u64((const __attribute__((address_space(4))) char *)pointer))};
  }
  u32 is_parameter;
  asm("{ .reg .pred p; isspacep.param p, %1; selp.u32 %0, 1, 0, p; }" : "=r"(is_parameter) : "l"(pointer));
  return {is_parameter ? kArgument : at.space, at.address};
}

} // namespace cudainstr
