// The runtime calls of ordinary programs, and the errors that they return.
#include "../counted/common.h"
#include <cuda_pipeline.h>

#define SHOW(call) printf("%s: %s\n", #call, cudaGetErrorName(call))

__device__ int seeds[4] = {5, 6, 7, 8};
__device__ int *second_seed = &seeds[1];

__global__ void add(int *values, size_t pitch) { values[threadIdx.y * pitch / sizeof(int) + threadIdx.x] += *second_seed; }

__global__ void __launch_bounds__(64) staged(int *out, const int *in) {
  extern __shared__ int stage[];
  __pipeline_memcpy_async(&stage[2 * threadIdx.x], &in[2 * threadIdx.x], 8);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
  out[threadIdx.x] = stage[127 - threadIdx.x];
}

int main() {
  int *managed, *pitched, *ordered, *device = counting<int>(128), host[4][8] = {{1, 2, 3}, {4, 5, 6}}, number = 0;
  alignas(4096) static int registered[1024];
  size_t pitch;
  cudaStream_t stream;
  cudaEvent_t start, end;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaEventCreate(&start), cudaEventCreate(&end);
  require(cudaMallocManaged(&managed, 64));
  require(cudaHostRegister(registered, sizeof registered, 0));
  require(cudaMallocPitch(&pitched, &pitch, sizeof host[0], 4));
  require(cudaMallocAsync(&ordered, 64, stream));
  require(cudaMemcpy2D(pitched, pitch, host, sizeof host[0], sizeof host[0], 4, cudaMemcpyHostToDevice));
  require(cudaMemsetAsync(ordered, 1, 64, stream));
  require(cudaDeviceSynchronize());
  managed[3] = registered[3] = 30;
  cudaEventRecord(start, stream);
  for (int *values : {managed, registered, ordered}) add<<<1, 8, 0, stream>>>(values, 0);
  add<<<1, dim3(8, 4), 0, stream>>>(pitched, pitch);
  cudaLaunchHostFunc(stream, [](void *count) { ++*(int *)count; }, &number);
  cudaEventRecord(end, stream);
  require(cudaEventSynchronize(end));
  require(cudaMemcpy2D(host, sizeof host[0], pitched, pitch, sizeof host[0], 4, cudaMemcpyDefault));
  printf("%d %d %d %zu %d\n", managed[3], registered[3], host[1][2], pitch, number);
  show("ordered", ordered, 16);

  require(cudaFuncSetAttribute(staged, cudaFuncAttributeMaxDynamicSharedMemorySize, 100000));
  staged<<<1, 64, 100000>>>(device, device);
  show("staged", device, 128);
  cudaFuncAttributes attributes;
  require(cudaFuncGetAttributes(&attributes, staged));
  require(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&number, staged, 64, 100000));
  printf("%d %d %d\n", attributes.maxThreadsPerBlock, attributes.ptxVersion, number);
  for (void *pointer : {(void *)managed, (void *)device, (void *)registered, (void *)host}) {
    cudaPointerAttributes place;
    require(cudaPointerGetAttributes(&place, pointer));
    printf("type %d\n", place.type);
  }

  SHOW((add<<<1, 2000>>>(device, 0), cudaGetLastError()));
  SHOW((add<<<0, 1>>>(device, 0), cudaGetLastError()));
  SHOW((add<<<1, 1, 60000>>>(device, 0), cudaGetLastError()));
  SHOW((staged<<<1, 128>>>(device, device), cudaPeekAtLastError()));
  SHOW(cudaMemcpy(device, registered, 4096, cudaMemcpyHostToDevice));
  SHOW(cudaMemcpyFromSymbol(host, seeds, 20));
  SHOW(cudaMemcpyToSymbol(number, host, 4));
  SHOW(cudaFree(device + 1));
  SHOW(cudaMalloc(&pitched, 1ull << 50));
  SHOW(cudaSetDevice(99));
  SHOW(cudaFreeAsync(ordered, stream));
  SHOW(cudaGetLastError());
  SHOW(cudaGetLastError());

  require(cudaMemcpyToSymbol(seeds, host, 16));
  require(cudaDeviceReset());
  device = counting<int>(8);
  add<<<1, 8>>>(device, 0);
  show("after a reset", device, 8);
}
