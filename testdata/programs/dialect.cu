// What nvcc accepts and plain clang does not. Build with -DN=4 -DX=3 --extended-lambda. It prints 4 7 12 9 5.
#include <cstdio>

#if __CUDACC_VER_MAJOR__ < 12
#error "the version of the toolkit is not defined"
#endif

__managed__ int counter = 1;
__device__ __managed__ int results[4];

struct View {
  int *data;
  int length;
};
struct Shape {
  __device__ virtual int sides() const = 0;
};
struct Pentagon : Shape {
  __device__ int sides() const override { return 5; }
};

__global__ void dialect() {
  extern __shared__ int scratch[];
  View view = {scratch, 3};
  view.data[0] = view.length * N;
  __nv_atomic_fetch_add(&counter, X, __NV_ATOMIC_RELAXED, __NV_THREAD_SCOPE_DEVICE);
  __stcg(&results[1], view.data[0]);
  __stwb(&results[2], __ldca(&results[0]) + 1);
  Pentagon *volatile pentagon = new Pentagon;
  results[3] = isnan(nan("")) ? static_cast<Shape *>(pentagon)->sides() : 0;
}

int main() {
  results[0] = 8;
  counter += X;
  dialect<<<1, 1, 4>>>();
  cudaDeviceSynchronize();
  printf("%d %d %d %d %d\n", min(N, max(9, 2)), counter, results[1], results[2], results[3]);
}
