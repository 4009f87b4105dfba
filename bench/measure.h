// What the benchmarks share.
#pragma once
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

static void require(cudaError_t status) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "%s\n", cudaGetErrorString(status));
  exit(1);
}

template <class Launch> static void measure(const char *name, int repeats, Launch launch) {
  cudaEvent_t start, stop;
  require(cudaEventCreate(&start));
  require(cudaEventCreate(&stop));
  std::vector<float> times(repeats);
  for (float &ms : times) {
    require(cudaEventRecord(start));
    launch();
    require(cudaGetLastError());
    require(cudaEventRecord(stop));
    require(cudaEventSynchronize(stop));
    require(cudaEventElapsedTime(&ms, start, stop));
  }
  std::sort(times.begin(), times.end());
  printf("time of %s: %.4f ms\n", name, times[(repeats - 1) / 2]);
}

template <class T> static T *upload(const std::vector<T> &host) {
  T *device;
  require(cudaMalloc(&device, host.size() * sizeof(T)));
  require(cudaMemcpy(device, host.data(), host.size() * sizeof(T), cudaMemcpyHostToDevice));
  return device;
}
