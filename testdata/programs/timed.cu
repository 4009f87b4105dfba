// `streaming` wastes the most bytes and no time. `spinning` takes 2 ms, and `brief` next to nothing.
#include <cstdio>

__global__ void streaming(const float4 *in, float4 *out) {
  __shared__ volatile float spread[512];
  size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
  spread[2 * threadIdx.x] = 1;
  out[i] = in[i];
}

__global__ void spinning(float *out) {
  auto now = [] {
    unsigned long long nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
  };
  for (auto start = now(); now() - start < 2000000;) {
  }
  out[32 * threadIdx.x] = 1;
}

__global__ void brief(float *out) { *out = 1; }

int main() {
  constexpr size_t kCount = 1 << 24;
  float4 *in, *out;
  cudaMalloc(&in, kCount * sizeof(float4));
  cudaMalloc(&out, kCount * sizeof(float4));
  for (int turn = 0; turn < 3; turn++) {
    streaming<<<kCount / 256, 256>>>(in, out);
    spinning<<<1, 32>>>((float *)out);
    cudaDeviceSynchronize();
    brief<<<1, 1>>>((float *)out);
  }
  puts("once");
  return cudaDeviceSynchronize();
}
