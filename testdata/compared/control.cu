// Divergence, calls, and the operations of warps and blocks.
#include "../counted/common.h"

__device__ __noinline__ int fibonacci(int n, const int *ones) { return n < 2 ? ones[n] : fibonacci(n - 1, ones) + fibonacci(n - 2, ones) * 2; }
__device__ __noinline__ int twice(int *p) { return *p * 2; }
__device__ __noinline__ int bump(int *p) { return ++*p; }
__device__ int (*functions[])(int *) = {twice, bump};

struct Shape {
  __device__ virtual int area() const { return 0; }
};
struct Square : Shape {
  int side;
  __device__ Square(int side) : side(side) {}
  __device__ int area() const override { return side * side; }
};

__global__ void branches(int *out, const int *in) {
  int t = threadIdx.x;
  if (t % 11 == 10) return;
#pragma nounroll
  for (int k = 0; k < 6; k++) {
    if (in[t + k] % 5 == 0) continue;
    if (t % 2) {
      out[t] += k;
      if (in[k] + t > 40) break;
    }
    out[64 + t] ^= k;
  }
  out[128 + t] = __activemask();
}

__global__ void calls(int *out, const int *in) {
  int t = threadIdx.x;
  out[t] = fibonacci(in[4], in + t);
  out[32 + t] = functions[t % 2](&out[64 + t]);
  if (t == 0) {
    Shape *volatile shape = new Square(in[7]);
    out[96] = shape->area();
    free(shape);
  }
}

__global__ void collectives(int *out) {
  int t = threadIdx.x, *mine = out + t;
  mine[0] = __shfl_up_sync(~0u, t, 3, 8) + 100 * __shfl_down_sync(~0u, t, 5, 16) + 10000 * __shfl_xor_sync(~0u, t, 6);
  mine[64] = __shfl_sync(~0u, t, 37, 4) + __ballot_sync(~0u, t % 3) + __any_sync(~0u, t > 40) + 2 * __all_sync(~0u, t > 20);
  int same;
  mine[128] = __match_any_sync(~0u, t % 5) + __match_all_sync(~0u, t / 32, &same);
  mine[192] = __reduce_add_sync(~0u, t) + __reduce_min_sync(t & 16 ? 0xffff0000 : 0xffff, 20 - t) + same;
  mine[256] = __syncthreads_count(t % 7 == 0) + 100 * __syncthreads_and(t < 64) + 200 * __syncthreads_or(t == 63);
  // The two halves of this shuffle are on different paths.
  int got;
  if (t % 2)
    asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, -1; // odd" : "=r"(got) : "r"(t * 3));
  else
    asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, -1; // even" : "=r"(got) : "r"(t * 5));
  __syncthreads();
  mine[320] = got;
}

__global__ void atomics(unsigned *out, float *sum) {
  __shared__ unsigned counter;
  unsigned t = threadIdx.x;
  if (t == 0) counter = 0;
  __syncthreads();
  atomicInc(&counter, 9), atomicDec(&out[0], 17), atomicMin((int *)&out[1], 5 - int(t)), atomicMax(&out[2], t), atomicAnd(&out[3], ~(1 << t % 2));
  atomicOr(&out[4], 1 << t % 9), atomicXor(&out[5], t * t), atomicExch(&out[6], 3), atomicSub(&out[7], t), atomicAdd(sum, 0.5f);
  atomicAdd((unsigned long long *)&out[8], 1ull << 31), atomicAdd_system(&out[10], 1), atomicAdd((double *)(sum + 2), 0.25);
  __syncthreads();
  if (t == 0) out[11] = counter;
}

struct Table {
  int *to, entries[6];
};

__device__ __noinline__ int pick(const Table &table) { return table.entries[threadIdx.x % 5]; }

// By-value parameters that are read, changed, and passed on by address.
__global__ void by_value(Table read, Table changed, const __grid_constant__ Table passed) {
  changed.entries[threadIdx.x % 6] = 9;
  read.to[threadIdx.x] = read.entries[threadIdx.x % 6] + 10 * changed.entries[threadIdx.x % 4] + 100 * pick(passed);
}

__global__ void greet(const char *name) {
  printf("%d %5s|%-4x|%lld %.3f %e %c %% %*d\n", threadIdx.x, name ? name : "gpu", 171 + threadIdx.x, 1ll << 40, 2.5f, 1e-3, 'z', 3, 7);
}

int main() {
  int *a = counting<int>(400), *b = counting<int>(400, 1);
  branches<<<1, 50>>>(a, b);
  show("branches", a, 400);
  calls<<<1, 32>>>(a, b);
  show("calls", a, 400);
  collectives<<<1, 64>>>(a);
  show("collectives", a, 400);
  float *sum = counting<float>(4, 0, 0);
  atomics<<<1, 64>>>((unsigned *)b, sum);
  show("atomics", b, 12), show("sums", sum, 4);
  Table table = {a, {1, 2, 3, 4, 5, 6}};
  by_value<<<1, 32>>>(table, table, table);
  show("by value", a, 32);
  greet<<<1, 3>>>(nullptr);
  require(cudaDeviceSynchronize());
}
