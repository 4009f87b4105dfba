// Reports the first 4-byte load that would read a NaN, if it is read as a float.
//   cudainstr run a.cu --hooks examples/hooks/find_nan.cu
#include <cstdio>
#include <cudainstr.h>

__device__ int reported;

__device__ void cudainstr_on_access(const cudainstr_access &access) {
  if (access.op != CUDAINSTR_LOAD || access.size != sizeof(float) || !isnan(*(const float *)access.address))
    return;
  if (atomicExch(&reported, 1) == 0)
    printf("%s:%u: thread %d loads a NaN\n", access.file, access.line, threadIdx.x);
}
