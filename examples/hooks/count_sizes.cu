// Counts the accesses of each size on the device, and prints the counts at the end.
//   cudainstr run a.cu --hooks examples/hooks/count_sizes.cu
#include <cstdio>
#include <cudainstr.h>

constexpr int kWidest = 16;
__device__ unsigned long long counts[kWidest + 1];

__device__ void cudainstr_on_access(const cudainstr_access &access) {
  if (access.size <= kWidest) atomicAdd(&counts[access.size], 1);
}

void cudainstr_on_end() {
  unsigned long long copy[kWidest + 1];
  if (cudaMemcpyFromSymbol(copy, counts, sizeof copy) != cudaSuccess) return;
  for (int size = 1; size <= kWidest; size++)
    if (copy[size]) printf("%llu accesses of %d bytes\n", copy[size], size);
}
