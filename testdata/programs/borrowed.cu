// Overruns memory that the process did not allocate with a call of its own: a graph's, or another process's.
#include <cstring>
#include <sys/wait.h>
#include <unistd.h>

constexpr size_t kBytes = 2 << 20;

__global__ void within(char *buffer) { buffer[kBytes - 1] = buffer[0] = 1; }

__global__ void beyond(char *buffer, size_t index) {
  buffer[index] = 1; // past the end
}

int of_graph() {
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  char *buffer;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  cudaMallocAsync(&buffer, kBytes, stream);
  within<<<1, 1, 0, stream>>>(buffer);
  beyond<<<1, 1, 0, stream>>>(buffer, kBytes);
  cudaFreeAsync(buffer, stream);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&replay, graph);
  cudaGraphLaunch(replay, stream);
  cudaGraphLaunch(replay, stream);
  return cudaDeviceSynchronize();
}

int imported() {
  int ends[2], status;
  char *buffer;
  cudaIpcMemHandle_t handle;
  if (pipe(ends)) return 3;
  if (fork() == 0) {
    if (read(ends[0], &handle, sizeof handle) != sizeof handle) return 3;
    if (cudaIpcOpenMemHandle((void **)&buffer, handle, cudaIpcMemLazyEnablePeerAccess)) return 4;
    within<<<1, 1>>>(buffer);
    // The importer knows only what the driver says of the size, which includes the exporter's padding.
    beyond<<<1, 1>>>(buffer, 2 * kBytes);
    return cudaDeviceSynchronize();
  }
  cudaMalloc(&buffer, kBytes);
  cudaIpcGetMemHandle(&handle, buffer);
  if (write(ends[1], &handle, sizeof handle) != sizeof handle) return 3;
  wait(&status);
  return WEXITSTATUS(status);
}

int main(int, char **arguments) { return strcmp(arguments[1], "graph") ? imported() : of_graph(); }
