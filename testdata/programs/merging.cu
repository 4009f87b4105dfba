// Shared accesses that ptxas merges, and some that it does not. Each comment gives the instructions that
// `cuobjdump -sass` shows for an uninstrumented build, and then their wavefronts.
#include <initializer_list>

#define KERNEL(name, declarations, ...)                                                                      \
  __global__ void name(float *out, int n) {                                                                  \
    declarations;                                                                                            \
    int t = threadIdx.x;                                                                                     \
    if (n) s[n] = n;                                                                                         \
    __syncthreads();                                                                                         \
    __VA_ARGS__;                                                                                             \
    __syncthreads();                                                                                         \
    if (n) *out = s[n + t];                                                                                  \
  }

KERNEL(three, __shared__ float s[512], out[t] = s[4 * t] + s[4 * t + 2] + s[4 * t + 3]) // LDS.128: 4
KERNEL(gap, __shared__ float s[512], out[t] = s[4 * t] + s[4 * t + 3])                  // 2 LDS: 8
KERNEL(middle, __shared__ float s[512], out[t] = s[4 * t + 1] + s[4 * t + 2])           // 2 LDS: 8
KERNEL(pairs, __shared__ float s[512], out[t] = s[2 * t] + s[2 * t + 1] + s[2 * t + 2] + s[2 * t + 3]) // 2 LDS.64: 4
KERNEL(stores, __shared__ float s[512], s[4 * t] = t, s[4 * t + 1] = n, s[4 * t + 2] = 1) // STS.64 and STS: 8
KERNEL(doubles, __shared__ double s[512], out[t] = s[2 * t] + s[2 * t + 1])             // LDS.128: 4
KERNEL(dynamic, extern __shared__ float s[], out[t] = s[4 * t] + s[4 * t + 1] + s[4 * t + 2] + s[4 * t + 3]) // LDS.128: 4
KERNEL(shifted, __shared__ volatile int x; if (n) x = n; __shared__ float s[512], out[t] = s[4 * t] + s[4 * t + 1]) // 2 LDS: 8

int main() {
  float *out;
  cudaMalloc(&out, 128);
  for (auto kernel : {three, gap, middle, pairs, stores, doubles, dynamic, shifted}) kernel<<<1, 32, 2048>>>(out, 0);
  return cudaDeviceSynchronize();
}
