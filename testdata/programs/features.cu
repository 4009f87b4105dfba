// Uses what an image has besides its kernels' code, and each kind of launch. Each line of output names its number.
#include <cooperative_groups.h>
#include <cstdio>

namespace cg = cooperative_groups;

constexpr int kLargeShared = 100 << 10;

__managed__ int managed = 5;
static __device__ int hidden = 2;
__constant__ int factor;

__device__ int twice(int value) { return 2 * value; }
__device__ int (*doubler)(int) = twice;

static __global__ void variables() { managed = doubler(managed + hidden) * factor; }
__global__ void texture_read(cudaTextureObject_t texture) { managed = tex1Dfetch<int>(texture, 1); }
__global__ void increment(int *value) { ++*value; }

__global__ void large_shared() {
  extern __shared__ int tile[];
  tile[kLargeShared / 4 - 1 - threadIdx.x] = threadIdx.x;
  __syncthreads();
  if (threadIdx.x == 0) managed = tile[kLargeShared / 4 - 1024];
}

__global__ void cooperative(int *slots) {
  slots[blockIdx.x] = blockIdx.x + 1;
  cg::this_grid().sync();
  if (blockIdx.x == 0) managed = slots[1] + slots[2] + slots[3];
}

__global__ void __cluster_dims__(2) clustered() {
  __shared__ int own;
  cg::cluster_group cluster = cg::this_cluster();
  own = 10 + blockIdx.x;
  cluster.sync();
  if (blockIdx.x == 0) managed = *cluster.map_shared_rank(&own, 1);
  cluster.sync();
}

void show(const char *name) {
  cudaError_t status = cudaGetLastError();
  if (!status) status = cudaDeviceSynchronize();
  printf("%s %d\n", name, status ? -status : managed);
}

int main() {
  int numbers[4] = {3, 4, 5, 6}, *on_device;
  cudaMalloc(&on_device, sizeof numbers);
  cudaMemcpy(on_device, numbers, sizeof numbers, cudaMemcpyHostToDevice);
  cudaMemcpyToSymbol(factor, numbers, sizeof factor);
  cudaMemcpyToSymbol(hidden, numbers + 1, sizeof hidden);
  variables<<<1, 1>>>();
  show("(5 + 4) * 2 * 3 =");

  cudaResourceDesc resource = {cudaResourceTypeLinear};
  resource.res.linear = {on_device, cudaCreateChannelDesc<int>(), sizeof numbers};
  cudaTextureDesc filtering = {};
  cudaTextureObject_t texture;
  cudaCreateTextureObject(&texture, &resource, &filtering, nullptr);
  texture_read<<<1, 1>>>(texture);
  show("texel 4 =");

  cudaFuncSetAttribute(large_shared, cudaFuncAttributeMaxDynamicSharedMemorySize, kLargeShared);
  large_shared<<<1, 1024, kLargeShared>>>();
  show("thread 1023 =");

  void *arguments[] = {&on_device};
  cudaLaunchCooperativeKernel(cooperative, 4, 1, arguments);
  show("2 + 3 + 4 =");

  clustered<<<2, 1>>>();
  show("10 + 1 =");

  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  increment<<<1, 1, 0, stream>>>(&managed);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&replay, graph);
  for (int round = 0; round < 3; round++) cudaGraphLaunch(replay, stream);
  show("11 + 3 =");
}
