// nvcc accepts this and clang does not: a shared struct has an empty constructor with no attributes.
#include <cstdio>
struct Cell { Cell() {} int value; };
__global__ void k(int *p) { __shared__ Cell cell; cell.value = 6; __syncthreads(); *p = cell.value; }
int main() { int *p, v = 0; cudaMalloc(&p, 4); k<<<1, 1>>>(p); cudaMemcpy(&v, p, 4, cudaMemcpyDeviceToHost); printf("%d\n", v); }
