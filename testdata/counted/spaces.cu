// Helpers in a header, generic pointers, and every address space.
#include "common.h"
#include "helpers.h"

__constant__ int weights[8];
__device__ int total;

__global__ void helped(int *out, const int *in) {
  int value = peek(in, threadIdx.x) + peek(in, 63 - threadIdx.x);
  out[threadIdx.x] = value; //= helped global store 1 32 128
}

// The third call has half its lanes in each space, which makes a request in each.
__global__ void generic(int *out) {
  __shared__ int tile[32];
  int t = threadIdx.x;
  poke(&out[t], t);
  poke(&tile[t], t);
  poke(t % 2 ? &out[t] : &tile[t], -t);
  __syncthreads();
  out[32 + t] = tile[31 - t]; //= generic shared load 1 32 128; generic global store 1 32 128
}

__global__ void variables(int *out) {
  extern __shared__ int dynamic[];
  int t = threadIdx.x;
  dynamic[t] = weights[t % 8]; //= variables constant load 1 32 128; variables shared store 1 32 128
  __syncthreads();
  atomicAdd(&total, dynamic[t ^ 1]); //= variables shared load 1 32 128; variables global atomic 1 32 128
  atomicCAS(&out[t], t, 5);          //= variables global atomic 1 32 128
  out[32 + t] = __ldg(&out[64 + t]); //= variables global load 1 32 128; variables global store 1 32 128
}

// An array that is indexed at run time stays in local memory. The other variables here do not.
__global__ void stack(int *out, int n) {
  int squares[16];
#pragma nounroll
  for (int k = 0; k < n; k++) squares[k] = k * k; //= stack local store 5 160 640
  out[threadIdx.x] = squares[threadIdx.x % n];    //= stack local load 1 32 128; stack global store 1 32 128
}

int main() {
  int *a = counting<int>(96), *b = counting<int>(96), values[8] = {3, 1, 4, 1, 5, 9, 2, 6}, sum = 0;
  require(cudaMemcpyToSymbol(weights, values, sizeof values));
  helped<<<1, 32>>>(a, b);
  show("helped", a, 96);
  generic<<<1, 32>>>(a);
  show("generic", a, 96);
  variables<<<1, 32, 32 * sizeof(int)>>>(b);
  require(cudaMemcpyFromSymbol(&sum, total, sizeof sum));
  printf("total %d\n", sum);
  stack<<<1, 32>>>(b, 5);
  show("stack", b, 96);
}
