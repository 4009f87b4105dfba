// Launches one correct kernel, and then does what each argument says, in order:
//   overrun  stores past the end             race    makes a race
//   spin     overruns, and never ends        wait    waits for the end of stdin
//   vanish   leaves without exit handlers    quit    as the first, leaves before any use of CUDA
#include <cstdio>
#include <cstdlib>
#include <string>

__device__ __forceinline__ void put(volatile int *data, int index) {
  data[index] = 1; // stores
}

__global__ void fill(int *data) {
  put(data, threadIdx.x);
}

__global__ void overrun(int *data) {
  put(data, threadIdx.x + 1);
}

__global__ void spin(volatile int *data) {
  put(data, threadIdx.x + 1);
  while (data[0]) {
  }
}

__global__ void race(int *data) {
  data[0] = blockIdx.x + 1; // whichever wins, `spin` must find no zero
}

int main(int count, char **arguments) {
  if (count > 1 && std::string(arguments[1]) == "quit") return 3;
  int *data;
  cudaMalloc(&data, 32 * sizeof(int));
  fill<<<1, 32>>>(data);
  cudaDeviceSynchronize();
  for (int index = 1; index < count; index++) {
    std::string mood = arguments[index];
    if (mood == "overrun") overrun<<<1, 32>>>(data);
    if (mood == "race") race<<<2, 1>>>(data);
    if (mood == "spin") spin<<<1, 32>>>(data);
    cudaDeviceSynchronize();
    if (mood == "vanish") _Exit(0);
    if (mood == "wait") {
      puts("waiting");
      fflush(stdout);
      getchar();
    }
  }
  return cudaFree(data);
}
