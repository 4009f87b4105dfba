#include "library.h"
__device__ int offset = N;
__device__ void put(int *to) { to[threadIdx.x] = offset; }
__global__ void twice(int *values) { values[threadIdx.x] *= 2; }
