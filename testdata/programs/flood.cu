// Makes many requests. Usage: flood BLOCKS TURNS [fault|hang|exit7|limit]
// Per warp of `flood` and turn: two stores by divergent halves, then a scattered load by all.
#include <cstdio>
#include <cstdlib>
#include <string>
#include <sys/resource.h>
#include <unistd.h>

__global__ void flood(volatile int *data, int turns) {
  unsigned t = blockIdx.x * blockDim.x + threadIdx.x;
#pragma nounroll
  for (int turn = 0; turn < turns; turn++) {
    if (t % 2)
      data[t % 4096] = turn; // odd
    else
      atomicAdd((int *)&data[4096 + t % 4096], 1); // even
    data[(t * t * 2654435761u + turn * t) >> 20];  // all
  }
}

__global__ void last(int *data) {
  data[threadIdx.x] = 1; // last
}

int main(int argc, char **argv) {
  std::string ending = argc > 3 ? argv[3] : "";
  int *data;
  cudaMalloc(&data, 8192 * sizeof(int));
  rlimit small = {50000, 50000};
  if (ending == "limit") prlimit(getppid(), RLIMIT_FSIZE, &small, nullptr);
  flood<<<atoi(argv[1]), 128>>>(data, atoi(argv[2]));
  cudaDeviceSynchronize();
  last<<<1, 32>>>(ending == "fault" ? (int *)0xbaad000000000000 : data);
  printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
  fflush(stdout);
  if (ending == "hang") printf("%d\n", getpid()), fflush(stdout), pause();
  return ending == "exit7" ? 7 : 0;
}
