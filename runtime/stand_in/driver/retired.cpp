// Functions that CUDA 13's header has replaced, and that programs built with an earlier one still ask for.
#include "device.h"

#if CUDA_VERSION >= 13000
EXPORT CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice ordinal) {
  return cuCtxCreate(context, nullptr, flags, ordinal);
}

EXPORT CUresult elapsed_time(float *, CUevent, CUevent) asm("cuEventElapsedTime");
CUresult elapsed_time(float *milliseconds, CUevent start, CUevent end) {
  return cuEventElapsedTime(milliseconds, start, end);
}
#endif
