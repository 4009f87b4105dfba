// Prints the microseconds that each of many tiny launches takes, from the first call to the last one's end.
// Usage: launches [COUNT]
#include "measure.h"
#include <chrono>

__global__ void tiny(int *counts) { counts[threadIdx.x]++; }

int main(int argc, char **argv) {
  const int count = argc > 1 ? atoi(argv[1]) : 100000;
  int *counts = upload(std::vector<int>(32));
  tiny<<<1, 32>>>(counts);
  require(cudaDeviceSynchronize());
  auto start = std::chrono::steady_clock::now();
  for (int launch = 0; launch < count; launch++) tiny<<<1, 32>>>(counts);
  require(cudaDeviceSynchronize());
  printf("%.2f\n",
         std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / count);
}
