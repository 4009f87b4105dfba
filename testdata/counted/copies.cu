// Copies have the widths that nvcc gives them. Under -G, clang does not tell an assignment from a memcpy.
//! O2 only
#include "common.h"

struct alignas(16) Pair {
  double first, second;
};
struct alignas(16) Row {
  float4 parts[10];
};
struct Loose {
  float x, y, z, w;
};

__global__ void typed(float4 *out, const float4 *in) {
  out[threadIdx.x] = in[threadIdx.x]; //= typed global load 1 32 512; typed global store 1 32 512
}

__global__ void rows(Row *out, const Row *in) {
  out[threadIdx.x] = in[threadIdx.x]; //= rows global load 10 20 320; rows global store 10 20 320
}

__global__ void cleared(Pair *out) {
  out[threadIdx.x] = Pair{}; //= cleared global store 1 32 512
}

// Nothing shows the optimiser that `step` is a multiple of four.
__global__ void casts(float *out, const float *in, int step) {
  __shared__ float s[128];
  int at = threadIdx.x * step;
  *(Pair *)&s[at] = *(const Pair *)&in[at]; //= casts global load 1 32 512; casts shared store 1 32 512
  __syncthreads();
  float4 v = *(float4 *)&s[124 - at];       //= casts shared load 1 32 512
  out[threadIdx.x] = v.x + v.y + v.z + v.w; //= casts global store 1 32 128
}

// A type that promises no more than a float's alignment is not widened, and may lie anywhere.
__global__ void loose(float *out, const Loose *in) {
  __shared__ float s[132];
  *(Loose *)&s[1 + 4 * threadIdx.x] = in[threadIdx.x]; //= loose global load 4 128 512; loose shared store 4 128 512
  __syncthreads();
  out[threadIdx.x] = s[128 - threadIdx.x]; //= loose shared load 1 32 128; loose global store 1 32 128
}

int main() {
  float *a = counting<float, float>(128), *b = counting<float, float>(128, 1000);
  typed<<<1, 32>>>((float4 *)a, (float4 *)b);
  show("typed", a, 128);
  cleared<<<1, 32>>>((Pair *)a);
  rows<<<1, 2>>>((Row *)a, (Row *)b);
  show("rows", a, 128);
  casts<<<1, 32>>>(a, b, 4);
  show("casts", a, 128);
  loose<<<1, 32>>>(a, (Loose *)b);
  show("loose", a, 128);
}
