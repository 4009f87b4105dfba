#pragma once
void run(int *host);
#ifdef __CUDACC__
extern __device__ int offset;
__device__ void put(int *to);
__global__ void twice(int *values);
#endif
