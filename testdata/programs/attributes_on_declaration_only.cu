// nvcc accepts this and clang does not: the definition omits the attributes of its declaration.
#include <cstdio>
struct Walker { int place; __host__ __device__ void advance(int by); };
inline void Walker::advance(int by) { place += by; }
__global__ void k(int *p) { Walker w{1}; w.advance(5); *p = w.place; }
int main() { int *p, v = 0; cudaMalloc(&p, 4); k<<<1, 1>>>(p); cudaMemcpy(&v, p, 4, cudaMemcpyDeviceToHost); printf("%d\n", v); }
