// Kernels that run out of different things. It prints how many blocks of each CUDA says fit on a multiprocessor.
#include <cstdio>

template <int kValues> __device__ void reverse(volatile float *values) {
  float kept[kValues];
#pragma unroll
  for (int index = 0; index < kValues; index++) kept[index] = values[32 * index + threadIdx.x % 32];
#pragma unroll
  for (int index = 0; index < kValues; index++) values[32 * index + threadIdx.x % 32] = kept[kValues - 1 - index];
}

extern "C" {
__global__ void light(float *values) { values[threadIdx.x] = 1; }
__global__ void narrow(float *values) { values[threadIdx.x] = 2; }
__global__ void __launch_bounds__(256) heavy(float *values) { reverse<100>(values); }
__global__ void __launch_bounds__(1024, 2) spilling(float *values) { reverse<60>(values); }

__global__ void roomy(float *values) {
  __shared__ volatile float own[3000];
  extern __shared__ volatile float more[];
  own[threadIdx.x] = more[threadIdx.x] = 3;
}
}

void launch(const char *name, void (*kernel)(float *), int threads, int shared, float *values) {
  int blocks = 0;
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, shared);
  printf("%s %d %d\n", name, blocks, threads);
  kernel<<<1, threads, shared>>>(values);
}

int main() {
  float *values;
  cudaMalloc(&values, 100 * 32 * sizeof(float));
  launch("light", light, 256, 0, values);
  launch("narrow", narrow, 32, 0, values);
  launch("heavy", heavy, 256, 0, values);
  launch("spilling", spilling, 1024, 0, values);
  launch("roomy", roomy, 128, 20000, values);
  return cudaDeviceSynchronize();
}
