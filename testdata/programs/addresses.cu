// One launch per kind of address pattern. The tests know each thread's index into `data`.
#include <cstdio>

__device__ int table[64];

__global__ void pattern(int *data, int *other, int kind) {
  __shared__ int tile[64];
  int t = threadIdx.y * blockDim.x + threadIdx.x;
  int indices[] = {t, 500 - 3 * t, int(threadIdx.y * 100 + threadIdx.x), t * t * 7 % 1000, 9};
  data[indices[kind] + 1000 * blockIdx.x] = t; // data
  tile[63 - t] = t;                            // tile
  __syncthreads();
  table[t] = tile[t];               // table
  *(t % 2 ? data : other + t) = 1;  // either
}

int main() {
  int *data, *other;
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  cudaMalloc(&data, 2000 * sizeof(int));    // allocates data
  cudaMallocHost(&other, 64 * sizeof(int)); // allocates other
  cudaMemset(data + 10, 0, 400);            // fills
  for (int kind = 0; kind < 5; kind++)
    pattern<<<2, dim3(8, 5), 0, kind == 4 ? stream : 0>>>(data, other, kind); // launches
  cudaDeviceSynchronize();
  cudaFree(data);                       // frees data
  cudaMalloc(&data, 2000 * sizeof(int)); // allocates again
  pattern<<<2, dim3(8, 5)>>>(data, other, 0);
  return cudaDeviceSynchronize();
}
