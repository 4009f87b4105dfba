// Prints the stores of the first thread of each launch.
//   cudainstr run examples/transpose.cu --hooks examples/hooks/print_stores.cu
#include <cstdio>
#include <cudainstr.h>

__device__ void cudainstr_on_access(const cudainstr_access &access) {
  bool is_first = (threadIdx.x | threadIdx.y | threadIdx.z | blockIdx.x | blockIdx.y | blockIdx.z) == 0;
  if (is_first && access.op == CUDAINSTR_STORE)
    printf("%s:%u stores %llu bytes to %s memory\n", access.file, access.line, access.size,
           access.space == CUDAINSTR_SHARED ? "shared" : "other");
}
