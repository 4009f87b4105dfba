// Usage: stress CASE [NUMBER]. tests/suite/stress.rs has what each case must give.
#include <cstdio>
#include <cstdlib>
#include <string>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

// Each turn is 16 loads and a store.
__global__ void churn(int *data, long turns) {
#pragma nounroll
  for (long turn = 0; turn != turns; turn++) {
    int sum = 1, *row = data + turn % 2 * 1024 + threadIdx.x % 32;
    for (int i = 0; i < 16; i++) sum += row[32 * i];
    data[2048 + turn % 2 * 1024 + threadIdx.x] = sum + turn;
  }
}

__global__ void relay(int *baton, int *data) {
  while (atomicAdd(baton, 0) != blockIdx.x) {}
  for (int i = 0; i < 200; i++) ((volatile int *)data)[i] = i; // leg
  atomicExch(baton, blockIdx.x + 1);
}

// The start of `Module` and `Recorder` in hooks/common/channel.h.
struct Recorder {
  unsigned *rings, *control, last_ring, ring_slots, spaces;
};
extern "C" __device__ Recorder *__cudainstr_module[3];

__global__ void vandal(int target) {
  Recorder *recorder = __cudainstr_module[0];
  volatile unsigned *own = (unsigned *)recorder, *rings = recorder->rings, *control = recorder->control;
  if (target == 0) for (int i = 0; i < 256 * (recorder->last_ring + 1); i += 2) *(volatile long *)&rings[i] = -1;
  if (target == 1) recorder->spaces = 2;
  if (target == 2) control[0] = 1;
  // The cursors of the first rings.
  if (target == 3) for (int i = 1056; i < 1056 + 32 * 8; i++) own[i] += 1000;
}

int main(int count, char **words) {
  std::string what = words[1];
  int number = count > 2 ? atoi(words[2]) : 0, *data;
  cudaMalloc(&data, 16384), cudaMemset(data, 0, 16384);
  if (what == "flood") churn<<<number, 1024>>>(data, atoi(words[3]));
  if (what == "relay") relay<<<number, 1>>>(data, data + 1);
  if (what == "vandal") vandal<<<1, 1>>>(number), churn<<<256, 32>>>(data, 20);
  if (what == "endless" || what == "restless") printf("%d\n", getpid()), fflush(stdout);
  if (what == "endless") churn<<<4, 64>>>(data, -1);
  while (what == "restless") churn<<<4, 64>>>(data, 10), cudaDeviceSynchronize();
  if (what == "threads") {
    std::vector<std::thread> threads;
    for (int id = 1; id <= 16; id++)
      threads.emplace_back([=] {
        cudaStream_t stream;
        cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
        for (int launch = 0; launch < number; launch++) churn<<<1, 32, 0, stream>>>(data, id);
        cudaStreamSynchronize(stream);
      });
    for (std::thread &thread : threads) thread.join();
  }
  if (what == "greedy") {
    churn<<<1, 32>>>(data, 1);
    for (size_t bytes = 1ul << 36; bytes >= 1 << 20; bytes /= 2)
      for (void *hoard; cudaMalloc(&hoard, bytes) == cudaSuccess;) {}
    cudaGetLastError(), churn<<<number, 1024>>>(data, 1);
  }
  if (what == "family") {
    churn<<<1, 32>>>(data, 1), cudaDeviceSynchronize();
    if (!fork()) _exit(0);
    if (!fork()) execl("/proc/self/exe", words[0], "flood", "1", "2", nullptr);
    while (wait(nullptr) > 0) {}
    churn<<<1, 32>>>(data, 1), cudaDeviceSynchronize();
    execl("/proc/self/exe", words[0], "flood", "1", "3", nullptr);
  }
  return cudaDeviceSynchronize() != cudaSuccess;
}
