// Partial warps, divergence, two-dimensional blocks and loops.
#include "common.h"

// 100 of 2 x 64 threads: three whole warps and four lanes.
__global__ void partial(int *out, const int *in, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = in[i]; //= partial global load 4 100 400; partial global store 4 100 400
}

// Two warps, of whose 64 threads 22 are multiples of three.
__global__ void diverge(int *a, int *b, int *c) {
  int i = threadIdx.x;
  if (i % 3 == 0)
    atomicAdd(&a[i], 1); //= diverge global atomic 2 22 88
  else
    b[i] = i; //= diverge global store 2 42 168
  c[i] = 1;   //= diverge global store 2 64 256
}

// Blocks of 10 x 5 threads, so two warps each, in a grid of 2 x 3.
__global__ void rows(int *out, int width) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  out[y * width + x] = x - y; //= rows global store 12 300 1200
}

// Lane i loops i % 4 times: three turns with 24, 16 and 8 lanes.
__global__ void ragged(int *out, const int *in) {
  int sum = 0;
#pragma nounroll
  for (int k = 0; k < threadIdx.x % 4; k++) sum += in[k * 32 + threadIdx.x]; //= ragged global load 3 48 192
  out[threadIdx.x] = sum;                                                   //= ragged global store 1 32 128
}

// 64 threads, of which 32, 16, 8, 4, 2 and 1 work in the six rounds.
__global__ void reduce(int *out, const int *in) {
  __shared__ int sums[64];
  int t = threadIdx.x;
  sums[t] = in[t]; //= reduce global load 2 64 256; reduce shared store 2 64 256
  __syncthreads();
  for (int k = 32; k; k >>= 1) {
    if (t < k) sums[t] += sums[t + k]; //= reduce shared load 12 126 504; reduce shared store 6 63 252
    __syncthreads();
  }
  if (t == 0) *out = sums[0]; //= reduce shared load 1 1 4; reduce global store 1 1 4
}

int main() {
  int *a = counting<int>(300), *b = counting<int>(300), *c = counting<int>(300);
  partial<<<2, 64>>>(a, b + 7, 100);
  diverge<<<1, 64>>>(a, b, c);
  show("a", a, 300);
  rows<<<dim3(2, 3), dim3(10, 5)>>>(a, 20);
  ragged<<<1, 32>>>(b, a);
  reduce<<<1, 64>>>(c, b);
  show("a", a, 300), show("b", b, 300), show("c", c, 300);
}
