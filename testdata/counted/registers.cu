// Kernels at the limit of their registers still link and launch with hooks in them.
#include "common.h"

// Keeps 40 values alive at once.
__device__ __forceinline__ int crowded(const volatile int *in) {
  int values[40], sum = 0;
#pragma unroll
  for (int k = 0; k < 40; k++)
    values[k] = in[threadIdx.x + k]; //= wide global load 1280 40960 163840; bounded global load 1280 40960 163840; G: wide local store 1280 40960 163840; G: bounded local store 1280 40960 163840
#pragma unroll
  for (int k = 0; k < 40; k++)
    sum = sum * 31 + (values[k] ^ values[39 - k]); //= G: wide local load 2560 81920 327680; G: bounded local load 2560 81920 327680
  return sum;
}

__global__ void wide(int *out, const int *in) {
  out[threadIdx.x] = crowded(in); //= wide global store 32 1024 4096
}

__global__ void __launch_bounds__(1024, 2) bounded(int *out, const int *in) {
  out[threadIdx.x] = crowded(in); //= bounded global store 32 1024 4096
}

int main() {
  int *a = counting<int>(1100), *b = counting<int>(1100);
  wide<<<1, 1024>>>(a, b);
  bounded<<<1, 1024>>>(b, a);
  show("b", b, 1100);
}
