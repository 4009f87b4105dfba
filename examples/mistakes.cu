// Two mistakes that a GPU lets pass: try `cudainstr check examples/mistakes.cu`.
#include <cstdio>

__global__ void fill(int *values, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i <= count) values[i] = i;
}

__global__ void total(int *sum, const int *values, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) *sum += values[i];
}

int main() {
  int *values, *sum, result;
  cudaMalloc(&values, 100 * sizeof(int));
  cudaMalloc(&sum, sizeof(int));
  cudaMemset(sum, 0, sizeof(int));
  fill<<<2, 64>>>(values, 100);
  total<<<2, 64>>>(sum, values, 100);
  cudaMemcpy(&result, sum, sizeof(int), cudaMemcpyDeviceToHost);
  printf("the sum is %d\n", result);
}
