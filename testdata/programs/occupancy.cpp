// Asks the toolkit's own calculator. Each line of input has a device's figures and a kernel's, and the answer is blocks.
#include <cstdio>
#include <cuda_occupancy.h>

int main() {
  cudaOccDeviceProp device;
  cudaOccFuncAttributes kernel;
  cudaOccDeviceState state;
  int architecture, threads;
  size_t dynamic_shared;
  while (scanf("%d %d %zu %zu %d %zu %d %d %zu", &architecture, &device.maxThreadsPerMultiprocessor,
               &device.sharedMemPerMultiprocessor, &device.reservedSharedMemPerBlock, &kernel.numRegs,
               &kernel.sharedSizeBytes, &kernel.numBlockBarriers, &threads, &dynamic_shared) == 9) {
    device.computeMajor = architecture / 10;
    device.computeMinor = architecture % 10;
    device.maxThreadsPerBlock = kernel.maxThreadsPerBlock = 1024;
    device.regsPerBlock = device.regsPerMultiprocessor = 65536;
    device.warpSize = 32;
    device.numSms = 1;
    device.sharedMemPerBlock = device.sharedMemPerBlockOptin = 48 << 10;
    cudaOccResult result;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &state, threads, dynamic_shared)) return 1;
    printf("%d\n", result.activeBlocksPerMultiprocessor);
  }
}
