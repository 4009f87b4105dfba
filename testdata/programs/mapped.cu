// Grows a buffer by mapping a second piece behind it, and shrinks it again.
#include <cuda.h>

__global__ void within(char *buffer, size_t index) { buffer[index] = 1; }

__global__ void beyond(char *buffer, size_t index) {
  buffer[index] = 1; // past the end
}

int main() {
  cudaFree(nullptr);
  CUmemAllocationProp kind = {};
  kind.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  kind.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  CUmemAccessDesc access = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  size_t piece;
  CUdeviceptr start;
  cuMemGetAllocationGranularity(&piece, &kind, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  cuMemAddressReserve(&start, 2 * piece, 0, 0, 0);
  for (size_t offset = 0; offset < 2 * piece; offset += piece) {
    CUmemGenericAllocationHandle memory;
    cuMemCreate(&memory, piece, &kind, 0);
    cuMemMap(start + offset, piece, 0, memory, 0);
    cuMemSetAccess(start + offset, piece, &access, 1);
    within<<<1, 1>>>((char *)start, offset);
  }
  cudaDeviceSynchronize();
  cuMemUnmap(start + piece, piece);
  beyond<<<1, 1>>>((char *)start, piece);
  return cudaDeviceSynchronize();
}
