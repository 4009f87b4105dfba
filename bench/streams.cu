// Loops of small work. Prints "NAME MILLISECONDS" for each. Only `pipeline` has two streams.
// Usage: streams [LAUNCHES]. With a count it runs `pipeline`, and else the others.
#include "measure.h"
#include <chrono>

__global__ void increment(int *to, const int *from) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  to[index] = from[index] + 1;
}

template <class Turn> static void time_loop(const char *name, int turns, Turn turn) {
  turn();
  require(cudaDeviceSynchronize());
  auto start = std::chrono::steady_clock::now();
  for (int done = 0; done < turns; done++) turn();
  require(cudaDeviceSynchronize());
  printf("time of %s: %.1f ms\n", name,
         std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
}

static void run_pipeline(int launches, int *a, int *b) {
  cudaStream_t streams[2];
  cudaEvent_t done;
  for (cudaStream_t &stream : streams) require(cudaStreamCreate(&stream));
  require(cudaEventCreateWithFlags(&done, cudaEventDisableTiming));
  time_loop("pipeline", launches, [&] {
    increment<<<1, 32, 0, streams[0]>>>(a, b);
    require(cudaEventRecord(done, streams[0]));
    require(cudaStreamWaitEvent(streams[1], done));
    std::swap(streams[0], streams[1]);
    std::swap(a, b);
  });
}

int main(int argc, char **argv) {
  const int count = 1 << 18, bytes = count * sizeof(int);
  int *a = upload(std::vector<int>(count)), *b = upload(std::vector<int>(count)), *host;
  if (argc > 1) {
    run_pipeline(atoi(argv[1]), a, b);
    return 0;
  }
  require(cudaMallocHost(&host, bytes));
  std::fill_n(host, count, 0);
  time_loop("launches", 20000, [&] { increment<<<1, 32>>>(a, b); });
  time_loop("waits", 10000, [&] {
    increment<<<1, 32>>>(a, b);
    require(cudaStreamSynchronize(0));
  });
  time_loop("copies", 2000, [&] {
    require(cudaMemcpyAsync(a, host, bytes, cudaMemcpyHostToDevice));
    increment<<<count / 256, 256>>>(b, a);
    require(cudaMemcpyAsync(host, b, bytes, cudaMemcpyDeviceToHost));
    require(cudaStreamSynchronize(0));
  });
}
