// Three kernels in two files. With an argument, the last launch writes far outside its array.
#include <cstdio>

__global__ void total(const int *y, int *sum);

__device__ int weigh(int value, int weight) {
  int product = value * weight; // weigh
  return product;               // weighed
}

__global__ void fill(int *y, int first) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] = first + i; // fill
} // filled

__global__ void reverse(int *y, int weight, long far) {
  __shared__ int tile[64];
  int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
  tile[t] = y[i];                           // stage
  __syncthreads();                          // staged
  int turned = weigh(tile[63 - t], weight); // turn
  for (int round = 0; round < 3; round++)
    y[i + (i == 70 && round == 2 ? far : 0)] = turned + round; // rounds
}

int main(int count, char **) {
  int *y, *sum, result;
  cudaMalloc(&y, 128 * sizeof(int)); // allocate
  cudaMalloc(&sum, sizeof(int));
  cudaMemset(sum, 0, sizeof(int)); // clear
  fill<<<2, 64>>>(y, 100);
  reverse<<<2, 64>>>(y, 3, 0);
  total<<<1, 128>>>(y, sum);
  cudaMemcpy(&result, sum, sizeof(int), cudaMemcpyDeviceToHost);
  printf("sum %d\n", result); // print
  if (count > 1) reverse<<<2, 64>>>(y, 1, 1l << 36);
  return cudaDeviceSynchronize();
}
