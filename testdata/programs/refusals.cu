// Launches and other calls that the runtime refuses. It prints what the program itself is told of each.
#include <cstdio>
#include <cstring>

__global__ void fill(int *p) { p[0] = 1; }
__global__ void __launch_bounds__(64) narrow(int *p) { p[0] = 1; }
__global__ void trap() { __trap(); }

static void show_last_error() { puts(cudaGetErrorName(cudaGetLastError())); }

static void launches(int *p) {
  fill<<<1, 1>>>(p);
  fill<<<dim3(1, 65536), 1>>>(p); // tall grid
  show_last_error();
  show_last_error();
  fill<<<0, 1>>>(p); // empty grid
  fill<<<1, dim3(1, 1, 65)>>>(p); // deep block
  fill<<<1, dim3(64, 32)>>>(p); // large block
  narrow<<<1, 128>>>(p); // launch bounds
  fill<<<1, 1, 60000>>>(p); // no opt-in
  fill<<<1, 1, 1 << 20>>>(p); // no room

  void *arguments[] = {&p};
  cudaLaunchConfig_t config = {dim3(1, 1, 70000), dim3(1)};
  cudaLaunchKernelEx(&config, fill, p); // extended
  cudaLaunchCooperativeKernel((void *)fill, 1 << 20, 1024, arguments); // cooperative
  show_last_error();

  cudaGraph_t graph;
  cudaGraphNode_t node;
  cudaKernelNodeParams too_wide = {(void *)fill, dim3(1), dim3(2048), 0, arguments};
  cudaGraphCreate(&graph, 0);
  cudaGraphAddKernelNode(&node, graph, nullptr, 0, &too_wide); // node
  cudaGraphLaunch(nullptr, 0); // no graph

  cudaStream_t stream;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  fill<<<1, 1>>>(p); // forgot the stream
  cudaStreamEndCapture(stream, &graph); // spoilt capture
}

static void calls(int *p) {
  void *huge;
  size_t pitch;
  cudaSetDevice(99); // no such device
  show_last_error();
  show_last_error();
  for (int i = 0; i < 3; i++) cudaMalloc(&huge, 1ull << 50); // no memory
  cudaMemcpyToSymbol(pitch, &pitch, 4); // no symbol
  cudaFuncSetAttribute(fill, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 20); // attribute
  show_last_error();
  fill<<<1, 1>>>(p);
}

__global__ void wait_for(volatile int *flag) {
  while (!*flag) {
  }
}

static void query() {
  int *flag;
  cudaStream_t stream;
  cudaMallocHost(&flag, 4);
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  *flag = 0;
  wait_for<<<1, 1, 0, stream>>>(flag);
  puts(cudaGetErrorName(cudaStreamQuery(stream)));
  *(volatile int *)flag = 1;
}

static void fault(int *p) {
  trap<<<1, 1>>>();
  cudaDeviceSynchronize(); // first to notice
  fill<<<1, 1>>>(p);
  cudaMemset(p, 0, 4);
  cudaFree(p);
}

int main(int, char **words) {
  int *p;
  cudaMalloc(&p, 4);
  if (!strcmp(words[1], "launches")) launches(p);
  if (!strcmp(words[1], "calls")) calls(p);
  if (!strcmp(words[1], "calls")) query();
  if (!strcmp(words[1], "fault")) fault(p);
  cudaDeviceSynchronize();
}
