// The kernel that driver_api.cpp loads.
__device__ int step = 1;

extern "C" __global__ void count(int *numbers) {
  numbers[threadIdx.x] = threadIdx.x * step; // store
}
