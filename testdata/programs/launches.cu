// Launches `mark` in the way that its argument names. Launch number n stores to element n.
#include <cooperative_groups.h>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

__global__ void mark(int *data, int index) { data[index] = 1; }

__global__ void meet(int *arrived) {
  if (threadIdx.x == 0) atomicAdd(arrived, 1); // arrives
  cooperative_groups::this_grid().sync();
  if (*(volatile int *)arrived != gridDim.x) __trap();
}

int main(int, char **argv) {
  std::string way = argv[1];
  int *data;
  cudaMalloc(&data, 4096);
  cudaStream_t streams[4];
  for (cudaStream_t &stream : streams) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  if (way == "streams")
    for (int n = 0; n < 200; n++) mark<<<1 + n % 2, 1, 0, streams[n % 4]>>>(data, n);
  if (way == "threads") {
    std::vector<std::thread> threads;
    for (int t = 0; t < 4; t++)
      threads.emplace_back([=] {
        for (int n = 0; n < 50; n++) mark<<<1, 1 + t, 0, cudaStreamPerThread>>>(data, t);
        cudaStreamSynchronize(cudaStreamPerThread);
      });
    for (std::thread &thread : threads) thread.join();
  }
  if (way == "graph") {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal);
    mark<<<1, 1, 0, streams[0]>>>(data, 0);
    cudaMemsetAsync(data, 0, 4, streams[0]);
    mark<<<1, 1, 0, streams[0]>>>(data, 1);
    cudaStreamEndCapture(streams[0], &graph);
    cudaGraphInstantiate(&executable, graph);
    for (int replay = 0; replay < 3; replay++) {
      cudaGraphLaunch(executable, streams[0]); // replays
      cudaLaunchConfig_t config = {1, 1, 0, streams[0]};
      cudaLaunchKernelEx(&config, mark, data, 2);
    }
  }
  if (way == "cooperative") {
    int per_multiprocessor, multiprocessors;
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&per_multiprocessor, meet, 256, 0);
    cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0);
    printf("%d\n", per_multiprocessor * multiprocessors);
    void *arguments[] = {&data};
    cudaMemset(data, 0, 4);
    if (cudaLaunchCooperativeKernel((void *)meet, per_multiprocessor * multiprocessors, 256, arguments)) return 1;
  }
  if (way == "devices") {
    int count;
    cudaGetDeviceCount(&count);
    for (int n = 0; n < 6; n++) {
      cudaSetDevice(n % count);
      cudaMalloc(&data, 4096);
      mark<<<1, 1>>>(data, n);
    }
  }
  return cudaDeviceSynchronize();
}
