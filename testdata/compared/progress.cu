// Threads that wait for each other: locks, a grid-wide barrier, another stream, and the host.
//! counts vary
#include "../counted/common.h"
#include <cooperative_groups.h>

__global__ void lock(int *mutex, volatile int *total) {
  while (atomicCAS(mutex, 0, 1)) {}
  __threadfence();
  *total += threadIdx.x;
  __threadfence();
  atomicExch(mutex, 0);
}

// Each block waits for the one after it.
__global__ void chain(volatile int *flags) {
  while (blockIdx.x + 1 < gridDim.x && flags[blockIdx.x + 1] == 0) {}
  flags[blockIdx.x] = flags[blockIdx.x + 1] + 1;
}

__global__ void rotate(int *values) {
  auto grid = cooperative_groups::this_grid();
  for (int round = 0; round < 3; round++) {
    int next = values[(grid.thread_rank() + 70) % grid.size()];
    grid.sync();
    values[grid.thread_rank()] = next + round;
    grid.sync();
  }
}

__global__ void relay(volatile int *from, volatile int *to) {
  while (*from == 0) {}
  *to = *from + 1;
}

int main() {
  int *state = counting<int>(16, 0, 0), *values = counting<int>(256), *host;
  lock<<<2, 40>>>(state, state + 1);
  chain<<<6, 1>>>(state + 2);
  void *arguments[] = {&values};
  require(cudaLaunchCooperativeKernel((void *)rotate, 4, 64, arguments));
  show("state", state, 16), show("rotated", values, 256);

  cudaStream_t first, second;
  cudaStreamCreate(&first), cudaStreamCreate(&second);
  require(cudaMallocHost(&host, 8));
  host[0] = host[1] = 0;
  relay<<<1, 1, 0, first>>>(state + 12, host + 1);
  relay<<<1, 1, 0, second>>>(host, state + 12);
  printf("%s\n", cudaGetErrorName(cudaStreamQuery(first)));
  *(volatile int *)host = 40;
  require(cudaDeviceSynchronize());
  printf("%d\n", host[1]);
}
