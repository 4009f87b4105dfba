// An allocator that describes its parts to NVTX. Each marked line has a finding.
#include <nvtx3/nvToolsExtMem.h>

__global__ void fill(int *out) { out[threadIdx.x] = 1; }                    // fill
__global__ void fill_late(int *out) { out[threadIdx.x] = 1; }               // late
__global__ void increase(int *out) { out[threadIdx.x] += 1; }               // increase
__global__ void decrease(int *out) { out[threadIdx.x] -= 1; }

nvtxDomainHandle_t domain;
nvtxMemHeapHandle_t heap;

int *hand_out(int *start, size_t count) {
  nvtxMemVirtualRangeDesc_t range = {count * sizeof(int), start};
  nvtxMemRegionsRegisterBatch_t batch = {
      NVTX_EXT_COMPATID_MEM, sizeof batch, NVTX_MEM_TYPE_VIRTUAL_ADDRESS, heap, 1, sizeof range, &range};
  nvtxMemRegionsRegister(domain, &batch);
  return start;
}

void grow(int *start, size_t count) {
  nvtxMemVirtualRangeDesc_t range = {count * sizeof(int), start};
  nvtxMemRegionsResizeBatch_t batch = {
      NVTX_EXT_COMPATID_MEM, sizeof batch, NVTX_MEM_TYPE_VIRTUAL_ADDRESS, 1, sizeof range, &range};
  nvtxMemRegionsResize(domain, &batch);
}

void take_back(int *start) {
  nvtxMemRegionRef_t part = {start};
  nvtxMemRegionsUnregisterBatch_t batch = {
      NVTX_EXT_COMPATID_MEM, sizeof batch, NVTX_MEM_REGION_REF_TYPE_POINTER, 1, sizeof part, &part};
  nvtxMemRegionsUnregister(domain, &batch);
}

int main() {
  int *pool, host[40] = {};
  cudaMalloc(&pool, 4096);
  domain = nvtxDomainCreateA("pool");
  nvtxMemVirtualRangeDesc_t range = {4096, pool};
  nvtxMemHeapDesc_t description = {NVTX_EXT_COMPATID_MEM,         sizeof description, 0, NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR,
                                   NVTX_MEM_TYPE_VIRTUAL_ADDRESS, sizeof range,       &range};
  heap = nvtxMemHeapRegister(domain, &description);

  int *first = hand_out(pool, 32), *second = hand_out(pool + 32, 32);
  fill<<<1, 33>>>(first);
  fill<<<1, 32>>>(second);
  take_back(first);
  fill_late<<<1, 32>>>(first);
  increase<<<1, 32>>>(hand_out(pool, 32));
  if (cudaMemcpy(second, host, sizeof host, cudaMemcpyHostToDevice)) return 2; // copy
  grow(second, 40);
  decrease<<<1, 40>>>(second);

  nvtxMemHeapUnregister(domain, heap);
  return cudaFree(pool);
}
