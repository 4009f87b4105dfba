// Adds two vectors of a million elements, and checks the sum.
#include <cstdio>

__global__ void add(float *sum, const float *a, const float *b, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) sum[i] = a[i] + b[i];
}

int main() {
  const int n = 1 << 20;
  float *a, *b, *sum;
  for (float **vector : {&a, &b, &sum}) cudaMallocManaged(vector, n * sizeof(float));
  for (int i = 0; i < n; i++) a[i] = i, b[i] = 2 * i;
  add<<<n / 256, 256>>>(sum, a, b, n);
  cudaDeviceSynchronize();
  int wrong = 0;
  for (int i = 0; i < n; i++) wrong += sum[i] != 3.f * i;
  printf("%d wrong\n", wrong);
  return wrong != 0;
}
